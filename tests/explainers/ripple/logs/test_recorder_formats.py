"""Logs in the layouts that flight recorders, simulators and spreadsheets write."""

import numpy as np
import pytest

from cavok import CavokError
from explainers.ripple.logs.csv_logs import infer_schema, is_log_path, read_logs

SPEEDS = [60.5, 62.5, 64.5, 66.5]
AVIONICS_LOG = """#airframe_info, log_version="1.00", airframe_name="Trainer",
#yyy-mm-dd, hh:mm:ss,  ident,    kt, deg C,    rpm
  Lcl Date, Lcl Time, AtvWpt,   IAS,   OAT, E1 RPM
          ,         ,       , 60.50,      ,  900.0
2026-03-01, 23:59:59,    KXY, 62.50,  11.0,  900.0
2026-03-02, 00:00:00,    KXY, 64.50,  11.0, 2400.0
2026-03-02, 00:00:01,     12, 66.50,  10.5, 2400.0
2026-03-02, 00:00:02,    KXY, 6\0\0\0\0"""
SIMULATOR_HEADER = "  _real,_time |  _totl,_time |  _Vind,_kias |  _gear,___lb |  _gear,___lb |  thro1,_part | \n"
SIMULATOR_ROWS = [f"  {9 + row} |  {row} |  {SPEEDS[row]} |  500 |  480 |  {row // 2} | \n" for row in range(4)]
SIMULATOR_LOG = "".join(["\n", SIMULATOR_HEADER, *SIMULATOR_ROWS[:2], "\n", SIMULATOR_HEADER, *SIMULATOR_ROWS[2:]])


def read_file(path, content, control):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert is_log_path(path)
    schema = infer_schema([path], [control])
    [log] = read_logs([path], schema)
    return schema, log


def test_avionics_log_keeps_every_complete_row(tmp_path, caplog):
    schema, log = read_file(tmp_path / "log_260301.csv", AVIONICS_LOG, "E1 RPM")
    assert [(attribute.name, attribute.unit) for attribute in schema.attributes] == [("IAS", "kt"), ("OAT", "deg C")]
    np.testing.assert_array_equal(log.cases, np.column_stack([SPEEDS, [np.nan, 11, 11, 10.5]]))
    assert np.diff(log.times_s).tolist() == [1, 1, 1]
    assert log.ignored_columns == ("Lcl Date", "AtvWpt")
    assert "line 8: the last line is truncated" in caplog.text


def test_simulator_log_numbers_repeated_headers(tmp_path):
    schema, log = read_file(tmp_path / "Data.txt", SIMULATOR_LOG, "thro1,_part")
    assert schema.attribute_names == ["_Vind,_kias", "_gear,___lb #1", "_gear,___lb #2"]
    assert log.cases.tolist() == [[speed, 500, 480] for speed in SPEEDS]
    assert log.times_s.tolist() == [0, 1, 2, 3]
    assert log.actions.ravel().tolist() == [0, 0, 1, 1]


def test_last_line_cut_inside_its_last_number_is_skipped(tmp_path):
    _, log = read_file(tmp_path / "Data.txt", SIMULATOR_LOG + "  13 |  4 |  68.5 |  500 |  480 |  0", "thro1,_part")
    assert log.cases[:, 0].tolist() == SPEEDS


def test_short_row_before_the_last_is_rejected(tmp_path):
    with pytest.raises(CavokError, match="line 3: 1 cells, but 2 headers"):
        read_file(tmp_path / "log.csv", "speed,rpm\n1,900\n2\n3,900\n", "rpm")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_spreadsheet_encoding_and_unit_row_are_read(tmp_path, encoding):
    text = "Höhe\tTempérature\tDrehzahl\r\n[ft]\t[°C]\t[1/min]\r\n100,5\t11\t900\r\n200,5\t10\t2400\r\n"
    schema, log = read_file(tmp_path / "export.dat", text.encode(encoding), "Drehzahl")
    assert [(item.name, item.unit) for item in schema.attributes] == [("Höhe", "ft"), ("Température", "°C")]
    assert log.cases.tolist() == [[100.5, 11], [200.5, 10]]


@pytest.mark.parametrize(
    "times",
    [
        ["11:59:59 AM", "12:00:00 PM", "12:00:01 PM"],
        ["59:59.0", "00:00.0", "00:01.0"],
        ["2026-03-01T23:59:59Z", "2026-03-02T00:00:00Z", "2026-03-02T00:00:01Z"],
        ["01.03.2026 09:00:00,5", "", "01.03.2026 09:00:02,5"],
        ["2026-03-01 09:00:00-05:00", "2026-03-01 09:00:01-05:00", "2026-03-01 09:00:02-05:00"],
    ],
)
def test_clock_times_become_seconds(tmp_path, times):
    _, log = read_file(tmp_path / "log.csv", "Time;x;rpm\n" + "".join(f"{time};1;900\n" for time in times), "rpm")
    assert np.diff(log.times_s).tolist() == [1, 1]


def test_date_and_time_without_seconds_is_rejected(tmp_path):
    with pytest.raises(CavokError, match=r"line 2, column 'Time'.* has no seconds"):
        read_file(tmp_path / "log.csv", "Time,x,rpm\n3/1/2026 9:00,1,900\n", "rpm")


def test_directory_includes_text_logs_and_names_other_text_files(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("x,rpm\n1,900\n")
    (tmp_path / "b.txt").write_text("x rpm\n2 2400\n")
    (tmp_path / "notes.txt").write_text("Two flights.")
    logs = read_logs([tmp_path], infer_schema([tmp_path], ["rpm"]))
    assert [log.cases.tolist() for log in logs] == [[[1]], [[2]]]
    assert "notes.txt has no header row" in caplog.text


def test_unit_row_of_dashes_is_not_a_record(tmp_path):
    _, log = read_file(tmp_path / "log.csv", "x,rpm\n-,-\n1,900\n", "rpm")
    assert log.cases.tolist() == [[1]]
