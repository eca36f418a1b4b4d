# Fuses shepherd-b's rules into shepherd-a where they score higher in scenario C, then retrains with PoWSA.
shepherd-fusion:
  env: shepherd
  run: ArrayDQN
  stop:
    explainers/fusion/spent: 1
  config:
    # Under the default reward a shortcut outweighs a 5% collision rate, so training raises the penalty.
    env_config: {scenario: C, collision_penalty: 40}
    callbacks:
      - fusion:
          receiver: builtin:shepherd-a
          senders: ["builtin:shepherd-b"]
          conversion: type-2
          budget: 3000  # total episodes, including 600 for the periodic evaluations
          episodes: 120  # for the assessment of the source policies
          exploring_kappa: 2
    replay_buffer_config: {type: rllib_configs.powsa.PoWSABuffer, capacity: 500_000, alpha: 0.5, beta: 1.0, kappa: 4}
    num_envs_per_env_runner: 64
    min_sample_timesteps_per_iteration: 4096
    train_batch_size_per_learner: 128
    n_step: 10
    gamma: 0.995
    td_error_loss_fn: mse
    tau: 0.02
    lr: 1e-3
    epsilon_by: episodes
    epsilon: [[0, 0.2], [500, 0.02]]
