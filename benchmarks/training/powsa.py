"""The training cost of PoWSA, compared with prioritized replay on the same fused network."""

import tempfile
from collections.abc import Iterator
from typing import Any

import cavok
from benchmarks.timing import Row, Workload, measure_rates
from cavok.networks import limit_torch_threads
from explainers.fusion import Fusion, WeakAreas, Weighting, fuse
from explainers.fusion.powsa import CenterMethod
from rllib_configs import no_cluster, use_network
from rllib_configs.environment.configuration import SHARED_POLICY
from rllib_configs.episode_replay import PrioritizedEpisodeReplayBuffer
from rllib_configs.powsa import PoWSAModule, attend_to
from rllib_configs.recipe.loading import load_recipe

_STEPS_BETWEEN_REFRESHES = 40_000
"""Approximately the interval of `shepherd-fusion`, which evaluates its policy ten times."""
_CENTER_METHODS: tuple[CenterMethod, ...] = ("visits", "volume")


def _create_training_workload(fusion: Fusion, center_method: CenterMethod | None) -> Workload:
    """Train with the recipe's settings: with PoWSA, or with prioritized replay if `center_method` is None."""
    _, recipe = load_recipe("shepherd-fusion")
    # Without learning and exploration, every variant simulates the same episodes.
    overrides: dict[str, Any] = {"env_config": fusion.task.settings, "callbacks": [], "lr": 0.0, "epsilon": 0.0}
    if center_method is None:
        buffer_config = {key: recipe.config["replay_buffer_config"][key] for key in ("capacity", "alpha", "beta")}
        buffer_config["type"] = f"{PrioritizedEpisodeReplayBuffer.__module__}.{PrioritizedEpisodeReplayBuffer.__name__}"
        overrides["replay_buffer_config"] = buffer_config
    config = recipe.model_copy(update={"config": recipe.config | overrides}).to_algorithm_config()
    algorithm = use_network(config, fusion.policy, PoWSAModule if center_method else None).build_algo()

    def refresh_and_train() -> float:
        if center_method:
            weak_areas = WeakAreas.from_trajectories(fusion.rules.partition, fusion.trajectories)
            attend_to(algorithm, Weighting.from_weak_areas(weak_areas, center_method), SHARED_POLICY)
        step_count = 0
        while step_count < _STEPS_BETWEEN_REFRESHES:
            step_count += algorithm.train()["env_runners"]["num_env_steps_sampled"]
        return step_count

    return refresh_and_train


def run_benchmark() -> Iterator[Row]:
    """Yield the training rate with each method of computing the weak areas' centers."""
    # In the scenario `gate` the fused policy often fails, so it has weak areas.
    receiver, sender = (cavok.load_policy(name, scenario="gate") for name in ("shepherd-a", "shepherd-b"))
    fusion = fuse(receiver, [sender])
    with tempfile.TemporaryDirectory() as directory, no_cluster(directory), limit_torch_threads(1):
        workloads = [_create_training_workload(fusion, method) for method in (None, *_CENTER_METHODS)]
        baseline_rate, *rates = measure_rates(*workloads, round_s=0.1, round_count=15)
    for center_method, rate in zip(_CENTER_METHODS, rates, strict=True):
        label = f"DQN with PoWSA, {len(fusion.weak_areas)} weak areas, centres of {center_method}"
        yield Row(label, rate, "steps/s", "prioritised replay", baseline_rate)
