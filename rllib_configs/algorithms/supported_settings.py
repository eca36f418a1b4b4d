"""Allow-lists of the `AlgorithmConfig` attributes that take effect, for each algorithm on each path.

RLlib's config classes retain the attributes of its old API stack, and no algorithm reads all the others. An attribute
that is in no list here must keep its default value; `setting_checks` enforces that.
"""

from dataclasses import dataclass


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


INTERNAL = _split_names("""
    algo_class _is_frozen _is_atari _is_online _per_module_overrides _prior_exploration_config in_evaluation
    simple_optimizer _validate_config _allows_ignored_settings
""")
"""State that RLlib and cavok keep on a config. These are not settings."""

CLUSTER = _split_names("""
    placement_strategy num_cpus_for_main_process custom_resources_for_main_process
    num_env_runners create_local_env_runner create_env_on_local_worker num_cpus_per_env_runner num_gpus_per_env_runner
    custom_resources_per_env_runner validate_env_runners_after_construction max_requests_in_flight_per_env_runner
    sample_timeout_s merge_env_runner_states broadcast_env_runner_states _dont_auto_sync_env_runner_states
    update_worker_filter_stats use_worker_filter_stats sync_filters_on_rollout_workers_timeout_s
    restart_failed_env_runners ignore_env_runner_failures max_num_env_runner_restarts
    num_consecutive_env_runner_failures_tolerance env_runner_health_probe_timeout_s env_runner_restore_timeout_s
    num_learners num_gpus_per_learner num_cpus_per_learner custom_resources_per_learner local_gpu_idx
    max_requests_in_flight_per_learner torch_ddp_kwargs callbacks_on_env_runners_recreated
    evaluation_num_env_runners evaluation_parallel_to_training evaluation_sample_timeout_s
    evaluation_auto_duration_min_env_steps_per_sample evaluation_auto_duration_max_env_steps_per_sample
    evaluation_force_reset_envs_before_iteration evaluation_unhealthy_workers_timeout_s
    evaluation_error_after_n_consecutive_skips metrics_episode_collection_timeout_s
""")
"""Resources, timeouts and fault tolerance. RLlib's worker management applies them, the same on both paths."""

PROCESS = _split_names("log_level log_sys_usage stats_cls_lookup _use_msgpack_checkpoints")
"""Logging and serialization, which RLlib's `Algorithm` applies on both paths."""

NO_MEANING = _split_names("""
    compress_observations delay_between_env_runner_restarts_s remote_env_batch_wait_ms
    eager_tracing eager_max_retraces tf_session_args local_tf_session_args
""")
"""Accepted with any value. They tuned the speed of mechanisms that RLlib no longer has, and never changed a result."""

NO_MEANING_ON_ARRAY_PATH = _split_names("clip_actions disable_env_checking episodes_to_numpy")
"""Accepted with any value. The array path always clips, and has no environment check or episode objects."""

EPISODE_EVENTS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end")
"""The callback events that only RLlib's stock runners fire."""

_RUNNER = _split_names("""
    env env_config env_runner_cls num_envs_per_env_runner explore seed normalize_actions
    metrics_num_episodes_for_smoothing
    callbacks_class callbacks_on_environment_created callbacks_on_sample_end policy_mapping_fn
""")
_STOCK_RUNNER = _split_names("""
    observation_space action_space clip_actions disable_env_checking episodes_to_numpy
    gym_env_vectorize_mode remote_worker_envs restart_failed_sub_environments episode_lookback_horizon
    _env_to_module_connector add_default_connectors_to_env_to_module_pipeline
    _module_to_env_connector add_default_connectors_to_module_to_env_pipeline
""") | {f"callbacks_{event}" for event in EPISODE_EVENTS}

_ALGORITHM = _split_names("""
    policies _model_config _rl_module_spec _learner_class algorithm_config_overrides_per_module
    rollout_fragment_length train_batch_size _train_batch_size_per_learner gamma lr grad_clip grad_clip_by
    min_time_s_per_iteration min_sample_timesteps_per_iteration min_train_timesteps_per_iteration
    evaluation_interval evaluation_duration evaluation_duration_unit evaluation_config custom_evaluation_function
    callbacks_on_algorithm_init callbacks_on_checkpoint_loaded callbacks_on_train_result
    callbacks_on_evaluate_start callbacks_on_evaluate_end
""")
_ARRAY_ALGORITHM = _split_names("counterexamples counterexample_fraction")
_STOCK_ALGORITHM = _split_names("""
    batch_mode count_steps_by policies_to_train log_gradients never_skip_update
    _learner_connector add_default_connectors_to_learner_pipeline
    torch_skip_nan_gradients _torch_grad_scaler_class _torch_lr_scheduler_classes torch_compile_learner
    torch_compile_learner_what_to_compile torch_compile_learner_dynamo_backend torch_compile_learner_dynamo_mode
""")

RECORDING = _split_names("""
    output output_config output_compress_columns output_max_file_size output_max_rows_per_file output_write_episodes
    output_write_remaining_data output_write_method output_write_method_kwargs output_filesystem
    output_filesystem_kwargs
""")
"""Take effect on the stock path when `output` is set."""

OFFLINE = _split_names("""
    input_ input_config input_read_method input_read_method_kwargs input_read_schema input_read_episodes
    input_read_sample_batches input_read_batch_size input_filesystem input_filesystem_kwargs input_compress_columns
    input_spaces_jsonable offline_data_class materialize_data materialize_mapped_data map_batches_kwargs
    iter_batches_kwargs ignore_final_observation prelearner_class prelearner_buffer_class prelearner_buffer_kwargs
    prelearner_module_synch_period prelearner_use_recorded_module_states dataset_num_iters_per_learner
    actions_in_input_normalized off_policy_estimation_methods ope_split_batch_by_episode
    offline_evaluation_interval num_offline_eval_runners offline_evaluation_type offline_eval_runner_class
    offline_loss_for_module_fn offline_evaluation_duration offline_evaluation_parallel_to_training
    offline_evaluation_timeout_s num_cpus_per_offline_eval_runner num_gpus_per_offline_eval_runner
    custom_resources_per_offline_eval_runner restart_failed_offline_eval_runners ignore_offline_eval_runner_failures
    max_num_offline_eval_runner_restarts offline_eval_runner_restore_timeout_s
    max_requests_in_flight_per_offline_eval_runner validate_offline_eval_runners_after_construction
    offline_eval_runner_health_probe_timeout_s offline_eval_rl_module_inference_only
    broadcast_offline_eval_runner_states offline_eval_batch_size_per_runner dataset_num_iters_per_eval_runner
    callbacks_on_offline_eval_runners_recreated callbacks_on_evaluate_offline_start callbacks_on_evaluate_offline_end
""")
"""Take effect in offline algorithms, and on the stock path when `offline_evaluation_interval` is set."""

_MINIBATCHES = _split_names("num_epochs minibatch_size shuffle_batch_per_epoch")
_PPO_COEFFICIENTS = _split_names("entropy_coeff kl_coeff kl_target")
_PPO_LOSS = _PPO_COEFFICIENTS | _split_names("use_critic use_kl_loss vf_loss_coeff clip_param vf_clip_param")
_REPLAY = _split_names("""
    replay_buffer_config store_buffer_in_checkpoints n_step training_intensity num_steps_sampled_before_learning_starts
""")
_TARGET_NETWORK = _split_names("tau target_network_update_freq")
_DQN_LOSS = _TARGET_NETWORK | _split_names("td_error_loss_fn double_q")
_DQN = _DQN_LOSS | _REPLAY | _split_names("epsilon dueling")
_SAC_LOSS = _TARGET_NETWORK | _split_names("actor_lr critic_lr alpha_lr initial_alpha target_entropy")
_IMPALA_LOSS = _split_names("vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold vf_loss_coeff entropy_coeff")
_APPO_LOSS = _IMPALA_LOSS | _TARGET_NETWORK | _PPO_COEFFICIENTS | _split_names("clip_param use_kl_loss")
_ASYNCHRONOUS = _MINIBATCHES | _split_names("""
    learner_queue_size timeout_s_sampler_manager broadcast_interval num_gpu_loader_threads
    num_aggregator_actors_per_learner max_requests_in_flight_per_aggregator_actor
    use_env_runner_state_server env_runner_state_server_max_concurrency _env_runners_only _skip_learners
""")
_APPO_QUEUE = _split_names("""
    use_circular_buffer circular_buffer_num_batches circular_buffer_iterations_per_batch simple_queue_size
""")
_STOCK_OPTIMIZER = _split_names("lr grad_clip grad_clip_by log_gradients")

_ENCODER_PREFIXES = tuple(
    _split_names("fcnet_ conv_ lstm_ use_lstm max_seq_len head_fcnet_hiddens head_fcnet_activation")
)
_GAUSSIAN_PREFIXES = ("free_log_std", "log_std_clip_param")
_ACTOR_CRITIC_PREFIXES = (*_ENCODER_PREFIXES, *_GAUSSIAN_PREFIXES, "vf_share_layers", "head_fcnet_use_layernorm")
_Q_PREFIXES = (*_ENCODER_PREFIXES, "head_fcnet_kernel_", "head_fcnet_bias_")

_LEARNER_HOOKS = _split_names("""
    __init__ build configure_optimizers configure_optimizers_for_module before_gradient_based_update
    get_parameters get_state set_state rl_module_required_apis
""")


@dataclass(frozen=True)
class AllowList:
    """The settings that one algorithm applies, beyond those of its path."""

    algorithm_settings: frozenset[str]
    per_module_settings: frozenset[str]
    """Valid in `algorithm_config_overrides_per_module`."""
    model_prefixes: tuple[str, ...] | None
    """Prefixes of the fields of `DefaultModelConfig` that the algorithm's default module reads; None if unknown."""
    is_array_path: bool = False
    needs_discrete_actions: bool = False
    learner_hooks: frozenset[str] = _LEARNER_HOOKS
    """On the array path, the methods of RLlib's `Learner` that are called, and that a subclass may override."""

    @property
    def runner_settings(self) -> frozenset[str]:
        """The settings that are valid in `evaluation_config`."""
        path_settings = NO_MEANING_ON_ARRAY_PATH if self.is_array_path else _STOCK_RUNNER
        return _RUNNER | path_settings | CLUSTER | PROCESS | NO_MEANING | INTERNAL

    @property
    def settings(self) -> frozenset[str]:
        """All the settings that may differ from their defaults."""
        path_settings = _ARRAY_ALGORITHM if self.is_array_path else _STOCK_ALGORITHM
        return self.runner_settings | _ALGORITHM | path_settings | self.algorithm_settings


ALLOW_LISTS = {
    "PPOConfig": AllowList(
        _PPO_LOSS | _MINIBATCHES | {"lambda_"}, _PPO_LOSS | _STOCK_OPTIMIZER, _ACTOR_CRITIC_PREFIXES
    ),
    "ArrayPPOConfig": AllowList(
        _PPO_LOSS | _split_names("lambda_ num_epochs minibatch_size greedy_share action_std env_config_schedule"),
        _PPO_COEFFICIENTS | {"lr"},
        _ACTOR_CRITIC_PREFIXES,
        is_array_path=True,
        learner_hooks=_LEARNER_HOOKS | {"after_gradient_based_update", "_update_module_kl_coeff"},
    ),
    "DQNConfig": AllowList(
        _DQN | _split_names("num_atoms v_min v_max"),
        _DQN_LOSS | _STOCK_OPTIMIZER | {"gamma"},
        _Q_PREFIXES,
        needs_discrete_actions=True,
    ),
    "ArrayDQNConfig": AllowList(
        _DQN | _split_names("adam_epsilon epsilon_by compiled_update"),
        _split_names("lr adam_epsilon"),
        _Q_PREFIXES,
        is_array_path=True,
        needs_discrete_actions=True,
    ),
    "SACConfig": AllowList(
        _SAC_LOSS | _REPLAY | {"twin_q"},
        _SAC_LOSS | _STOCK_OPTIMIZER | {"gamma"},
        (*_ENCODER_PREFIXES, *_GAUSSIAN_PREFIXES, "fusionnet_"),
    ),
    "IMPALAConfig": AllowList(
        _IMPALA_LOSS | _ASYNCHRONOUS, _IMPALA_LOSS | _STOCK_OPTIMIZER | {"gamma"}, _ACTOR_CRITIC_PREFIXES
    ),
    "APPOConfig": AllowList(
        _APPO_LOSS | _ASYNCHRONOUS | _APPO_QUEUE, _APPO_LOSS | _STOCK_OPTIMIZER | {"gamma"}, _ACTOR_CRITIC_PREFIXES
    ),
}
"""By the name of the config class."""

UNLISTED_ALGORITHM_SETTINGS = _MINIBATCHES | OFFLINE
"""Of `AlgorithmConfig`'s algorithm-dependent settings, those accepted for an algorithm without an allow-list."""

ALTERNATIVES = {
    "model": "use rl_module(model_config=...)",
    "counterexamples": "use ArrayPPO or ArrayDQN",
    "hiddens": "use model_config.head_fcnet_hiddens",
    **dict.fromkeys(
        ("q_model_config", "policy_model_config"),
        "only fcnet_hiddens and fcnet_activation are translated, and with discrete actions they must be the same in "
        "both. Use model_config",
    ),
    "vtrace": "RLlib now always uses V-trace",
    "vtrace_drop_last_ts": "RLlib now bootstraps from the last step",
    "no_done_at_end": "RLlib now bootstraps at a time limit, and never at a termination",
    "soft_horizon": "RLlib now resets an environment at its time limit",
    "horizon": "give the environment a time limit",
    "optimization": "use actor_lr, critic_lr and alpha_lr",
    "observation_filter": "in Python, use RLlib's MeanStdFilter as the env_to_module_connector",
    "exploration_config": "of the old kinds of exploration, only DQN's EpsilonGreedy has an equivalent, epsilon",
    "use_gae": "in PPO, lambda: 1 gives Monte Carlo advantages",
    "clip_rewards": "clip them in the environment or in a learner connector",
    "num_gpus": "use num_gpus_per_learner",
    "train_batch_size": "train_batch_size_per_learner takes precedence",
    "lr_schedule": "give the schedule as lr",
    "entropy_coeff_schedule": "give the schedule as entropy_coeff",
    "multiagent": "give a Python file",
    "preprocessor_pref": "give a Python file with a connector",
    "learner_config_dict": "only a custom learner_class reads it",
    "burn_in_len": "only a custom replay buffer that samples sequences uses it",
    **dict.fromkeys(("optimizer", "opt_type", "momentum", "decay"), "the optimizer is Adam"),
    **dict.fromkeys(
        ("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2", "simple_optimizer"),
        "cavok runs the new API stack only",
    ),
}
"""For error messages: by rejected setting, the reason or the replacement."""
