"""Training of a recipe into a run directory."""

import errno
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from cavok.errors import CavokError, UnknownNameError
from cavok.networks import limit_torch_threads
from cavok.policy.file_format import POLICY_FILE_NAME
from cavok.utils.output_files import create_output_directory
from explainers.report.page import Report
from rllib_configs.callbacks.base import StatefulCallback
from rllib_configs.environment.configuration import find_task
from rllib_configs.export.checkpoint import match_checkpoint_policies
from rllib_configs.export.policy import export_policy
from rllib_configs.recipe.loading import load_recipe
from rllib_configs.recipe.schema import Recipe
from rllib_configs.runtime.cluster import Cluster, list_remote_workers
from rllib_configs.runtime.log_filter import suppress_rllib_logs
from rllib_configs.runtime.ray_internals import set_log_directory
from rllib_configs.training.checkpoints import CheckpointManager
from rllib_configs.training.outputs import prepare_output_directory, publish_outputs
from rllib_configs.training.progress import (
    RETURN_KEY,
    STEPS_KEY,
    ProgressLog,
    ResultRow,
    flatten_result,
    has_reached_stop,
)
from rllib_configs.training.report import write_report
from rllib_configs.training.run_directory import (
    NO_CHECKPOINT_MARKER,
    check_resumable,
    delete_run_files,
    find_latest_run,
    is_resuming_run,
    is_run_directory,
)
from rllib_configs.training.run_recipe import check_recipe_matches, save_run_recipe
from rllib_configs.training.signals import defer_interrupts
from rllib_configs.training.state import initialize_from_checkpoint, resume_from_checkpoint, save_checkpoint

logger = logging.getLogger(__name__)

_MIN_CHECKPOINT_INTERVAL_S = 5.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.02
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STOCK_EPISODE_METRICS = ("episode_len_mean", "episode_return_min", "episode_return_max", "num_episodes_lifetime")


@dataclass(frozen=True)
class RunOptions:
    """Where and how a recipe runs. These options are not stored with the run."""

    out: Path | None = None
    """The run directory, or None for a dated one in `parent_directory`."""
    parent_directory: Path = Path("runs")
    resume: bool = False
    restore: Path | None = None
    """A checkpoint from which a new run starts."""
    cluster: Cluster = field(default_factory=Cluster)
    on_result: Callable[[ResultRow], None] | None = None
    """Called with the flattened result of each iteration."""


@contextmanager
def lock_run_directory(name: str, recipe: Recipe, options: RunOptions) -> Iterator[Path]:
    """Create or reopen a run directory, and exclude other commands from it for the duration of a block.

    Args:
        name: The recipe's name.
        recipe: The recipe to train.
        options: The directory, and whether to resume.

    Yields:
        The run directory.

    Raises:
        CavokError: If the directory is in use or cannot be resumed with `recipe`, or if the disk is full.
    """
    out = options.out
    if options.resume and out is None:
        out = find_latest_run(options.parent_directory, name)
    is_resuming = is_resuming_run(out, options.resume)
    with create_output_directory(out, name, options.parent_directory, reuse=is_resuming) as run_directory:
        if is_resuming:
            check_resumable(run_directory, recipe.is_sweep)
            check_recipe_matches(recipe, run_directory)
        for note in recipe.notes:
            logger.info("note: %s", note)
        try:
            yield run_directory
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRNOS:
                raise
            raise CavokError(
                f"Cannot write to {error.filename or run_directory}: {os.strerror(error.errno)}. "
                f"Saved files are intact. Free disk space, then run: cavok train {run_directory} --resume"
            ) from error


def train(
    source: str, out: Path | None = None, seed: int | None = None, *, resume: bool = False
) -> tuple[Path, Report | None]:
    """Train a recipe, as `cavok train` does.

    Args:
        source: A recipe file, or the name of a built-in recipe.
        out: The run directory, or None for a dated one in `runs/`.
        seed: The training seed, or None for the recipe's.
        resume: Whether to continue an existing run from its latest valid checkpoint.

    Returns:
        The run directory, and the report or None if the run writes none.

    Raises:
        CavokError: If the recipe is invalid, or the run directory cannot be used.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint has been written.
    """
    with suppress_rllib_logs():
        name, recipe = load_recipe(source, seed, is_resuming=is_resuming_run(out, resume))
        return train_recipe(name, recipe, RunOptions(out, resume=resume))


def train_recipe(name: str, recipe: Recipe, options: RunOptions) -> tuple[Path, Report | None]:
    """Train a loaded recipe that is not a sweep.

    Args:
        name: The recipe's name.
        recipe: The recipe.
        options: Where and how it runs.

    Returns:
        The run directory, and the report or None if the run writes none.

    Raises:
        CavokError: If the recipe or the options are invalid, or the run directory cannot be used.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint has been written.
    """
    config = recipe.to_algorithm_config()
    options.cluster.check_config(config, has_remote_workers=bool(list_remote_workers(config)))
    with lock_run_directory(name, recipe, options) as run_directory:
        checkpoint_manager = CheckpointManager(run_directory, recipe.max_checkpoint_count)
        latest_checkpoint = checkpoint_manager.find_latest_valid()
        for note in match_checkpoint_policies(config, latest_checkpoint):
            logger.info("note: %s", note)
        with _build_algorithm(config, options.cluster) as algorithm:
            run = _TrainingRun(algorithm, name, recipe, run_directory, checkpoint_manager)
            with run.delete_files_on_early_failure():
                run.start(latest_checkpoint, options.restore)
                run.train_until_stop(options.on_result)
            run.finish_callbacks()
        report = None
        if recipe.report_episodes and run.is_exportable and find_task(config):
            sections = [section for callback in run.callbacks for section in callback.get_report_sections()]
            report = write_report(name, recipe, run.results, run.metric_keys, sections, run.output_directory)
        publish_outputs(run_directory)
        return run_directory, report


@contextmanager
def _build_algorithm(config: AlgorithmConfig, cluster: Cluster) -> Iterator[Algorithm]:
    """Build the algorithm in the runtime that it needs, and stop both when the block ends."""
    with (
        tempfile.TemporaryDirectory() as results_directory,
        cluster.prepare_runtime(config, Path(results_directory)),
        limit_torch_threads(max(1, int(config.num_cpus_for_main_process))),
    ):
        algorithm = config.build_algo()
        try:
            yield algorithm
        finally:
            algorithm.stop()


class _TrainingRun:
    """The training loop of one algorithm, with its logs and checkpoints."""

    def __init__(
        self,
        algorithm: Algorithm,
        name: str,
        recipe: Recipe,
        run_directory: Path,
        checkpoint_manager: CheckpointManager,
    ) -> None:
        self._algorithm = algorithm
        self._name = name
        self._recipe = recipe
        self._run_directory = run_directory
        self._checkpoint_manager = checkpoint_manager
        self._is_new = not is_run_directory(run_directory)
        self.output_directory = run_directory
        self.results: list[ResultRow] = []
        self.metric_keys = _get_metric_keys(algorithm.config)
        self.callbacks = [callback for callback in algorithm.callbacks if isinstance(callback, StatefulCallback)]
        set_log_directory(algorithm, run_directory.resolve())
        self.is_exportable = True
        try:
            export_policy(algorithm)
        except CavokError as error:
            logger.warning("this run will write checkpoints, but no policy file or report. %s", error)
            self.is_exportable = False

    @contextmanager
    def delete_files_on_early_failure(self) -> Iterator[None]:
        """Delete a new run's files if the block fails before the first result, so that its directory can be reused."""
        try:
            yield
        except Exception as error:
            if self._is_new and not self.results and getattr(error, "errno", None) not in _DISK_FULL_ERRNOS:
                delete_run_files(self._run_directory)
            raise

    def start(self, latest_checkpoint: Path | None, initial_checkpoint: Path | None) -> None:
        """Resume from `latest_checkpoint` or else initialize from `initial_checkpoint`, and store the recipe."""
        if latest_checkpoint is not None:
            self.results = resume_from_checkpoint(self._algorithm, latest_checkpoint)
            self._check_stop_keys(self.results[-1])
            step_count = self.results[-1][STEPS_KEY]
            logger.info(f"Resuming after iteration {self._algorithm.iteration:,}, at {step_count:,.0f} steps")
            (self._run_directory / NO_CHECKPOINT_MARKER).unlink(missing_ok=True)
            self.output_directory = prepare_output_directory(self._run_directory)
        elif initial_checkpoint is not None:
            initialize_from_checkpoint(self._algorithm, initial_checkpoint)
        save_run_recipe(self._name, self._recipe, self._run_directory)
        for callback in self.callbacks:
            callback.output_directory = self.output_directory.resolve()

    def train_until_stop(self, on_result: Callable[[ResultRow], None] | None) -> None:
        """Train until a stop condition holds. After a signal, write a checkpoint and raise `KeyboardInterrupt`."""
        score_key = next(iter(self.metric_keys.values()))
        checkpoint_frequency = self._recipe.checkpoint_freq
        next_checkpoint_time = time.monotonic() + _MIN_CHECKPOINT_INTERVAL_S
        with (
            ProgressLog(self._run_directory, self._recipe.stop, score_key, self.results) as progress_log,
            defer_interrupts() as interrupt_event,
        ):
            is_done = self._has_reached_stop()
            while not is_done:
                result = {STEPS_KEY: 0.0} | dict(flatten_result(self._algorithm.train()))
                if not self.results:
                    self._check_stop_keys(result)
                progress_log.add(result)
                is_done = interrupt_event.is_set() or self._has_reached_stop()
                if checkpoint_frequency:
                    is_checkpoint_due = self._algorithm.iteration % checkpoint_frequency == 0
                else:
                    is_checkpoint_due = time.monotonic() > next_checkpoint_time
                if is_done or is_checkpoint_due:
                    start_time = time.monotonic()
                    self._add_checkpoint()
                    interval_s = (time.monotonic() - start_time) / _MAX_CHECKPOINT_TIME_FRACTION
                    next_checkpoint_time = start_time + max(_MIN_CHECKPOINT_INTERVAL_S, interval_s)
                if on_result is not None:
                    on_result(result)
        # A resumed run may have been killed between its last checkpoint and its policy file.
        self._save_policy(self.output_directory)
        if interrupt_event.is_set():
            self._log_interruption()
            raise KeyboardInterrupt

    def finish_callbacks(self) -> None:
        """Let each callback process the final policy."""
        if self.callbacks:
            logger.info("Explaining the trained policy")
        for callback in self.callbacks:
            callback.finish(self._algorithm)

    def _log_interruption(self) -> None:
        if self.output_directory != self._run_directory:
            logger.info(
                f"{self._run_directory} keeps the outputs of its last finished training. "
                f"The outputs of iteration {self._algorithm.iteration:,} are in {self.output_directory}."
            )
        logger.info("Stopped and saved. To continue, run: cavok train %s --resume", self._run_directory)

    def _has_reached_stop(self) -> bool:
        return bool(self.results) and has_reached_stop(self.results[-1], self._recipe.stop)

    def _add_checkpoint(self) -> None:
        def write_files(checkpoint: Path) -> None:
            save_checkpoint(self._algorithm, self.results, checkpoint)
            self._save_policy(checkpoint)

        self._checkpoint_manager.add(self._algorithm.iteration, write_files)
        (self._run_directory / NO_CHECKPOINT_MARKER).unlink(missing_ok=True)
        self._save_policy(self.output_directory)

    def _save_policy(self, directory: Path) -> None:
        if self.is_exportable:
            export_policy(self._algorithm).save(directory / POLICY_FILE_NAME)

    def _check_stop_keys(self, result: ResultRow) -> None:
        """Raise for a misspelled stop key, which would never end training. Only a result shows the valid keys."""
        config = self._algorithm.config
        # These keys appear only after an episode has ended, or after an evaluation.
        late_keys = list(self.metric_keys.values())
        if not config.env_runner_cls:
            late_keys += [f"env_runners/{name}" for name in _STOCK_EPISODE_METRICS]
        if config.evaluation_interval:
            late_keys += [f"evaluation/{key}" for key in late_keys]
        valid_keys = [*result, *late_keys]
        unknown_keys = [key for key in self._recipe.stop if key not in valid_keys]
        if unknown_keys:
            raise UnknownNameError("stop key", unknown_keys[0], valid_keys)


def _get_metric_keys(config: AlgorithmConfig) -> dict[str, str]:
    """Map the name of each episode metric to its key in a result. The environment's main metric comes first."""
    task = find_task(config)
    if task is None or task.is_external:
        return {"return": RETURN_KEY}
    names = [task.env_class.score_name, *task.env_class.metric_names]
    return {name: RETURN_KEY if name == "return" else f"env_runners/{name}" for name in names}
