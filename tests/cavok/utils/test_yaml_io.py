import pickle

import hypothesis
import pytest
from hypothesis import strategies as st

from cavok.errors import FileFormatError
from cavok.utils.settings import Settings
from cavok.utils.yaml_io import format_yaml, parse_yaml

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
TEXTS = st.sampled_from(["yes", "NO", "040", "1e-4", "10:30", "2026-02-30", "null", "=", "<<", ""]) | st.text("ab :#\n")
FRAGMENTS = [
    *"[]{},:-?|>'\"#\n\t_.",
    ": ",
    "- ",
    "  ",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "!!bool ",
    "!!set ",
    "%YAML 1.3\n",
]


class Labels(Settings):
    names: list[str]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("040", 40),
        ("-075", -75),
        ("0o40", 32),
        ("1e-4", 0.0001),
        ("1_000", 1000),
        ("NO", "NO"),
        ("on", "on"),
        ("True", True),
        ("10:30", "10:30"),
        ("2026-02-30", "2026-02-30"),
    ],
)
def test_parse_yaml_uses_the_core_schema(text, expected):
    assert parse_yaml(f"key: {text}", "file") == {"key": expected}


def test_parse_yaml_reads_legacy_booleans_in_values_only():
    content = parse_yaml("{on: yes, b: [Off, 'no'], y: n, c: 040}", "file", legacy_booleans=True)
    assert content == {"on": True, "b": [False, "no"], "y": "n", "c": 40}


def test_settings_keep_the_text_of_numeric_names():
    content = parse_yaml("names: [010, 1.10, 7]", "file")
    assert Labels.parse(content).names == ["010", "1.10", "7"]
    assert Labels.parse(parse_yaml(format_yaml(content), "file")).names == ["010", "1.10", "7"]


def test_parsed_numbers_pickle_as_builtin_types():
    numbers = pickle.loads(pickle.dumps(parse_yaml("[040, 1e-4]", "file")))
    assert [type(number) for number in numbers] == [int, float]


def test_parse_yaml_applies_merge_keys():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "file")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: &a {x: 1}\nb: {<<: *a, y: 2, y: 3}", "line 2.*'y' is given twice"),
        ("a: &a {b: *a}", "alias refers to a node that contains it"),
        ("- &a0 [1]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expand past the limit"),
        ("- &a0 [1]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(200)), "aliases expand past the limit"),
        ("[" * 1000, "nested too deeply"),
        ("9" * 5000, "is not a number"),
    ],
    ids=["repeated key", "cycle", "expansion", "deep aliases", "deep nesting", "huge integer"],
)
def test_parse_yaml_rejects_invalid_documents(text, message):
    with pytest.raises(FileFormatError, match=message):
        parse_yaml(text, "file")


@pytest.mark.slow
@hypothesis.given(
    st.recursive(SCALARS | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8)
)
def test_format_yaml_round_trips(content):
    text = format_yaml({"key": content})
    assert parse_yaml(text, "file") == {"key": content}
    assert parse_yaml(text, "file", legacy_booleans=True) == {"key": content}


@pytest.mark.slow
@hypothesis.given(st.lists(st.sampled_from([*FRAGMENTS, "a", "0", "0x", "---\n", "\\U"]), max_size=12).map("".join))
def test_parse_yaml_returns_or_raises_file_format_error(text):
    try:
        parse_yaml(text.encode(), "file")
    except FileFormatError as error:
        assert str(error).startswith("file")
