"""Evaluation of checkpoints that only RLlib's runner can run: other spaces, LSTMs, connectors, several policies.

The runner computes the actions. The episodes, their metrics and the aggregation are those of `cavok.evaluate`.
"""

import tempfile
from typing import NamedTuple

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_runner import EnvRunner

from cavok.errors import CavokError
from cavok.evaluation.metrics import Evaluation, aggregate_episode_metrics
from cavok.wrappers.external import ExternalBatch, derive_reset_seed
from cavok.wrappers.parallel import ParallelWrapper
from rllib_configs.environment.configuration import get_env_name, get_evaluation_config, use_environment
from rllib_configs.environment.multi_agent_env import MultiAgentView
from rllib_configs.environment.runner_hooks import set_reset_seed
from rllib_configs.evaluation.options import EvaluationOptions
from rllib_configs.export.checkpoint import SavedAlgorithm
from rllib_configs.runtime.local import no_cluster
from rllib_configs.runtime.log_filter import suppress_rllib_logs
from rllib_configs.runtime.ray_internals import freeze_observation_filters


class _EpisodeResult(NamedTuple):
    metrics: list[float]
    step_count: int
    has_failure: bool


def evaluate_with_runner(saved_algorithm: SavedAlgorithm, options: EvaluationOptions) -> Evaluation:
    """Score a checkpoint in its evaluation environment, without exploration.

    Args:
        saved_algorithm: The checkpoint.
        options: The environment overrides, the seed, and the limits on episodes and steps.

    Returns:
        A cavok environment's own metrics, or `return` and `steps` for any other environment.

    Raises:
        CavokError: If the environment cannot be built, or the checkpoint does not fit it.
    """
    with suppress_rllib_logs(), tempfile.TemporaryDirectory() as results_directory, no_cluster(results_directory):
        config = _build_local_config(saved_algorithm.config, options)
        algorithm = None
        try:
            algorithm = config.build_algo()
            algorithm.restore_from_path(saved_algorithm.checkpoint)
            return _run_episodes(algorithm.env_runner, options)
        except CavokError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            # RLlib wraps an environment's exception in a RuntimeError without a message.
            cause = str(error) or error.__cause__
            raise CavokError(f"The checkpoint does not fit {get_env_name(config)}: {cause}") from error
        finally:
            if algorithm is not None:
                algorithm.stop()


def _build_local_config(training_config: AlgorithmConfig, options: EvaluationOptions) -> AlgorithmConfig:
    """Return the evaluation config with the overrides of `options`, for one environment in this process."""
    config = get_evaluation_config(training_config).copy(copy_frozen=False)
    # It is built as the main config of an algorithm, which validates these against the training batch size.
    config.in_evaluation = False
    config.batch_mode = training_config.batch_mode
    config.rollout_fragment_length = "auto"
    if options.env not in (None, get_env_name(config)):
        config.env_config = {}
        use_environment(config, str(options.env))
    config.env_config = config.env_config | options.settings
    if options.render:
        config.env_config["render_mode"] = "human"
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=1, create_local_env_runner=True)
    config.learners(num_learners=0, num_gpus_per_learner=0, num_aggregator_actors_per_learner=0)
    config.evaluation(evaluation_interval=None, evaluation_num_env_runners=0, evaluation_parallel_to_training=False)
    # A restart would repeat the same seeded episode, and so the same failure, without end.
    config.fault_tolerance(restart_failed_sub_environments=False)
    return config.debugging(seed=options.seed % 2**31)


def _run_episodes(runner: EnvRunner, options: EvaluationOptions) -> Evaluation:
    # Otherwise each episode would depend on the earlier ones.
    freeze_observation_filters(runner)
    env = _find_cavok_env(runner)
    results: list[_EpisodeResult] = []
    step_count = 0
    while len(results) < options.max_episodes and not 0 < options.steps <= step_count:
        results.append(_run_episode(runner, env, options.seed, len(results)))
        step_count += results[-1].step_count
    metric_table = np.array([result.metrics for result in results], np.float64)
    failed_episodes = [index for index, result in enumerate(results) if result.has_failure]
    return aggregate_episode_metrics(metric_table, ExternalBatch if env is None else env.view.batch, failed_episodes)


def _find_cavok_env(runner: EnvRunner) -> MultiAgentView | None:
    """Return the runner's environment if it is backed by a `BatchEnv`."""
    if not runner.config.is_multi_agent:
        return None
    env = runner.env.envs[0].unwrapped
    return env if isinstance(env, MultiAgentView) and isinstance(env.view, ParallelWrapper) else None


def _run_episode(runner: EnvRunner, env: MultiAgentView | None, seed: int, episode_index: int) -> _EpisodeResult:
    if env is None:
        set_reset_seed(runner, derive_reset_seed(seed, episode_index))
    else:
        env.select_episode(seed, episode_index)
    [episode] = runner.sample(num_episodes=1, explore=False)
    # The runner retains every finished episode until its metrics are read.
    runner.get_metrics()
    if env is None:
        return _EpisodeResult([episode.get_return(), len(episode)], len(episode), has_failure=False)
    hazard = env.view.batch.hazard
    outcomes = {agent_episode.get_infos(-1).get("outcome") for agent_episode in episode.agent_episodes.values()}
    has_failure = hazard is not None and not outcomes.isdisjoint(hazard.outcomes)
    return _EpisodeResult(list(env.view.episode_metrics.values()), len(episode), has_failure)
