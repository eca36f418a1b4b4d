"""Where a run's workers execute: in this process, in a Ray instance that it starts, or in an existing cluster."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ray
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from cavok.errors import CavokError
from rllib_configs.runtime.local import no_cluster, use_results_directory
from rllib_configs.runtime.loopback import restrict_learners_to_loopback, start_loopback_ray
from rllib_configs.runtime.ray_internals import disable_auto_connect

logger = logging.getLogger(__name__)


def list_remote_workers(config: AlgorithmConfig) -> list[dict[str, float]]:
    """List the resources that a config's remote workers need.

    Args:
        config: The config of any algorithm.

    Returns:
        For each remote env runner, aggregator and learner, its non-zero amounts of "CPU" and "GPU".
    """
    runner = {"CPU": config.num_cpus_per_env_runner, "GPU": config.num_gpus_per_env_runner}
    learner = {"CPU": config.num_cpus_per_learner, "GPU": config.num_gpus_per_learner}
    if learner["CPU"] == "auto":
        learner["CPU"] = 0 if learner["GPU"] else 1
    runner_count = config.num_env_runners + config.evaluation_num_env_runners
    aggregator_count = config.num_aggregator_actors_per_learner * max(1, config.num_learners)
    workers = [runner] * runner_count + [{"CPU": 1}] * aggregator_count + [learner] * config.num_learners
    return [{resource: amount for resource, amount in worker.items() if amount} for worker in workers]


@dataclass(frozen=True)
class Cluster:
    """The address of a running Ray cluster, or the size of the instance to start on this machine."""

    address: str | None = None
    num_cpus: int | None = None
    num_gpus: int | None = None

    def check_config(self, config: AlgorithmConfig, has_remote_workers: bool) -> None:
        """Check for options that would have no effect, or would fail only after Ray has started.

        Args:
            config: The config to train.
            has_remote_workers: Whether any work executes outside this process.

        Raises:
            CavokError: If the options contradict each other or `config`, or a requested GPU is missing.
        """
        if self.address:
            self._check_address(self.address, has_remote_workers)
        may_use_other_machines = self.address and config.num_learners
        if config.num_gpus_per_learner and not may_use_other_machines and not torch.cuda.is_available():
            raise CavokError("num_gpus_per_learner requests a GPU, and torch finds none on this machine.")

    @contextmanager
    def connect(self, workers: list[dict[str, float]]) -> Iterator[None]:
        """Connect to Ray for the duration of a block. An existing connection is used as it is.

        Args:
            workers: The resources that each worker needs.

        Raises:
            CavokError: If the cluster cannot be reached, or a new instance has too few resources.
        """
        if ray.is_initialized():
            yield
            return
        required = {resource: sum(worker.get(resource, 0) for worker in workers) for resource in ("CPU", "GPU")}
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        # Never restored: an actor handle that is finalized after `ray.shutdown` would start Ray with its defaults.
        disable_auto_connect()
        try:
            self._initialize_ray(required["CPU"])
            self._check_resources(required)
            yield
        finally:
            ray.shutdown()

    @contextmanager
    def prepare_runtime(self, config: AlgorithmConfig, results_directory: Path) -> Iterator[None]:
        """Provide what an algorithm needs for the duration of a block.

        Ray starts only if `config` has remote workers, or reads offline data through Ray Data.

        Args:
            config: The config to train.
            results_directory: A private directory for Ray's logs and temporary files.
        """
        workers = list_remote_workers(config)
        if workers or config.is_offline:
            with (
                self.connect(workers),
                use_results_directory(results_directory),
                restrict_learners_to_loopback(results_directory),
            ):
                yield
        else:
            with no_cluster(results_directory):
                yield

    def _check_address(self, address: str, has_remote_workers: bool) -> None:
        if self.num_cpus is not None or self.num_gpus is not None:
            flag = "--ray-num-cpus" if self.num_cpus is not None else "--ray-num-gpus"
            raise CavokError(f"{flag} sizes a new Ray instance, so it cannot be combined with --ray-address.")
        if address.startswith("ray://"):
            raise CavokError(
                "--ray-address takes HOST:PORT or auto, on a node of the cluster; RLlib does not support ray://."
            )
        if not has_remote_workers:
            raise CavokError(
                "--ray-address would have no effect, because the config has no remote workers. "
                "Add --env-runners N, or set num_env_runners."
            )

    def _initialize_ray(self, required_cpus: float) -> None:
        if self.address:
            try:
                ray.init(self.address)
            except (ConnectionError, ValueError) as error:
                raise CavokError(f"Cannot join a Ray cluster at --ray-address {self.address}: {error}") from error
            return
        logger.info("Starting Ray on this machine, on the loopback interface only")
        cpu_count = self.num_cpus
        if cpu_count is None:
            # Ray's CPUs are logical resources, and with too few of them a run would block indefinitely.
            cpu_count = max(os.cpu_count() or 1, math.ceil(required_cpus))
        start_loopback_ray(cpu_count, self.num_gpus)

    def _check_resources(self, required: dict[str, float]) -> None:
        for resource, amount in required.items():
            available = ray.cluster_resources().get(resource, 0)
            if amount <= available:
                continue
            shortage = f"The run needs {amount:g} {resource}s and Ray has {available:g}."
            if not self.address:
                raise CavokError(f"{shortage} Increase --ray-num-{resource.lower()}s, or use fewer workers.")
            logger.info("%s It waits until more nodes join.", shortage)
