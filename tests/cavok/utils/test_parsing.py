import pytest

from cavok.errors import FileFormatError
from cavok.utils.parsing import read_json, read_versioned_json, resolve_path_or_builtin


@pytest.fixture
def builtin_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {"A": tmp_path / "builtin.yaml"}


def test_resolve_path_or_builtin_finds_builtin(builtin_files):
    assert resolve_path_or_builtin("A", builtin_files) == builtin_files["A"]


def test_resolve_path_or_builtin_prefers_existing_path(builtin_files, tmp_path):
    (tmp_path / "A").touch()
    assert resolve_path_or_builtin("A", builtin_files).resolve() == tmp_path / "A"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": ', "line 2: not valid JSON"),
        (b'["\xff"]', "not UTF-8 text"),
        (b"9" * 5000, "not valid JSON"),
        (b" " * 10_001, "larger than the limit of 10,000 bytes"),
    ],
    ids=["truncated", "encoding", "huge integer", "too large"],
)
def test_read_json_rejects_invalid_file(tmp_path, content, message):
    (tmp_path / "file.json").write_bytes(content)
    with pytest.raises(FileFormatError, match=message):
        read_json(tmp_path / "file.json", max_bytes=10_000)


def test_read_versioned_json_accepts_earlier_version(tmp_path):
    (tmp_path / "file.json").write_text('{"format": "cavok-test", "version": 1, "value": 3}')
    assert read_versioned_json(tmp_path / "file.json", "test", 2)["value"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "not a cavok test file"),
        ('{"format": "cavok-other", "version": 1}', "not a cavok test file"),
        ('{"format": "cavok-test", "version": 3}', "reads up to 2"),
    ],
)
def test_read_versioned_json_rejects_other_format(tmp_path, text, message):
    (tmp_path / "file.json").write_text(text)
    with pytest.raises(FileFormatError, match=message):
        read_versioned_json(tmp_path / "file.json", "test", 2)
