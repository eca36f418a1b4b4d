"""Evaluation of a checkpoint: as a cavok policy where that is possible, and otherwise through RLlib's runner."""

import logging
from collections.abc import Iterator
from pathlib import Path

from cavok.env.base import Task
from cavok.errors import CavokError, FileFormatError
from cavok.evaluation.episodes import EpisodeStep, run_episodes
from cavok.evaluation.metrics import Evaluation, count_distinct_episodes, summarize_episodes
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.policy.loading import load_policy
from cavok.policy.pickles import PICKLE_PREFIX, load_pickled_model
from cavok.utils.output_files import reserve_output_files
from cavok.utils.parsing import read_yaml
from cavok.wrappers.parallel import RENDER_FPS
from rllib_configs.evaluation.options import EvaluationOptions
from rllib_configs.training.run_directory import PROGRESS_FILE, RECIPE_FILE, is_run_directory

logger = logging.getLogger(__name__)


def evaluate_checkpoint(source: str, algorithm_name: str | None, options: EvaluationOptions) -> Evaluation:
    """Score a checkpoint on the episodes that `cavok.evaluate` runs for the same seed.

    Args:
        source: Anything that `load_policy` takes as text, or `pickle:PATH` of an RLlib checkpoint.
        algorithm_name: The algorithm that is expected to have trained it, or None.
        options: The environment overrides, the seed, the limits and the trace file.

    Returns:
        The environment's episode metrics.

    Raises:
        CavokError: If `source` cannot be loaded or contradicts the other arguments, or the trace file exists.
    """
    with reserve_output_files(options.trace_path):
        if source.startswith(PICKLE_PREFIX):
            return _evaluate_pickle(source, algorithm_name, options)
        policy = load_policy(source, options.env, **options.settings)
        _check_algorithm_name(algorithm_name, _find_algorithm_name(Path(source)))
        logger.info("Loaded %s", policy.source)
        return _evaluate_policy(policy, options)


def _evaluate_pickle(source: str, algorithm_name: str | None, options: EvaluationOptions) -> Evaluation:
    # These import Ray, which a policy file does not need.
    from rllib_configs.evaluation.runner import evaluate_with_runner
    from rllib_configs.export.checkpoint import SavedAlgorithm

    saved_algorithm = load_pickled_model(Path(source.removeprefix(PICKLE_PREFIX)).expanduser())
    if not isinstance(saved_algorithm, SavedAlgorithm):
        raise FileFormatError(f"{source} is not an RLlib checkpoint. Use `cavok evaluate` for it.")
    _check_algorithm_name(algorithm_name, saved_algorithm.algorithm_class.__name__)
    try:
        policy = load_policy(saved_algorithm, options.env, **options.settings)
    except CavokError as error:
        if options.trace_path is not None:
            raise CavokError(f"--out is not supported for this checkpoint: {error}") from error
        if saved_algorithm.config.env_runner_cls:
            raise
        return evaluate_with_runner(saved_algorithm, options)
    return _evaluate_policy(policy, options)


def _find_algorithm_name(path: Path) -> str | None:
    """Read the algorithm's name from the recipe of the run directory that is or contains `path`, if there is one."""
    for directory in (path.resolve(), *path.resolve().parents[:2]):
        if is_run_directory(directory) and (directory / PROGRESS_FILE).is_file():
            try:
                experiment = next(iter(read_yaml(directory / RECIPE_FILE).values()))
                return str(experiment["run"])
            except AttributeError, KeyError, StopIteration, TypeError:
                raise FileFormatError(f"{directory / RECIPE_FILE} has no experiment with the key `run`.") from None
    return None


def _check_algorithm_name(expected_name: str | None, actual_name: str | None) -> None:
    if expected_name and actual_name and expected_name not in (actual_name, actual_name.removeprefix("Array")):
        raise CavokError(f"--algo is {expected_name}, but this checkpoint was trained with {actual_name}.")


def _evaluate_policy(policy: Policy, options: EvaluationOptions) -> Evaluation:
    task = get_task(policy)
    if options.steps or options.render:
        evaluation = summarize_episodes(_run_episodes_sequentially(policy, task, options))
    else:
        episode_count = count_distinct_episodes(policy, task, options.max_episodes)
        evaluation = summarize_episodes(run_episodes(policy, task, episode_count, options.seed))
    if options.trace_path is not None:
        from cavok.trace.file import record_trace

        episode_count = evaluation.episodes if options.steps else options.max_episodes
        record_trace(policy, options.trace_path, episodes=episode_count, seed=options.seed)
    return evaluation


def _run_episodes_sequentially(policy: Policy, task: Task, options: EvaluationOptions) -> Iterator[EpisodeStep]:
    """Run one episode at a time, rendering it if requested, until a limit of `options` is reached."""
    renderer = None
    if options.render and task.is_external:
        task = task.with_settings(render_mode="human")
    elif options.render:
        from cavok.drawing.renderer import Renderer

        renderer = Renderer(window=True, fps=RENDER_FPS)
    step_count = 0
    max_batch_size = 1
    for episode_step in run_episodes(policy, task, options.max_episodes, options.seed, max_batch_size):
        yield episode_step
        if episode_step.step.active.any():
            step_count += 1
            if renderer is not None:
                renderer.render(episode_step.env.scene())
        elif 0 < options.steps <= step_count:
            break
    if renderer is not None:
        renderer.close()
