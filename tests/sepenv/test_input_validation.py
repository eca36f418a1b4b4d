"""Invalid actions, reset options and snapshots raise an error and leave the state unchanged."""

import dataclasses

import numpy as np
import pytest

from cavok import CavokError
from sepenv import sector_v0

HOLD_ACTIONS = {"aircraft_0": 1, "aircraft_1": 1, "aircraft_2": 1}


def serialize_state(env):
    return {name: array.tobytes() for name, array in env.snapshot().arrays.items()}


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        *(
            (HOLD_ACTIONS | {"aircraft_2": action}, r"aircraft_2.*0 \(slow down\), 1 .*2 \(speed up\)")
            for action in (3, -1, 2**70, 1.0, "1", None, True, [1], [1, [2]])
        ),
        (
            HOLD_ACTIONS | {"aircraft_9": 1},
            "'aircraft_9', which is not a live agent.*aircraft_0, aircraft_1, aircraft_2",
        ),
        ({"aircraft_0": 1, "aircraft_2": 1}, "no action for aircraft_1"),
        ([1, 1, 1], "must be a dict"),
    ],
)
def test_parallel_step_rejects_invalid_actions(actions, message):
    env = sector_v0.parallel_env()
    env.reset(seed=0)
    previous_state = serialize_state(env)
    with pytest.raises(CavokError, match=message):
        env.step(actions)
    assert serialize_state(env) == previous_state
    rewards = env.step({agent: np.array(1, np.uint8) for agent in HOLD_ACTIONS})[1]
    assert rewards == dict.fromkeys(HOLD_ACTIONS, 0.0)


@pytest.mark.parametrize(
    ("arrivals", "message"),
    [
        ([[3, 0]], r"route of arrivals\[0\].*0 to 2"),
        ([[-1, 0]], r"route of arrivals\[0\]"),
        ([[0, 0], [0, 1.5]], r"step of arrivals\[1\]"),
        ([], "1 to 30"),
        ([[0, step] for step in range(31)], "31 aircraft"),
        ([0, 1], r"list of \[route, step\]"),
    ],
)
def test_reset_rejects_invalid_arrivals(arrivals, message):
    env = sector_v0.parallel_env()
    env.reset(seed=0)
    previous_state = serialize_state(env)
    with pytest.raises(CavokError, match=message):
        env.reset(seed=1, options={"arrivals": arrivals})
    assert serialize_state(env) == previous_state


def test_reset_rejects_more_simultaneous_arrivals_than_slots():
    with pytest.raises(CavokError, match="100 aircraft could be active at once"):
        sector_v0.parallel_env(aircraft=100).reset(options={"arrivals": [[0, step] for step in range(100)]})


@pytest.mark.parametrize(
    ("create_env", "actions"),
    [(sector_v0.parallel_env, HOLD_ACTIONS), (lambda: sector_v0.batch_env(1), [[1] * 30]), (sector_v0.raw_env, 1)],
    ids=["parallel", "batch", "aec"],
)
def test_step_raises_before_reset(create_env, actions):
    with pytest.raises(CavokError, match="before reset"):
        create_env().step(actions)


def test_parallel_step_raises_after_episode_end():
    env = sector_v0.parallel_env(max_cycles=1)
    env.reset()
    env.step(HOLD_ACTIONS)
    with pytest.raises(CavokError, match="after the episode ended"):
        env.step({})


def test_aec_step_can_be_retried_after_invalid_action():
    env = sector_v0.env()
    env.reset(seed=0)
    with pytest.raises(CavokError, match="Action 7 for aircraft_0"):
        env.step(7)
    assert env.agent_selection == "aircraft_0"
    for _ in range(3):
        env.step(2)
    assert env.rewards == dict.fromkeys(HOLD_ACTIONS, -0.001)


@pytest.mark.parametrize(
    ("transform_actions", "message"),
    [
        (lambda actions: actions, "aircraft_1 .sub-environment 2, slot 1."),
        (lambda actions: actions[:3], r"shape \(4, 30\)"),
        (lambda actions: actions * 1.0, "float64"),
    ],
    ids=["range", "shape", "dtype"],
)
def test_batch_step_validates_active_slots_only(transform_actions, message):
    batch = sector_v0.batch_env(4)
    step = batch.reset(seed=0)
    actions = np.where(step.active, 1, 99)
    # The caller owns the step's arrays, so validation must not depend on them.
    step.active[:] = False
    step.agent_ids[:] = -1
    batch.step(actions)
    previous_state = serialize_state(batch)
    actions[2, 1] = -1
    with pytest.raises(CavokError, match=message):
        batch.step(transform_actions(actions))
    assert serialize_state(batch) == previous_state


def snapshot_other_scenario(batch):
    other_batch = sector_v0.batch_env(2, scenario="B")
    other_batch.reset(seed=0)
    return other_batch.snapshot()


def snapshot_with_invalid_route(batch):
    snapshot = batch.snapshot()
    snapshot.arrays["aircraft"]["route"][0, 0] = 3
    return snapshot


@pytest.mark.parametrize(
    ("create_snapshot", "message"),
    [
        (snapshot_other_scenario, "another scenario"),
        (snapshot_with_invalid_route, "corrupt"),
        (lambda batch: batch.snapshot([0, 1, 0]), "3 sub-environments"),
        (lambda batch: dataclasses.replace(batch.snapshot(), arrays={}), "corrupt"),
    ],
    ids=["scenario", "route", "size", "missing_arrays"],
)
def test_restore_rejects_invalid_snapshot(create_snapshot, message):
    batch = sector_v0.batch_env(2)
    batch.reset(seed=0)
    previous_state = serialize_state(batch)
    snapshot = create_snapshot(batch)
    with pytest.raises(CavokError, match=message):
        batch.restore(snapshot)
    assert serialize_state(batch) == previous_state


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_envs": 10**9}, "Lower num_envs"), ({"num_envs": 10**5, "aircraft": 10**5}, "GiB; the limit is 2 GiB")],
)
def test_batch_rejects_excessive_size_before_allocation(options, message):
    with pytest.raises(CavokError, match=message):
        sector_v0.batch_env(**options)
