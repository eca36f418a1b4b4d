"""The DQN update of small ReLU networks as one numba kernel, which avoids the per-call overhead of torch."""
