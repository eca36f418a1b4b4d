# A small network on scenario A, on the array path. A step is one step of one copy of the sector.
sector-a:
  env: sector
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 1_000_000
  config:
    # Under the task's own reward a conflict costs no more than a long near pass, and dithering is
    # almost free. Training weighs both more. The saved policy is scored by the task's own reward.
    env_config: {scenario: A, conflict_penalty: 3.0, speed_change_penalty: 0.01}
    evaluation_config:
      env_config: {conflict_penalty: 1.0, speed_change_penalty: 0.001}
    model_config:
      network: {type: pairwise}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 4096
    minibatch_size: 2048  # decisions; there are about 11 in a step
    num_epochs: 1
    lr: [[0, 3e-3], [1_000_000, 0.0]]
    entropy_coeff: [[0, 0.005], [1_000_000, 0.0]]
    greedy_share: [[0, 0.0], [400_000, 0.0], [600_000, 0.5]]
    gamma: 0.99
    lambda: 0.95
    clip_param: 0.2
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 40_000
    callbacks:
      - soft-tree: {depth: 3}
      - leg
