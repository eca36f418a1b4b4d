import numpy as np
import pytest

import cavok
from cavok import CavokError
from explainers.ripple import RipplePolicy, read_logs
from explainers.ripple.teaching.session import TeachingSession

THROTTLE_RULE = ("pilot_0", "throttle", [("height", "<", 10)], "0.35")


@pytest.mark.slow
def test_seek_then_advance_reproduces_episode(session):
    session.advance(200)
    expected_cases = session.timeline.collect_cases()
    session.seek(80)
    assert len(session.timeline.frames) == 201
    session.advance(120)
    np.testing.assert_array_equal(session.timeline.collect_cases(), expected_cases)


def test_study_totals_persist_across_sessions(session):
    session.advance(40)
    session.advance(1)
    session.pause()
    session.pause()
    session.add_rule(*THROTTLE_RULE)
    path = session.store.path
    totals = TeachingSession(cavok.load_policy(path), path).study.totals
    expected = {"interruptions": 1, "rules_added": 1, "running_s": 2, "paused_s": 3}
    assert {name: totals[name] for name in expected} == expected


def test_recorder_writes_each_demonstration_to_a_new_file(session):
    for _ in range(2):
        session.seek(0)
        session.advance(9, "pilot_0", [5, 2, 4, 0])
    session.close()
    assert [len(log) for log in read_logs([session.recorder.directory], session.policy.rules.schema)] == [9, 9]


@pytest.mark.parametrize("waiting_actions", [[5, 2, 0, 0], [5, 2, 0, 1]], ids=["no input", "flaps first"])
@pytest.mark.parametrize("method", ["gain", "ldrdr"])
def test_hesitation_before_throttle_is_not_learned(tmp_path, waiting_actions, method):
    session = TeachingSession(RipplePolicy.create_empty(cavok.Task("flight")), tmp_path / "rules.json")
    session.advance(12, "pilot_0", waiting_actions)
    session.pause()
    session.advance(40, "pilot_0", [5, 2, 4, 1])
    session.pause()
    session.learn_from_recordings(["take-001.csv"], method)
    session.start_next_episode()
    session.advance(40)
    airspeed_column = session.policy.rules.schema.get_attribute_index("airspeed")
    assert session.timeline.current_frame.cases[0, airspeed_column] > 30


def test_add_rule_changes_nothing_when_write_fails(session, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError("disk full")

    initial_rules = session.policy.rules
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr("os.fsync", raise_disk_full)
        session.add_rule(*THROTTLE_RULE)
    assert session.policy.rules is initial_rules
    assert not session.undo_stack
    assert len(cavok.load_policy(session.store.path).rules) == len(initial_rules)


def test_add_rule_does_not_overwrite_external_edit(session):
    session.store.path.write_text("an external edit")
    with pytest.raises(CavokError, match="Another program has modified"):
        session.add_rule(*THROTTLE_RULE)
    assert session.store.path.read_text() == "an external edit"
