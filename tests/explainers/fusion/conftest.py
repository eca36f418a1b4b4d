"""A toy environment whose optimal policy is known analytically, and networks for the fusion tests."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cavok import BatchEnv, Task
from cavok.env.features import Feature, Features, Hazard
from cavok.env.settings import EnvSettings, Scenario
from cavok.networks import NetworkPolicy
from cavok.utils import plugins
from explainers.fusion import synthetic
from explainers.rules.geometry.box import Box
from explainers.rules.layers import Layer, Layers

EPISODE_LENGTH = 4
HAZARD_Y = 0.8
DONE, FELL = 1, 2


class StripsSettings(EnvSettings):
    scenario: Scenario = Scenario(name="strips")


class StripsEnv(BatchEnv):
    """Two agents remain at random points of the unit square for four steps.

    Action k has reward 1 in the k-th third of x. Above y = 0.8, any other action terminates the agent with a failure.
    """

    name = "strips"
    agent_prefix = "agent"
    settings_class = StripsSettings
    action_names = ("left", "middle", "right")
    action_sizes = (3,)
    outcome_names = ("", "done", "fell")
    metric_names = ("return",)
    hazard = Hazard(Feature("edge"), 0.0, "fell")

    def __init__(self, num_envs=1, **options):
        super().__init__(num_envs, **options)
        self._lay_out(slots=2, agents=2, features=Features.create_generic(2), low=np.zeros(2), high=np.ones(2))
        self._state |= {
            "positions": np.zeros((num_envs, 2, 2)),
            "step_counts": np.zeros(num_envs),
            "returns": np.zeros(num_envs),
        }

    def _begin(self, options):
        state = self._state
        state["positions"][:] = [np.random.default_rng(rng_state).random((2, 2)) for rng_state in state["streams"]]
        state["agent_ids"][:] = [0, 1]
        state["step_counts"][:] = 0
        state["returns"][:] = 0

    def _observe(self, out):
        out.observations[:] = self._state["positions"]

    def _advance(self, actions, out):
        state = self._state
        is_active = state["agent_ids"] >= 0
        x, y = state["positions"].transpose(2, 0, 1)
        is_correct = actions == np.floor(3 * x)
        state["step_counts"] += 1
        time_limit_outcomes = np.where(state["step_counts"][:, None] == EPISODE_LENGTH, DONE, 0)
        out.rewards[:] = is_correct & is_active
        out.outcomes[:] = is_active * np.where(~is_correct & (y > HAZARD_Y), FELL, time_limit_outcomes)
        out.terminated[:] = out.outcomes > 0
        state["agent_ids"][out.terminated] = -1
        state["returns"] += out.rewards.sum(1)
        out.episode_done[:] = is_active.any(1) & (state["agent_ids"] < 0).all(1)
        out.episode_metrics[:, 0] = state["returns"]
        self._observe(out)


@pytest.fixture
def strips_task(monkeypatch):
    monkeypatch.setitem(plugins.get_entry_points("environments"), "strips", SimpleNamespace(load=lambda: StripsEnv))
    return Task("strips")


@pytest.fixture
def create_constant_policy(strips_task):
    """Return a factory of networks that always take `action`, with region borders at `x_borders` and at y = 0.8."""

    @torch.no_grad()
    def create(action, *x_borders):
        policy = NetworkPolicy({"type": "mlp", "hidden": [len(x_borders) + 1]}, [3], 2, strips_task)
        hidden_layer = policy.module.body[0]
        hidden_layer.weight[:] = torch.tensor([[1.0, 0.0]] * len(x_borders) + [[0.0, 1.0]])
        hidden_layer.bias[:] = -torch.tensor([*x_borders, HAZARD_Y])
        policy.module.head.weight[:] = 0.1
        policy.module.head.bias[:] = torch.eye(3)[action]
        return policy

    return create


@pytest.fixture(scope="session")
def box():
    """The input range of the networks from `create_layers`."""
    return Box.from_bounds(-1, [1, 2, 1], 3)


@pytest.fixture(scope="session")
def create_layers():
    """Return a factory of random networks whose parameters are exactly representable in float32."""

    def create(rng, slope=0.0, sizes=(3, 5, 4, 3)):
        initial_layers = synthetic.create_random_network(sizes, rng)
        slopes = [slope] * (len(initial_layers) - 1) + [1.0]
        layers = []
        for layer, layer_slope in zip(initial_layers, slopes, strict=True):
            weight = np.float32(layer.weight).astype(float)
            bias = np.float32(rng.normal(0, 0.3, layer.bias.shape)).astype(float)
            layers.append(Layer(weight, bias, layer_slope))
        return Layers(layers)

    return create
