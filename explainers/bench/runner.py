"""Execution of the benchmark. Each explainer runs in a separate process, so that it cannot affect another's results."""

import contextlib
import json
import logging
import os
import pickle
import platform
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import cloudpickle

from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.policy.loading import load_policy
from cavok.utils.validation import validate_int
from explainers.bench.protocol import SURROGATE, NotApplicable
from explainers.bench.registry import (
    REFERENCE_NAMES,
    ExplainerSources,
    ExplainerSpec,
    list_registered_explainers,
    resolve_explainers,
)
from explainers.bench.results import Results
from explainers.bench.rows import FAILED, Row
from explainers.bench.suite import Suite
from explainers.bench.tracks.specs import TaskSpec

logger = logging.getLogger(__name__)

DEFAULT_TIME_LIMIT_S = 120.0
_EXIT_TIMEOUT_S = 5
_SINGLE_THREAD_VARIABLES = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_RECORDED_PACKAGES = ("cavok", "numpy", "numba", "torch", "scikit-learn", "captum", "shap", "jsbsim")

type _Job = tuple[ExplainerSpec, str]
"""An explainer, and the name of a task."""


class _WorkerProcess:
    """A process that runs `explainers.bench.worker`."""

    def __init__(self) -> None:
        # In its own session the worker does not receive the terminal's Ctrl-C; the parent stops it instead.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "explainers.bench.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _SINGLE_THREAD_VARIABLES,
            start_new_session=True,
        )

    def send_request(self, request: Any, timeout_s: float | None = None) -> bytes | None:
        """Return the response line: empty if the process has exited, and None after a timeout."""
        responses: list[bytes] = []

        def exchange_messages() -> None:
            assert self.process.stdin is not None
            assert self.process.stdout is not None
            with contextlib.suppress(OSError, ValueError):
                pickle.dump(request, self.process.stdin)
                self.process.stdin.flush()
                responses.append(self.process.stdout.readline())

        thread = threading.Thread(target=exchange_messages, daemon=True)
        thread.start()
        thread.join(timeout_s)
        return None if thread.is_alive() else b"".join(responses)

    def close(self) -> None:
        """Wait briefly for a normal exit, in which libraries release their resources, and then kill the process."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=_EXIT_TIMEOUT_S)
        self.kill()

    def kill(self) -> None:
        """Kill the process and wait for it."""
        if sys.platform != "win32" and self.process.returncode is None:
            # The process group includes any process that the explainer started.
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()


class _Scorer:
    """Scores explainers in worker processes. Its methods are thread-safe.

    Args:
        pickled_tasks: The tasks, by name.
        seed: The seed of the explainers.
        time_limit_s: The timeout for one explainer on one task.
    """

    def __init__(self, pickled_tasks: Mapping[str, bytes], seed: int, time_limit_s: float) -> None:
        self._pickled_tasks = pickled_tasks
        self._seed = seed
        self._time_limit_s = time_limit_s
        self._workers: list[_WorkerProcess] = []
        self._is_stopped = False
        self._lock = threading.Lock()

    def run_jobs(self, jobs: Sequence[_Job]) -> list[Row]:
        """Run `jobs` in one process, which is replaced after a crash or a timeout."""
        rows: list[Row] = []
        worker = None
        for spec, task_name in jobs:
            worker = worker or self._start_worker()
            if worker is None:
                return rows
            request = (cloudpickle.dumps(spec.source), spec.name, task_name, self._pickled_tasks[task_name], self._seed)
            response = worker.send_request(request, self._time_limit_s)
            if self._is_stopped:
                return rows
            if response:
                rows += map(Row.parse, json.loads(response))
                continue
            worker.kill()
            if response is None:
                message = f"The explainer exceeded the time limit of {self._time_limit_s:g} s."
            else:
                message = f"The explainer's process exited with status {worker.process.returncode}."
            rows.append(Row(explainer=spec.name, task=task_name, metric=FAILED, message=message))
            worker = None
        if worker is not None:
            worker.close()
        logger.info("Scored %s", ", ".join(dict.fromkeys(spec.name for spec, _ in jobs)))
        return rows

    def _start_worker(self) -> _WorkerProcess | None:
        """Start a worker and wait until it has imported the benchmark. Returns None after `stop`."""
        with self._lock:
            if self._is_stopped:
                return None
            worker = _WorkerProcess()
            self._workers.append(worker)
        worker.send_request(sys.path)
        return worker

    def stop(self) -> None:
        """Kill all workers, and make every call of `run_jobs` return."""
        with self._lock:
            self._is_stopped = True
        for worker in self._workers:
            worker.kill()


def run(
    explainers: ExplainerSources = (),
    surrogates: ExplainerSources = (),
    *,
    suite: str | Suite | None = None,
    policy: str | Policy | None = None,
    tasks: Sequence[str] = (),
    track: str | None = None,
    seed: int = 0,
    time_limit_s: float = DEFAULT_TIME_LIMIT_S,
    jobs: int | None = None,
) -> Results:
    """Score explainers, and the references, on a suite's tasks.

    Args:
        explainers: Functions, `module:attribute` paths or registered names, or a dict from names to those. A function
            whose first parameter is `teacher` is a surrogate. One whose second is `originals`, `trajectories` or
            `teams` finds counterfactuals, ranks steps or ranks agents. Any other is an attributor. If both
            `explainers` and `surrogates` are empty, all registered explainers are scored.
        surrogates: Like `explainers`, but always treated as surrogates.
        suite: A registered suite's name, or the path of a YAML file. By default, `core-2`.
        policy: In place of a suite, a policy that has a task, or a source for `cavok.load_policy`. It gets one task
            of each track.
        tasks: The names of the tasks to run. By default, all.
        track: The only track to run: "attributor", "surrogate", "counterfactual", "step_ranker" or "agent_ranker".
            All `explainers` are then of that kind.
        seed: The seed of the explainers. The tasks depend only on the suite's seed.
        time_limit_s: The timeout for one explainer on one task.
        jobs: The number of explainers to run in parallel. By default, the number of cores, up to 4.

    Returns:
        The results. An explainer that fails on a task has a row with the metric `failed` and a message. A task that
        does not apply to its policy is in `skipped`.

    Raises:
        CavokError: If an argument is invalid, or no selected task matches the kind of the explainers.
    """
    if not isinstance(suite, Suite):
        suite = Suite.select(suite, tasks, None if policy is None else load_policy(policy))
    if jobs is None:
        jobs = min(os.cpu_count() or 1, 4)
    jobs = validate_int("jobs", jobs, 1, 256)
    validate_int("seed", seed, 0, 2**31 - 1)
    if not 0 < time_limit_s < 1e6:
        raise CavokError(f"The time limit must be above 0 and below 1,000,000 seconds; got {time_limit_s}.")
    selected_specs = suite.select_tasks(tasks, track)

    specs = resolve_explainers(explainers, track) + resolve_explainers(surrogates, SURROGATE)
    specs = specs or [spec for spec in list_registered_explainers() if spec.name not in REFERENCE_NAMES]
    kinds = dict.fromkeys(spec.kind for spec in specs)
    task_specs = {name: spec for name, spec in selected_specs.items() if spec.kind in kinds}
    if not task_specs:
        raise CavokError(f"None of the selected tasks of {suite.name} is in the track {track or ' or '.join(kinds)}.")
    job_groups = _group_by_process(specs, task_specs)

    pickled_tasks, skipped = _build_tasks(suite, list(task_specs))
    job_groups = [[job for job in group if job[1] in pickled_tasks] for group in job_groups]
    scorer = _Scorer(pickled_tasks, seed, time_limit_s)
    with ThreadPoolExecutor(jobs) as executor:
        try:
            rows = [row for group_rows in executor.map(scorer.run_jobs, filter(None, job_groups)) for row in group_rows]
        finally:
            scorer.stop()
    return Results(
        suite=suite.name,
        suite_seed=suite.seed,
        tasks={name: task_spec.description for name, task_spec in suite.tasks.items()},
        tracks={name: task_spec.kind for name, task_spec in suite.tasks.items()},
        skipped=skipped,
        runs=[_get_run_metadata(seed)],
        rows=rows,
    )


def _build_tasks(suite: Suite, names: Sequence[str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return by name the pickled tasks, and the reasons why the others do not apply."""
    pickled_tasks = {}
    skipped = {}
    for name in names:
        logger.info("Building the task %s of %s", name, suite.name)
        try:
            pickled_tasks[name] = cloudpickle.dumps(suite.build_task(name))
        except NotApplicable as error:
            skipped[name] = str(error)
    return pickled_tasks, skipped


def _group_by_process(specs: Sequence[ExplainerSpec], task_specs: Mapping[str, TaskSpec]) -> list[list[_Job]]:
    """Return the jobs of each explainer, followed by one group with those of all references."""
    registered_specs = {(spec.name, spec.kind): spec for spec in list_registered_explainers()}
    for spec in specs:
        if spec.name in REFERENCE_NAMES and spec != registered_specs.get((spec.name, spec.kind)):
            raise CavokError(f"The explainer name {spec.name!r} is reserved for a reference. Use another name.")
    groups: dict[str, list[_Job]] = {spec.name: [] for spec in specs}
    reference_jobs = []
    for task_name, task_spec in task_specs.items():
        kind = task_spec.kind
        for name in task_spec.reference_names:
            reference_jobs.append((registered_specs.get((name, kind), ExplainerSpec(name, kind, None)), task_name))
        for spec in dict.fromkeys(specs):
            if spec.kind == kind and spec.name not in task_spec.reference_names:
                groups[spec.name].append((spec, task_name))
    return [*groups.values(), reference_jobs]


def _get_run_metadata(seed: int) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return {"seed": seed, "date": f"{datetime.now(UTC):%Y-%m-%d}", "machine": machine, "versions": versions}
