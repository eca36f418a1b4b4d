"""Every setting of PPO and DQN, on both paths, takes effect, is rejected by name, or is listed as having no meaning."""

import re
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import ray.rllib
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.tune.utils import flatten_dict

from cavok import CavokError
from rllib_configs import ArrayDQNConfig, ArrayPPOConfig, use_environment, use_network
from rllib_configs.algorithms import supported_settings
from rllib_configs.algorithms.setting_checks import check_settings, find_ignored_settings
from rllib_configs.algorithms.supported_settings import ALLOW_LISTS, EPISODE_EVENTS

CONFIG_CLASSES = {"PPO": PPOConfig, "ArrayPPO": ArrayPPOConfig, "DQN": DQNConfig, "ArrayDQN": ArrayDQNConfig}
COMMON_VALUES = {
    "seed": 0,
    "lr": 0.05,
    "log_sys_usage": False,
    "min_sample_timesteps_per_iteration": 0,
    "num_envs_per_env_runner": 1,
    "_model_config": {"fcnet_hiddens": [4], "head_fcnet_hiddens": []},
}
PPO_VALUES = {"train_batch_size": 8, "minibatch_size": 8, "num_epochs": 2, "vf_clip_param": 1000.0}
DQN_VALUES = {
    "train_batch_size": 4,
    "rollout_fragment_length": 8,
    "training_intensity": 0.5,
    "num_steps_sampled_before_learning_starts": 0,
    "target_network_update_freq": 0,
    "tau": 0.1,
    "epsilon": [[0, 1.0], [8, 0.0]],
    "replay_buffer_config": {"type": "rllib_configs.episode_replay.PrioritizedEpisodeReplayBuffer", "capacity": 64},
}

BASELINES = {
    "evaluated": {"evaluation_interval": 2, "evaluation_duration": 3},
    "unclipped": {"grad_clip": None},
    "clipped": {"grad_clip": 0.01},
    "distributional": {"num_atoms": 3},
    "minibatches": {"minibatch_size": 4},
    "long": {"min_sample_timesteps_per_iteration": 40, "num_envs_per_env_runner": 2, "training_intensity": 1.0},
    "continuous": {"env": "Pendulum-v1"},
    "two agents": {"env": "shepherd"},
    "two policies": {
        "env": "shepherd",
        "policies": {"shared", "second"},
        "policy_mapping_fn": lambda agent, *_, **__: "shared" if agent.endswith("0") else "second",
    },
    "dueling": {"dueling": True},
}
"""Variations of the tiny config, for the settings that act only together with another."""

CHANGED_VALUES = {
    "env": "Acrobot-v1",
    "env_config": {"sutton_barto_reward": True},
    "seed": 1,
    "explore": False,
    "num_envs_per_env_runner": 2,
    "rollout_fragment_length": 4,
    "batch_mode": "complete_episodes",
    "count_steps_by": "agent_steps",
    "metrics_num_episodes_for_smoothing": 1,
    "_model_config": {"fcnet_hiddens": [3]},
    "train_batch_size": 16,
    "_train_batch_size_per_learner": 16,
    "gamma": 0.1,
    "lr": 0.01,
    "grad_clip": 1e-7,
    "grad_clip_by": "value",
    "log_gradients": True,
    "policies_to_train": ["second"],
    "policies": {"shared", "second", "third"},
    "policy_mapping_fn": lambda *_, **__: "second",
    "min_sample_timesteps_per_iteration": 9,
    "min_train_timesteps_per_iteration": 9,
    "evaluation_interval": 3,
    "evaluation_duration": 1,
    "evaluation_duration_unit": "timesteps",
    "evaluation_config": {"env_config": {"sutton_barto_reward": True}},
    "normalize_actions": False,
    "_torch_lr_scheduler_classes": [partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.1)],
    "_torch_grad_scaler_class": partial(torch.amp.GradScaler, "cpu"),
    "algorithm_config_overrides_per_module": {"shared": {"lr": 0.01}},
    "num_epochs": 1,
    "minibatch_size": 4,
    "shuffle_batch_per_epoch": False,
    "lambda_": 0.1,
    "use_critic": False,
    "use_kl_loss": False,
    "kl_coeff": 50.0,
    "kl_target": 100.0,
    "vf_loss_coeff": 0.0,
    "vf_clip_param": 0.01,
    "entropy_coeff": 5.0,
    "clip_param": 1e-4,
    "greedy_share": 1.0,
    "action_std": 0.1,
    "env_config_schedule": {"dog_step_m": [[0, 1.0], [8, 3.0]]},
    "tau": 0.9,
    "target_network_update_freq": 1000,
    "td_error_loss_fn": "mse",
    "double_q": False,
    "dueling": False,
    "n_step": 3,
    "training_intensity": 1.0,
    "num_steps_sampled_before_learning_starts": 12,
    "replay_buffer_config": DQN_VALUES["replay_buffer_config"] | {"capacity": 2},
    "epsilon": 1.0,
    "epsilon_by": "episodes",
    "adam_epsilon": 1.0,
    "num_atoms": 3,
    "v_min": -2.0,
    "v_max": 1.0,
}
"""By setting, a value that must change the weights or the results of a tiny run."""

BASELINE_BY_SETTING = {
    "grad_clip_by": "clipped",
    "evaluation_interval": "evaluated",
    "evaluation_duration": "evaluated",
    "evaluation_duration_unit": "evaluated",
    "evaluation_config": "evaluated",
    "v_min": "distributional",
    "v_max": "distributional",
    "shuffle_batch_per_epoch": "minibatches",
    "metrics_num_episodes_for_smoothing": "evaluated",
    "log_gradients": "unclipped",
    "double_q": "long",
    "normalize_actions": "continuous",
    "action_std": "continuous",
    "env_config_schedule": "two agents",
    "count_steps_by": "two agents",
    "algorithm_config_overrides_per_module": "two agents",
    "policies": "two policies",
    "policy_mapping_fn": "two policies",
    "policies_to_train": "two policies",
    "dueling": "dueling",
}

CALLBACK_EVENTS = (
    "on_algorithm_init",
    "on_checkpoint_loaded",
    "on_environment_created",
    "on_sample_end",
    "on_train_result",
    "on_evaluate_start",
    "on_evaluate_end",
    *EPISODE_EVENTS,
)
CONNECTORS = ("_env_to_module_connector", "_module_to_env_connector", "_learner_connector")
HOOKS = {
    *(f"callbacks_{event}" for event in CALLBACK_EVENTS),
    *CONNECTORS,
    "callbacks_class",
    "env_runner_cls",
    "_learner_class",
    "_rl_module_spec",
    "custom_evaluation_function",
}
"""Settings that hold code, which a run must call."""

DEFAULT_CONNECTOR_FLAGS = {
    f"add_default_connectors_to_{pipeline}_pipeline" for pipeline in ("env_to_module", "module_to_env", "learner")
}
SEPARATELY_TESTED = {
    "min_time_s_per_iteration",
    "store_buffer_in_checkpoints",
    "compiled_update",
    "counterexamples",
    "counterexample_fraction",
}

READ_BY_RLLIB = {
    *supported_settings.CLUSTER,
    *supported_settings.PROCESS,
    *("observation_space", "action_space", "clip_actions", "disable_env_checking", "episodes_to_numpy"),
    *("gym_env_vectorize_mode", "remote_worker_envs", "restart_failed_sub_environments", "episode_lookback_horizon"),
    *("never_skip_update", "torch_skip_nan_gradients", "torch_compile_learner"),
    *(f"torch_compile_learner_{suffix}" for suffix in ("what_to_compile", "dynamo_backend", "dynamo_mode")),
}
"""Settings that act on remote workers, on failures or on speed. A healthy local run cannot show their effect."""

REJECTED = set(
    """
    extra_python_environs_for_driver extra_python_environs_for_worker num_gpus _fake_gpus framework_str
    torch_compile_worker torch_compile_worker_dynamo_backend torch_compile_worker_dynamo_mode clip_rewards render_env
    action_mask_key use_env_runner_state_server env_runner_state_server_max_concurrency enable_tf1_exec_eagerly
    sample_collector preprocessor_pref observation_filter sampler_perf_stats_ema_coef
    num_aggregator_actors_per_learner max_requests_in_flight_per_aggregator_actor model learner_config_dict optimizer
    exploration_config enable_rl_module_and_learner enable_env_runner_and_connector_v2 policy_map_capacity
    policy_states_are_swappable observation_fn postprocess_inputs shuffle_buffer_size offline_sampling
    keep_per_episode_custom_metrics export_native_model_files checkpoint_trainable_policies_only fake_sampler
    _tf_policy_handles_more_than_one_loss _disable_preprocessor_api _disable_action_flattening
    _disable_initialize_loss_from_dummy_batch replay_sequence_length lr_schedule
    use_gae entropy_coeff_schedule
    noisy sigma0 hiddens before_learn_on_batch categorical_distribution_temperature burn_in_len
    """.split()  # noqa: SIM905
)
"""Settings that neither path of PPO or DQN applies."""

DEPRECATED_VALUE = -1


def get_no_meaning_settings(algorithm):
    array_settings = supported_settings.NO_MEANING_ON_ARRAY_PATH if algorithm.startswith("Array") else set()
    return supported_settings.NO_MEANING | supported_settings.INTERNAL | array_settings


def get_effective_settings(algorithm):
    return ALLOW_LISTS[f"{algorithm}Config"].settings - get_no_meaning_settings(algorithm)


def create_config(algorithm, overrides):
    values = COMMON_VALUES | (PPO_VALUES if algorithm.endswith("PPO") else DQN_VALUES) | overrides
    if "_train_batch_size_per_learner" in overrides:
        del values["train_batch_size"]
    env = values.pop("env", "CartPole-v1")
    env_settings = {"dogs": 2, "sheep": 2} if env == "shepherd" else {}
    config = use_environment(CONFIG_CLASSES[algorithm](), env, **env_settings)
    for name, value in values.items():
        if name in vars(config):
            setattr(config, name, value)
    return config


def train_twice(config):
    """Return the weights and the reproducible results after two iterations."""
    algorithm = config.build_algo()
    algorithm.train()
    result = algorithm.train()
    sections = {name: result.get(name, {}) for name in ("env_runners", "learners", "evaluation")}
    metrics = {
        name: repr(value)
        for name, value in flatten_dict(sections).items()
        if not re.search("time[r_]|throughput|_sec_|/sample$", name.replace("lifetime", ""))
    }
    weights = flatten_dict(algorithm.learner_group.get_weights())
    algorithm.stop()
    return {name: np.asarray(array).tobytes() for name, array in weights.items()}, metrics


@cache
def train_baseline(algorithm, baseline):
    return train_twice(create_config(algorithm, BASELINES.get(baseline, {})))


def list_effect_cases():
    for algorithm in CONFIG_CLASSES:
        for name in sorted(get_effective_settings(algorithm) & CHANGED_VALUES.keys()):
            is_single_policy_only = algorithm.startswith("Array") and BASELINE_BY_SETTING.get(name) == "two policies"
            is_discrete_only = algorithm.endswith("DQN") and BASELINE_BY_SETTING.get(name) == "continuous"
            if not is_single_policy_only and not is_discrete_only:
                yield algorithm, name


@pytest.mark.parametrize("algorithm", CONFIG_CLASSES)
def test_allow_list_classifies_every_setting(algorithm):
    """Fails when Ray gains a setting. Add it to `supported_settings` with a case here, or to REJECTED."""
    settings = vars(CONFIG_CLASSES[algorithm]())
    deprecated = {name for name, value in settings.items() if type(value) is int and value == DEPRECATED_VALUE}
    applied_elsewhere = set().union(*map(get_effective_settings, CONFIG_CLASSES))
    conditional = supported_settings.OFFLINE | supported_settings.RECORDING
    classified = applied_elsewhere | get_no_meaning_settings(algorithm) | conditional | REJECTED | deprecated
    assert settings.keys() - classified == set()


@pytest.mark.parametrize("algorithm", CONFIG_CLASSES)
def test_allow_list_has_evidence_for_every_setting(algorithm):
    evidence = CHANGED_VALUES.keys() | HOOKS | DEFAULT_CONNECTOR_FLAGS | SEPARATELY_TESTED | READ_BY_RLLIB
    assert get_effective_settings(algorithm) - evidence == set()
    assert get_effective_settings(algorithm) & REJECTED == set()
    assert get_effective_settings(algorithm) - vars(CONFIG_CLASSES[algorithm]()).keys() == set()


@pytest.mark.parametrize("algorithm", CONFIG_CLASSES)
@pytest.mark.slow
def test_check_settings_rejects_every_unlisted_setting_by_name(algorithm):
    config = create_config(algorithm, {})
    check_config_settings = partial(check_settings, config)
    unlisted = vars(config).keys() - get_effective_settings(algorithm) - get_no_meaning_settings(algorithm)
    # On the stock path the first two enable their groups of settings, and RLlib itself rejects another framework.
    stock_exceptions = {"output", "offline_evaluation_interval", "framework_str"}
    for name in unlisted - (set() if algorithm.startswith("Array") else stock_exceptions):
        default = getattr(config, name)
        setattr(config, name, lambda: None)
        assert find_ignored_settings(config) == [name]
        check = config.validate if algorithm.startswith("Array") and name in CHANGED_VALUES else check_config_settings
        with pytest.raises(CavokError, match=name.strip("_")):
            check()
        setattr(config, name, default)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "name"), list(list_effect_cases()))
def test_setting_changes_training(algorithm, name, no_cluster_context):
    baseline = BASELINE_BY_SETTING.get(name)
    overrides = BASELINES.get(baseline, {}) | {name: CHANGED_VALUES[name]}
    config = create_config(algorithm, overrides)
    if (algorithm, name) == ("PPO", "min_train_timesteps_per_iteration"):
        # RLlib's learner counts the whole batch once for each minibatch.
        config.min_train_timesteps_per_iteration = 50
    check_settings(config)
    assert train_twice(config) != train_baseline(algorithm, baseline)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", CONFIG_CLASSES)
def test_settings_without_meaning_leave_training_unchanged(algorithm, no_cluster_context):
    """Also the control for `test_setting_changes_training`: a repeated run gives an equal outcome."""
    defaults = vars(CONFIG_CLASSES[algorithm]())
    names = get_no_meaning_settings(algorithm) - supported_settings.INTERNAL
    overrides = {name: {"tuned": 1} if isinstance(defaults[name], dict) else not defaults[name] for name in names}
    config = create_config(algorithm, BASELINES["evaluated"] | overrides)
    check_settings(config)
    assert train_twice(config) == train_baseline(algorithm, "evaluated")


called_hooks = set()


def create_recording_hook(name, return_value=None):
    def record_call(*_, **__):
        called_hooks.add(name)
        return return_value

    return record_call


def create_recording_subclass(name, base):
    def initialize(self, *arguments, **options):
        called_hooks.add(name)
        base.__init__(self, *arguments, **options)

    return type(base.__name__, (base,), {"__init__": initialize})


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", CONFIG_CLASSES)
def test_hook_settings_are_called(algorithm, no_cluster_context, tmp_path):
    called_hooks.clear()
    expected = HOOKS & get_effective_settings(algorithm)
    config = create_config(algorithm, {"evaluation_interval": 1, "_model_config": {}})
    use_network(config, {"type": "mlp", "hidden": [4]})
    spec = config._rl_module_spec
    spec.module_class = create_recording_subclass("_rl_module_spec", spec.module_class)
    for name in expected - {"_rl_module_spec"}:
        setattr(config, name, create_recording_hook(name, [] if name in CONNECTORS else None))
    config.custom_evaluation_function = create_recording_hook("custom_evaluation_function", ({"score": 1}, 1, 1))
    config.callbacks_class = create_recording_subclass("callbacks_class", RLlibCallback)
    default_config = CONFIG_CLASSES[algorithm]()
    runner_class = default_config.env_runner_cls or SingleAgentEnvRunner
    config.env_runner_cls = create_recording_subclass("env_runner_cls", runner_class)
    config._learner_class = create_recording_subclass("_learner_class", default_config.learner_class)
    check_settings(config.reporting(min_sample_timesteps_per_iteration=32))
    instance = config.build_algo()
    instance.train()
    instance.restore(instance.save(str(tmp_path / "checkpoint")))
    assert called_hooks == expected


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
@pytest.mark.parametrize("name", sorted(DEFAULT_CONNECTOR_FLAGS))
@pytest.mark.parametrize("has_defaults", [True, False])
def test_default_connector_flag_empties_pipeline(algorithm, name, has_defaults):
    pipeline = name.removeprefix("add_default_connectors_to_").removesuffix("_pipeline")
    env = gymnasium.make_vec("CartPole-v1")
    arguments = (env.single_observation_space, env.single_action_space) if pipeline == "learner" else (env,)
    build_pipeline = getattr(create_config(algorithm, {name: has_defaults}), f"build_{pipeline}_connector")
    assert bool(build_pipeline(*arguments).connectors) == has_defaults


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", CONFIG_CLASSES)
def test_min_time_s_per_iteration_lengthens_iteration(algorithm, no_cluster_context):
    instance = create_config(algorithm, {"min_time_s_per_iteration": 0.1}).build_algo()
    assert instance.train()["time_this_iter_s"] >= 0.1


@pytest.mark.parametrize("algorithm", ["DQN", "ArrayDQN"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_store_buffer_in_checkpoints_selects_state(algorithm, is_stored, no_cluster_context):
    instance = create_config(algorithm, {"store_buffer_in_checkpoints": is_stored}).build_algo()
    assert ("local_replay_buffer" in instance.get_state()) == is_stored


@pytest.mark.parametrize("is_compiled", [False, True])
def test_compiled_update_selects_update(is_compiled, no_cluster_context):
    config = use_network(create_config("ArrayDQN", {"compiled_update": is_compiled}), {"type": "mlp"})
    assert config.build_algo().learner_group._learner.uses_compiled_update() == is_compiled


def test_operational_settings_are_read_by_rllib():
    """The modules searched serve RLlib's new API stack, and exclude the config's own setters and checks."""
    root = Path(ray.rllib.__file__).parent
    patterns = (
        "algorithms/algorithm.py",
        "algorithms/utils.py",
        "env/*env_runner*.py",
        "core/learner/**/*.py",
        "connectors/module_to_env/*.py",
        "utils/framework.py",
        "../tune/trainable/trainable.py",
    )
    source = "".join(path.read_text(encoding="utf-8") for pattern in patterns for path in root.glob(pattern))
    read_names = set(re.findall(r"""(?:config|cf)(?:\.get\(\s*"|\.|\[")(\w+)""", source))
    assert READ_BY_RLLIB - read_names == set()
