"""The layout of a delimited text file: its delimiter, header row, row of units and records."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from cavok.errors import FileFormatError

logger = logging.getLogger(__name__)

MISSING_MARKERS = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-"})
_DELIMITERS = ",;\t| "
_MAX_HEADER_SEARCH_LINES = 50
_HEADER_WITH_UNIT_PATTERN = re.compile(r"(.+?)\s*[(\[](?!\d+[)\]])([^()\[\]]*)[)\]]", re.DOTALL)
_VALUE_START_PATTERN = re.compile(r"\s*[-+−]?[.,]?\d(?!/[^\W\d])")
"""Matches a cell that starts like a number, a date or a clock time, and not like the unit 1/s."""
_UNIT_ROW_CONTEXT = 20


class MissingHeaderError(FileFormatError):
    """A file has no header row with the required columns."""


class Layout(NamedTuple):
    """The cells of a file.

    Attributes:
        delimiter: The detected delimiter.
        headers: The header of each column, in which repeated names are numbered.
        units: Each column's cell in the row of units, or an empty string.
        rows: The records, each with at least a cell for each header.
        line_numbers: The line of each record.
    """

    delimiter: str
    headers: list[str]
    units: list[str]
    rows: list[list[str]]
    line_numbers: list[int]


def normalize_name(text: str) -> str:
    """Normalize a name for matching.

    Args:
        text: A header, a label or a name to look up.

    Returns:
        A key that ignores letter case, spacing, and underscores and hyphens between words.
    """
    return re.sub(r"(?:[\s_]|(?<=\w)-)+", " ", normalize("NFKC", text).strip().lstrip("'").casefold()).strip()


def split_header_unit(header: str) -> tuple[str, str]:
    """Split a header into a name and a unit.

    Args:
        header: A header such as `height (ft)`. The index in `x[0]` is not a unit.

    Returns:
        The name, and the unit or an empty string.
    """
    text = normalize("NFKC", header).strip().removeprefix("'")
    match = _HEADER_WITH_UNIT_PATTERN.fullmatch(text)
    return (match[1], match[2].strip()) if match else (text, "")


def match_headers(headers: Sequence[str], name: str) -> list[int]:
    """Find columns by name.

    Args:
        headers: The headers of a `Layout`.
        name: The name to look up.

    Returns:
        The columns whose header equals `name`. If there are none, those that equal it without their unit or number.
    """
    key = normalize_name(name)
    exact_matches = [column for column, header in enumerate(headers) if normalize_name(header) == key]
    return exact_matches or [
        column
        for column, header in enumerate(headers)
        if normalize_name(split_header_unit(re.sub(r" #\d+$", "", header))[0]) == key
    ]


def parse_layout(text: str, path: Path, required_columns: Sequence[str]) -> Layout:
    """Split a file into headers, units and records.

    Empty rows, and repetitions of the rows above the first record, are skipped. So is a truncated last line.

    Args:
        text: The file's content.
        path: The file, for messages.
        required_columns: Names that identify the delimiter and the header row, which is the first to have them.

    Raises:
        MissingHeaderError: If no row has those names.
        FileFormatError: If the file is malformed or has no records.
    """
    # A recorder that loses power leaves the rest of its last block as null bytes.
    text = text.rstrip("\0\x1a")
    delimiter, header_row_index = _find_header_row(path, text, required_columns)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        *title_rows, header_row = islice(reader, header_row_index + 1)
        numbered_rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise FileFormatError(f"{path}, line {reader.line_num}: {error}.") from None
    headers = _parse_headers(header_row)
    unit_row: list[str] = []
    if _is_unit_row([row for _, row in numbered_rows[:_UNIT_ROW_CONTEXT]]):
        _, unit_row = numbered_rows.pop(0)
    elif (
        title_rows and title_rows[-1][:1] and title_rows[-1][0].startswith("#") and len(title_rows[-1]) >= len(headers)
    ):
        # Garmin's recorders write the units in a comment above the headers.
        unit_row = title_rows[-1]
    units = [cell.strip(" \t#()[]").removeprefix("-") for cell in [*unit_row, *[""] * len(headers)][: len(headers)]]

    preamble = [row for row in (*title_rows, header_row, unit_row) if row]
    numbered_rows = [(line_number, row) for line_number, row in numbered_rows if row not in preamble]
    if len(numbered_rows) > 1 and len(numbered_rows[-1][1]) < len(numbered_rows[-2][1]):
        line_number, row = numbered_rows[-1]
        # Only a line that lacks its final delimiter may be complete.
        if len(row) < len(headers) or not text.endswith(("\n", "\r")):
            logger.warning("%s, line %d: the last line is truncated, and is skipped.", path, line_number)
            numbered_rows.pop()
    for line_number, row in numbered_rows:
        if len(row) < len(headers) or "".join(row[len(headers) :]).strip():
            message = f"{path}, line {line_number}: {len(row)} cells, but {len(headers)} headers."
            if delimiter == "," and len(row) > len(headers):
                message += " Decimal commas require quotes or another delimiter."
            raise FileFormatError(message)
    if not numbered_rows:
        raise FileFormatError(f"{path} has headers but no records.")
    return Layout(delimiter, headers, units, [row for _, row in numbered_rows], [number for number, _ in numbered_rows])


def _parse_headers(row: Sequence[str]) -> list[str]:
    """Return the headers without trailing empty cells. Those with one name get the suffixes " #1", " #2" and so on."""
    headers = [cell.strip() for cell in row]
    while headers and not headers[-1]:
        headers.pop()
    keys = [normalize_name(header) for header in headers]
    totals = Counter(keys)
    counts: Counter[str] = Counter()
    for column, key in enumerate(keys):
        counts[key] += 1
        if key and totals[key] > 1:
            headers[column] += f" #{counts[key]}"
    return headers


def _is_unit_row(rows: Sequence[Sequence[str]]) -> bool:
    """Test whether the first of `rows` has no value, and has only dashes or has text above a later row's value."""
    if not rows or any(map(_VALUE_START_PATTERN.match, rows[0])):
        return False
    if all(cell.strip() in ("", "-") for cell in rows[0]):
        return True
    return any(
        _VALUE_START_PATTERN.match(cell)
        for row in rows[1:]
        for unit, cell in zip(rows[0], row, strict=False)
        if unit.strip().casefold() not in MISSING_MARKERS
    )


def _find_header_row(path: Path, text: str, required_columns: Sequence[str]) -> tuple[str, int]:
    """Return the delimiter and the index of the header row."""
    lines = list(islice(io.StringIO(text, newline=""), _MAX_HEADER_SEARCH_LINES))
    fewest_missing_names = list(required_columns)
    for delimiter in _DELIMITERS:
        try:
            for row_index, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
                headers = _parse_headers(row)
                missing_names = [name for name in required_columns if not match_headers(headers, name)]
                if not missing_names and sum(map(bool, headers)) > len(required_columns):
                    return delimiter, row_index
                if 0 < len(missing_names) < len(fewest_missing_names):
                    fewest_missing_names = missing_names
        except csv.Error:
            continue
    raise MissingHeaderError(
        f"{path} has no header row with {', '.join(map(repr, fewest_missing_names))} and at least one attribute in "
        f"its first {_MAX_HEADER_SEARCH_LINES} lines. The delimiter may be a comma, semicolon, tab, | or space."
    )
