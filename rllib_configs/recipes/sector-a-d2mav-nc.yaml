# The paper's D2MAV-NC network on scenario A. Its authors trained with Adam at 1e-4 for up to 100,000
# episodes; this recipe uses a higher learning rate for about 7,000.
sector-a-d2mav-nc:
  env: sector
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 3_000_000
  config:
    # As in sector-a, the conflict and speed-change penalties are higher than in the default reward.
    env_config: {scenario: A, conflict_penalty: 3.0, speed_change_penalty: 0.005}
    evaluation_config:
      env_config: {conflict_penalty: 1.0, speed_change_penalty: 0.001}
    model_config:
      network: {type: d2mav-nc}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 4096
    minibatch_size: 1024  # agent steps; about 11 per environment step
    num_epochs: 1
    lr: [[0, 1.5e-3], [3_000_000, 0.0]]
    entropy_coeff: [[0, 0.005], [3_000_000, 0.0]]
    greedy_share: [[0, 0.0], [2_000_000, 0.0], [2_400_000, 0.5]]
    gamma: 0.99
    lambda: 0.95
    clip_param: 0.2
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 60_000
    callbacks:
      - soft-tree
      - leg
