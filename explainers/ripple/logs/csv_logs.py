"""Logs as CSV files: a column for each attribute and control, and optionally `time`, `log` and `flown by`."""

import codecs
import csv
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from cavok.env.features import Feature, Features
from cavok.errors import CavokError, FileFormatError
from cavok.policy.file_format import POLICY_FILE_NAME, POLICY_FILE_SUFFIXES
from cavok.syllabus import Choice
from cavok.utils.output_files import atomic_write
from explainers.ripple.logs.csv_layout import MissingHeaderError, match_headers, normalize_name, split_header_unit
from explainers.ripple.logs.csv_table import CsvTable, escape_formula
from explainers.ripple.logs.preprocessing import discretize_control
from explainers.ripple.logs.recording import Log, check_value_count
from explainers.ripple.logs.time_column import fill_missing_times, list_time_columns, parse_clock_times
from explainers.ripple.model.kernel import NO_ACTION
from explainers.ripple.model.schema import Schema

logger = logging.getLogger(__name__)

_TIME_COLUMN = "time"
_LOG_ID_COLUMN = "log"
_ACTOR_COLUMN = "flown by"
_METADATA_COLUMNS = (_LOG_ID_COLUMN, _ACTOR_COLUMN)
_CSV_SUFFIXES = (".csv", ".tsv")
_TEXT_SUFFIXES = (".txt", ".log", ".dat", ".tab")
"""In a directory, such a file is a log only if it has the header row."""
_HUMAN_ACTOR = "person"
_POLICY_ACTOR = "policy"
_UNIT_ALIASES = {
    "feet": "ft",
    "°": "deg",
    "degrees": "deg",
    "kts": "kt",
    "knots": "kt",
    "fps": "ft/s",
    "°/s": "deg/s",
    "sec": "s",
    "secs": "s",
    "deg c": "c",
    "deg f": "f",
    "fpm": "ft/min",
    "seconds": "s",
}
_DEGREE_UNITS = ("deg", "c", "f")
"""The units for which a cell may have a bare degree sign."""
_BINARY_DETECTION_BYTES = 1024
_MAX_STAGES = 100
_MAX_IDENTIFIER_LENGTH = 200
_MAX_OVERSHOOT_RANGES = 2.0
"""A value that is further than this many times a control's range from its limits is assumed to have the wrong unit."""


def write_log(log: Log, schema: Schema, path: Path) -> None:
    """Write a log as a CSV file, atomically.

    Args:
        log: The log.
        schema: Its schema.
        path: The file to write.
    """
    headers = []
    columns = []
    if log.times_s is not None:
        headers.append(f"{_TIME_COLUMN} (s)")
        columns.append(log.times_s.tolist())
    for attribute, values in zip(schema.attributes, log.cases.T.tolist(), strict=True):
        headers.append(f"{attribute.label} ({attribute.unit})" if attribute.unit else attribute.label)
        columns.append(values)
    for control, actions in zip(schema.controls, log.actions.T, strict=True):
        labels = control.labels if _has_numeric_labels(control) else map(escape_formula, control.labels)
        headers.append(control.name)
        # `NO_ACTION` indexes the last item, which is an empty cell.
        columns.append(np.array([*labels, ""])[actions].tolist())
    headers.append(_ACTOR_COLUMN)
    columns.append([_HUMAN_ACTOR if log.is_human else _POLICY_ACTOR] * len(log))
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape_formula, headers))
        writer.writerows(zip(*columns, strict=True))


def read_logs(
    paths: Iterable[str | Path], schema: Schema, *, step_s: float | None = None, decimal: str | None = None
) -> list[Log]:
    """Read logs from CSV files.

    A control's number is rounded to its nearest value. An attribute without a column is NaN, and columns that are not
    in the schema are listed in `Log.ignored_columns`.

    Args:
        paths: Files with any suffix, or directories of logs.
        schema: The attributes, controls and stages to read.
        step_s: The time between rows, for files without a `time` column.
        decimal: The decimal mark. By default it is inferred from the numbers.

    Returns:
        The logs. Within a file, a new log starts where `time` decreases, or `log` or `flown by` changes.

    Raises:
        CavokError: If a file is unreadable or invalid, or the logs are too large.
    """
    required_columns = schema.control_names if schema.stages is None else [*schema.control_names, schema.stages.name]
    logs: list[Log] = []
    value_count = 0
    for table in _read_tables(paths, required_columns, decimal):
        value_count += table.row_count * len(schema.attribute_names)
        check_value_count(value_count)
        logs += _parse_logs(table, schema, step_s)
    return logs


def infer_schema(
    paths: Iterable[str | Path],
    controls: Sequence[str],
    stage: str | None = None,
    *,
    levels: int = 7,
    decimal: str | None = None,
) -> Schema:
    """Infer the schema of logs that have no environment.

    Args:
        paths: Files with any suffix, or directories of logs.
        controls: The names of the control columns.
        stage: The name of the stage column, if any.
        levels: The maximum number of values of a numeric control.
        decimal: The decimal mark. By default it is inferred from the numbers.

    Returns:
        A schema in which every other numeric column is an attribute.

    Raises:
        CavokError: If a file is unreadable or invalid.
    """
    choice_names = [*controls, stage] if stage else list(controls)
    choice_columns: dict[str, list[np.ndarray]] = {name: [] for name in choice_names}
    attributes: dict[str, Feature] = {}
    for table in _read_tables(paths, choice_names, decimal):
        for name, chunks in choice_columns.items():
            column = _get_required_column(table, name)
            is_text = table.is_text_column(column)
            chunks.append(np.array(table.columns[column]) if is_text else table.parse_column(column))
        reserved_columns = {table.find_column(name) for name in (*choice_names, *_METADATA_COLUMNS)}
        reserved_columns.update(list_time_columns(table))
        for column, header in enumerate(table.headers):
            if column not in reserved_columns and header.strip() and not table.is_text_column(column):
                name, unit = split_header_unit(header)
                if match_headers(table.headers, name) != [column]:
                    name = header
                unit = unit or table.cell_units[column] or table.units[column]
                attributes.setdefault(normalize_name(name), Feature(name, unit=unit))

    features = list(attributes.values())
    stages = None
    if stage:
        stages = _infer_choice(stage, choice_columns[stage], _MAX_STAGES, first_value=1)
        features.append(Feature(stage))
    control_choices = tuple(_infer_choice(name, choice_columns[name], levels, first_value=0) for name in controls)
    return Schema(Features(features), control_choices, stages)


def is_log_path(path: Path) -> bool:
    """Test whether a path refers to logs rather than to a policy.

    Args:
        path: A command-line argument.

    Returns:
        True for a log file or a directory of logs. A run directory also contains a CSV file, but is a policy.
    """
    if path.is_dir():
        return not (path / POLICY_FILE_NAME).exists() and bool(_list_log_files(path))
    suffix = path.suffix.lower()
    return suffix in _CSV_SUFFIXES or (suffix not in POLICY_FILE_SUFFIXES and _is_text_file(path))


def _infer_choice(name: str, chunks: list[np.ndarray], levels: int, first_value: int) -> Choice:
    """Discretize a numeric column, or number the distinct labels of a text column from `first_value`."""
    if all(chunk.dtype.kind == "f" for chunk in chunks):
        return discretize_control(name, np.concatenate(chunks), levels)
    texts = dict.fromkeys(str(cell).strip().removeprefix("'") for chunk in chunks for cell in chunk)
    labels: dict[str, str] = {}
    for text in filter(None, texts):
        labels.setdefault(normalize_name(text), text)
    return Choice.from_labels(name, list(labels.values()), first_value)


def _list_log_files(directory: Path) -> list[Path]:
    return sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in (*_CSV_SUFFIXES, *_TEXT_SUFFIXES) and not path.name.startswith(".")
    )


def _read_tables(
    paths: Iterable[str | Path], required_columns: Sequence[str], decimal: str | None
) -> Iterator[CsvTable]:
    for path in map(Path, paths):
        if not path.is_dir():
            yield CsvTable.from_file(path, required_columns, decimal)
            continue
        file_paths = _list_log_files(path)
        if not file_paths:
            raise CavokError(f"The directory {path} contains no CSV logs.")
        skipped_count = 0
        for file_path in file_paths:
            try:
                yield CsvTable.from_file(file_path, required_columns, decimal)
            except MissingHeaderError:
                skipped_count += 1
                if file_path.suffix.lower() in _CSV_SUFFIXES or skipped_count == len(file_paths):
                    raise
                logger.warning("%s has no header row with the controls, and is skipped.", file_path)


def _is_text_file(path: Path) -> bool:
    """Test for UTF-16, or for no null byte near the start, which safetensors and zip files always have."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_BINARY_DETECTION_BYTES)
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" not in start.rstrip(b"\0")


def _has_numeric_labels(choice: Choice) -> bool:
    return choice == Choice.from_values(choice.name, choice.values)


def _get_required_column(table: CsvTable, name: str) -> int:
    column = table.find_column(name)
    assert column is not None, f"The table is known to have the column {name!r}."
    return column


def _parse_quantity_column(table: CsvTable, column: int, name: str, unit: str) -> np.ndarray:
    """Parse the numeric column that matches `name`, and check its unit."""
    header = table.headers[column]
    header_unit = "" if normalize_name(header) == normalize_name(name) else split_header_unit(header)[1]
    header_unit = header_unit or table.units[column]
    if not _is_compatible_unit(header_unit, unit):
        raise FileFormatError(f"{table.path}: the column {header!r} must be in {unit}.")
    cell_unit = table.cell_units[column]
    expected_unit = unit or header_unit
    if not _is_compatible_unit(cell_unit, expected_unit):
        raise FileFormatError(
            f"{table.path}: the column {header!r} must be in {expected_unit}, but its cells are in {cell_unit}."
        )
    return table.parse_column(column)


def _is_compatible_unit(unit: str, expected_unit: str) -> bool:
    """Test whether two units are spellings of the same one. An empty unit is compatible with any."""
    if not unit or not expected_unit:
        return True
    if "°" in (unit, expected_unit):
        return _normalize_unit(unit) in _DEGREE_UNITS and _normalize_unit(expected_unit) in _DEGREE_UNITS
    return _normalize_unit(unit) == _normalize_unit(expected_unit)


def _normalize_unit(unit: str) -> str:
    spelling = normalize("NFKC", unit).casefold()
    return _UNIT_ALIASES.get(spelling, spelling.removeprefix("°"))


def _list_ignored_columns(table: CsvTable, schema: Schema) -> tuple[str, ...]:
    used_names = (*schema.attribute_names, *schema.control_names, *_METADATA_COLUMNS)
    used_columns = {table.find_column(name) for name in used_names} | set(list_time_columns(table)[:1])
    return tuple(
        header.strip() or f"column {column + 1}"
        for column, header in enumerate(table.headers)
        if column not in used_columns
    )


def _parse_labeled_column(table: CsvTable, column: int, choice: Choice) -> np.ndarray:
    """Parse a column in which each cell is a label of `choice` or a number, and return the numeric values."""
    values_by_label = dict(zip(map(normalize_name, choice.labels), choice.values, strict=True))
    cells = table.columns[column]
    values_by_cell = {}
    for row, cell in enumerate(cells):
        if cell in values_by_cell:
            continue
        label = normalize_name(cell)
        try:
            values_by_cell[cell] = values_by_label[label] if label in values_by_label else table.parse_cell(column, row)
        except FileFormatError:
            raise table.create_cell_error(column, row, f"is not one of {', '.join(choice.labels)}") from None
    return np.array([values_by_cell[cell] for cell in cells])


def _parse_choice_column(table: CsvTable, choice: Choice, *, allow_rounding: bool) -> np.ndarray:
    """Parse a control or stage column as indices into `choice.values`, with `NO_ACTION` for missing values."""
    column = _get_required_column(table, choice.name)
    choice_values = np.array(choice.values)
    tolerance = 0.0
    if _has_numeric_labels(choice):
        values = table.parse_column(column)
        if allow_rounding:
            value_range = choice_values[-1] - choice_values[0]
            tolerance = _MAX_OVERSHOOT_RANGES * value_range if value_range else np.inf
    else:
        values = _parse_labeled_column(table, column, choice)
    indices = choice.find_nearest(values).clip(max=len(choice_values) - 1)
    is_invalid = np.abs(values - choice_values[indices]) > tolerance
    if is_invalid.any():
        problem = f"is not near a valid value. The values are {', '.join(choice.labels)}"
        raise table.create_cell_error(column, int(is_invalid.argmax()), problem)
    return np.where(np.isnan(values), NO_ACTION, indices)


def _parse_identifier_column(table: CsvTable, name: str) -> np.ndarray:
    """Return the normalized cells of an optional column, or empty strings if there is no such column."""
    column = table.find_column(name)
    if column is None:
        return np.full(table.row_count, "")
    cells = table.columns[column]
    identifiers = {cell: normalize_name(cell)[:_MAX_IDENTIFIER_LENGTH] for cell in set(cells)}
    return np.array([identifiers[cell] for cell in cells])


def _parse_cases(table: CsvTable, schema: Schema) -> np.ndarray:
    cases = np.full((table.row_count, len(schema.attribute_names)), np.nan)
    for attribute_index, attribute in enumerate(schema.attributes):
        if schema.stages is not None and attribute.label == schema.stages.name:
            stage_indices = _parse_choice_column(table, schema.stages, allow_rounding=False)
            cases[:, attribute_index] = np.array([*schema.stages.values, np.nan])[stage_indices]
            continue
        column = table.find_column(attribute.label)
        if column is not None:
            cases[:, attribute_index] = _parse_quantity_column(table, column, attribute.label, attribute.unit)
    return cases


def _parse_times(table: CsvTable, step_s: float | None) -> np.ndarray | None:
    times_s = None
    for column in list_time_columns(table):
        times_s = parse_clock_times(table, column)
        if times_s is None:
            times_s = _parse_quantity_column(table, column, _TIME_COLUMN, "s")
        times_s = fill_missing_times(times_s)
        if times_s is not None:
            break
    if times_s is None:
        return None if step_s is None else np.arange(table.row_count) * step_s
    # An occasional decrease starts a new log, but frequent decreases mean that the rows are unsorted.
    is_decrease = np.diff(times_s) < 0
    if is_decrease.sum() > table.row_count / 4:
        raise table.create_cell_error(column, int(is_decrease.argmax()) + 1, "is out of order. Sort the rows by time")
    return times_s


def _parse_logs(table: CsvTable, schema: Schema, step_s: float | None) -> list[Log]:
    cases = _parse_cases(table, schema)
    actions = np.column_stack(
        [_parse_choice_column(table, control, allow_rounding=True) for control in schema.controls]
    )
    times_s = _parse_times(table, step_s)
    log_ids = _parse_identifier_column(table, _LOG_ID_COLUMN)
    actors = _parse_identifier_column(table, _ACTOR_COLUMN)
    is_invalid_actor = ~np.isin(actors, ["", _HUMAN_ACTOR, _POLICY_ACTOR])
    if is_invalid_actor.any():
        raise table.create_cell_error(
            _get_required_column(table, _ACTOR_COLUMN),
            int(is_invalid_actor.argmax()),
            f"is neither {_HUMAN_ACTOR} nor {_POLICY_ACTOR}",
        )

    is_log_boundary = (log_ids[1:] != log_ids[:-1]) | (actors[1:] != actors[:-1])
    if times_s is not None:
        is_log_boundary |= np.diff(times_s) < 0
    ignored_columns = _list_ignored_columns(table, schema)
    return [
        Log(
            cases=cases[rows],
            actions=actions[rows],
            times_s=None if times_s is None else times_s[rows],
            is_human=bool(actors[rows[0]] != _POLICY_ACTOR),
            ignored_columns=ignored_columns,
        )
        for rows in np.split(np.arange(table.row_count), np.flatnonzero(is_log_boundary) + 1)
    ]
