"""PPO and DQN on the array path: RLlib algorithms that sample a `BatchEnv` into arrays, without episode objects."""
