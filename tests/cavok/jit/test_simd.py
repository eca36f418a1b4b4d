"""The SIMD operations, against NumPy."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

from cavok.jit.simd import (
    TAG_MASK,
    any_set,
    broadcast_f64,
    clear_first_set,
    embed_tag,
    exp_negative,
    find_first_set,
    load,
    mask_first_lanes,
    maximum,
    minimum,
    normalize,
    reduce_max,
    reduce_sum,
    store,
    where,
)

pytestmark = pytest.mark.slow


@numba.njit
def run_float32_operations(x_row, y_row, out):
    # The offset of 1 makes the load unaligned.
    x = load(x_row, 1)
    y = load(y_row, 0)
    store(out[0], 0, (2 - x) * y / (x + 0.5))
    store(out[1], 0, where((x < y) & mask_first_lanes(11), maximum(x, 3), -1))
    store(out[2], 0, exp_negative(x * 4))
    store(out[3], 0, normalize(x, y)[1])
    return reduce_sum(x), reduce_max(y), (any_set(x > 9.5), any_set(x > 10))


@numba.njit
def run_float64_operations(row, out):
    x = load(row, 0)
    store(out[0], 0, where((x <= row[3]) | (x == row[5]), minimum(x, 0.5), broadcast_f64(0.1)))
    store(out[1], 0, embed_tag(x, 77))
    mask = (x >= row[3]) & (x != row[5])
    return find_first_set(mask), find_first_set(clear_first_set(mask))


@pytest.fixture(scope="module")
def float32():
    x_row, y_row = np.random.default_rng(0).uniform(0, 9, (2, 17)).astype(np.float32)
    # Lane 0 is a zero vector, and lane 15 alone exceeds 9.5.
    x_row[1] = y_row[0] = 0
    x_row[16] = 10
    out = np.zeros((4, 16), np.float32)
    x_sum, y_max, any_flags = run_float32_operations(x_row, y_row, out)
    return SimpleNamespace(x=x_row[1:], y=y_row[:16], out=out, x_sum=x_sum, y_max=y_max, any_flags=any_flags)


@pytest.fixture(scope="module")
def float64():
    x = np.random.default_rng(0).random(16)
    out = np.zeros((2, 16))
    return SimpleNamespace(x=x, out=out, first_indices=list(run_float64_operations(x, out)))


def test_reduce_sum_matches_numpy(float32):
    assert float32.x_sum == pytest.approx(float32.x.sum())


def test_reduce_max_matches_numpy(float32):
    assert float32.y_max == float32.y.max()


def test_any_set_detects_one_lane(float32):
    assert float32.any_flags == (True, False)


def test_arithmetic_matches_numpy(float32):
    assert float32.out[0] == pytest.approx((2 - float32.x) * float32.y / (float32.x + 0.5))


def test_where_matches_numpy_in_float32(float32):
    mask = (float32.x < float32.y) & (np.arange(16) < 11)
    assert float32.out[1].tolist() == np.where(mask, np.maximum(float32.x, 3), -1).tolist()


def test_exp_negative_matches_numpy(float32):
    assert float32.out[2] == pytest.approx(np.exp(-4.0 * float32.x), rel=1e-5, abs=0)


def test_normalize_matches_numpy(float32):
    lengths = np.hypot(float32.x, float32.y)
    assert float32.out[3] == pytest.approx([0, *(float32.y[1:] / lengths[1:])])


def test_find_first_set_iterates_over_mask(float64):
    x = float64.x
    assert float64.first_indices == np.flatnonzero((x >= x[3]) & (x != x[5]))[:2].tolist()


def test_where_matches_numpy_in_float64(float64):
    x = float64.x
    assert float64.out[0].tolist() == np.where((x <= x[3]) | (x == x[5]), np.minimum(x, 0.5), 0.1).tolist()


def test_embed_tag_changes_only_the_lowest_bits(float64):
    assert float64.out[1] == pytest.approx(float64.x, rel=1e-10)
    assert set(float64.out[1].view(np.int64) & TAG_MASK) == {77}


@pytest.mark.parametrize("dtypes", [("i4", "f4"), ("f4", "f8"), ("f8", "f8")])
def test_unsupported_dtypes_do_not_compile(dtypes):
    kernel = numba.njit(lambda a, b: reduce_sum(load(a, 0) + load(b, 0)))
    with pytest.raises(numba.TypingError):
        kernel(*(np.zeros(16, dtype) for dtype in dtypes))
