"""Continuous actions in batches, wrappers, policies, policy files and traces."""

import json
import pickle

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium import spaces
from torch import nn

import cavok
from cavok import CavokError, Task
from cavok.env import ContinuousActions, Feature, Features
from cavok.errors import FileFormatError, UnsupportedEnvError
from cavok.networks import NetworkPolicy
from cavok.sb3.vec_env import sb3_env
from cavok.trace.file import record_trace
from cavok.wrappers.aec import AECWrapper
from cavok.wrappers.external import derive_reset_seed
from cavok.wrappers.parallel import ParallelWrapper
from cavok.wrappers.vector import vector_env

LOW = np.array([-1, 0.1], np.float32)
HIGH = np.array([3, 0.3], np.float32)


class EchoEnv(gymnasium.Env):
    """Observes its last action, and fails on one that is outside its space. An episode has three steps."""

    def __init__(self, low=LOW, high=HIGH):
        self.action_space = spaces.Box(np.float32(low), np.float32(high))
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.action_space.low.size,))

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        return action.ravel(), float(action.sum()), False, self.step_count == 3, {}


def step_batch(action):
    env = Task.of(EchoEnv).batch()
    env.reset(0)
    return env.step([[action]]).observations[0, 0]


def step_parallel(action):
    env = ParallelWrapper(Task.of(EchoEnv).env)
    env.reset(0)
    return env.step({"agent_0": action})[0]["agent_0"]


def step_aec(action):
    env = AECWrapper(ParallelWrapper(Task.of(EchoEnv).env))
    env.reset(0)
    env.step(action)
    return env.observe("agent_0")


def step_fixed_agents(action):
    env = cavok.roster_env(EchoEnv)
    env.reset(0)
    return env.step({"seat_0": action})[0]["seat_0"]


def step_vector(action):
    env = vector_env(EchoEnv, 2)
    env.reset(seed=0)
    return env.step([action, action])[0][1]


def step_sb3(action):
    env = sb3_env(EchoEnv, 2)
    env.reset()
    return env.step([action, action])[0][1]


STEP_FUNCTIONS = [step_batch, step_parallel, step_aec, step_fixed_agents, step_vector, step_sb3]


@pytest.mark.parametrize("step", STEP_FUNCTIONS)
@pytest.mark.parametrize(
    ("action", "expected"), [([0.5, 0.25], [0.5, 0.25]), ([7, -2], [3, 0.1]), ([-np.inf, np.inf], [-1, 0.3])]
)
def test_step_clips_action_to_bounds(step, action, expected):
    assert np.array_equal(step(action), np.float32(expected))


@pytest.mark.parametrize("step", STEP_FUNCTIONS)
@pytest.mark.parametrize(
    ("action", "message"),
    [([np.nan, 0.2], "contains NaN"), (1, "shape"), ([1.0], "shape"), (["a", "b"], "shape"), ([None, 1], "shape")],
)
def test_step_rejects_invalid_action(step, action, message):
    with pytest.raises(CavokError, match=message):
        step(action)


def test_step_leaves_actions_and_state_unchanged_by_clipping_or_error():
    env = Task.of(EchoEnv).batch(2)
    env.reset(0)
    actions = np.full((2, 1, 2), 9.0)
    expected = env.step(actions).observations
    assert (actions == 9).all()
    actions[1, 0, 1] = np.nan
    with pytest.raises(CavokError, match=r"agent_0 \(sub-environment 1, slot 0\) contains NaN"):
        env.step(actions)
    assert np.array_equal(env.observe().observations, expected)


def test_step_ignores_nan_in_empty_slot():
    env = Task.of(EchoEnv).batch(restart=False)
    env.reset(0)
    for _ in range(3):
        env.step(np.zeros(env.action_shape))
    assert not env.step(np.full(env.action_shape, np.nan)).rewards.any()


def test_step_rejects_infinite_action_without_bound():
    env = Task.of(EchoEnv, low=[-np.inf], high=[np.inf]).batch()
    env.reset(0)
    assert env.step([[[1e6]]]).observations.item() == 1e6
    with pytest.raises(CavokError, match="is infinite"):
        env.step([[[np.inf]]])


def test_external_batch_flattens_box_with_several_axes():
    env = Task.of(EchoEnv, low=[[0, 0], [0, 0]], high=[[1, 2], [3, 4]]).batch()
    env.reset(0)
    assert env.step(np.full((1, 1, 4), 2.5)).observations.ravel().tolist() == [1, 2, 2.5, 2.5]


@pytest.mark.parametrize(
    ("low", "high"), [((0, 0), (1,)), ((2,), (1,)), ((np.nan,), (1,)), ((np.inf,), (np.inf,)), ((), ())]
)
def test_continuous_actions_rejects_invalid_bounds(low, high):
    with pytest.raises(CavokError, match="low <= high"):
        ContinuousActions(Features([Feature("torque")]), low, high)


def damp_pendulum(observations):
    return -3 * observations[:, 2]


def create_damping_module():
    module = nn.Linear(3, 1, bias=False)
    module.load_state_dict({"weight": torch.tensor([[0.0, 0.0, -3.0]])})
    return module


@pytest.mark.parametrize("model", [damp_pendulum, create_damping_module()], ids=["function", "module"])
def test_evaluate_equals_gymnasium_loop(model):
    env = gymnasium.make("Pendulum-v1")
    observation, _ = env.reset(seed=derive_reset_seed(4, 1))
    expected = 0.0
    for _ in range(200):
        observation, reward, *_ = env.step(damp_pendulum(observation[None]).clip(-2, 2))
        expected += reward
    evaluation = cavok.evaluate(cavok.load_policy(model, "Pendulum-v1"), episodes=2, seed=4)
    assert evaluation.per_episode["return"][1] == pytest.approx(expected)


def test_function_policy_does_not_read_actions_as_probabilities_or_indices():
    policy = cavok.load_policy(lambda observations: np.ones(len(observations), int), "Pendulum-v1")
    assert policy.act(np.zeros((2, 3))).tolist() == [[1.0], [1.0]]
    assert gymnasium.make("Pendulum-v1").action_space.contains(policy.act(np.zeros(3)))
    with pytest.raises(UnsupportedEnvError, match="needs discrete actions"):
        policy.probabilities(np.zeros(3))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda rows: rows[:, :1] * np.nan, r"not a number \(NaN\)"), (lambda rows: rows, r"shape \(2, 1\)")],
)
def test_evaluate_rejects_invalid_policy_output(function, message):
    with pytest.raises(CavokError, match=message):
        cavok.evaluate(cavok.load_policy(function, "Pendulum-v1"), episodes=2)


def test_random_policy_is_uniform_within_bounds():
    policy = cavok.load_policy("random", EchoEnv)
    policy.seed(0)
    fractions = (policy.act(np.zeros((4000, 2))) - LOW) / (HIGH - LOW)
    assert pytest.approx(np.array([[0, 0.25, 1]] * 2), abs=0.03) == np.quantile(fractions, [0, 0.25, 1], axis=0).T


def test_load_policy_rejects_other_action_type():
    with pytest.raises(CavokError, match="has discrete actions, but those of Pendulum-v1 are continuous"):
        cavok.load_policy(NetworkPolicy({"type": "mlp"}, [1], 3), "Pendulum-v1")


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_policy_file_retains_bounds_and_units(tmp_path, suffix):
    controls = ContinuousActions(
        Features([Feature("turn", unit="deg", scale=45), Feature("x")]), (0, -np.inf), (0.1, 5)
    )
    policy = NetworkPolicy({"type": "mlp"}, controls.sizes, 3, continuous_actions=controls)
    policy.save(tmp_path / f"policy{suffix}")
    observations = np.random.default_rng(0).normal(scale=10, size=(50, 3))
    for loaded in (cavok.load_policy(tmp_path / f"policy{suffix}"), pickle.loads(pickle.dumps(policy))):
        assert loaded.continuous_actions == controls
        assert np.array_equal(
            loaded.act(observations), policy(observations).clip(controls.low, controls.high).astype("f")
        )


@pytest.mark.parametrize("change", [{"low": [3]}, {"high": "a"}, {"features": []}, {"low": None}])
def test_load_policy_rejects_corrupt_bounds(tmp_path, change):
    path = tmp_path / "policy.json"
    NetworkPolicy({"type": "mlp"}, [1], 3, None, Task("Pendulum-v1").get_spec().continuous_actions).save(path)
    content = json.loads(path.read_text())
    content["description"]["continuous_actions"] |= change
    path.write_text(json.dumps(content))
    with pytest.raises(FileFormatError, match="cannot be loaded"):
        cavok.load_policy(path)


def test_trace_stores_applied_actions(tmp_path):
    trace = record_trace(cavok.load_policy(damp_pendulum, "Pendulum-v1"), tmp_path / "trace.parquet")
    observations = np.array(pq.read_table(trace.path)["observation"].to_pylist(), np.float32)
    episode = trace.read_episode(0)
    assert np.array_equal(episode.actions[:, 0], damp_pendulum(observations).clip(-2, 2))
    assert episode.get_decision(7, "agent_0").recorded_actions.item() == episode.actions[7, 0] != 0
