import pytest

from cavok.env.spaces import get_control_slices


@pytest.mark.parametrize(
    ("action_sizes", "expected"), [([3], [slice(0, 3)]), ([3, 2, 4], [slice(0, 3), slice(3, 5), slice(5, 9)])]
)
def test_control_slices_are_consecutive(action_sizes, expected):
    assert get_control_slices(action_sizes) == expected
