import numpy as np

from cavok.jit.rng import create_rng_states, sample_uniform_array


def test_sample_uniform_array_matches_splitmix64():
    # The first two outputs of the reference implementation, from the state 0.
    expected = [(word >> 11) * 2.0**-53 for word in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4)]
    assert sample_uniform_array(np.zeros(1, np.uint64), np.array([0]), 2).tolist() == [expected]


def test_sample_uniform_array_advances_only_the_selected_states():
    rng_states = create_rng_states(0, 0, 3)
    sample_uniform_array(rng_states, np.array([1]), 2)
    assert (rng_states != create_rng_states(0, 0, 3)).tolist() == [False, True, False]
