# Three dogs with one shared policy drive 100 sheep on scenario C, by PPO on the array path.
shepherd-three-dogs:
  env: shepherd
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 2_000_000
  config:
    # A dog drives 100 sheep from 14.8 m, which is beyond the default 14 m at which a sheep reacts to it.
    env_config: {scenario: C, dogs: 3, sheep: 100, dog_range_m: 20, collected_radius_m: null, collision_penalty: 20}
    evaluation_config:
      env_config: {collision_penalty: 10}
    model_config:
      network: {type: mlp, hidden: [32, 32]}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 8192
    minibatch_size: 2048  # agent steps; three per environment step
    num_epochs: 2
    lr: [[0, 5e-3], [2_000_000, 0.0]]
    entropy_coeff: [[0, 0.01], [2_000_000, 0.0]]
    greedy_share: [[0, 0.0], [1_000_000, 0.0], [1_400_000, 0.5]]
    gamma: 0.995
    lambda: 0.95
    clip_param: 0.2
    vf_clip_param: 1000
    vf_loss_coeff: 0.02
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 100_000
    callbacks:
      - soft-tree
      - leg
