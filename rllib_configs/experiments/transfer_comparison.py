"""Table II of the knowledge-fusion paper: methods that transfer two trained policies to a new scenario.

Every method gets the recipe's settings and episode budget, the same hyperparameter grid, and the same seeds.
Each finished run is stored in a separate file, so an interrupted comparison resumes with the missing runs.
"""

import json
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils import force_list

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.evaluation.metrics import evaluate
from cavok.networks import limit_torch_threads
from cavok.policy.loading import load_policy
from cavok.utils.output_files import create_output_directory
from cavok.utils.seeding import derive_seed
from explainers.fusion.powsa import EXPLORATION_KAPPA, REPLAY_KAPPA
from explainers.fusion.records import create_record, read_record, write_record
from rllib_configs.callbacks.budget import BudgetOptions
from rllib_configs.callbacks.fusion import FusionCallbackOptions
from rllib_configs.experiments.worker_pool import create_worker_pool
from rllib_configs.export.policy import export_policy
from rllib_configs.modules.configuration import use_network
from rllib_configs.modules.transfer import TRANSFER_MODULES, use_transfer
from rllib_configs.recipe.loading import load_recipe
from rllib_configs.recipe.schema import Recipe
from rllib_configs.runtime.local import no_cluster
from rllib_configs.runtime.log_filter import suppress_rllib_logs
from rllib_configs.training.run_directory import strip_builtin_prefixes

logger = logging.getLogger(__name__)

type RunsByMethod = dict[str, list[dict[str, Any]]]
"""For each method, the records that `run_job` wrote, one per seed."""

_FUSION_OVERRIDES: dict[str, dict[str, Any]] = {
    "fusion": {"powsa": False},
    "fusion+powsa": {"powsa": True},
    "gated+powsa": {"powsa": True, "conversion": "gated"},
    "paper": {"powsa": True, "conversion": "type-1", "centres": "volume", "exploring_kappa": EXPLORATION_KAPPA},
}
"""For each fusion method, the callback options that replace the recipe's."""
METHODS = ("scratch", *TRANSFER_MODULES, *_FUSION_OVERRIDES)
HYPERPARAMETER_GRID = [{"lr": lr, "first_epsilon": epsilon} for lr in (1e-3, 3e-3) for epsilon in (0.2, 1.0)]
_PLAN_FILE_NAME = "plan.json"
_TUNING_TEST_EPISODES = 200
_FIRST_TUNING_SEED = 1_000_000


@dataclass(frozen=True)
class Job:
    """One training run.

    Attributes:
        method: One of `METHODS`.
        setting: An index into `HYPERPARAMETER_GRID`.
        seed: The training seed.
    """

    method: str
    setting: int
    seed: int

    def get_result_path(self, directory: Path) -> Path:
        """Return the file for this run's result.

        Args:
            directory: The comparison's output directory.

        Returns:
            The path, which may not exist yet.
        """
        return directory / "runs" / f"{self.method}-setting{self.setting}-seed{self.seed}.json"


@dataclass(frozen=True)
class Plan:
    """The settings that all runs of a comparison share.

    Attributes:
        recipe: The fields of the `Recipe`, with the fusion callback as its only callback.
        tests: The number of test episodes per run.
        hidden: The hidden layer widths of the fused network, which the other methods' trainable networks also get.
    """

    recipe: dict[str, Any]
    tests: int
    hidden: list[int]

    @classmethod
    def from_recipe(cls, source: str | Path, scenario: str | None, budget: int | None, test_episodes: int) -> Plan:
        """Create the plan for a fusion recipe.

        Args:
            source: The name or path of a recipe.
            scenario: The target scenario. Defaults to the recipe's.
            budget: The number of episodes per run. Defaults to the recipe's.
            test_episodes: The number of test episodes per run.

        Returns:
            The plan.

        Raises:
            CavokError: If the recipe lacks the fusion callback or a schedule for `epsilon`.
        """
        with suppress_rllib_logs():
            _, recipe = load_recipe(source)
        callbacks = force_list(recipe.config.get("callbacks"))
        fusion_entries = [entry["fusion"] for entry in callbacks if isinstance(entry, dict) and entry.get("fusion")]
        if not fusion_entries or np.ndim(recipe.config.get("epsilon", 0)) != 2:
            raise CavokError(f"{source} must have the callback fusion, and a schedule for epsilon.")
        task = recipe.task if scenario is None else recipe.task.with_settings(scenario=scenario).get_spec().task
        option_values = dict(fusion_entries[0])
        if budget is not None:
            option_values["budget"] = budget
        options = FusionCallbackOptions.parse(option_values, "callback fusion")
        if options.conversion == "gated":
            # A gated network has no single list of widths.
            options = options.model_copy(update={"conversion": "type-2"})
        hidden = options.fuse(task, 0).policy.network["hidden"]
        config = recipe.config | {"env_config": task.settings, "callbacks": [{"fusion": option_values}]}
        return cls(recipe.model_dump() | {"config": config}, test_episodes, hidden)

    @property
    def task(self) -> Task:
        """The target task."""
        return Recipe.parse(self.recipe).task

    @property
    def fusion(self) -> FusionCallbackOptions:
        """The options of the recipe's fusion callback."""
        return FusionCallbackOptions.parse(self.recipe["config"]["callbacks"][0]["fusion"], "callback fusion")

    def build_config(self, job: Job) -> AlgorithmConfig:
        """Create the config of one run.

        Args:
            job: The method, hyperparameters and seed.

        Returns:
            A DQN config with one callback, which enforces the budget.
        """
        fusion = self.fusion
        hyperparameters = HYPERPARAMETER_GRID[job.setting]
        values = dict(self.recipe["config"])
        values["seed"] = job.seed
        values["lr"] = hyperparameters["lr"]
        values["epsilon"] = [[0, hyperparameters["first_epsilon"]], *values["epsilon"][1:]]
        # A PoWSA buffer without weak areas is ordinary prioritized replay, so all methods use the recipe's buffer.
        if job.method in _FUSION_OVERRIDES:
            values["callbacks"] = [{"fusion": fusion.model_dump() | _FUSION_OVERRIDES[job.method]}]
        else:
            values["callbacks"] = [{"budget": fusion.model_dump(include=set(BudgetOptions.model_fields))}]
        if job.method == "paper":
            values["replay_buffer_config"] = values["replay_buffer_config"] | {"kappa": REPLAY_KAPPA}
        config = Recipe.parse(self.recipe | {"config": values}).to_algorithm_config()
        if job.method in TRANSFER_MODULES:
            sources = [load_policy(name) for name in (fusion.receiver, *fusion.senders)]
            return use_transfer(config, job.method, sources, self.hidden)
        if job.method == "scratch":
            return use_network(config, {"type": "mlp", "hidden": self.hidden})
        return config


def run_job(plan: Plan, job: Job, directory: Path) -> None:
    """Train until the budget is spent, test the policy, and write the result.

    The test episodes differ from those of training, of model selection and of every other seed.

    Args:
        plan: The shared settings.
        job: The run.
        directory: The comparison's output directory.
    """
    with _train_locally():
        start_cpu_time = time.process_time()
        algorithm = plan.build_config(job).build_algo()
        [callback] = algorithm.callbacks
        result = algorithm.train()
        while result["explainers"][callback.name]["spent"] < 1:
            result = algorithm.train()
        cpu_seconds = time.process_time() - start_cpu_time
        policy = export_policy(algorithm)
        algorithm.stop()
    test_episodes = _TUNING_TEST_EPISODES if job.seed >= _FIRST_TUNING_SEED else plan.tests
    metrics = evaluate(policy, episodes=test_episodes, seed=derive_seed(job.seed, "comparison")).metrics
    content = {
        **asdict(job),
        "metrics": {name: estimate.mean for name, estimate in metrics.items()},
        "episodes": result["explainers"][callback.name]["episodes"],
        "steps": int(result["num_env_steps_sampled_lifetime"]) + callback.cost.steps,
        "cpu_seconds": cpu_seconds,
        "curve": [[evaluation.episodes, evaluation.score] for evaluation in callback.checks],
    }
    write_record(job.get_result_path(directory), create_record("comparison-run", content))


@contextmanager
def lock_comparison_directory(directory: Path, plan: Plan, methods: Sequence[str]) -> Iterator[None]:
    """Lock a new or empty directory, or one that holds runs of the same plan, and record the plan in it.

    Args:
        directory: The comparison's output directory.
        plan: The settings of the comparison.
        methods: The methods that will be trained.

    Raises:
        CavokError: If the directory is locked or holds other files, or a method rejects the plan.
    """
    checksums = [_compute_weight_checksum(source) for source in (plan.fusion.receiver, *plan.fusion.senders)]
    plan_record = create_record("comparison", asdict(plan) | {"grid": HYPERPARAMETER_GRID, "sources": checksums})
    plan_path = directory / _PLAN_FILE_NAME
    with create_output_directory(directory, directory.name, reuse=plan_path.is_file()):
        stored_record = read_record(plan_path, "comparison") if plan_path.is_file() else None
        if stored_record is not None and any(directory.glob("runs/*.json")):
            if _normalize_plan_record(stored_record) != _normalize_plan_record(plan_record):
                raise CavokError(
                    f"{directory} holds a comparison with other settings or sources. Choose another --out."
                )
        else:
            _validate_methods(plan, methods)
            write_record(plan_path, plan_record)
        yield


def run_comparison(
    plan: Plan, directory: Path, methods: Sequence[str], seed_count: int, tuning_seed_count: int, worker_count: int
) -> RunsByMethod:
    """Select each method's hyperparameters by mean return, then train it on other seeds.

    Call this inside `lock_comparison_directory`. Runs that already have a result are not repeated.

    Args:
        plan: The shared settings.
        directory: The comparison's output directory.
        methods: The methods to compare.
        seed_count: The number of final runs per method.
        tuning_seed_count: The number of tuning runs per method and grid point.
        worker_count: The number of processes. With 1, the runs are trained in this process.

    Returns:
        The results of the final runs.
    """
    tuning_jobs = [
        Job(method, setting, _FIRST_TUNING_SEED + seed)
        for method in methods
        for setting in range(len(HYPERPARAMETER_GRID))
        for seed in range(tuning_seed_count)
    ]
    tuning_runs = _collect_results(plan, tuning_jobs, directory, worker_count, "Tuning")
    returns = np.reshape(
        [run["metrics"]["return"] for run in tuning_runs], (len(methods), len(HYPERPARAMETER_GRID), tuning_seed_count)
    )
    best_settings = returns.mean(2).argmax(1).tolist()
    jobs = [
        Job(method, setting, seed)
        for seed in range(seed_count)
        for method, setting in zip(methods, best_settings, strict=True)
    ]
    runs = _collect_results(plan, jobs, directory, worker_count, "Comparing")
    return {method: [run for run in runs if run["method"] == method] for method in methods}


@contextmanager
def _train_locally() -> Iterator[None]:
    """Run RLlib quietly, on one thread, without a cluster and with a temporary log directory."""
    with (
        suppress_rllib_logs(),
        tempfile.TemporaryDirectory() as log_directory,
        no_cluster(log_directory),
        limit_torch_threads(1),
    ):
        yield


def _compute_weight_checksum(source: str) -> float:
    _, arrays = load_policy(source).to_parts()
    return float(sum(np.abs(array).sum() for array in arrays.values()))


def _normalize_plan_record(plan_record: dict[str, Any]) -> Any:
    """Fill in the defaults of settings that a stored plan lacks. The sources are compared by their weights."""
    recipe = Recipe.parse(plan_record["recipe"])
    settings = recipe.task.env_class.settings_class.parse(recipe.task.settings).model_dump(mode="json")
    recipe_values = recipe.model_dump() | {"config": recipe.config | {"env_config": settings}}
    return strip_builtin_prefixes(json.loads(json.dumps(plan_record | {"recipe": recipe_values})))


def _validate_methods(plan: Plan, methods: Sequence[str]) -> None:
    """Build each method's algorithm once: its callback checks the budget only then, after the assessment."""
    with _train_locally():
        for method in methods:
            plan.build_config(Job(method, 0, _FIRST_TUNING_SEED)).build_algo().stop()


def _collect_results(
    plan: Plan, jobs: list[Job], directory: Path, worker_count: int, stage: str
) -> list[dict[str, Any]]:
    """Return the result of each of `jobs`, after running those that have none yet."""
    pending_jobs = [job for job in jobs if not job.get_result_path(directory).exists()]

    def log_progress(finished_count: int) -> None:
        logger.info("%s: %d of %d runs", stage, len(jobs) - len(pending_jobs) + finished_count, len(jobs))

    if worker_count == 1:
        for finished_count, job in enumerate(pending_jobs, 1):
            run_job(plan, job, directory)
            log_progress(finished_count)
    elif pending_jobs:
        pool = create_worker_pool(worker_count)
        try:
            futures = [pool.submit(run_job, plan, job, directory) for job in pending_jobs]
            for finished_count, future in enumerate(as_completed(futures), 1):
                future.result()
                log_progress(finished_count)
        finally:
            pool.shutdown(cancel_futures=True)
    return [read_record(job.get_result_path(directory), "comparison-run") for job in jobs]
