"""Measurement of the user's teaching effort."""

from collections.abc import Callable, Mapping

from explainers.ripple.policy import Study

_IDLE_TIMEOUT_S = 300.0
"""A longer interval without activity is not counted as teaching time."""


class StudyTracker:
    """Accumulates the counters and timers of a `Study`.

    Args:
        study: The initial values.
        clock: Returns the time in seconds.

    Attributes:
        totals: The current value of each field of `Study`.
    """

    def __init__(self, study: Study, clock: Callable[[], float]) -> None:
        self.totals = dict(study)
        self._clock = clock
        self._last_activity_time = clock()

    def record_activity(self, was_running: bool) -> None:
        """Add the time since the last activity to one of the timers.

        Args:
            was_running: Whether the episode was running during that time.
        """
        current_time = self._clock()
        elapsed_s = current_time - self._last_activity_time
        self._last_activity_time = current_time
        if elapsed_s <= _IDLE_TIMEOUT_S:
            self.totals["running_s" if was_running else "paused_s"] += elapsed_s

    def add_counts(self, increments: Mapping[str, int]) -> None:
        """Add to the counters.

        Args:
            increments: The amounts, by field of `Study`.
        """
        for name, increment in increments.items():
            self.totals[name] += increment

    def build_study(self, increments: Mapping[str, int]) -> Study:
        """Build the `Study` that would result from `add_counts`, without changing the totals.

        Args:
            increments: The amounts, by field of `Study`.

        Returns:
            The totals, with times rounded to 0.01 s.
        """
        return Study(**{name: round(total + increments.get(name, 0), 2) for name, total in self.totals.items()})
