"""Translation of the keys of older RLlib files to their current names. RLlib itself silently ignores most of them."""

from collections.abc import Mapping
from typing import Any

from cavok.errors import CavokError
from cavok.utils.validation import validate_int
from rllib_configs.recipe.grid_search import GRID_KEY, find_grid_axes

CONFIG_KEY_RENAMES = {
    "lambda_": "lambda",
    "model": "model_config",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_sgd_iter": "num_epochs",
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "sgd_minibatch_size": "minibatch_size",
    "callbacks_class": "callbacks",
    "framework_str": "framework",
    "num_gpus": "num_gpus_per_learner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_cpus_for_driver": "num_cpus_for_main_process",
    "num_learner_workers": "num_learners",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_cpus_for_local_worker": "num_cpus_for_main_process",
    "custom_resources_per_worker": "custom_resources_per_env_runner",
    "create_env_on_driver": "create_env_on_local_worker",
    "validate_workers_after_construction": "validate_env_runners_after_construction",
    "ignore_worker_failures": "ignore_env_runner_failures",
    "recreate_failed_workers": "restart_failed_env_runners",
    "recreate_failed_env_runners": "restart_failed_env_runners",
    "max_num_worker_restarts": "max_num_env_runner_restarts",
    "delay_between_worker_restarts_s": "delay_between_env_runner_restarts_s",
    "num_consecutive_worker_failures_tolerance": "num_consecutive_env_runner_failures_tolerance",
    "worker_health_probe_timeout_s": "env_runner_health_probe_timeout_s",
    "worker_restore_timeout_s": "env_runner_restore_timeout_s",
    "max_requests_in_flight_per_sampler_worker": "max_requests_in_flight_per_env_runner",
    "synchronize_filters": "update_worker_filter_stats",
    "collect_metrics_timeout": "metrics_episode_collection_timeout_s",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "min_iter_time_s": "min_time_s_per_iteration",
    "min_time_s_per_reporting": "min_time_s_per_iteration",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
    "sample_batch_size": "rollout_fragment_length",
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "grad_norm_clipping": "grad_clip",
    "learning_starts": "num_steps_sampled_before_learning_starts",
}
_MODEL_KEY_RENAMES = {"post_fcnet_hiddens": "head_fcnet_hiddens", "post_fcnet_activation": "head_fcnet_activation"}
_STOP_KEY_RENAMES = {
    f"{group}{old}": f"env_runners/{new}"
    for group in ("", "sampler_results/", "env_runner_results/")
    for old, new in {
        "episode_reward_mean": "episode_return_mean",
        "episode_return_mean": "episode_return_mean",
        "episode_reward_min": "episode_return_min",
        "episode_reward_max": "episode_return_max",
        "episode_len_mean": "episode_len_mean",
    }.items()
}
_STOP_KEY_RENAMES |= {f"evaluation/{old}": f"evaluation/{new}" for old, new in _STOP_KEY_RENAMES.items()} | {
    "episodes_total": "env_runners/num_episodes_lifetime",
    "timesteps_total": "num_env_steps_sampled_lifetime",
    "num_env_steps_sampled": "num_env_steps_sampled_lifetime",
}
_CHECKPOINT_KEY_RENAMES = {"checkpoint_frequency": "checkpoint_freq", "num_to_keep": "keep_checkpoints_num"}
_BUFFER_KEY_RENAMES = {"prioritized_replay_alpha": "alpha", "prioritized_replay_beta": "beta"}
_BUFFER_TYPE_RENAMES = {
    f"{agents}{priority}ReplayBuffer": f"{priority}EpisodeReplayBuffer"
    for agents in ("", "MultiAgent")
    for priority in ("", "Prioritized")
}
_OLD_DQN_HEAD_SIZES = (256,)
TOTAL_BATCH_SIZE = "train_batch_size"
LEARNER_BATCH_SIZE = "train_batch_size_per_learner"


def validate_mapping(name: str, value: Any) -> dict[str, Any]:
    """Check that a section of a recipe is a mapping with string keys.

    Args:
        name: The name of the section, for the error message.
        value: Its value. None is an empty mapping.

    Returns:
        A shallow copy of the mapping.

    Raises:
        CavokError: If `value` has another type or a key that is not a string.
    """
    if not isinstance(value, dict | None):
        raise CavokError(f"{name} must be `key: value` pairs, not {value!r:.60}.")
    for key in value or ():
        if not isinstance(key, str):
            raise CavokError(f"The keys of {name} must be strings, not {key!r:.60}.")
    return dict(value or {})


def _rename_keys(values: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    """Return `values` under their new keys. Two values for one setting raise an error."""
    old_key_by_new_key: dict[str, str] = {}
    for key in values:
        new_key = renames.get(key, key)
        if new_key in old_key_by_new_key and values[key] != values[old_key_by_new_key[new_key]]:
            raise CavokError(f"{old_key_by_new_key[new_key]} and {key} are the same setting. Give only {new_key}.")
        old_key_by_new_key[new_key] = key
    return {new_key: values[key] for new_key, key in old_key_by_new_key.items()}


def has_legacy_buffer_keys(buffer_config: Any) -> bool:
    """Return whether a `replay_buffer_config` has a type or a key of the old API stack.

    Args:
        buffer_config: The value of that setting, of any type.
    """
    return isinstance(buffer_config, dict) and (
        str(buffer_config.get("type")) in _BUFFER_TYPE_RENAMES
        or any(str(key).startswith(("prioritized_replay", "learning_starts")) for key in buffer_config)
    )


def translate_config(raw_config: dict[str, Any]) -> dict[str, Any]:
    """Replace the legacy keys of a `config` section with their current names.

    Args:
        raw_config: The section.

    Returns:
        A translated copy.

    Raises:
        CavokError: If a section is not a mapping, or a setting is given twice.
    """
    if TOTAL_BATCH_SIZE in raw_config and LEARNER_BATCH_SIZE in raw_config:
        raise CavokError(f"{TOTAL_BATCH_SIZE} and {LEARNER_BATCH_SIZE} are the same setting. Give only one.")
    config = _rename_keys(raw_config, CONFIG_KEY_RENAMES)
    for key in ("lr", "entropy_coeff"):
        schedule = config.pop(f"{key}_schedule", None)
        if schedule:
            config[key] = schedule
    if "replay_buffer_config" in config:
        buffer_config = validate_mapping("replay_buffer_config", config["replay_buffer_config"])
        buffer_config = _rename_keys(buffer_config, _BUFFER_KEY_RENAMES)
        buffer_type = buffer_config.get("type")
        if isinstance(buffer_type, str):
            buffer_config["type"] = _BUFFER_TYPE_RENAMES.get(buffer_type, buffer_type)
        config["replay_buffer_config"] = buffer_config
    if "model_config" in config:
        model_config = validate_mapping("model_config", config["model_config"])
        config["model_config"] = _rename_keys(model_config, _MODEL_KEY_RENAMES)
    return config


def divide_total_batch_size(config: dict[str, Any], default_learner_count: int) -> dict[str, Any]:
    """Replace `train_batch_size`, which is the total over all learners, with `train_batch_size_per_learner`.

    Args:
        config: A recipe's `config`, after all overrides are merged into it. The batch size may be a grid.
        default_learner_count: The value of `num_learners` if `config` has none.

    Returns:
        The converted config. If `num_learners` is a grid it is unchanged, and each trial is converted instead.

    Raises:
        CavokError: If a batch size is not an integer, or is less than the number of learners.
    """
    learner_count = config.get("num_learners", default_learner_count)
    if TOTAL_BATCH_SIZE not in config or find_grid_axes(learner_count):
        return config
    divisor = max(1, validate_int("num_learners", learner_count, 0))
    total = config[TOTAL_BATCH_SIZE]
    grid_values = find_grid_axes(total, (TOTAL_BATCH_SIZE,)).get((TOTAL_BATCH_SIZE,))
    sizes = [validate_int(TOTAL_BATCH_SIZE, size, divisor) // divisor for size in grid_values or [total]]
    converted = config | {TOTAL_BATCH_SIZE: {GRID_KEY: sizes} if grid_values else sizes[0]}
    return _rename_keys(converted, {TOTAL_BATCH_SIZE: LEARNER_BATCH_SIZE})


def translate_legacy_keys(experiment: Any) -> dict[str, Any]:
    """Replace the legacy keys of an experiment with their current names.

    Args:
        experiment: The mapping under the experiment's name in a recipe file, or None for an empty one.

    Returns:
        A translated copy, which always has a `config`.

    Raises:
        CavokError: If a section is not a mapping, or a setting is given twice.
    """
    values = validate_mapping("An experiment", experiment)
    checkpoint_config = validate_mapping("checkpoint_config", values.pop("checkpoint_config", None))
    values = _rename_keys(values | checkpoint_config, _CHECKPOINT_KEY_RENAMES)
    raw_config = validate_mapping("config", values.get("config"))
    values["config"] = translate_config(raw_config)
    if values.get("run") == "DQN" and "model" in raw_config and "hiddens" not in raw_config:
        model_config = values["config"]["model_config"]
        if model_config.get("fcnet_activation") == "linear":
            # Such a model relies on the old default head for its only nonlinearity. The current head has no layer.
            model_config.setdefault("head_fcnet_hiddens", list(_OLD_DQN_HEAD_SIZES))
    if "env" in values["config"]:
        env = values["config"].pop("env")
        if values.setdefault("env", env) != env:
            raise CavokError("env is given twice, once inside config, and the two differ.")
    if "stop" in values:
        values["stop"] = _rename_keys(validate_mapping("stop", values["stop"]), _STOP_KEY_RENAMES)
    return values
