"""The columns of a CSV file, with numbers as spreadsheets write them: decimal commas, thousands marks and units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cavok.errors import CavokError, FileFormatError
from cavok.utils.parsing import read_text
from explainers.ripple.logs.csv_layout import MISSING_MARKERS, match_headers, parse_layout
from explainers.ripple.model.numbers import MAX_MAGNITUDE

MAX_CSV_BYTES = 2**28
_FORMULA_PREFIXES = tuple("=+-@\t\r'")
_THOUSANDS_MARKS = {".": ",", ",": "."}
"""The thousands mark that goes with each decimal mark."""
_NUMBER_TRANSLATION = str.maketrans({"−": "-", " ": None, "\xa0": None, "\u202f": None, "'": None, "’": None})
_GROUPED_INTEGER_PATTERNS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_NUMBER_PATTERN = re.compile(r"[-+]?(?=[.,]?\d)(?:[1-9]\d{0,2}(?:[.,]\d{3})+|\d*)(?:[.,]\d*)?(?:[eE][-+]?\d+)?")
_NUMBER_WITH_UNIT_PATTERN = re.compile(rf"({_NUMBER_PATTERN.pattern})((?:[^\W\d_]|[°%])(?:[^\W\d_]|[°%/·])*)")


def escape_formula(text: str) -> str:
    """Escape text so that a spreadsheet does not evaluate it as a formula.

    Args:
        text: The content of a cell.

    Returns:
        `text`, with a leading apostrophe if it needs one. `normalize_name` ignores the apostrophe.
    """
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text


@dataclass(frozen=True)
class CsvTable:
    """The cells of a CSV file, by column.

    Attributes:
        path: The file, for error messages.
        delimiter: The detected delimiter.
        headers: The header of each column.
        units: Each column's cell in the row of units, or an empty string.
        columns: The cells of each column.
        line_numbers: The line of each row in the file.
        decimal: The decimal mark, if the user specified it.
    """

    path: Path
    delimiter: str
    headers: list[str]
    units: list[str]
    columns: list[tuple[str, ...]]
    line_numbers: list[int]
    decimal: str | None

    @classmethod
    def from_file(cls, path: Path, required_columns: Sequence[str], decimal: str | None = None) -> CsvTable:
        """Read a delimited text file.

        Args:
            path: The file.
            required_columns: Names that identify the delimiter and the header row, which is the first to have them.
            decimal: The decimal mark. By default it is inferred from the numbers.

        Returns:
            The records that `parse_layout` finds.

        Raises:
            CavokError: If `decimal` is invalid, or the file is unreadable, too large, malformed or without records.
        """
        if decimal not in (None, ".", ","):
            raise CavokError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
        layout = parse_layout(read_text(path, MAX_CSV_BYTES), path, required_columns)
        columns = list(zip(*layout.rows, strict=False))[: len(layout.headers)]
        return cls(path, layout.delimiter, layout.headers, layout.units, columns, layout.line_numbers, decimal)

    @property
    def row_count(self) -> int:
        """The number of records."""
        return len(self.line_numbers)

    @cached_property
    def cell_units(self) -> list[str]:
        """By column, the unit that follows every value, as in `217.6°` or `12 kt`; otherwise an empty string."""
        return [_find_common_unit(cells) for cells in self.columns]

    def find_column(self, name: str) -> int | None:
        """Find a column by name.

        Args:
            name: The header, with or without its unit, as matched by `normalize_name`.

        Returns:
            The column's index, or None if there is no such column.

        Raises:
            FileFormatError: If several columns match.
        """
        matches = match_headers(self.headers, name)
        if len(matches) > 1:
            headers = ", ".join(repr(self.headers[column]) for column in matches)
            raise FileFormatError(f"{self.path} has {len(matches)} columns named {name!r}: {headers}.")
        return matches[0] if matches else None

    def create_cell_error(self, column: int, row: int, problem: str) -> FileFormatError:
        """Create an error that identifies a cell.

        Args:
            column: The cell's column index.
            row: The cell's row index.
            problem: A predicate, such as "is not a number".

        Returns:
            The error, with the file, line, header and content of the cell in its message.
        """
        location = f"{self.path}, line {self.line_numbers[row]}, column {self.headers[column].strip()!r}"
        return FileFormatError(f"{location}: {self.columns[column][row]!r:.60} {problem}.")

    def is_text_column(self, column: int) -> bool:
        """Test whether a column is non-numeric.

        Args:
            column: The column's index.

        Returns:
            False if at least half of the cells that are not missing have the syntax of a number.
        """
        counts: Counter[bool] = Counter()
        for cell, count in Counter(self._columns_without_units[column]).items():
            if cell.strip().casefold() not in MISSING_MARKERS:
                counts[_is_number(cell)] += count
        return counts[True] < max(counts[False], 1)

    def parse_column(self, column: int) -> np.ndarray:
        """Parse a numeric column.

        Args:
            column: The column's index.

        Returns:
            float64 values, of shape `(rows,)`. Empty cells, missing-value markers and infinities are NaN.

        Raises:
            FileFormatError: If a cell is not a number, or the decimal mark is ambiguous.
        """
        values = _parse_ungrouped_numbers(self._columns_without_units[column], self._decimal_mark)
        if values is None:
            values = np.array([self.parse_cell(column, row) for row in range(self.row_count)])
        values[~(np.abs(values) < MAX_MAGNITUDE)] = np.nan
        return values

    def parse_cell(self, column: int, row: int) -> float:
        """Parse a numeric cell.

        Args:
            column: The cell's column index.
            row: The cell's row index.

        Returns:
            Its value, or NaN if it is empty or a missing-value marker.

        Raises:
            FileFormatError: If it is not a number, or the decimal mark is ambiguous.
        """
        text = self._columns_without_units[column][row].strip().translate(_NUMBER_TRANSLATION)
        decimal_mark = self._decimal_mark
        if text.casefold() in MISSING_MARKERS:
            return np.nan
        try:
            return _parse_number(text, decimal_mark)
        except ValueError:
            if _split_cell_unit(text)[1]:
                problem = "has a unit that other cells of the column do not have"
            elif _is_number(text):
                problem = f"is not a number with the decimal mark {decimal_mark!r} that the file uses"
            else:
                problem = "is not a number"
            raise self.create_cell_error(column, row, problem) from None

    @cached_property
    def _columns_without_units(self) -> list[tuple[str, ...]]:
        return [
            tuple(_split_cell_unit(cell)[0] for cell in cells) if unit else cells
            for cells, unit in zip(self.columns, self.cell_units, strict=True)
        ]

    @cached_property
    def _decimal_mark(self) -> str:
        """The specified decimal mark, or else that of the first unambiguous number."""
        if self.decimal is not None:
            return self.decimal
        first_ambiguous_cell = None
        for row in range(self.row_count):
            for column, cells in enumerate(self._columns_without_units):
                text = cells[row].translate(_NUMBER_TRANSLATION)
                marks = [character for character in text if character in ".,"]
                if not marks or not _is_number(text):
                    continue
                if not _GROUPED_INTEGER_PATTERNS[marks[-1]].fullmatch(text):
                    return marks[-1]
                if first_ambiguous_cell is None and (marks[-1] == "," or self.delimiter != ","):
                    first_ambiguous_cell = column, row
        if first_ambiguous_cell is not None:
            raise self.create_cell_error(
                *first_ambiguous_cell, "may have a decimal or a thousands mark. Pass --decimal '.' or --decimal ','"
            )
        return "."


def _parse_ungrouped_numbers(cells: Sequence[str], decimal_mark: str) -> np.ndarray | None:
    """Parse all cells at once, which is fast. Return None if a cell has a thousands mark or is not a number."""
    if decimal_mark == ",":
        if "." in "".join(cells):
            return None
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        return np.array(cells, np.float64)
    except ValueError:
        return None


def _parse_number(text: str, decimal_mark: str) -> float:
    """Parse a number that may have thousands marks. Raise ValueError if it is invalid."""
    thousands_mark = _THOUSANDS_MARKS[decimal_mark]
    integer_part, mark, fractional_part = text.partition(decimal_mark)
    if _GROUPED_INTEGER_PATTERNS[thousands_mark].fullmatch(integer_part):
        integer_part = integer_part.replace(thousands_mark, "")
    if thousands_mark in integer_part + fractional_part:
        raise ValueError(f"{text!r} has a misplaced thousands mark.")
    return float(f"{integer_part}.{fractional_part}" if mark else integer_part)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER_PATTERN.fullmatch(cell.strip().translate(_NUMBER_TRANSLATION)))


def _split_cell_unit(cell: str) -> tuple[str, str]:
    """Split `12 kt` into its number and its unit. Any other cell is returned unchanged, with an empty unit."""
    match = _NUMBER_WITH_UNIT_PATTERN.fullmatch(cell.strip().translate(_NUMBER_TRANSLATION))
    return (match[1], match[2]) if match else (cell, "")


def _find_common_unit(cells: Sequence[str]) -> str:
    """Find the unit that all non-missing `cells` have. Return an empty string if there is none."""
    common_unit = ""
    for cell in cells:
        if cell.strip().casefold() in MISSING_MARKERS:
            continue
        unit = _split_cell_unit(cell)[1]
        if not unit or common_unit not in ("", unit):
            return ""
        common_unit = unit
    return common_unit
