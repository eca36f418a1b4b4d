"""Persistence of a session's rules, with detection of external changes to the file."""

import copy
from pathlib import Path

from cavok.env.base import Task
from cavok.errors import CavokError
from explainers.ripple.policy import RipplePolicy


class RuleFileStore:
    """Writes a rule file, unless another program has modified it since the last write.

    Args:
        path: The rule file, which need not exist.
        task: The task to store in the file, which may differ from that of the saved policy.
    """

    def __init__(self, path: Path, task: Task | None) -> None:
        self.path = path
        self._task = task
        self._expected_content = path.read_bytes() if path.exists() else None

    @property
    def is_new(self) -> bool:
        """Whether the file did not exist initially and has not been written since."""
        return self._expected_content is None

    def save(self, policy: RipplePolicy) -> None:
        """Replace the file atomically.

        Args:
            policy: The policy to write.

        Raises:
            CavokError: If another program has modified the file.
        """
        if self.path.exists() and self.path.read_bytes() != self._expected_content:
            raise CavokError(
                f"Another program has modified {self.path}, so it was not overwritten. Restart `cavok teach`."
            )
        stored_policy = copy.copy(policy)
        stored_policy.task = self._task
        stored_policy.save(self.path)
        self._expected_content = self.path.read_bytes()
