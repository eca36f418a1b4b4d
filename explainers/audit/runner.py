"""Running the episodes of given disturbances, each until its first failure."""

import copy
import logging
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cavok.env.base import MAX_THREADS, BatchEnv, Task
from cavok.env.disturbances import DisturbanceModel, convert_to_rng_states
from cavok.errors import CavokError, UnsupportedEnvError
from cavok.evaluation.determinism import check_deterministic
from cavok.policy.conversion import as_policy, get_task
from cavok.utils.validation import validate_int

logger = logging.getLogger(__name__)

_MAX_BATCH_SIZE = 160
"""A larger batch does not fit in a core's cache, and a smaller one spends its time in Python."""
_MAX_DEFAULT_THREADS = 8
_PROGRESS_INTERVAL_S = 4.0


@dataclass(frozen=True)
class EpisodeResults:
    """The results of episodes, one in each row.

    Attributes:
        disturbances: `[n, size]`.
        margins: `[n, modes]`: the least margin of the agents of each failure mode.
        descriptions: Strings `[n]`: the outcome and the class of the first failure, or empty without a failure.
        decision_counts: `[n]`: the number of agent steps, up to the first failure.
    """

    disturbances: np.ndarray
    margins: np.ndarray
    descriptions: np.ndarray
    decision_counts: np.ndarray

    def __len__(self) -> int:
        return len(self.disturbances)

    @property
    def has_failed(self) -> np.ndarray:
        """bool `[n]`: whether each episode failed."""
        return self.descriptions.astype(np.bool_)

    def select(self, rows: np.ndarray) -> EpisodeResults:
        """Return a copy of some rows.

        Args:
            rows: Indices or a mask.
        """
        return EpisodeResults(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[EpisodeResults]) -> EpisodeResults:
        """Join the rows of several results.

        Args:
            parts: At least one.
        """
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


def create_disturbance_model(env: BatchEnv) -> DisturbanceModel:
    """Create a batch's disturbance model. Without one of its own, the disturbance is the state of its random stream.

    Args:
        env: The batch.
    """
    create_model = type(env).disturbance_model
    # A scenario with `rng_state` has one episode, which the environment's own model would not start.
    if create_model is None or env.settings.scenario.rng_state is not None:
        return DisturbanceModel(env)
    return create_model(env)


class EpisodeRunner:
    """Runs a policy in the episodes of given disturbances. Results do not depend on the number of threads.

    Args:
        policy: A `Policy`, or anything that `as_policy` accepts.
        task: The environment and its settings. By default, `policy.task`.
        threads: The number of threads. By default, one for each processor, up to 8. A policy that does not declare
            `is_deterministic` may have state, so it gets one thread.

    Attributes:
        policy: The policy.
        task: The task, with all settings filled in.
        spec: Its metadata.
        hazard: Its safety constraint.
        model: A disturbance model, for the methods that need no episode.
        threads: The number of threads.
        batch_size: The maximum number of episodes in a batch.
        is_repeatable: Whether the same disturbance always gives the same episode, which needs a deterministic policy.
        episode_count: The number of episodes that have been run.
        reports_progress: Whether `log_progress` logs.

    Raises:
        UnsupportedEnvError: If the environment has no hazard, or uses an external simulator.
    """

    def __init__(
        self, policy: Callable[[np.ndarray], Any], task: Task | None = None, threads: int | None = None
    ) -> None:
        self.spec = get_task(policy, task).get_spec()
        self.task = self.spec.task
        if self.spec.hazard is None:
            raise UnsupportedEnvError(
                f"{self.task} defines no failure, so it cannot be audited. An audit needs a BatchEnv with a `hazard`."
            )
        if self.task.settings.get("backend") != getattr(self.spec.settings, "backend", None):
            raise UnsupportedEnvError(
                f"An audit cannot use backend={self.task.settings['backend']}, because it needs batches and snapshots. "
                "Audit without that setting, and replay the counterexamples with it."
            )
        self.hazard = self.spec.hazard
        env = self.task.batch(restart=False)
        self.model = create_disturbance_model(env)
        self.policy = as_policy(policy, env)
        if threads is None:
            threads = min(os.process_cpu_count() or 1, _MAX_DEFAULT_THREADS)
        self.threads = validate_int("threads", threads, 1, MAX_THREADS)
        if not self.policy.is_deterministic:
            self.threads = 1
        self.batch_size = min(_MAX_BATCH_SIZE, self.spec.max_batch_size)
        self.is_repeatable = self._test_determinism()
        self.episode_count = 0
        self.reports_progress = True
        self._next_progress_s = time.monotonic()

    def with_settings(self, settings: Mapping[str, Any]) -> EpisodeRunner:
        """Return a runner of the same policy in a variation of the task.

        Args:
            settings: Overrides of the task's settings.
        """
        runner = EpisodeRunner(self.policy, self.task.with_settings(**settings), self.threads)
        runner.reports_progress = False
        return runner

    def sample(self, count: int, rng: np.random.Generator) -> EpisodeResults:
        """Run independent random episodes.

        Args:
            count: The number of episodes.
            rng: The source of the disturbances.
        """
        return self.run(rng.random((count, self.model.size)))

    def run(self, disturbances: np.ndarray, included: np.ndarray | None = None) -> EpisodeResults:
        """Run one episode for each disturbance.

        Args:
            disturbances: `[n, size]`, with n at least 1.
            included: bool `[n, removable_count]`: the objects that take part. By default, all.
        """
        count = len(disturbances)
        masks = np.ones((count, self.model.removable_count), np.bool_) if included is None else included
        # The batches depend on the count alone. An even number of them keeps two threads busy.
        batch_count = min(2 * math.ceil(count / (2 * self.batch_size)), count)
        arguments = np.array_split(disturbances, batch_count), np.array_split(masks, batch_count)
        self.episode_count += count
        if self.threads == 1:
            return EpisodeResults.concatenate(list(map(self._run_batch, *arguments, strict=True)))
        with ThreadPoolExecutor(self.threads, "cavok-audit") as executor:
            return EpisodeResults.concatenate(list(executor.map(self._run_batch, *arguments)))

    def log_progress(self, message: str) -> None:
        """Log a message, unless another was logged in the last few seconds.

        Args:
            message: The state of the work.
        """
        if self.reports_progress and time.monotonic() >= self._next_progress_s:
            logger.info(message)
            self._next_progress_s = time.monotonic() + _PROGRESS_INTERVAL_S

    def _test_determinism(self) -> bool:
        policy = self.policy.unshielded
        try:
            check_deterministic(copy.copy(policy), self.task, "An audit")
        except CavokError:
            return False
        return not policy.is_random

    def _run_batch(self, disturbances: np.ndarray, included: np.ndarray) -> EpisodeResults:
        count = len(disturbances)
        env = self.task.batch(count, restart=False, reuse_buffers=True)
        model = create_disturbance_model(env)
        policy = as_policy(self.policy, env)
        if not self.is_repeatable:
            policy.seed(int(convert_to_rng_states(disturbances[0])[0]))
        step = model.reset(disturbances, included)
        slot_margins = np.full(step.active.shape, np.inf)
        slot_decision_counts = np.zeros(step.active.shape, np.int64)
        descriptions = np.full(count, "", object)
        is_running = np.ones((count, 1), np.bool_)
        # The agents of an episode that has failed are hidden from the policy, whose inference is the main cost.
        while (is_acting := step.active & is_running).any():
            step = env.step(policy.select_actions(replace(step, active=is_acting)))
            slot_decision_counts += is_acting
            np.fmin(slot_margins, model.get_margins(), out=slot_margins, where=is_acting)
            is_failure = self.hazard.find_failures(step.outcomes, env.outcome_names) & is_acting
            if is_failure.any():
                for env_index in np.flatnonzero(is_failure.any(1)).tolist():
                    slots = np.flatnonzero(is_failure[env_index])
                    outcome = env.outcome_names[step.outcomes[env_index, slots[0]]].replace("_", " ")
                    descriptions[env_index] = f"{outcome} {model.describe_failure(env_index, slots)}".strip()
                    is_running[env_index] = False
        margins = np.full((count, model.mode_count), np.inf)
        np.minimum.at(margins, (np.arange(count)[:, None], model.get_failure_modes()), slot_margins)
        env.close()
        return EpisodeResults(disturbances, margins, descriptions, slot_decision_counts.sum(1))
