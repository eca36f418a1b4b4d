"""Recording a trace, and reading its decisions."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import cavok
from cavok import CavokError
from cavok.errors import FileFormatError
from cavok.trace.file import Trace, record_trace


@pytest.fixture(scope="module")
def policy():
    return cavok.load_policy("right-of-way", scenario="merge", aircraft=10)


@pytest.fixture(scope="module")
def trace(policy, tmp_path_factory):
    return record_trace(policy, tmp_path_factory.mktemp("trace") / "trace.parquet", episodes=18, seed=4)


@pytest.fixture(scope="module")
def table(trace):
    return pq.read_table(trace.path).drop(["state"]).to_pandas()


def test_trace_rows_sum_to_evaluation_metrics(policy, table):
    expected = cavok.evaluate(policy, episodes=18, seed=4).per_episode
    assert table.groupby("episode").reward.sum().tolist() == pytest.approx(expected["return"].tolist())
    assert (table.outcome == "exited").groupby(table.episode).sum().tolist() == expected["exited"].tolist()


def test_trace_actions_match_observations(policy, table):
    assert policy.act(np.stack(table.observation)).tolist() == table.action.tolist()


def test_trace_clearances_match_rewards(table):
    rows = table[np.isfinite(table.clearance) & (table.action == 1)]
    assert len(rows) > 50
    assert rows.reward.tolist() == pytest.approx((-0.1 + 0.005 * rows.clearance).tolist())


@pytest.mark.slow
def test_read_decision_restores_state(trace, table):
    for row in table.sample(25, random_state=0).itertuples():
        decision = trace.read_decision(row.episode, row.step, row.agent)
        assert decision.agent == row.agent
        assert decision.observation.tolist() == row.observation.tolist()
        assert decision.env.step(decision.recorded_actions).rewards[0, decision.slot] == row.reward


def test_record_trace_selects_episodes_by_index(policy, trace, tmp_path):
    partial_trace = record_trace(policy, tmp_path / "trace.parquet", episodes=[17], seed=4)
    assert partial_trace.read_episode(17).clearances.tolist() == trace.read_episode(17).clearances.tolist()


def test_record_trace_writes_repeated_episode_once(tmp_path):
    trace = record_trace(cavok.load_policy("hold", max_cycles=3), tmp_path / "trace.parquet", episodes=[4, 4, 1])
    assert [(episode.index, len(episode)) for episode in trace] == [(4, 3), (1, 3)]


def test_record_trace_rejects_empty_episode_list(tmp_path):
    with pytest.raises(CavokError, match="at least one episode"):
        record_trace(cavok.load_policy("hold"), tmp_path / "trace.parquet", episodes=[])


@pytest.mark.parametrize(
    ("episode_index", "step", "agent", "message"),
    [(18, 0, "aircraft_0", "episode"), (0, 9999, "aircraft_0", "step"), (0, 0, "aircraft_9", "aircraft_0, aircraft_1")],
)
def test_read_decision_rejects_unknown_decision(trace, episode_index, step, agent, message):
    with pytest.raises(CavokError, match=message):
        trace.read_decision(episode_index, step, agent)


def test_trace_rejects_truncated_file(trace, tmp_path):
    path = tmp_path / "truncated.parquet"
    path.write_bytes(trace.path.read_bytes()[:-100])
    with pytest.raises(FileFormatError, match="not a valid trace"):
        Trace(path)
