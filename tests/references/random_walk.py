"""A toy environment whose failure probability is known exactly.

`python -m tests.references.random_walk SEEDS` measures how often an audit's interval covers it.
"""

import sys
from types import SimpleNamespace
from typing import Literal

import numpy as np
from scipy import special, stats

from cavok.env import BatchEnv, DisturbanceModel, EnvSettings, Feature, Features, Hazard, Scenario, Sweep, Task
from cavok.jit.rng import sample_uniform_array
from cavok.policy.basic import ScriptedPolicy
from cavok.utils import plugins
from explainers.audit import estimate_failure_probability

STEP_COUNT = 4
GUSTS_PER_STEP = 6
GUST_COUNT = STEP_COUNT * GUSTS_PER_STEP
STAY, RETREAT = range(2)
RETREAT_M = 1.0
ENTRY_POINT = SimpleNamespace(load=lambda: WalkEnv)


class WalkScenario(Scenario):
    samples: tuple[float, ...] = ()


class WalkSettings(EnvSettings):
    scenario: WalkScenario = WalkScenario()
    edge_m: float = 10.0
    gusts: Literal["normal", "binary"] = "normal"
    max_clearance_m: float = 1e9
    """Larger clearances are reported as this, which makes a plateau."""


class WalkDisturbances(DisturbanceModel):
    description = "gusts"
    size = GUST_COUNT

    def reset(self, disturbances, included):
        self.env.reset(0)
        self.env.set_samples(disturbances)
        return self.env.observe()

    def build_scenario(self, disturbance, included):
        return {"samples": disturbance.tolist()}

    def list_sweeps(self):
        return [Sweep("edge", {f"{edge_m} m": {"edge_m": edge_m} for edge_m in (self.env.settings.edge_m, 0.0)})]


class WalkEnv(BatchEnv):
    """Gusts push a walker, which fails if it ends beyond the edge. Each retreat takes it one meter back."""

    name = "walk"
    agent_prefix = "walker"
    settings_class = WalkSettings
    action_names = ("stay", "retreat")
    action_sizes = (2,)
    outcome_names = ("", "safe", "fell")
    metric_names = ("return",)
    hazard = Hazard(Feature("distance to the edge", unit="m"), 1.0, "fell", step_s=900.0)
    disturbance_model = WalkDisturbances

    def __init__(self, num_envs=1, **options):
        super().__init__(num_envs, **options)
        bound = np.full(1, np.inf)
        self._lay_out(slots=1, agents=1, features=Features.create_generic(1), low=-bound, high=bound)
        self._state |= {
            "gusts_m": np.zeros((num_envs, STEP_COUNT)),
            "positions_m": np.zeros(num_envs),
            "step_counts": np.zeros(num_envs, np.int64),
        }

    def set_samples(self, samples):
        gusts_m = special.ndtri(samples) if self.settings.gusts == "normal" else samples >= 0.75
        self._state["gusts_m"][:] = gusts_m.reshape(-1, STEP_COUNT, GUSTS_PER_STEP).sum(2)

    def get_clearances(self):
        clearances_m = np.minimum(self.settings.edge_m - self._state["positions_m"], self.settings.max_clearance_m)
        return np.where(self._state["step_counts"] >= STEP_COUNT, clearances_m, np.inf)[:, None]

    def _begin(self, options):
        state = self._state
        fixed_samples = np.array(self.settings.scenario.samples)
        random_samples = sample_uniform_array(state["streams"], np.arange(self.num_envs), GUST_COUNT)
        self.set_samples(fixed_samples if len(fixed_samples) else random_samples)
        state["agent_ids"][:] = state["positions_m"][:] = state["step_counts"][:] = 0

    def _observe(self, out):
        out.observations[:, 0, 0] = self._state["positions_m"]

    def _advance(self, actions, out):
        state = self._state
        rows = np.flatnonzero(state["agent_ids"] >= 0)
        state["positions_m"][rows] += state["gusts_m"][rows, state["step_counts"][rows]] - RETREAT_M * actions[rows, 0]
        state["step_counts"][rows] += 1
        rows = rows[state["step_counts"][rows] == STEP_COUNT]
        out.outcomes[rows, 0] = 1 + (state["positions_m"][rows] > self.settings.edge_m)
        out.terminated[rows] = out.episode_done[rows] = True
        state["agent_ids"][rows] = -1
        self._observe(out)
        out.final_rows[:] = out.observations


def create_staying_policy(**settings):
    """Return the policy that never retreats."""
    return ScriptedPolicy(Task("walk", settings).batch(), lambda observations: np.full(len(observations), STAY))


def compute_normal_edge_m(probability):
    """Return the edge beyond which a staying walker ends with this probability."""
    return float(stats.norm.isf(probability) * GUST_COUNT**0.5)


def compute_binary_probability(edge_m):
    """Return the probability that a staying walker ends beyond this edge, with binary gusts."""
    return float(stats.binom.sf(int(edge_m), GUST_COUNT, 0.25))


def _print_coverage(seed_count):
    plugins.get_entry_points("environments")["walk"] = ENTRY_POINT
    print("truth, coverage, mean / truth, median and largest high / low, median saving over Monte Carlo")
    failure_counts = np.geomspace(0.1, 1e4, 1000)
    poisson_ratios = special.gammaincinv(failure_counts + 1, 0.975) / special.gammaincinv(failure_counts, 0.025)
    for truth in (1e-6, 1e-4):
        policy = create_staying_policy(edge_m=compute_normal_edge_m(truth))
        estimates = [
            estimate_failure_probability(policy, episodes=20_000, seed=seed, threads=1) for seed in range(seed_count)
        ]
        means, lows, highs = np.array([list(vars(estimate.probability).values()) for estimate in estimates]).T
        ratios = highs / lows
        equivalent_counts = np.interp(-ratios, -poisson_ratios, failure_counts) / truth
        savings = equivalent_counts / [estimate.episodes for estimate in estimates]
        print(
            f"{truth:.1e}, {np.sum((lows <= truth) & (truth <= highs))} of {seed_count}, "
            f"{means.mean() / truth:.2f}, {np.median(ratios):.1f}, {ratios.max():.1f}, {np.median(savings):.1f}"
        )


if __name__ == "__main__":
    _print_coverage(int(sys.argv[1]))
