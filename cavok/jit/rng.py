"""The SplitMix64 random number generator, with one 64-bit state for each sub-environment."""

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel


@jit_inline
def _mix_bits(word: np.uint64) -> np.uint64:
    """Apply the output function of SplitMix64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@jit_inline
def sample_bits(rng_states: np.ndarray, env_index: int) -> np.uint64:
    """Sample 64 random bits. Only compiled code may call this.

    Args:
        rng_states: uint64 `[envs]`. The entry at `env_index` is advanced.
        env_index: The sub-environment.
    """
    rng_states[env_index] += np.uint64(0x9E3779B97F4A7C15)
    return _mix_bits(rng_states[env_index])


@jit_inline
def sample_uniform(rng_states: np.ndarray, env_index: int) -> float:
    """Sample a number uniformly from [0, 1). Only compiled code may call this.

    Args:
        rng_states: uint64 `[envs]`. The entry at `env_index` is advanced.
        env_index: The sub-environment.
    """
    return float(sample_bits(rng_states, env_index) >> np.uint64(11)) * 2.0**-53


@jit_kernel
def sample_uniform_array(rng_states: np.ndarray, env_indices: np.ndarray, count: int) -> np.ndarray:
    """Sample numbers uniformly from [0, 1), for an environment that is written in NumPy.

    Args:
        rng_states: uint64 `[envs]`. The entries at `env_indices` are advanced.
        env_indices: Integers `[n]`: the sub-environments to sample for. They are not bounds-checked.
        count: The number of samples for each sub-environment.

    Returns:
        float64 `[n, count]`.
    """
    samples = np.empty((len(env_indices), count))
    for row in range(len(env_indices)):
        for column in range(count):
            samples[row, column] = sample_uniform(rng_states, env_indices[row])
    return samples


def create_rng_states(seed: int | None, first_index: int, count: int) -> np.ndarray:
    """Create the initial states of consecutive sub-environments. Each depends only on `seed` and its own index.

    Args:
        seed: The seed, or None for entropy from the operating system.
        first_index: The index of the first state.
        count: The number of states.

    Returns:
        uint64 `[count]`.
    """
    return np.random.PCG64(seed).advance(first_index).random_raw(count)
