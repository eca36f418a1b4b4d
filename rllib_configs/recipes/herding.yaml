# Three dogs with one shared policy pen four groups of sheep on random layouts, by PPO on the array path.
herding:
  env: herding
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 2_000_000
  config:
    # The default reward favors the nearest groups, but the furthest one decides when an episode ends. Training
    # rewards the decrease of the remaining work instead. The saved policy is evaluated with the default reward.
    env_config: {shaping_reward: 0.15, progress_reward: 0.0, pen_reward: 0.5}
    evaluation_config:
      env_config: {shaping_reward: 0.0, progress_reward: 0.1, pen_reward: 2.0}
    model_config:
      network: {type: group-attention}
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 2048  # agent steps; three per environment step
    num_epochs: 1
    lr: [[0, 3.5e-3], [2_000_000, 0.0]]
    entropy_coeff: [[0, 0.005], [2_000_000, 0.001]]
    # A dog that always samples can learn to stay until another action is sampled, which evaluation never does.
    greedy_share: [[0, 0.0], [800_000, 0.0], [1_300_000, 0.4]]
    gamma: 0.99
    lambda: 0.95
    clip_param: 0.2
    vf_clip_param: 1000
    vf_loss_coeff: 0.5
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 50_000
