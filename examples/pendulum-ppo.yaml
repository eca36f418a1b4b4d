# Continuous actions on the array path: cavok train examples/pendulum-ppo.yaml
pendulum-ppo:
  env: Pendulum-v1
  run: ArrayPPO
  stop: {num_env_steps_sampled_lifetime: 300_000}
  report_episodes: 100
  config:
    model_config: {network: {type: mlp, hidden: [64, 64]}}
    num_envs_per_env_runner: 16
    train_batch_size_per_learner: 2048
    minibatch_size: 256
    num_epochs: 8
    lr: [[0, 2e-3], [300_000, 0.0]]
    gamma: 0.9
    lambda: 0.95
    vf_clip_param: 1e4
    vf_loss_coeff: 0.01
    grad_clip: 1.0
    use_kl_loss: false
    min_sample_timesteps_per_iteration: 40_000
