# One policy for any sector. Each copy has random routes of its own, and the network ignores route numbers.
sector-any:
  env: sector
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 5_000_000
  config:
    # Under the task's own reward a conflict costs no more than a long near pass, and dithering is
    # almost free. Training weighs both more. The saved policy is scored by the task's own reward.
    env_config: {scenario: random, conflict_penalty: 3.0, speed_change_penalty: 0.005}
    evaluation_config:
      env_config: {conflict_penalty: 1.0, speed_change_penalty: 0.001}
    model_config:
      network: {type: pairwise, routes: false}
    num_envs_per_env_runner: 512
    train_batch_size_per_learner: 12288
    minibatch_size: 2048  # decisions; there are about 11 in a step
    num_epochs: 1
    lr: [[0, 3e-3], [5_000_000, 0.0]]
    entropy_coeff: [[0, 0.005], [5_000_000, 0.0]]
    greedy_share: [[0, 0.0], [3_000_000, 0.0], [3_600_000, 0.5]]
    gamma: 0.99
    lambda: 0.95
    clip_param: 0.2
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 80_000
    callbacks:
      - soft-tree: {depth: 5}
      - leg
