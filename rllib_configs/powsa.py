"""PoWSA for DQN on either path: replay and exploration that are weighted towards a policy's weak areas."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.env.env_runner import EnvRunner

from cavok.errors import CavokError
from explainers.fusion.powsa import EXPLORATION_KAPPA, REPLAY_KAPPA, Weighting, validate_kappa
from rllib_configs.episode_replay import PrioritizedEpisodeReplayBuffer
from rllib_configs.modules.q_module import QModule


def _load_weighting(weak_areas: Any) -> Weighting | None:
    if isinstance(weak_areas, str | os.PathLike):
        return Weighting.from_file(Path(weak_areas))
    if isinstance(weak_areas, Weighting | None):
        return weak_areas
    return Weighting.from_dict(weak_areas)


class PoWSABuffer(PrioritizedEpisodeReplayBuffer):
    """Prioritized replay that favors transitions near weak areas. Its `type` is "rllib_configs.powsa.PoWSABuffer".

    Args:
        capacity: The maximum number of transitions per module.
        kappa: The rate at which priority decays with the distance from the nearest weak area.
        weak_areas: The path of a `fusion.json`, a `Weighting`, or `{"low": ..., "high": ..., "centres": ...}`. If
            None, this is ordinary prioritized replay until `attend_to` is called, as `FusionCallback` does.
        **kwargs: Passed to `PrioritizedEpisodeReplayBuffer`.

    Attributes:
        weightings: The weak areas by module id. The key None holds the default.
    """

    def __init__(
        self, capacity: float = 50_000, *, kappa: float = REPLAY_KAPPA, weak_areas: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(capacity, **kwargs)
        self.kappa = validate_kappa(kappa)
        self.weightings = {None: _load_weighting(weak_areas)}

    def attend_to(self, weighting: Weighting, module_id: Any = None) -> None:
        """Set the weak areas, and recompute the priorities of the stored transitions.

        Args:
            weighting: The new weak areas.
            module_id: The module that they apply to, or None for every module that has none of its own.
        """
        self.weightings[module_id] = weighting
        self.refresh_factors()

    def priority_factors(self, observations: np.ndarray, module_id: Any) -> Any:
        weighting = self.weightings.get(module_id, self.weightings[None])
        return 1.0 if weighting is None else weighting.compute_replay_factors(observations, self.kappa)


class PoWSAModule(QModule):
    """A `QModule` whose epsilon decays with the distance from the nearest weak area.

    `model_config` may have `weak_areas` and `kappa`, as described for `PoWSABuffer`.
    """

    def setup(self) -> None:
        super().setup()
        self.kappa = validate_kappa(self.model_config.get("kappa", EXPLORATION_KAPPA))
        self.weighting = _load_weighting(self.model_config.get("weak_areas"))

    def epsilons(self, observations: np.ndarray, epsilon: float) -> Any:
        if self.weighting is None:
            return epsilon
        return epsilon * self.weighting.compute_exploration_factors(observations, self.kappa)


def attend_to(algorithm: Algorithm, weighting: Weighting, module_id: str) -> None:
    """Set the weak areas of an algorithm's `PoWSABuffer`, and of its runners' module if that is a `PoWSAModule`.

    Args:
        algorithm: A DQN on either path.
        weighting: The new weak areas.
        module_id: The module that they apply to.

    Raises:
        CavokError: If the replay buffer is not a `PoWSABuffer`.
    """
    if not isinstance(algorithm.local_replay_buffer, PoWSABuffer):
        raise CavokError(f"PoWSA needs replay_buffer_config to have the type {__name__}.{PoWSABuffer.__name__}.")
    algorithm.local_replay_buffer.attend_to(weighting, module_id)

    def set_weighting(runner: EnvRunner) -> None:
        module = runner.module[module_id] if isinstance(runner.module, MultiRLModule) else runner.module
        module.weighting = weighting

    algorithm.env_runner_group.foreach_env_runner(set_weighting)
