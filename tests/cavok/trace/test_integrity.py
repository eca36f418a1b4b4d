"""Corrupted trace files raise CavokError, and never load with other content."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cavok
from cavok import CavokError
from cavok.trace.file import Trace, record_trace

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 40) | st.floats() | st.text("ab1", max_size=3),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.text("ab", max_size=2), children, max_size=2),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def trace_path(tmp_path_factory):
    policy = cavok.load_policy("hold", aircraft=3, max_cycles=4)
    return record_trace(policy, tmp_path_factory.mktemp("trace") / "original.parquet").path


def read_header(path):
    return json.loads(pq.read_metadata(path).metadata[b"cavok"])


def write_format_1(trace_path, table=None, **header_overrides):
    """Write a duplicate without checksums, so that only validation can detect its defects."""
    header = read_header(trace_path) | {"version": 1} | header_overrides
    table = pq.read_table(trace_path) if table is None else table
    path = trace_path.with_name("format-1.parquet")
    pq.write_table(table.replace_schema_metadata({"cavok": json.dumps(header)}), path)
    return path


def flip_bit(path, bit_index):
    content = bytearray(path.read_bytes())
    content[bit_index // 8] ^= 1 << bit_index % 8
    corrupted_path = path.with_name("corrupted.parquet")
    corrupted_path.write_bytes(content)
    return corrupted_path


def read_decisions(path):
    return [
        episode.get_decision(int(episode.steps[-1]), str(episode.agents[-1])).observation.tolist()
        for episode in Trace(path)
    ]


def assert_result_or_cavok_error(path):
    with suppress(CavokError):
        assert read_decisions(path)


@pytest.mark.slow
def test_trace_rejects_flipped_bit_anywhere(trace_path):
    for bit_index in range(0, trace_path.stat().st_size * 8, 251):
        with pytest.raises(CavokError):
            Trace(flip_bit(trace_path, bit_index))


def test_trace_rejects_changed_seed_in_the_footer(trace_path):
    digit_offset = trace_path.read_bytes().index(b'"seed": 0') + len('"seed": ')
    with pytest.raises(CavokError, match="checksum"):
        Trace(flip_bit(trace_path, digit_offset * 8))


def test_trace_rejects_missing_checksum(trace_path):
    with pytest.raises(CavokError, match="checksum"):
        Trace(write_format_1(trace_path, version=2))


def test_read_episode_verifies_page_checksums_after_opening(trace_path, tmp_path):
    path = tmp_path / "trace.parquet"
    path.write_bytes(trace_path.read_bytes())
    trace = Trace(path)
    step_column = pq.read_metadata(path).row_group(0).column(1)
    path.write_bytes(flip_bit(trace_path, (step_column.data_page_offset - 1) * 8).read_bytes())
    with pytest.raises(CavokError, match="CRC"):
        trace.read_episode(0)


def test_trace_of_format_1_needs_no_checksum(trace_path):
    assert read_decisions(write_format_1(trace_path)) == read_decisions(trace_path)


@pytest.mark.parametrize(
    ("name", "value"), [("step", 9), ("slot", 99), ("action", 3), ("agent", "x"), ("outcome", "x"), ("slot", None)]
)
def test_read_episode_rejects_rows_that_contradict_the_states(trace_path, name, value):
    table = pq.read_table(trace_path)
    column = pa.array([value, *table[name].to_pylist()[1:]])
    path = write_format_1(trace_path, table.set_column(table.column_names.index(name), name, column))
    with pytest.raises(CavokError, match=r"Episode 0 .* is corrupt"):
        Trace(path).read_episode(0)


@pytest.mark.slow
@settings(max_examples=100)
@given(st.randoms(use_true_random=True))
def test_trace_fuzzed_bits_of_format_1(trace_path, generator):
    """Hypothesis seeds `generator`. Unlike `st.integers`, it is uniform over the file."""
    path = write_format_1(trace_path)
    assert_result_or_cavok_error(flip_bit(path, generator.randrange(path.stat().st_size * 8)))


@pytest.mark.slow
@settings(max_examples=60)
@given(st.data(), JSON_VALUES)
def test_trace_fuzzed_header(trace_path, data, value):
    header = read_header(trace_path) | {"version": 1}
    parent = data.draw(st.sampled_from([header, header["task"], header["task"]["settings"]]))
    parent[data.draw(st.sampled_from([*parent, "num_envs"]))] = value
    assert_result_or_cavok_error(write_format_1(trace_path, **header))


@pytest.mark.slow
@settings(max_examples=60)
@given(st.data())
def test_trace_fuzzed_columns(trace_path, data):
    table = pq.read_table(trace_path)
    name = data.draw(st.sampled_from(table.column_names))
    replacement = data.draw(st.sampled_from([None, pa.nulls(len(table)), *table.columns]))
    table = table.drop_columns(name)
    if replacement is not None:
        table = table.append_column(
            name, replacement.take(np.roll(np.arange(len(table)), data.draw(st.integers(0, 2))))
        )
    assert_result_or_cavok_error(write_format_1(trace_path, table))
