# RLlib's stock PPO, env runner and learner on scenario A, as a template for any stock algorithm. It samples
# much more slowly than sector-a, so it stops well before reaching the same score.
sector-a-stock:
  env: sector
  run: PPO
  stop:
    num_env_steps_sampled_lifetime: 120_000
  config:
    env_config: {scenario: A, conflict_penalty: 3.0, speed_change_penalty: 0.005}
    evaluation_config:
      env_config: {conflict_penalty: 1.0, speed_change_penalty: 0.001}
    model_config:
      network: {type: pairwise}
    num_envs_per_env_runner: 4
    train_batch_size_per_learner: 2048
    minibatch_size: 1024
    num_epochs: 2
    lr: [[0, 3e-3], [120_000, 0.0]]
    entropy_coeff: 0.002
    gamma: 0.99
    lambda: 0.95
    clip_param: 0.2
    grad_clip: 1.0
    use_kl_loss: false
    callbacks:
      - soft-tree
      - leg
