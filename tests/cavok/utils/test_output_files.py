import errno

import pytest

from cavok import CavokError
from cavok.utils.output_files import atomic_write, reserve_output_files, write_text_atomically


@pytest.mark.slow
def test_reserve_output_files_rejects_a_second_process(run_python, tmp_path):
    code = """
from pathlib import Path
from cavok import CavokError
from cavok.utils.output_files import reserve_output_files
try:
    with reserve_output_files(Path("out.txt")):
        pass
except CavokError as error:
    print(error)
"""
    with reserve_output_files(tmp_path / "out.txt"):
        assert "Another command is writing to out.txt" in run_python(code)


def test_reserve_output_files_rejects_a_repeated_path(tmp_path):
    paths = tmp_path / "x.png", tmp_path / "sub" / ".." / "x.png"
    with pytest.raises(CavokError, match="two outputs"), reserve_output_files(*paths):
        pass
    assert not list(tmp_path.iterdir())


def test_reserve_output_files_leaves_nothing_after_an_error(tmp_path):
    with pytest.raises(CavokError, match="rejected"), reserve_output_files(tmp_path / "a" / "b" / "x.png", None):
        raise CavokError("rejected")
    assert not list(tmp_path.iterdir())


def test_reserved_write_keeps_a_file_that_another_program_created(tmp_path):
    path = tmp_path / "out.txt"
    with pytest.raises(CavokError, match="The output is in"), reserve_output_files(path):
        path.write_text("external")
        write_text_atomically(path, "result")
    assert path.read_text() == "external"
    assert sorted(entry.read_text() for entry in tmp_path.iterdir()) == ["external", "result"]


def test_atomic_write_names_the_file_when_the_disk_is_full(tmp_path):
    with (
        pytest.raises(OSError, match=r"No space left on device.*policy\.json"),
        atomic_write(tmp_path / "policy.json"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
