import csv
import io
from dataclasses import replace

import numpy as np
import pytest

from cavok import CavokError
from explainers.ripple import learn, read_logs
from explainers.ripple.logs.csv_logs import infer_schema, write_log


def convert_csv(text, convert_cell=str, **dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows([list(map(convert_cell, row)) for row in csv.reader(io.StringIO(text))])
    return output.getvalue()


def use_decimal_comma(cell):
    return cell.replace(".", ",")


def use_german_format(cell):
    try:
        return f"{float(cell):,}".translate(str.maketrans(".,", ",."))
    except ValueError:
        return cell


SPREADSHEET_DIALECTS = {
    "semicolons": lambda text: convert_csv(text, delimiter=";"),
    "tabs": lambda text: convert_csv(text, delimiter="\t", quoting=csv.QUOTE_ALL),
    "decimal commas": lambda text: convert_csv(text, use_decimal_comma, delimiter=";"),
    "quoted decimal commas": lambda text: convert_csv(text, use_decimal_comma),
    "thousands marks": lambda text: convert_csv(text, use_german_format, delimiter=";"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "uppercase": lambda text: text.upper().replace("FLOWN BY", "Flown_By"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,,,,\n"),
    "title rows": lambda text: "sep=,\nBaking log, Tuesday\n\n" + text,
    "spaces and empty columns": lambda text: text.replace(",", " , ").replace("\n", ",,\n"),
}


@pytest.mark.parametrize("dialect", SPREADSHEET_DIALECTS)
def test_read_logs_accepts_spreadsheet_dialect(oven_schema, empty_oven_rules, generate_oven_log, tmp_path, dialect):
    expected_log = generate_oven_log(0)
    path = tmp_path / "log.csv"
    write_log(expected_log, oven_schema, path)
    path.write_bytes(SPREADSHEET_DIALECTS[dialect](path.read_text()).encode())
    [log] = read_logs([path], oven_schema)
    np.testing.assert_array_equal(log.cases, expected_log.cases)
    assert str(learn(empty_oven_rules, [log]).rules) == str(learn(empty_oven_rules, [expected_log]).rules)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header row"),
        (b"heat,phase,gas\n1,1,0\n", "no header row with 'vent'"),
        (b"heat,phase,gas,vent\n", "no records"),
        (b"heat;phase;gas;vent\n1.200;1;0;shut\n", "line 2, column 'heat': '1.200' may have a decimal or a thousands"),
        (b"heat;phase;gas;vent\n1,5;1;0;shut\n1.5;1;0;shut\n", "line 3, .* with the decimal mark ','"),
        (b"heat,phase,gas,vent\n1,5,1,0,shut\n", "line 2: 5 cells, but 4 headers. Decimal commas"),
        (b"heat,phase,gas,vent\nhot,1,0,shut\n", "'hot' is not a number"),
        (b"heat,phase,gas,vent\n1,3,0,shut\n", "column 'phase': '3' is not near a valid value"),
        (b"heat,phase,gas,vent\n1,1,50,shut\n", "'50' is not near a valid value"),
        (b"heat,phase,gas,vent\n1,1,0,ajar\n", "'ajar' is not one of shut, open"),
        (b"heat (K),phase,gas,vent\n1,1,0,shut\n", "must be in deg"),
        (b"heat,phase,gas,vent\n1 rad,1,0,shut\n2 rad,1,0,shut", "must be in deg, but its cells are in rad"),
        (b"heat,phase,gas,vent\n900,1,0,shut\n1.2k,1,0,shut", "line 3.* has a unit"),
        (b"heat,Heat,phase,gas,vent\n1,1,1,0,shut\n", "2 columns named 'heat'"),
        (b"time,heat,phase,gas,vent\n2,1,1,0,shut\n1,1,1,0,shut\n", "Sort the rows by time"),
        (b"heat,phase,gas,vent,flown by\n1,1,0,shut,robot\n", "neither person nor policy"),
        (b"heat \x81\x8d,phase,gas,vent\n", "is not text in UTF-8, UTF-16 or Windows-1252"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_logs_rejects_invalid_file(oven_schema, tmp_path, content, message):
    (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(CavokError, match=message):
        read_logs([tmp_path / "log.csv"], oven_schema)


@pytest.mark.parametrize(
    ("header", "cells", "expected_unit"),
    [
        ("x (C)", ["217.5°", "", "-3°"], "C"),
        ("x (C)", ["217.5 °C", "n/a", "-3 °C"], "C"),
        ("x (kt)", ["217,5 knots", "", "-3 knots"], "kt"),
        ("x", ["217.5%", "", "-3%"], "%"),
        ("x", ["2.175e2 ft/s", "", "-3 ft/s"], "ft/s"),
    ],
)
def test_read_logs_parses_unit_suffixes(write_csv, header, cells, expected_unit):
    path = write_csv(f"{header};rpm", [f"{cell};900" for cell in cells])
    schema = infer_schema([path], ["rpm"])
    assert schema.attribute_names == ["x"]
    assert schema.attributes[0].unit == expected_unit
    np.testing.assert_array_equal(read_logs([path], schema)[0].cases[:, 0], [217.5, np.nan, -3])


def test_read_logs_matches_labels_that_resemble_numbers_with_units(oven_schema, write_csv):
    schema = replace(oven_schema, controls=(replace(oven_schema.controls[1], labels=("10%", "90%")),))
    path = write_csv("heat,phase,vent", ["1,1,90%", "2,1,10%"])
    assert read_logs([path], schema)[0].actions.tolist() == [[1], [0]]


def test_write_log_escapes_formulas_reversibly(oven_schema, generate_oven_log, tmp_path):
    formula_control = replace(oven_schema.controls[1], name="=1+1", labels=("@a", "-b"))
    schema = replace(oven_schema, controls=(oven_schema.controls[0], formula_control))
    log = generate_oven_log(0)
    write_log(log, schema, tmp_path / "log.csv")
    cells = {cell for row in csv.reader(io.StringIO((tmp_path / "log.csv").read_text())) for cell in row}
    assert {"'=1+1", "'@a", "'-b"} <= cells
    np.testing.assert_array_equal(read_logs([tmp_path], schema)[0].actions, log.actions)


def test_infer_schema_includes_column_that_is_empty_in_first_file(write_csv):
    paths = [write_csv("speed,wind,rpm", [row], f"{row[:2]}.csv") for row in ("20,,900", "95,12,2400")]
    assert infer_schema(paths, ["rpm"]).attribute_names == ["speed", "wind"]
