"""The live page's server, over HTTP."""

import socket

import numpy as np
import pytest
from starlette.testclient import TestClient

import cavok
from cavok.trace import record_trace
from explainers.report.live import LiveSession, create_live_app
from explainers.report.live_episode import LiveEpisode


@pytest.fixture(scope="module")
def policy(crossing_scenario):
    return cavok.load_policy("sector-a-tree", scenario=crossing_scenario, aircraft=6)


@pytest.fixture(scope="module")
def client(policy):
    app = create_live_app("tree", policy, policy)
    return TestClient(app, f"http://127.0.0.1:8000{app.state.api_path}/")


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "elsewhere.example"}, 403),
        ({"Host": "127.0.0.1.elsewhere.example:8000"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1234"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
    ],
)
def test_live_app_answers_only_same_origin(client, headers, expected_status):
    assert client.get("frame/0/1", headers=headers).status_code == expected_status


@pytest.mark.parametrize(("name", "expected"), [("Cache-Control", "no-store"), ("X-Frame-Options", "DENY")])
def test_live_app_sets_response_header(client, name, expected):
    assert client.get("http://127.0.0.1:8000/").headers[name] == expected


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("details/0/0/5", "Unknown live agent 'aircraft_5'"),
        ("details/0/0/6", "The agent ID must be"),
        ("frame/0/99999", "A step of episode 0 must be"),
        ("frame/99999999999/0", "The episode index must be"),
        ("figure/0/0/0/other", "Unknown figure"),
    ],
)
def test_live_app_rejects_unknown_decision(client, path, message):
    response = client.get(path)
    assert response.status_code == 400
    assert message in response.text


def test_live_app_offers_four_figures_for_a_tree(client):
    expected = ["trajectory-plot", "tree-plot", "saliency-map", "position-map"]
    assert client.get("details/0/0/0").json()["figure_names"] == expected


def test_live_episode_equals_recorded_episode(policy, tmp_path):
    expected = record_trace(policy, tmp_path / "trace.parquet", episodes=[3], seed=7).read_episode(3)
    episode = LiveEpisode(policy, 3, 7)
    episode.extend(10)
    assert (len(episode), episode.is_complete) == (11, False)
    episode.extend(10**6)
    for name in ("steps", "agents", "slots", "actions", "outcomes", "clearances"):
        np.testing.assert_array_equal(getattr(episode, name), getattr(expected, name))
    np.testing.assert_equal(episode.get_snapshot(20).arrays["agent_ids"], expected.get_snapshot(20).arrays["agent_ids"])


def test_live_episode_stops_at_memory_limit(policy, monkeypatch):
    monkeypatch.setattr("explainers.report.live_episode.MAX_STORED_BYTES", 5000)
    episode = LiveEpisode(policy, 0, 0)
    episode.extend(10**6)
    assert episode.is_truncated
    assert len(episode) < 20


def test_live_session_reproduces_evicted_episode(policy):
    session = LiveSession(policy, None, 0)
    expected = session.serialize_frame(0, 15)
    for episode_index in range(1, 6):
        session.serialize_frame(episode_index, 0)
    assert session.serialize_frame(0, 15) == expected


def test_watch_rejects_port_in_use(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_cli("watch", "sector-a", "--port", listener.getsockname()[1], expected_status=2)
    assert "Choose another --port" in result.stderr
