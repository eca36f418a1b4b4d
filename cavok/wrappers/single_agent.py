"""Gymnasium's API over a batch of one sub-environment with one agent."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from cavok.env.base import BatchEnv, Snapshot
from cavok.errors import UnsupportedEnvError
from cavok.utils.validation import validate_int
from cavok.wrappers.parallel import RENDER_FPS, RENDER_MODES, ParallelWrapper


class SingleAgentWrapper(gymnasium.Env[np.ndarray, Any]):
    """A `BatchEnv` with one agent as a `gymnasium.Env`. The info of an episode's last step has `outcome`.

    Args:
        batch_class: A `BatchEnv` subclass.
        render_mode: None, `"human"` or `"rgb_array"`.
        **settings: The environment's settings.

    Raises:
        UnsupportedEnvError: If the environment has more than one agent with these settings.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}  # type: ignore[misc]

    def __init__(self, batch_class: type[BatchEnv], render_mode: str | None = None, **settings: Any) -> None:
        self.parallel = ParallelWrapper(batch_class, render_mode, **settings)
        self.batch = self.parallel.batch
        agent_count = len(self.batch.possible_agents)
        if agent_count != 1:
            raise UnsupportedEnvError(
                f"A Gymnasium environment has one agent, and {self.batch.task} has {agent_count} with these settings. "
                "Use parallel_env()."
            )
        self._agent = self.batch.possible_agents[0]
        self.render_mode = render_mode
        self.observation_space = self.batch.observation_space
        self.action_space = self.batch.action_space

    @property
    def episode_metrics(self) -> dict[str, float]:
        """The metrics of the episode by name, once it has ended."""
        return self.parallel.episode_metrics

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observations, infos = self.parallel.reset(seed, options)
        # This seeds `np_random` for wrappers. The batch has its own random stream.
        super().reset(seed=None if seed is None else validate_int("seed", seed, 0))
        return observations[self._agent], infos[self._agent]

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        agent = self._agent
        observations, rewards, terminations, truncations, infos = self.parallel.step({agent: action})
        return observations[agent], rewards[agent], terminations[agent], truncations[agent], infos[agent]

    def snapshot(self) -> Snapshot:
        """Return a copy of the environment's state, for `restore`."""
        return self.parallel.snapshot()

    def restore(self, snapshot: Snapshot) -> tuple[np.ndarray, dict[str, Any]]:
        """Set the environment's state.

        Args:
            snapshot: A result of `snapshot`.

        Returns:
            The observation and info, as from `reset`. The observation is zeros if the episode had ended.
        """
        self.parallel.restore(snapshot)
        return self.batch.observe().observations[0, 0].copy(), {}

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()
