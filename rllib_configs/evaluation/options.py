"""The options of `rllib evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cavok.evaluation.episodes import MAX_EPISODES

_DEFAULT_EPISODE_COUNT = 100


@dataclass(frozen=True)
class EvaluationOptions:
    """Which episodes to run. The evaluation ends at whichever of `episodes` and `steps` is reached first."""

    env: str | None
    """The environment, or None for the checkpoint's."""
    settings: dict[str, Any]
    """Overrides of the environment's settings."""
    episodes: int
    """The number of episodes, or 0 for the default."""
    steps: int
    """The step count after which no further episode starts, or 0 for no limit."""
    seed: int
    render: bool
    """Whether to show the episodes in a window."""
    trace_path: Path | None
    """The file in which to record the episodes, if any."""

    @property
    def max_episodes(self) -> int:
        """The limit on episodes, with the default filled in."""
        return self.episodes or (MAX_EPISODES if self.steps else _DEFAULT_EPISODE_COUNT)
