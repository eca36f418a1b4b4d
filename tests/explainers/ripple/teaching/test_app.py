import json

import pytest
from starlette.testclient import TestClient

import cavok
from explainers.ripple import RipplePolicy
from explainers.ripple.teaching.app import create_teaching_app

DEFAULT_RULE_COUNT = 28
FLAPS_RULE = {
    "agent": "pilot_0",
    "displayed_frame": [0, 0],
    "control": "flaps",
    "conditions": [["height", "<", 5]],
    "conclusion": "10",
}


def create_client(app):
    return TestClient(app, "http://127.0.0.1")


@pytest.mark.parametrize(
    ("endpoint", "body", "message"),
    [
        ("add", FLAPS_RULE | {"displayed_frame": [0, 7]}, "Another tab"),
        ("add", FLAPS_RULE | {"conditions": [7]}, "A condition must be"),
        ("play", {"agent": "pilot_0", "manual_actions": [0, 0, 0, 3]}, "from 0 to 2"),
        ("play", {"steps": 10**9}, "from 1 to 1,000"),
        ("seek", {"step_index": -1}, "step_index must be"),
        ("learn", {"recordings": ["../rules.json"]}, "Unknown recording"),
        ("undo", {}, "nothing to undo"),
    ],
)
def test_app_rejects_invalid_request(session, endpoint, body, message):
    expected_content = session.store.path.read_bytes()
    response = create_client(create_teaching_app("rules", session)).post(endpoint, json=body)
    assert response.status_code == 400
    assert message in response.text
    assert session.store.path.read_bytes() == expected_content


def test_app_rejects_cross_origin_request(session):
    expected_content = session.store.path.read_bytes()
    client = create_client(create_teaching_app("rules", session))
    assert client.post("add", json=FLAPS_RULE, headers={"origin": "http://example.test"}).status_code == 403
    assert session.store.path.read_bytes() == expected_content


def test_app_rejects_redo_after_new_change(two_rule_session):
    client = create_client(create_teaching_app("rules", two_rule_session))
    change_id = client.post("pause", json={}).json()["undo"]["change_id"]
    assert client.post("undo", json={"change_id": change_id}).status_code == 200
    two_rule_session.add_rule("pilot_0", "ailerons", [("height", "<", 30)], "0.6")
    assert client.post("redo", json={"change_id": change_id}).text == "There is nothing to redo."


@pytest.fixture
def run_teach(run_cli, monkeypatch):
    """A function that runs `cavok teach` with a client that adds one rule, and returns the page and the response."""

    def run_command(*arguments, conclusion="10"):
        responses = []

        def add_rule(app, listener, on_start):
            client = create_client(app)
            responses.extend([client.get("/"), client.post("add", json=FLAPS_RULE | {"conclusion": conclusion})])

        monkeypatch.setattr("explainers.web.server.serve_app", add_rule)
        run_cli("teach", *arguments, "--port", 0)
        return responses

    return run_command


def test_teach_resumes_rules_from_default_directory(run_teach, tmp_path):
    run_teach("--env", "flight")
    [path] = tmp_path.glob("runs/teach-flight-*/rules.json")
    assert len(cavok.load_policy(path).rules) == DEFAULT_RULE_COUNT + 1
    _, response = run_teach(path, conclusion="20")
    assert "would change the cornerstone of rule 1" in response.text


def test_teach_saves_builtin_rules_to_output(run_teach, tmp_path):
    run_teach("flight-clone", "--out", "rules.json")
    assert len(cavok.load_policy(tmp_path / "rules.json").rules) == len(cavok.load_policy("flight-clone").rules) + 1


def test_teach_rejects_existing_output(run_cli, tmp_path):
    (tmp_path / "rules.json").write_text("{}")
    result = run_cli("teach", "flight-clone", "--out", "rules.json", "--port", 0, expected_status=2)
    assert "already exists" in result.stderr


@pytest.mark.parametrize("arguments", [["rules.json"], ["pilot", "--patch", "rules.json"]])
def test_teach_in_another_scenario_preserves_stored_task(run_teach, tmp_path, arguments):
    pilot = cavok.load_policy("pilot", scenario="strong")
    path = tmp_path / "rules.json"
    policy = RipplePolicy.create_patch(pilot) if "--patch" in arguments else RipplePolicy.create_empty(pilot.task)
    policy.save(path)
    expected_task = json.loads(path.read_text())["task"]
    page, response = run_teach(*arguments, "--scenario", "calm", "--set", "time_limit_s=5", conclusion="20")
    assert "calm" in page.text
    assert response.status_code == 200
    assert json.loads(path.read_text())["task"] == expected_task
    assert len(cavok.load_policy(path).rules) == DEFAULT_RULE_COUNT + 1
