"""Double DQN with prioritized replay on the array path."""
