# A small network on scenario B, on the array path. Steps are summed over the sub-environments.
sector-b:
  env: sector
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 4_000_000
  config:
    # Under the default reward a conflict costs no more than a long near miss, and frequent speed changes cost
    # almost nothing. Training raises both penalties. The saved policy is evaluated with the default reward.
    env_config: {scenario: B, conflict_penalty: 3.0, speed_change_penalty: 0.005}
    evaluation_config:
      env_config: {conflict_penalty: 1.0, speed_change_penalty: 0.001}
    model_config:
      network: {type: pairwise}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 4096
    minibatch_size: 2048  # agent steps; about 11 per environment step
    num_epochs: 1
    lr: [[0, 3e-3], [4_000_000, 0.0]]
    entropy_coeff: [[0, 0.005], [4_000_000, 0.0]]
    greedy_share: [[0, 0.0], [2_000_000, 0.0], [2_800_000, 0.5]]
    gamma: 0.99
    lambda: 0.95
    clip_param: 0.2
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 80_000
    callbacks:
      - soft-tree
      - leg
