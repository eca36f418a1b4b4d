"""An `EnvRunner` that steps a `BatchEnv` and returns arrays, without episode objects or connectors."""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import ray
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.columns import Columns
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils import force_list
from ray.rllib.utils import metrics as metric_keys
from ray.rllib.utils.checkpoints import Checkpointable

from cavok.env.base import BatchEnv, Task
from cavok.env.step import Step
from cavok.jit.decorators import jit_kernel
from rllib_configs.algorithms.rollout import Rollout, collect_rollout
from rllib_configs.algorithms.validation import get_scheduled_task, get_scheduled_value
from rllib_configs.environment.configuration import SHARED_POLICY, require_task
from rllib_configs.environment.metrics import log_episode_metrics
from rllib_configs.environment.multi_agent_env import derive_training_seed
from rllib_configs.modules.action_scaling import ActionScaling
from rllib_configs.modules.actor_critic import NetworkModule
from rllib_configs.repair.batch import CounterexampleBatch
from rllib_configs.repair.counterexamples import count_counterexample_envs
from rllib_configs.replay.array_buffer import TrainingDivergedError
from rllib_configs.runtime.ray_internals import get_runner_seed, is_component_requested

_EPISODE_FRAGMENT_LENGTH = 16
"""The number of steps per rollout when complete episodes are sampled."""


@jit_kernel
def _sample_actions(
    logits: np.ndarray, action_sizes: np.ndarray, uniform_samples: np.ndarray, greedy_row_count: int
) -> np.ndarray:
    """Select one action per control: the argmax in the first `greedy_row_count` rows, a softmax sample in the rest.

    `logits` has shape `(n, sum(action_sizes))`. `uniform_samples` and the result have shape `(n, controls)`.
    """
    actions = np.zeros(uniform_samples.shape, np.int64)
    cumulative_weights = np.empty(logits.shape[1], np.float32)
    for row in range(len(logits)):
        offset = 0
        for control, action_count in enumerate(action_sizes):
            best_action = 0
            for action in range(1, action_count):
                if logits[row, offset + action] > logits[row, offset + best_action]:
                    best_action = action
            if row < greedy_row_count:
                actions[row, control] = best_action
            else:
                total_weight = np.float32(0)
                for action in range(action_count):
                    total_weight += np.exp(logits[row, offset + action] - logits[row, offset + best_action])
                    cumulative_weights[action] = total_weight
                for action in range(action_count - 1):
                    actions[row, control] += cumulative_weights[action] <= uniform_samples[row, control] * total_weight
            offset += action_count
    return actions


class ArrayEnvRunner(EnvRunner, Checkpointable):
    """Samples `num_envs_per_env_runner` sub-environments with one shared policy.

    Of RLlib's runner callbacks it calls `on_environment_created` and `on_sample_end`, whose `samples` is a list of
    `Rollout`. A subclass for another algorithm overrides `select_actions`.

    Args:
        config: The algorithm's config, with an environment set by `use_environment`.
        **kwargs: Passed to `EnvRunner`.
    """

    num_env_steps_sampled_lifetime: int

    def __init__(self, config: AlgorithmConfig, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._callbacks = [callback_class() for callback_class in force_list(self.config.callbacks_class)]
        self._weights_version = 0
        self._greedy_fraction = 0.0
        self._action_log_std: float | None = None
        self._generator = np.random.default_rng(get_runner_seed(self))
        self._last_step: Step | None = None
        self._counterexample_batch: CounterexampleBatch | None = None
        self.make_env()
        self.make_module()

    def make_env(self) -> None:
        self._create_env(require_task(self.config))

    def _create_env(self, task: Task) -> None:
        self.env = task.batch(self.config.num_envs_per_env_runner - count_counterexample_envs(self.config))
        self._action_sizes = np.array(self.env.action_sizes)
        continuous_actions = self.env.continuous_actions
        self._scaling = ActionScaling.from_config(self.config, continuous_actions) if continuous_actions else None
        self._run_callbacks("on_environment_created", env=self.env, env_context=self.config.env_config)

    def make_module(self) -> None:
        self.module = self.config.get_multi_rl_module_spec(spaces=self.get_spaces(), inference_only=True).build()

    def get_spaces(self) -> dict[str, Any]:
        return dict.fromkeys((INPUT_ENV_SPACES, SHARED_POLICY), (self.env.observation_space, self.env.action_space))

    def assert_healthy(self) -> None:
        assert self.env is not None
        assert self.module is not None

    def select_actions(self, observations: np.ndarray, explore: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Run the behavior policy.

        Args:
            observations: Shape `(n, features)`.
            explore: Whether to sample the actions. If False, every action is greedy.

        Returns:
            The actions, of shape `(n,)` or `(n, controls)`, and the extra model outputs that the learner needs.
        """
        module = self.module[SHARED_POLICY]
        inputs = torch.from_numpy(observations)
        model_outputs = {}
        if isinstance(module, NetworkModule):
            # The values share the forward pass with the logits, which saves the learner a pass.
            scores, values = module.compute_logits_and_values(inputs)
            model_outputs[Columns.VF_PREDS] = values.numpy()
        else:
            scores = module.forward_exploration({Columns.OBS: inputs})[Columns.ACTION_DIST_INPUTS]
        logits = scores.numpy()
        model_outputs[Columns.ACTION_DIST_INPUTS] = logits
        # Rows are sorted by sub-environment, so mostly the same agents are greedy in consecutive steps.
        greedy_row_count = round(len(logits) * self._greedy_fraction) if explore else len(logits)
        if self._scaling is not None:
            return self._sample_gaussian(logits, greedy_row_count), model_outputs
        control_count = len(self._action_sizes)
        uniform_samples = self._generator.random((len(logits), control_count))
        actions = _sample_actions(logits, self._action_sizes, uniform_samples, greedy_row_count)
        return (actions if control_count > 1 else actions[:, 0]), model_outputs

    def _sample_gaussian(self, parameters: np.ndarray, greedy_row_count: int) -> np.ndarray:
        """Sample from means and log standard deviations `(n, 2 * controls)`. `action_std` overwrites the latter."""
        control_count = len(self._action_sizes)
        if self._action_log_std is not None:
            parameters[:, control_count:] = self._action_log_std
        noise = self._generator.standard_normal((len(parameters), control_count), np.float32)
        noise[:greedy_row_count] = 0
        actions: np.ndarray = parameters[:, :control_count] + np.exp(parameters[:, control_count:]) * noise
        if not np.isfinite(actions).all():
            raise TrainingDivergedError()
        return actions

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool | None = None,
        **_: Any,
    ) -> list[Rollout]:
        """Sample a fragment of the ongoing episodes, or complete new episodes.

        Args:
            num_timesteps: The number of environment steps, rounded up to a multiple of the number of
                sub-environments. By default each sub-environment takes `rollout_fragment_length` steps.
            num_episodes: If not None, sample this many complete episodes instead.
            explore: Whether to explore. Defaults to `config.explore`.

        Returns:
            One rollout and, with `counterexamples`, a second. Consecutive rollouts if `num_episodes` is set.
        """
        self._apply_schedules(self.num_env_steps_sampled_lifetime)
        is_exploring = self.config.explore if explore is None else explore
        with torch.inference_mode():
            if num_episodes is not None:
                rollouts = self._sample_episodes(num_episodes, is_exploring)
            else:
                rollouts = self._sample_fragments(num_timesteps, is_exploring)
        self._run_callbacks("on_sample_end", samples=rollouts)
        return rollouts

    def _apply_schedules(self, timestep: int) -> None:
        """Update the settings that only `ArrayPPOConfig` has."""
        self._greedy_fraction = get_scheduled_value(getattr(self.config, "greedy_share", 0.0), timestep)
        if getattr(self.config, "action_std", None) is not None:
            self._action_log_std = math.log(get_scheduled_value(self.config.action_std, timestep))
        if getattr(self.config, "env_config_schedule", None) and not self.config.in_evaluation:
            self._change_task(get_scheduled_task(self.env.task, self.config.env_config_schedule, timestep))

    def _change_task(self, task: Task) -> None:
        """Replace the environment. Its episodes continue, unless an integer setting, such as a count, changes."""
        previous_env = self.env
        changed_values = [value for name, value in task.settings.items() if value != previous_env.task.settings[name]]
        if not changed_values:
            return
        self._create_env(task)
        can_continue = previous_env.can_step_from_snapshot and int not in map(type, changed_values)
        if self._last_step is not None and can_continue:
            self._last_step = self.env.restore(replace(previous_env.snapshot(), task=self.env.task))
        else:
            self._last_step = None
        previous_env.close()

    def _collect_rollout(
        self, env: BatchEnv, step: Step, explore: bool, step_count: int
    ) -> tuple[Rollout, Step, np.ndarray]:
        return collect_rollout(env, step, partial(self.select_actions, explore=explore), step_count, self._scaling)

    def _sample_fragments(self, num_timesteps: int | None, explore: bool) -> list[Rollout]:
        step_count = self.config.get_rollout_fragment_length(self.worker_index or 1)
        if num_timesteps is not None:
            step_count = max(1, -(-num_timesteps // self.config.num_envs_per_env_runner))
        step = self._start_episodes() if self._last_step is None else self._last_step
        rollout, self._last_step, episode_metrics = self._collect_rollout(self.env, step, explore, step_count)
        self._log_rollout(rollout, episode_metrics)
        if not count_counterexample_envs(self.config):
            return [rollout]
        return [rollout, self._sample_counterexamples(explore, step_count)]

    def _sample_counterexamples(self, explore: bool, step_count: int) -> Rollout:
        """Sample a fragment of the counterexamples. Their episodes do not enter the episode metrics."""
        batch = self._get_counterexample_batch()
        batch.task = self.env.task
        rollout, _, failures = self._collect_rollout(cast(BatchEnv, batch), batch.observe(), explore, step_count)
        self._log_rollout(rollout, failures[:0])
        window = self.config.metrics_num_episodes_for_smoothing
        for has_failed in failures[:, 0].tolist():
            self.metrics.log_value("counterexample_failure_rate", has_failed, reduce="mean", window=window)
        return rollout

    def _get_counterexample_batch(self) -> CounterexampleBatch:
        """Create the batch at first use, so that a checkpoint can be loaded without the counterexample files."""
        if self._counterexample_batch is None:
            self._counterexample_batch = CounterexampleBatch(
                self.env.task,
                self.config.counterexamples,
                count_counterexample_envs(self.config),
                int(self._generator.integers(2**62)),
            )
        return self._counterexample_batch

    def _sample_episodes(self, episode_count: int, explore: bool) -> list[Rollout]:
        """Run each episode in its own sub-environment, so that evaluation is not biased towards short episodes."""
        env = self.env.task.batch(episode_count, restart=False)
        step = self._reset_env(env)
        rollouts = []
        while step.active.any():
            rollout, step, episode_metrics = self._collect_rollout(env, step, explore, _EPISODE_FRAGMENT_LENGTH)
            self._log_rollout(rollout, episode_metrics)
            rollouts.append(rollout)
        return rollouts

    def _reset_env(self, env: BatchEnv) -> Step:
        return env.reset(derive_training_seed(int(self._generator.integers(2**62))))

    def _start_episodes(self) -> Step:
        """Reset, and advance each sub-environment to a different, evenly spaced timestep.

        Otherwise each training batch would come from a single phase of the episode.
        """
        step = self._reset_env(self.env)
        if not self.env.can_step_from_snapshot:
            return step
        probe_env = self.env.task.batch(1, restart=False)
        probe_step = probe_env.restore(self.env.snapshot([0]))
        episode_length = 0
        while probe_step.active.any():
            _, probe_step, _ = self._collect_rollout(probe_env, probe_step, explore=True, step_count=1)
            episode_length += 1
        start_timesteps = np.arange(self.env.num_envs) * episode_length // self.env.num_envs
        staggered_snapshot = self.env.snapshot()
        for timestep in range(1, start_timesteps[-1] + 1):
            _, step, _ = self._collect_rollout(self.env, step, explore=True, step_count=1)
            env_indices = np.flatnonzero(start_timesteps == timestep)
            if len(env_indices):
                for name, rows in self.env.snapshot(env_indices.tolist()).arrays.items():
                    staggered_snapshot.arrays[name][env_indices] = rows
        return self.env.restore(staggered_snapshot)

    def _log_rollout(self, rollout: Rollout, episode_metrics: np.ndarray) -> None:
        self._log_count(
            metric_keys.NUM_ENV_STEPS_SAMPLED, metric_keys.NUM_ENV_STEPS_SAMPLED_LIFETIME, rollout.env_steps()
        )
        self._log_count(metric_keys.NUM_EPISODES, metric_keys.NUM_EPISODES_LIFETIME, len(episode_metrics))
        self._log_count(
            (metric_keys.NUM_MODULE_STEPS_SAMPLED, SHARED_POLICY),
            (metric_keys.NUM_MODULE_STEPS_SAMPLED_LIFETIME, SHARED_POLICY),
            rollout.agent_steps(),
        )
        window = self.config.metrics_num_episodes_for_smoothing
        for row in episode_metrics[-window:].tolist():
            self.metrics.log_value(metric_keys.EPISODE_RETURN_MEAN, row[0], reduce="mean", window=window)
            log_episode_metrics(self.metrics, self.config, dict(zip(self.env.metric_names, row, strict=True)))

    def _log_count(self, key: str | tuple[str, ...], lifetime_key: str | tuple[str, ...], count: int) -> None:
        self.metrics.log_value(key, count, reduce="sum")
        self.metrics.log_value(lifetime_key, count, reduce="lifetime_sum")

    def _run_callbacks(self, event: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_{event}")
        make_callback(
            event, self._callbacks, functions, kwargs={"env_runner": self, "metrics_logger": self.metrics, **arguments}
        )

    def get_sampler_state(self) -> dict[str, Any]:
        """Return this runner's random generator and ongoing episodes.

        They are not part of `get_state`, because RLlib broadcasts that state to all runners.

        Returns:
            `{"generator": numpy.random.Generator, "snapshot": Snapshot | None}`. The snapshot is None before the
            first sample, and if the environment cannot step from one. Repair adds `"counterexamples"`.
        """
        can_resume = self._last_step is not None and self.env.can_step_from_snapshot
        state = {"generator": self._generator, "snapshot": self.env.snapshot() if can_resume else None}
        if self._counterexample_batch is None:
            return state
        return state | {"counterexamples": self._counterexample_batch.get_state()}

    def set_sampler_state(self, state: dict[str, Any]) -> None:
        """Restore the random generator and the ongoing episodes.

        Args:
            state: A result of `get_sampler_state`.
        """
        if "counterexamples" in state and count_counterexample_envs(self.config):
            self._get_counterexample_batch().set_state(state["counterexamples"])
        self._generator = copy.deepcopy(state["generator"])
        snapshot = state["snapshot"]
        if snapshot is not None and getattr(self.config, "env_config_schedule", None):
            self._create_env(snapshot.task)
        self._last_step = None if snapshot is None else self.env.restore(snapshot)

    def get_metrics(self) -> Any:
        return self.metrics.reduce()

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state: dict[str, Any] = {metric_keys.NUM_ENV_STEPS_SAMPLED_LIFETIME: self.num_env_steps_sampled_lifetime}
        if is_component_requested(self, COMPONENT_RL_MODULE, components, not_components):
            state[COMPONENT_RL_MODULE] = self.module.get_state(**kwargs)
            state[metric_keys.WEIGHTS_SEQ_NO] = self._weights_version
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_RL_MODULE in state:
            weights = state[COMPONENT_RL_MODULE]
            self.module.set_state(ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights)
            self._weights_version = state.get(metric_keys.WEIGHTS_SEQ_NO, self._weights_version)
        self.num_env_steps_sampled_lifetime = state.get(
            metric_keys.NUM_ENV_STEPS_SAMPLED_LIFETIME, self.num_env_steps_sampled_lifetime
        )

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {"config": self.config}

    def stop(self) -> None:
        self.env.close()
        if self._counterexample_batch is not None:
            self._counterexample_batch.close()


def sample_rollouts(algorithm: Algorithm, **sample_options: Any) -> list[Rollout]:
    """Sample once from each env runner, and merge the runners' metrics into the algorithm's.

    Args:
        algorithm: An algorithm whose runners are `ArrayEnvRunner`s. The local one samples if there is no remote one.
        **sample_options: Passed to each runner's `sample`.

    Returns:
        The rollouts of the runners that responded within `sample_timeout_s`.
    """
    group = algorithm.env_runner_group
    with algorithm.metrics.log_time((metric_keys.TIMERS, metric_keys.ENV_RUNNER_SAMPLING_TIMER)):
        results = group.foreach_env_runner(
            lambda runner: (runner.sample(**sample_options), runner.get_metrics()),
            local_env_runner=not group.num_remote_env_runners(),
            timeout_seconds=algorithm.config.sample_timeout_s,
        )
    if results:
        algorithm.metrics.aggregate([metrics for _, metrics in results], key=metric_keys.ENV_RUNNER_RESULTS)
    return [rollout for rollouts, _ in results for rollout in rollouts]
