# One decentralised policy for the competition's scenarios.
free-flight:
  env: free-flight
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 2_000_000
  config:
    # Most failures are encounters in narrow passages, so training has more aircraft and areas than the task.
    # The saved policy is evaluated with the task's own numbers.
    env_config: {action_type: discrete, aircraft: 14, obstacles: 6, sector_scale: 1}
    evaluation_config:
      env_config: {aircraft: null, obstacles: null, sector_scale: null}
    # A large penalty for near misses speeds up early learning, but would lengthen the flights.
    # An early penalty for leaving the route would end exploration.
    env_config_schedule:
      proximity_penalty: [[0, 0.1], [600_000, 0.1], [1_600_000, 0.03]]
      deviation_penalty: [[0, 0.0], [1_000_000, 0.0], [1_600_000, 0.0005]]
    model_config:
      network: {type: candidate-scorer}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 4096
    minibatch_size: 1024  # agent steps; about 9 per environment step
    num_epochs: 1
    lr: [[0, 4e-3], [2_000_000, 0.0]]
    entropy_coeff: [[0, 0.003], [2_000_000, 0.0]]
    greedy_share: [[0, 0.0], [1_100_000, 0.0], [1_600_000, 0.3]]
    gamma: 0.985
    lambda: 0.8
    vf_loss_coeff: 5.0
    clip_param: 0.2
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 40_000
    callbacks:
      - soft-tree
