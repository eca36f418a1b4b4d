# Two learning rates, each with two seeds. This starts Ray: rllib train file examples/sweep.yaml
sweep:
  env: shepherd
  run: ArrayDQN
  num_samples: 2
  report_episodes: 0
  stop:
    num_env_steps_sampled_lifetime: 1_000_000
  config:
    model_config:
      network: {type: mlp, hidden: [10, 10]}
    n_step: 5
    lr: {grid_search: [1e-3, 4e-3]}
