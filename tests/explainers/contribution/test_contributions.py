"""Contributions of agents, on a game whose answer is known and on real tasks."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import cavok
from cavok.drawing.export import encode_figure
from cavok.errors import CavokError
from explainers.contribution import measure_contributions


class WeightedEffort(ParallelEnv):
    """One step, in which the team earns 3 × a's action + 1 × b's + 0 × c's, plus noise of standard deviation 100."""

    metadata = {"name": "weighted_effort"}  # noqa: RUF012
    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.noise = np.random.default_rng(seed).normal(scale=100)
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), dict.fromkeys(self.agents, {})  # noqa: RUF024

    def step(self, actions):
        reward = (3 * actions["a"] + actions["b"] + self.noise) / 3
        self.agents = []
        return tuple(dict.fromkeys(actions, value) for value in (np.zeros(1, np.float32), reward, True, False, {}))


def create_weighted_effort():
    return WeightedEffort()


@pytest.fixture
def policy():
    return cavok.load_policy(lambda observations: np.ones(len(observations), int), create_weighted_effort)


def test_constant_replacement_recovers_weights_despite_noise(policy):
    result = measure_contributions(policy, action=0, episodes=30)
    means = [contribution.differences["return"].mean for _, contribution in result.list_rows()]
    assert means == pytest.approx([3, 1, 0, 4])
    assert "a contributes 3.0" in result.sentence()
    assert encode_figure(result.figure(), "svg").count(b"all agents") == 1


def test_random_replacement_covers_half_of_weight(policy):
    result = measure_contributions(policy, agents=["a"], episodes=400)
    difference = result.agents["a"].differences["return"]
    assert list(result.agents) == ["a"]
    assert 1.2 < difference.low < 1.5 < difference.high < 1.8


def test_replacement_by_same_policy_contributes_nothing(policy):
    result = measure_contributions(policy, replacement=policy, episodes=5)
    assert [contribution.differences["return"].mean for _, contribution in result.list_rows()] == [0] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": 2}, "action=2 is not valid"),
        ({"action": 0.5}, "action=0.5 is not valid"),
        ({"action": 0, "replacement": "random"}, "not both"),
        ({"agents": ["d"]}, "agent 'd'"),
        ({"agents": []}, "Cannot measure 0 agents"),
        ({"metric": "ticks"}, "metric 'ticks'"),
    ],
)
def test_invalid_argument_raises(policy, options, message):
    with pytest.raises(CavokError, match=message):
        measure_contributions(policy, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "nearest-group --set dogs=2 --set max_ticks=60 --action stay",
        "nearest-group --set dogs=2 --set max_ticks=60 --set action_type=continuous --action [0,0]",
        "examples.simple_spread:nearest_landmark --env mpe2:mpe/simple_spread-v4",
    ],
)
def test_command_reports_positive_total(run_cli, arguments):
    result = run_cli("contributions", *arguments.split(), "--episodes", 12, "--json")
    content = json.loads(result.stdout)
    assert len(content["agents"]) > 1
    assert content["total"]["contribution"]["return"]["mean"] > 0
