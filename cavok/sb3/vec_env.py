"""A Stable-Baselines3 `VecEnv` over a batch."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from cavok.env.base import BatchEnv, Task
from cavok.env.spaces import include_zero_in_space
from cavok.env.step import Step
from cavok.errors import CavokError
from cavok.wrappers.vector import FlattenedAgentEnv


class SB3Wrapper(VecEnv):
    """A batch as a `VecEnv` with one environment for each agent slot, so that all agents share one policy.

    When an agent is done, its info has `outcome` and the `episode` entry that Stable-Baselines3 logs. With several
    slots, `evaluate_policy` and `VecMonitor` raise, because both would miscount episodes.

    Args:
        batch: A batch with `restart=True` and `reuse_buffers=False`.
    """

    render_mode = None

    def __init__(self, batch: BatchEnv) -> None:
        self.batch = batch
        self._flat_env = FlattenedAgentEnv(batch)
        slot_count = batch.num_envs * batch.num_slots
        super().__init__(slot_count, include_zero_in_space(batch.observation_space), batch.action_space)
        # Creating thousands of dicts would cost more than the step, so a slot that is not done reuses its info.
        self._empty_infos: list[dict[str, Any]] = [{} for _ in range(slot_count)]
        self._returns = np.zeros(slot_count)
        self._start_steps = np.zeros(slot_count, np.int64)
        self._step_count = 0

    @property
    def active(self) -> np.ndarray:
        """bool `[num_envs]`: the slots that hold an agent. The actions of the others are ignored."""
        return self._flat_env.active

    def reset(self) -> np.ndarray:
        observations = self._flat_env.reset(self._seeds[0], self._options[0])
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = 0
        self._start_steps[:] = self._step_count
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        step, observations, terminated = self._flat_env.step(self._actions)
        rewards = step.rewards.reshape(-1)
        dones = terminated | step.truncated.reshape(-1)
        infos = self._empty_infos.copy()
        self._returns += rewards
        self._step_count += 1
        done_indices = dones.nonzero()[0]
        if len(done_indices):
            self._write_final_infos(step, done_indices, infos)
            self._returns[done_indices] = 0
            self._start_steps[done_indices] = self._step_count
        return observations, rewards.astype(np.float32), dones, infos

    def _write_final_infos(self, step: Step, done_indices: np.ndarray, infos: list[dict[str, Any]]) -> None:
        for index, final_observation, outcome, is_truncated, episode_return, start_step in zip(
            done_indices.tolist(),
            self._flat_env.get_final_observations(step, done_indices),
            step.outcomes.take(done_indices).tolist(),
            step.truncated.take(done_indices).tolist(),
            self._returns[done_indices].tolist(),
            self._start_steps[done_indices].tolist(),
            strict=True,
        ):
            info = {"terminal_observation": final_observation, "TimeLimit.truncated": is_truncated}
            # The outcome is 0 when an agent enters an empty slot, which ends no agent's episode.
            if outcome:
                info["outcome"] = self.batch.outcome_names[outcome]
                info["episode"] = {"r": episode_return, "l": self._step_count - start_step}
            infos[index] = info

    def close(self) -> None:
        self.batch.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        value = self.render_mode if attr_name == "render_mode" else getattr(self.batch, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise CavokError(f"All slots share one batch, so {attr_name} cannot be set on them. Pass it as a setting.")

    def env_method(self, method_name: str, *_: Any, indices: Any = None, **__: Any) -> list[Any]:
        raise CavokError(f"All slots share one batch. Call env.batch.{method_name}() instead.")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        # Only `evaluate_policy` and VecMonitor ask for a Monitor.
        if wrapper_class.__name__ == "Monitor" and self.batch.num_slots > 1:
            raise CavokError(
                f"{self.batch.task} has {self.batch.num_slots} agent slots, which are not independent environments: "
                "evaluate_policy and EvalCallback would score a biased subset of the agents, and VecMonitor would "
                "count empty slots as episodes. Score with cavok.evaluate(cavok.load_policy(model, env)); "
                "sb3_env already logs each agent's episode."
            )
        # This class writes the `episode` entries of a Monitor, and `evaluate_policy` then counts only those.
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]


def sb3_env(env: str, num_envs: int = 64, **settings: Any) -> SB3Wrapper:
    """Create a Stable-Baselines3 `VecEnv`, such as `sb3_env("sector", 16, scenario="B")`.

    Args:
        env: The environment's name.
        num_envs: The number of sub-environments.
        **settings: The environment's settings.

    Returns:
        A `VecEnv` with one environment for each slot of each sub-environment.
    """
    return SB3Wrapper(Task.of(env).batch(num_envs, **settings))
