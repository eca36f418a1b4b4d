"""A batch in which each episode has its own scenario, drawn from a set of counterexamples."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv, Snapshot, Task
from cavok.env.step import Step, StepAllocator
from rllib_configs.environment.multi_agent_env import derive_training_seed
from rllib_configs.repair.counterexamples import create_counterexample_task, find_scenario_files, load_counterexamples

_FAILURE_RATE_STEP_SIZE = 0.5
_BASE_WEIGHT = 0.1
"""The sampling weight of a counterexample that no longer fails. Its recent failure rate is added."""


class CounterexampleBatch:
    """Runs counterexamples, with the part of `BatchEnv`'s interface that `collect_rollout` uses.

    The scenarios differ in their routes and agent counts, so each sub-environment is a `BatchEnv` of its own, padded
    with empty slots. A counterexample that the policy still fails is drawn more often. The only episode metric is 1
    if the episode failed, and otherwise 0.

    Args:
        task: The training task, which supplies all settings except the scenario.
        counterexamples: The value of the setting `counterexamples`.
        num_envs: The number of sub-environments.
        seed: The seed of the draws.

    Attributes:
        task: The training task of the episodes that start from now on. It may be replaced.

    Raises:
        CavokError: If a file is missing or invalid.
    """

    restart = True

    def __init__(self, task: Task, counterexamples: Any, num_envs: int, seed: int) -> None:
        self.task = task
        self.num_envs = num_envs
        self._scenarios, slot_count = load_counterexamples(task, find_scenario_files(counterexamples))
        self._failure_rates = np.ones(len(self._scenarios))
        self._generator = np.random.default_rng(seed)
        self._scenario_indices = np.zeros(num_envs, np.int64)
        self._has_failed = np.zeros(num_envs, np.bool_)
        self._envs = [self._start_episode(env_index) for env_index in range(num_envs)]
        self.features = self._envs[0].features
        self.action_dtype = self._envs[0].action_dtype
        self.action_shape = (num_envs, slot_count, *self._envs[0].action_shape[2:])
        self._allocator = StepAllocator((num_envs, slot_count, len(self.features)), 1, False, None)

    def observe(self) -> Step:
        """Return the current observations."""
        out = self._allocate_step()
        for env_index, env in enumerate(self._envs):
            _copy_observations(env.observe(), out, env_index)
        return out

    def step(self, actions: np.ndarray) -> Step:
        """Advance every sub-environment, and replace each episode that ends.

        Args:
            actions: An array of shape `action_shape`.
        """
        out = self._allocate_step()
        for env_index, env in enumerate(self._envs):
            slots = slice(env.num_slots)
            step = env.step(actions[env_index : env_index + 1, slots])
            out.rewards[env_index, slots] = step.rewards
            if step.outcomes.any():
                out.terminated[env_index, slots] = step.terminated
                out.truncated[env_index, slots] = step.truncated
                out.final_rows[env_index, slots] = step.final_rows
                if env.hazard is not None:
                    self._has_failed[env_index] |= env.hazard.find_failures(step.outcomes, env.outcome_names).any()
            if step.episode_done[0]:
                out.episode_done[env_index] = True
                out.episode_metrics[env_index] = self._has_failed[env_index]
                step = self._replace_episode(env_index)
            _copy_observations(step, out, env_index)
        return out

    def get_state(self) -> dict[str, Any]:
        """Return the state for `set_state`, in dicts and arrays."""
        snapshots = [env.snapshot() for env in self._envs] if self._envs[0].can_step_from_snapshot else []
        return {
            "generator": self._generator.bit_generator.state,
            "failure_rates": self._failure_rates.copy(),
            "scenario_indices": self._scenario_indices.copy(),
            "has_failed": self._has_failed.copy(),
            "snapshots": [{"task": asdict(snapshot.task), "arrays": snapshot.arrays} for snapshot in snapshots],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Continue the draws and the episodes. Nothing is restored if the number of counterexamples has changed.

        Args:
            state: A result of `get_state`.
        """
        if (len(state["failure_rates"]), len(state["has_failed"])) != (len(self._scenarios), self.num_envs):
            return
        self._generator.bit_generator.state = state["generator"]
        self._failure_rates[:] = state["failure_rates"]
        for env_index, values in enumerate(state["snapshots"]):
            snapshot = Snapshot(Task(**values["task"]), values["arrays"])
            env = snapshot.task.batch(restart=False, reuse_buffers=True)
            if env.num_slots <= self.action_shape[1]:
                env.restore(snapshot)
                self._envs[env_index].close()
                self._envs[env_index] = env
                self._scenario_indices[env_index] = state["scenario_indices"][env_index]
                self._has_failed[env_index] = state["has_failed"][env_index]

    def close(self) -> None:
        """Close every sub-environment."""
        for env in self._envs:
            env.close()

    def _allocate_step(self) -> Step:
        out = self._allocator.allocate()
        out.active.fill(False)
        return out

    def _replace_episode(self, env_index: int) -> Step:
        """Record the result of a sub-environment's episode, and start its next one."""
        index = self._scenario_indices[env_index]
        self._failure_rates[index] += _FAILURE_RATE_STEP_SIZE * (
            self._has_failed[env_index] - self._failure_rates[index]
        )
        self._envs[env_index].close()
        self._envs[env_index] = self._start_episode(env_index)
        return self._envs[env_index].observe()

    def _start_episode(self, env_index: int) -> BatchEnv:
        weights = self._failure_rates + _BASE_WEIGHT
        index = self._generator.choice(len(weights), p=weights / weights.sum())
        self._scenario_indices[env_index] = index
        self._has_failed[env_index] = False
        env = create_counterexample_task(self.task, self._scenarios[index]).batch(restart=False, reuse_buffers=True)
        env.reset(derive_training_seed(int(self._generator.integers(2**62))))
        return env


def _copy_observations(step: Step, out: Step, env_index: int) -> None:
    """Copy the agents that act next from the step of one sub-environment to a row of `out`."""
    slots = slice(step.active.shape[1])
    out.observations[env_index, slots] = step.observations
    out.active[env_index, slots] = step.active
