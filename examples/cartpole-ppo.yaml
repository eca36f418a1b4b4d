# An experiment file in the format of Ray 2.9: rllib train file examples/cartpole-ppo.yaml
cartpole-ppo:
  env: CartPole-v1
  run: PPO
  stop:
    episode_reward_mean: 150
    timesteps_total: 100000
  config:
    framework: torch
    num_workers: 0
    num_envs_per_worker: 8
    train_batch_size: 2000
    sgd_minibatch_size: 250
    num_sgd_iter: 6
    lr: 3e-3
    vf_loss_coeff: 0.01
    model:
      fcnet_hiddens: [16]
      fcnet_activation: relu
