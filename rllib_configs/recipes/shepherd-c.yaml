# Double DQN with prioritized replay and the paper's 4-10-10-5 network, on scenario C. A step is one decision.
shepherd-c:
  env: shepherd
  run: ArrayDQN
  stop:
    # A small Q-network's success rate fluctuates, so training stops when an evaluation reaches the threshold.
    evaluation/env_runners/success: 0.9905  # over 99%
    num_env_steps_sampled_lifetime: 3_000_000
  config:
    # Under the default reward a shortcut outweighs an occasional collision, so training raises the penalty.
    env_config: {scenario: C, collision_penalty: 40}
    evaluation_interval: 1
    evaluation_duration: 1000
    evaluation_config:
      env_config: {collision_penalty: 10}
      metrics_num_episodes_for_smoothing: 1000
    model_config:
      network: {type: mlp, hidden: [10, 10]}
    num_envs_per_env_runner: 128
    min_sample_timesteps_per_iteration: 150_000
    replay_buffer_config: {capacity: 500_000, alpha: 0.5, beta: 1.0}
    train_batch_size_per_learner: 128
    training_intensity: 6.4  # transitions replayed per environment step
    double_q: true
    n_step: 5
    gamma: 0.99
    td_error_loss_fn: mse  # the Huber loss underweights the large errors of rare collisions
    tau: 0.02
    lr: [[0, 4e-3], [3_000_000, 0.0]]
    epsilon: [[0, 1.0], [600_000, 0.1]]
    callbacks:
      - soft-tree
      - leg
