docking-ppo:
  env: docking
  run: ArrayPPO
  stop:
    num_env_steps_sampled_lifetime: 200_000
  config:
    model_config:
      network: {type: mlp, hidden: [32, 32]}
    num_envs_per_env_runner: 64
    train_batch_size_per_learner: 4096
    minibatch_size: 1024
    num_epochs: 4
    lr: 3e-3
    gamma: 0.95
    entropy_coeff: 0.01
