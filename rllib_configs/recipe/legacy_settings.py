"""Translation of the old API stack's settings that need more than a new name.

A setting without an equivalent stays in the config, so that validation reports it together with all other problems.
"""

import logging
from collections.abc import Callable
from typing import Any

import gymnasium

from cavok.env.base import Task
from rllib_configs.recipe.legacy_keys import translate_config

logger = logging.getLogger(__name__)

INERT_KEYS = frozenset(
    """
    enable_connectors _enable_new_api_stack _enable_rl_module_api _enable_learner_api _disable_execution_plan_api
    _disable_preprocessor_api _disable_action_flattening _disable_initialize_loss_from_dummy_batch
    _tf_policy_handles_more_than_one_loss _use_default_native_models enable_tf1_exec_eagerly use_pytorch eager
    _fake_gpus simple_optimizer num_multi_gpu_tower_stacks num_data_loader_buffers learner_queue_timeout
    timeout_s_aggregator_manager always_attach_evaluation_results keep_per_episode_custom_metrics
    auto_wrap_old_gym_envs export_native_model_files checkpoint_trainable_policies_only policy_map_capacity
    policy_map_cache policy_states_are_swappable sampler_perf_stats_ema_coef enable_async_evaluation
    """.split()  # noqa: SIM905
)
"""Keys that selected an implementation, or tuned speed or logging, and cannot change what is learned."""
_INERT_EXPERIMENT_KEYS = (
    *("checkpoint_at_end", "checkpoint_score_attr", "checkpoint_score_attribute", "checkpoint_score_order"),
    *("local_dir", "storage_path", "verbose", "max_failures", "resources_per_trial", "log_to_file"),
)
_INERT_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        (
            *("no_done_at_end", "soft_horizon", "vtrace_drop_last_ts", "sample_async", "monitor", "record_env"),
            *("worker_side_prioritization", "replay_proportion", "replay_buffer_num_slots", "num_aggregation_workers"),
            *("use_state_preprocessor", "_deterministic_loss", "_use_beta_distribution", "_separate_vf_optimizer"),
        ),
        (False, None),
    ),
    "horizon": (None,),
    "multiagent": ({}, None),
    "exploration_config": ({}, None, {"type": "StochasticSampling"}),
    "preprocessor_pref": ("deepmind", None),
    "minibatch_buffer_size": (1,),
}
"""For each key, the values with which the old API stack did what the current one does."""
_INERT_NESTED_VALUES: dict[str, dict[str, tuple[Any, ...]]] = {
    "replay_buffer_config": {
        "_enable_replay_buffer_api": (True, False),
        "no_local_replay_buffer": (False,),
        "prioritized_replay_eps": (1e-6,),
        "replay_mode": ("independent",),
        "replay_sequence_length": (1,),
        "storage_unit": ("timesteps",),
        "worker_side_prioritization": (False,),
    },
    "model_config": {
        "_disable_action_flattening": (True, False),
        "_disable_preprocessor_api": (True, False),
        "_use_default_native_models": (True, False),
        "custom_model": (None,),
        "custom_model_config": ({},),
        "no_final_linear": (False,),
        "use_attention": (False,),
    },
}
_MOVED_KEYS = {
    "buffer_size": ("replay_buffer_config", "capacity"),
    "prioritized_replay_alpha": ("replay_buffer_config", "alpha"),
    "prioritized_replay_beta": ("replay_buffer_config", "beta"),
    "vf_share_layers": ("model_config", "vf_share_layers"),
}
_SAC_LEARNING_RATES = {
    "actor_learning_rate": "actor_lr",
    "critic_learning_rate": "critic_lr",
    "entropy_learning_rate": "alpha_lr",
}
_SAC_DEFAULT_MODEL = {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}
_SAC_POLICY_KEYS = ("policy_model_config", "policy_model")
_SAC_Q_KEYS = ("q_model_config", "Q_model")
_EPSILON_DEFAULTS = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "warmup_timesteps": 0, "epsilon_timesteps": 10_000}
_ENDLESS_ENVIRONMENTS = ("Pendulum", "HalfCheetah", "Swimmer", "Reacher", "Pusher", "HumanoidStandup")
"""Gymnasium's environments that end only by a time limit."""

TRANSLATED_KEYS = frozenset(
    (*INERT_KEYS, *_INERT_VALUES, *_MOVED_KEYS, *_SAC_POLICY_KEYS, *_SAC_Q_KEYS, "optimization", "optimization_config")
) | {"hiddens", "prioritized_replay"}
"""The top-level keys of a config that this module translates or skips."""


def translate_legacy_settings(experiment: dict[str, Any]) -> dict[str, Any]:
    """Translate the settings that have an equivalent, and remove those that cannot affect the result.

    One warning lists the removed keys, and another says so if the experiment asks for TensorFlow.

    Args:
        experiment: An experiment with current key names, after all overrides are merged into it.

    Returns:
        A translated copy.
    """
    translator = _Translator(experiment)
    translator.translate()
    if translator.skipped_keys:
        logger.warning("These keys cannot affect the result, and are skipped: %s.", ", ".join(translator.skipped_keys))
    return translator.experiment


class _Translator:
    def __init__(self, experiment: dict[str, Any]) -> None:
        self._config = {
            key: dict(value) if isinstance(value, dict) else value for key, value in experiment["config"].items()
        }
        self.experiment = experiment | {"config": self._config}
        self.skipped_keys: list[str] = []
        self._algorithm = str(experiment.get("run")).removeprefix("Array")
        self._env = str(experiment.get("env"))

    def translate(self) -> None:
        config = self._config
        self._skip_keys(self.experiment, lambda key, _: key in _INERT_EXPERIMENT_KEYS)
        self._skip_keys(config, self._is_inert)
        for section, values_by_key in _INERT_NESTED_VALUES.items():
            if isinstance(config.get(section), dict):
                self._skip_keys(config[section], lambda key, value, inert=values_by_key: value in inert.get(key, ()))
        if isinstance(config.get("evaluation_config"), dict):
            config["evaluation_config"] = translate_config(config["evaluation_config"])
            self._skip_keys(config["evaluation_config"], self._is_inert)
        self._translate_framework()
        self._translate_horizon()
        self._translate_replay_buffer()
        for key, (section, new_key) in _MOVED_KEYS.items():
            self._move_key(key, section, new_key)
        if self._algorithm == "DQN":
            self._translate_exploration()
            self._move_key("hiddens", "model_config", "head_fcnet_hiddens")
        elif self._algorithm == "SAC":
            self._translate_sac_optimizers()
            self._translate_sac_models()
        elif self._algorithm == "APPO" and "minibatch_buffer_size" in config:
            config.setdefault("circular_buffer_num_batches", config.pop("minibatch_buffer_size"))

    def _skip_keys(self, values: dict[str, Any], is_inert: Callable[..., bool]) -> None:
        for key in [key for key, value in values.items() if is_inert(key, value)]:
            del values[key]
            self.skipped_keys.append(key)

    def _is_inert(self, key: str, value: Any) -> bool:
        config = self._config
        if key in INERT_KEYS or value in _INERT_VALUES.get(key, ()):
            return True
        if key == "no_done_at_end":
            # RLlib now always bootstraps at a time limit.
            return self._env.partition("-")[0] in _ENDLESS_ENVIRONMENTS
        if key in ("lambda", "use_gae", "use_critic"):
            # APPO read these only without V-trace.
            return self._algorithm == "APPO" and config.get("vtrace", True) is True
        if key in ("decay", "momentum", "epsilon"):
            return self._algorithm in ("IMPALA", "APPO") and config.get("opt_type", "adam") == "adam"
        return key == "sigma0" and self._algorithm == "DQN" and not config.get("noisy")

    def _move_key(self, key: str, section: str, new_key: str) -> None:
        """Move a top-level key into a section, unless the section already has another value for it."""
        config = self._config
        if key in config and isinstance(config.get(section) or {}, dict):
            values = {new_key: config[key]} | (config.get(section) or {})
            if values[new_key] == config[key]:
                config[section] = values
                del config[key]

    def _translate_framework(self) -> None:
        config = self._config
        model_config = config.get("model_config")
        if config.get("framework") in ("tf", "tf2", "tfe") and not (
            isinstance(model_config, dict) and "custom_model" in model_config
        ):
            logger.warning(
                "framework is %s, but RLlib now runs on torch only. This trains with torch.", config["framework"]
            )
            config["framework"] = "torch"

    def _translate_horizon(self) -> None:
        """Translate `horizon`, which truncated episodes, to the environment's own time limit."""
        horizon = self._config.get("horizon")
        if not isinstance(horizon, int) or "script" in self.experiment:
            return
        if self._env in gymnasium.registry:
            time_limit = gymnasium.registry[self._env].max_episode_steps
            if time_limit is not None and horizon >= time_limit:
                self._skip_keys(self._config, lambda key, _: key == "horizon")
            self._move_key("horizon", "env_config", "max_episode_steps")
        elif not Task(self._env).is_external:
            self._move_key("horizon", "env_config", "max_cycles")

    def _translate_replay_buffer(self) -> None:
        config = self._config
        buffer_config = config.get("replay_buffer_config", {})
        if self._algorithm not in ("DQN", "SAC") or not isinstance(buffer_config, dict):
            return
        if "learning_starts" in buffer_config:
            config.setdefault("num_steps_sampled_before_learning_starts", buffer_config.pop("learning_starts"))
        is_prioritized = buffer_config.pop("prioritized_replay", config.pop("prioritized_replay", None))
        if is_prioritized is not None:
            buffer_config.setdefault("type", f"{'Prioritized' if is_prioritized else ''}EpisodeReplayBuffer")
            config["replay_buffer_config"] = buffer_config
        if is_prioritized is False or buffer_config.get("type") == "EpisodeReplayBuffer":
            self._skip_keys(config, lambda key, _: key.startswith("prioritized_replay_"))

    def _translate_exploration(self) -> None:
        """Translate DQN's EpsilonGreedy exploration to the schedule `epsilon`."""
        options = self._config.get("exploration_config")
        if not isinstance(options, dict) or "epsilon" in self._config:
            return
        options = _EPSILON_DEFAULTS | options
        exploration_type = options.pop("type", "EpsilonGreedy")
        are_numbers = all(isinstance(value, int | float) for value in options.values())
        if exploration_type != "EpsilonGreedy" or options.keys() != _EPSILON_DEFAULTS.keys() or not are_numbers:
            return
        warmup_steps = int(options["warmup_timesteps"])
        steps = (0, warmup_steps, warmup_steps + max(int(options["epsilon_timesteps"]), 1))
        values = (options["initial_epsilon"], options["initial_epsilon"], options["final_epsilon"])
        self._config["epsilon"] = [
            [step, float(value)] for step, value in dict(zip(steps, values, strict=True)).items()
        ]
        del self._config["exploration_config"]

    def _translate_sac_optimizers(self) -> None:
        config = self._config
        for key in ("optimization", "optimization_config"):
            rates = config.get(key)
            if isinstance(rates, dict) and rates.keys() <= _SAC_LEARNING_RATES.keys():
                for name, rate in config.pop(key).items():
                    config.setdefault(_SAC_LEARNING_RATES[name], rate)

    def _translate_sac_models(self) -> None:
        """Translate the policy's model to the encoder, and the Q model to the layers that join it with the action."""
        config = self._config
        keys = [key for key in (*_SAC_POLICY_KEYS, *_SAC_Q_KEYS) if key in config]
        if not keys or not all(
            isinstance(config[key], dict) and config[key].keys() <= _SAC_DEFAULT_MODEL.keys() for key in keys
        ):
            return
        policy_model, q_model = (
            _SAC_DEFAULT_MODEL | next((config[key] for key in names if key in config), {})
            for names in (_SAC_POLICY_KEYS, _SAC_Q_KEYS)
        )
        model_config = dict(policy_model)
        if self._has_continuous_actions():
            model_config |= {key.replace("fcnet", "fusionnet"): value for key, value in q_model.items()}
        elif q_model != policy_model:
            return
        config["model_config"] = model_config | (config.get("model_config") or {})
        for key in keys:
            del config[key]

    def _has_continuous_actions(self) -> bool:
        if self._env not in gymnasium.registry:
            return False
        try:
            with gymnasium.make(self._env, **self._config.get("env_config", {})) as env:
                return isinstance(env.action_space, gymnasium.spaces.Box)
        except gymnasium.error.Error, TypeError:
            # Validation of the recipe reports an environment that cannot be created.
            return False
