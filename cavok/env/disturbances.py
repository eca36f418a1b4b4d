"""The random inputs of an episode, which an audit resamples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cavok.env.step import Step

_RNG_STATE_COUNT = 2**53
"""The number of values of a uniform float64 in [0, 1)."""


@dataclass(frozen=True)
class Sweep:
    """A series of variations of a task, from mild to demanding, on each of which an audit measures the failure rate.

    Attributes:
        name: The quantity that varies, such as "traffic density".
        points: By the label of each variation, its overrides of the task's settings.
    """

    name: str
    points: dict[str, dict[str, Any]]


class DisturbanceModel:
    """The random inputs of the episodes of a batch, as one vector for each sub-environment.

    A *disturbance* is a float64 vector `[size]`. Independent uniform elements in [0, 1) must give episodes with the
    distribution of `BatchEnv.reset`, and a disturbance and the actions must determine the episode.

    This class has one element, the state of the random stream. That suits every environment, and allows Monte Carlo
    sampling. For rare failures, subclass it with a longer vector in which a change of one element changes the episode
    a little: set `size`, and override `reset` and `build_scenario`. The other methods are optional.

    Args:
        env: A batch with `restart=False`. It need not have been reset.

    Attributes:
        description: What the disturbances are, as a plural noun phrase for reports.
        replaced_settings: The settings that have no effect, or cannot be set, with a scenario of `build_scenario`.
        required_settings: The settings that such a scenario needs.
        size: The number of elements of a disturbance.
        removable_count: The number of objects, such as agents, that `reset` can omit to shrink a counterexample.
        mode_count: The number of values of `get_failure_modes`.
    """

    description: ClassVar[str] = "random seeds"
    replaced_settings: ClassVar[tuple[str, ...]] = ()
    required_settings: ClassVar[Mapping[str, Any]] = {}
    size: int = 1
    removable_count: int = 0
    mode_count: int = 1

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, disturbances: np.ndarray, included: np.ndarray) -> Step:
        """Start an episode in every sub-environment.

        Noise that acts during the episode must be stored in the batch's state, so that snapshots include it.

        Args:
            disturbances: `[envs, size]`.
            included: bool `[envs, removable_count]`: the objects that take part. A row is never all False.

        Returns:
            The initial observations.
        """
        step: Step = self.env.reset_from_rng_states(convert_to_rng_states(disturbances[:, 0]))
        return step

    def build_scenario(self, disturbance: np.ndarray, included: np.ndarray) -> dict[str, Any]:
        """Build a scenario whose every episode is the one that `reset` starts.

        Args:
            disturbance: `[size]`.
            included: bool `[removable_count]`.

        Returns:
            The content of a scenario file. An audit replays it, and discards it unless it fails again.
        """
        scenario: dict[str, Any] = self.env.settings.scenario.model_dump(mode="json")
        return {"rng_state": int(convert_to_rng_states(disturbance)[0])} | scenario

    def propose(self, disturbances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Propose a neighbor of each disturbance. By default, a random subset of its elements is resampled.

        The proposal must be symmetric: a move and its reverse have the same probability density.

        Args:
            disturbances: `[n, size]`, which is not modified.
            rng: The source of randomness.

        Returns:
            `[n, size]`.
        """
        count = len(disturbances)
        # Log-uniform fractions serve both a failure that depends on all elements and one that depends on a few.
        fractions = float(self.size) ** -rng.uniform(0.3, 1, (count, 1))
        is_resampled = rng.random(disturbances.shape) < fractions
        is_resampled[np.arange(count), rng.integers(self.size, size=count)] = True
        return np.where(is_resampled, rng.random(disturbances.shape), disturbances)

    def get_margins(self) -> np.ndarray:
        """Return `[envs, slots]`: how far each agent was from failing in the last step, with 0 at the limit.

        The search for rare failures follows an episode's least margin. By default, margins are the clearances.
        """
        margins: np.ndarray = self.env.get_clearances()
        return margins

    def get_failure_modes(self) -> np.ndarray:
        """Return integers `[envs, slots]` below `mode_count`: a class for the last agent of each slot.

        The margins of some agents may often be small and yet never reach 0. If such agents have their own mode, the
        search for rare failures gives them less attention.
        """
        return np.zeros((self.env.num_envs, self.env.num_slots), np.int64)

    def describe_failure(self, env_index: int, slots: np.ndarray) -> str:
        """Classify a failure. An audit groups the counterexamples that have the same outcome and description.

        Args:
            env_index: A sub-environment that failed in the last step.
            slots: The slots of the agents that failed, `[n]`.

        Returns:
            A phrase to follow the outcome's name, such as "at the crossing of R0 and R2", or an empty string.
        """
        return ""

    def list_sweeps(self) -> list[Sweep]:
        """Return the variations of the batch's settings that show where a policy stops being safe."""
        return []


def convert_to_rng_states(uniform_samples: np.ndarray) -> np.ndarray:
    """Convert elements of disturbances to states of random streams.

    Args:
        uniform_samples: float64 in [0, 1), of any shape.

    Returns:
        uint64 of the same shape.
    """
    return (uniform_samples * _RNG_STATE_COUNT).astype(np.uint64)
