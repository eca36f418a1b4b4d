"""The time of each record of a log: seconds, or a clock time with or without a date."""

import re

import numpy as np

from explainers.ripple.logs.csv_layout import match_headers
from explainers.ripple.logs.csv_table import CsvTable

TIME_NAMES = (
    *("time", "lcl time", "local time", "utc time", "timestamp", "datetime", "date time", "elapsed time"),
    "/sim/time/elapsed-sec",
    *(f"{clock}, time" for clock in ("totl", "real", "missn", "timer", "zulu", "local", "hobbs")),
)
"""The headers of time columns in order of precedence: general ones, Garmin's, FlightGear's and X-Plane's."""
_CLOCK_PATTERN = re.compile(
    r"(?:.*[T\s])??(?:(\d{1,3}):)?(\d\d?):(\d\d(?:[.,]\d+)?)\s*([AP]M)?\s*(?:Z|[-+][\d:]+)?", re.I
)
_DAY_S = 86_400
_HOUR_S = 3600


def list_time_columns(table: CsvTable) -> list[int]:
    """Return the columns that hold a time, in the order of `TIME_NAMES`.

    Args:
        table: A log.
    """
    return [column for name in TIME_NAMES for column in match_headers(table.headers, name)]


def parse_clock_times(table: CsvTable, column: int) -> np.ndarray | None:
    """Parse a column of clock times such as 23:59:58, 1:05:00 PM, 59:58.5 or 2024-05-01T23:59:58Z.

    Args:
        table: A log.
        column: The column's index.

    Returns:
        Seconds `[rows]`, which continue to increase past midnight, with NaN for an empty cell. None if the column
        has no clock time.

    Raises:
        FileFormatError: If only some cells are clock times.
    """
    cells = [cell.strip() for cell in table.columns[column]]
    if not any(":" in cell for cell in cells):
        return None
    times_s = np.full(len(cells), np.nan)
    period_s = _HOUR_S
    for row, cell in enumerate(cells):
        if not cell.strip(":-_ "):
            continue
        match = _CLOCK_PATTERN.fullmatch(cell)
        if match is None:
            raise table.create_cell_error(column, row, "is not a clock time such as 13:05:59")
        hours_text, minutes, seconds, half_day = match.groups()
        if hours_text is None and (half_day or match.start(2) > 0):
            raise table.create_cell_error(column, row, "has no seconds. Save the times in the format hh:mm:ss")
        hours = int(hours_text or 0)
        if half_day:
            hours = hours % 12 + (12 if half_day.upper() == "PM" else 0)
        if hours_text is not None:
            period_s = _DAY_S
        times_s[row] = hours * _HOUR_S + int(minutes) * 60 + float(seconds.replace(",", "."))
    is_known = ~np.isnan(times_s)
    # A jump back by nearly a day, or by nearly an hour without hours, is the clock's rollover.
    is_rollover = np.diff(times_s[is_known], prepend=-np.inf) < -0.95 * period_s
    times_s[is_known] += period_s * np.cumsum(is_rollover)
    return times_s


def fill_missing_times(times_s: np.ndarray) -> np.ndarray | None:
    """Interpolate the missing times, and extrapolate those at either end with the usual interval.

    Args:
        times_s: The times `[rows]`, with NaN where a cell is empty.

    Returns:
        The complete times, or None if there is none at all.
    """
    known_rows = np.flatnonzero(~np.isnan(times_s))
    if len(known_rows) in (0, len(times_s)):
        return times_s if len(known_rows) else None
    intervals_s = np.diff(times_s[known_rows]) / np.diff(known_rows)
    interval_s = max(float(np.median(intervals_s)), 0.0) if len(intervals_s) else 0.0
    rows = np.arange(len(times_s))
    filled_s: np.ndarray = np.interp(rows, known_rows, times_s[known_rows])
    return filled_s + (rows - rows.clip(known_rows[0], known_rows[-1])) * interval_s
