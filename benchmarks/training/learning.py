"""The training time until `sector-a` has 29.9 of 30 aircraft exit without a conflict, on held-out episodes."""

import math
import statistics
import tempfile
import time
from collections.abc import Iterator

import cavok
from benchmarks.timing import Row
from rllib_configs import export_policy, no_cluster
from rllib_configs.recipe.loading import load_recipe
from rllib_configs.runtime.log_filter import suppress_rllib_logs

_TARGET_SCORE = 29.9
_SEED_COUNT = 5


def _reaches_target(policy: cavok.Policy) -> bool:
    """Evaluate on 50 episodes and, only if that passes, on 1,000."""
    return all(
        cavok.evaluate(policy, episodes=episode_count, seed=episode_count).metrics["exited"].mean >= _TARGET_SCORE
        for episode_count in (50, 1000)
    )


def _measure_time_to_target_s(seed: int) -> float:
    """Train the recipe without its callbacks. The evaluation after each iteration is not timed."""
    _, recipe = load_recipe("sector-a", seed, {"config": {"callbacks": []}})
    with tempfile.TemporaryDirectory() as directory, no_cluster(directory):
        start_time = time.perf_counter()
        algorithm = recipe.to_algorithm_config().build_algo()
        training_time_s = 0.0
        step_count = 0
        while step_count < recipe.stop["num_env_steps_sampled_lifetime"]:
            step_count = algorithm.train()["num_env_steps_sampled_lifetime"]
            training_time_s += time.perf_counter() - start_time
            if _reaches_target(export_policy(algorithm)):
                return training_time_s
            start_time = time.perf_counter()
    return math.inf


def run_benchmark() -> Iterator[Row]:
    """Yield the median time over the seeds."""
    with suppress_rllib_logs():
        times_s = [_measure_time_to_target_s(seed) for seed in range(_SEED_COUNT)]
    time_range = f"{min(times_s):.0f} to {max(times_s):.0f} s"
    label = f"`sector-a` to {_TARGET_SCORE} of 30, median of {_SEED_COUNT} seeds ({time_range})"
    yield Row(label, statistics.median(times_s), "s")
