"""Any scenario file gives a working environment or a CavokError."""

import json
import re
import warnings
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from cavok import CavokError
from cavok.utils.yaml_io import parse_yaml
from sepenv import sector_v0
from sepenv.scenario.scn import positions

pytestmark = pytest.mark.slow

DATA_DIRECTORY = Path(__file__).parent.parent / "data"
SAMPLES = {
    "scn": (DATA_DIRECTORY / "two-routes.scn").read_text(),
    "geojson": (DATA_DIRECTORY / "two-routes.geojson").read_text(),
    "yaml": """name: sample
route_names: [east, north]
routes: [[[41.0, -93.5], [41.0, -92.0]], [[40.4, -92.75], [41.2, -92.75]]]
altitude_ft: 30000
arrivals:
  - {route: 0, time_s: 0}
  - {route: 1, time_s: 30, cas_kt: 270, name: second}
""",
}
NUMBERS = ["0", "-1", "90", "180", "-180", "360", "41", "1e999", "1e-320", "9" * 400, "9" * 5000, "NaN", "4,5"]
TOKENS = [
    *NUMBERS,
    *("", " ", "\\", ";", "#", "\n", "\0", "é", "null", "true", "[]", "{}", "[[]]", '"\\ud800"', "*a", "&a", "!!set"),
    *("KL1", "KL2", "EXIT1", "ON", "OFF", "DEL", "M.78", "M1e9", "FL", "RW09", "N41'30", "*", "/"),
]
SCN_COMMANDS = ["CRE", "ADDWPT", "DEST", "ORIG", "ALT", "SPD", "LNAV", "VNAV", "DEFWPT", "KL1", ""]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-200, 200) | st.sampled_from(["LineString", "Feature", ""]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "name", "properties", "coordinates", "route"]), children)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def check_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")

    def check_content(content, suffix):
        path = directory / f"scenario.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        # Without BlueSky's navigation data, which takes seconds to load.
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore", category=UserWarning):
            patch.setattr(positions, "find_spec", lambda _: None)
            try:
                batch = sector_v0.batch_env(1, scenario=path)
            except CavokError:
                return
        assert np.isfinite(batch.reset(0).observations).all()

    return check_content


def list_containers(value):
    if not isinstance(value, list | dict) or not value:
        return []
    children = value.values() if isinstance(value, dict) else value
    return [value, *(container for child in children for container in list_containers(child))]


@pytest.mark.parametrize("suffix", SAMPLES)
@hypothesis.settings(max_examples=120)
@hypothesis.given(data=st.data())
def test_scenario_reader_handles_replaced_tokens(check_file, suffix, data):
    parts = re.split(r"([-\w.]+)", SAMPLES[suffix])
    edits = st.tuples(st.integers(0, len(parts) - 1), st.sampled_from(TOKENS))
    for index, token in data.draw(st.lists(edits, min_size=1, max_size=2)):
        parts[index] = token
    check_file("".join(parts), suffix)


@pytest.mark.parametrize("suffix", SAMPLES)
@hypothesis.settings(max_examples=40)
@hypothesis.given(length=st.integers(0, 400), tail=st.binary(max_size=8))
def test_scenario_reader_handles_truncated_file(check_file, suffix, length, tail):
    check_file(SAMPLES[suffix].encode()[:length] + tail, suffix)


@hypothesis.settings(max_examples=150)
@hypothesis.given(
    st.lists(
        st.tuples(st.sampled_from(SCN_COMMANDS), st.lists(st.sampled_from(TOKENS), max_size=4)), min_size=1, max_size=2
    )
)
def test_scn_reader_handles_arbitrary_commands(check_file, commands):
    lines = [f"00:00:00>{command} {','.join(['KL1', *arguments])}" for command, arguments in commands]
    check_file(SAMPLES["scn"] + "\n".join(lines), "scn")


@pytest.mark.parametrize("suffix", ["geojson", "yaml"])
@hypothesis.settings(max_examples=100)
@hypothesis.given(data=st.data())
def test_scenario_reader_handles_replaced_values(check_file, suffix, data):
    content = parse_yaml(SAMPLES[suffix], "sample")
    containers = list_containers(content)
    container = containers[data.draw(st.integers(0, len(containers) - 1))]
    key = data.draw(st.sampled_from(list(container) if isinstance(container, dict) else range(len(container))))
    container[key] = data.draw(JSON_VALUES)
    check_file(json.dumps(content), suffix)
