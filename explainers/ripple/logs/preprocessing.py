"""The paper's preprocessing: discretization, spurious actions, the response delay, and a data set for each stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cavok.errors import CavokError
from cavok.syllabus import Choice
from cavok.utils.validation import require_extra, validate_int
from explainers.ripple.logs.recording import Log
from explainers.ripple.model.kernel import NO_ACTION
from explainers.ripple.model.numbers import find_round_number
from explainers.ripple.model.schema import MAX_CHOICE_VALUES, Schema

HUMAN_DELAY_S = 1.0
HUMAN_HOLD_S = 0.5

# The values of `StageRecords.direction_changes`.
NO_DIRECTION_CHANGE = 0
WAS_INCREASING = 1
WAS_DECREASING = -1
WAS_STEADY = 2

_NO_STAGE = -1
_STEADY_FRACTION = 0.1
"""An attribute is steady if it changes by less than this fraction of its mean absolute change per record."""
_TIME_TOLERANCE_S = 1e-6


@dataclass(frozen=True, eq=False)
class StageRecords:
    """The training data of one stage, in logged order.

    Attributes:
        cases: Shape `(records, attributes)`.
        actions: The response to each case, of shape `(records, controls)`; `NO_ACTION` where there is none.
        direction_changes: int8, of shape `(records, attributes)`. Where an attribute's direction changes at a record,
            its previous direction: `WAS_INCREASING`, `WAS_DECREASING` or `WAS_STEADY`. Otherwise 0.
    """

    cases: np.ndarray
    actions: np.ndarray
    direction_changes: np.ndarray


def discretize_control(name: str, values: np.ndarray, levels: int) -> Choice:
    """Discretize a continuous control by k-means.

    Args:
        name: The control's name.
        values: Its logged values, of shape `(records,)`. Non-finite values are ignored.
        levels: The maximum number of discrete values.

    Returns:
        The distinct values if there are at most `levels`, or else round numbers near the cluster centers.
    """
    unique_values, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(unique_values) <= validate_int("levels", levels, 2, MAX_CHOICE_VALUES):
        return Choice.from_values(name, unique_values.tolist())
    require_extra("explain")
    from sklearn.cluster import KMeans

    clusters = KMeans(levels, n_init=3, random_state=0).fit(unique_values[:, None], sample_weight=counts)
    centers = np.sort(clusters.cluster_centers_[:, 0])
    tolerance = np.diff(centers).min() / 10
    rounded_centers = [find_round_number(center - tolerance, center + tolerance) for center in centers.tolist()]
    return Choice.from_values(name, rounded_centers)


def preprocess_logs(
    logs: Sequence[Log], schema: Schema, delay_s: float | None = None, hold_s: float | None = None
) -> Iterator[tuple[int, StageRecords]]:
    """Convert logs to training data for each stage.

    `delay_s` and `hold_s` default to `HUMAN_DELAY_S` and `HUMAN_HOLD_S` for a person's log that has times, and to 0
    for any other log.

    Args:
        logs: At least one log.
        schema: The schema of the logs.
        delay_s: The response delay. Each case is paired with the actions in effect this much later.
        hold_s: An action that lasts less than this is dropped as spurious: the control only moved through it.

    Yields:
        The index and the records of each stage that has any.

    Raises:
        CavokError: If a duration is negative or not finite, or is positive for a log without times.
    """
    for name, duration_s in (("delay", delay_s), ("hold", hold_s)):
        if duration_s is not None and not 0 <= duration_s < np.inf:
            raise CavokError(f"The {name} must be 0 or more seconds, not {duration_s}.")
    steady_thresholds = _compute_steady_thresholds(logs)
    chunks_by_stage: dict[int, list[tuple[np.ndarray, ...]]] = {}
    for log in logs:
        actions = _align_actions(log, delay_s, hold_s)
        direction_changes = _compute_direction_changes(log.cases, steady_thresholds)
        stage_indices = schema.compute_stage_indices(log.cases)
        if schema.stages is not None:
            stage_indices[np.isnan(log.cases[:, schema.get_attribute_index(schema.stages.name)])] = _NO_STAGE
        for stage_index in np.unique(stage_indices[stage_indices != _NO_STAGE]).tolist():
            rows = np.flatnonzero(stage_indices == stage_index)
            # A slice avoids a copy if the rows are contiguous.
            selection = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows
            chunk = log.cases[selection], actions[selection], direction_changes[selection]
            chunks_by_stage.setdefault(stage_index, []).append(chunk)
    for stage_index in sorted(chunks_by_stage):
        arrays = map(np.concatenate, zip(*chunks_by_stage[stage_index], strict=True))
        yield stage_index, StageRecords(*arrays)


def _align_actions(log: Log, delay_s: float | None, hold_s: float | None) -> np.ndarray:
    """Return the actions in effect `delay_s` after each record, with spurious actions replaced by `NO_ACTION`."""
    times_s = log.times_s
    uses_human_defaults = log.is_human and times_s is not None
    if delay_s is None:
        delay_s = HUMAN_DELAY_S if uses_human_defaults else 0.0
    if hold_s is None:
        hold_s = HUMAN_HOLD_S if uses_human_defaults else 0.0
    if not (delay_s or hold_s):
        return log.actions
    if times_s is None:
        raise CavokError('A nonzero delay or hold requires logs with times. Add a "time" column, or set both to 0.')

    # The extra row is the response to cases that are within `delay_s` of the end of the log.
    actions = np.vstack([log.actions, np.full(log.actions.shape[1], NO_ACTION)])
    for control_actions in actions[:-1].T:
        run_starts = np.flatnonzero(np.diff(control_actions, prepend=NO_ACTION - 1))
        run_lengths = np.diff(run_starts, append=len(control_actions))
        is_spurious = np.diff(times_s[run_starts], append=np.inf) < hold_s - _TIME_TOLERANCE_S
        control_actions[np.repeat(is_spurious, run_lengths)] = NO_ACTION
    response_times_s = times_s + delay_s
    indices = np.searchsorted(times_s, response_times_s - _TIME_TOLERANCE_S)
    # Between two records, the actions in effect are those of the earlier one.
    indices -= np.append(times_s, -np.inf)[indices] > response_times_s + _TIME_TOLERANCE_S
    return actions[indices]


def _compute_steady_thresholds(logs: Sequence[Log]) -> np.ndarray:
    total_changes, change_counts = np.zeros((2, logs[0].cases.shape[1]))
    for log in logs:
        changes = np.abs(np.diff(log.cases, axis=0))
        total_changes += np.nansum(changes, 0)
        change_counts += np.isfinite(changes).sum(0)
    thresholds: np.ndarray = _STEADY_FRACTION * total_changes / np.maximum(change_counts, 1)
    return thresholds


def _compute_direction_changes(cases: np.ndarray, steady_thresholds: np.ndarray) -> np.ndarray:
    changes = np.diff(cases, axis=0)
    directions = (changes > steady_thresholds).astype(np.int8) - (changes < -steady_thresholds)
    previous_directions = directions[:-1]
    previous_codes = previous_directions + np.int8(WAS_STEADY) * (previous_directions == 0)
    direction_changes = np.zeros(cases.shape, np.int8)
    direction_changes[1:-1] = (previous_directions != directions[1:]) * previous_codes
    return direction_changes
