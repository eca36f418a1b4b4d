import pytest

KERNEL_SOURCE = """
import constants
from cavok.jit import jit_kernel
from motion import move

@jit_kernel
def step(x):
    return move(x) + constants.OFFSET
"""
MOTION_SOURCE = """
from cavok.jit import jit_inline

@jit_inline
def move(x):
    return x * {factor}
"""
PROGRAM = "from stepping import step; print(step(1), sum(step.stats.cache_hits.values()))"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "source", "expected"),
    [
        ("motion.py", MOTION_SOURCE.format(factor=30), "130 0"),
        ("constants.py", "OFFSET = 5000", "5002 0"),
        ("unrelated.py", "", "102 1"),
    ],
    ids=["inlined function", "constant", "unrelated file"],
)
def test_kernel_cache_is_invalidated_by_dependencies_only(run_python, tmp_path, file_name, source, expected):
    (tmp_path / "stepping.py").write_text(KERNEL_SOURCE)
    (tmp_path / "motion.py").write_text(MOTION_SOURCE.format(factor=2))
    (tmp_path / "constants.py").write_text("OFFSET = 100")
    assert run_python(PROGRAM).strip() == "102 0"
    (tmp_path / file_name).write_text(source)
    assert run_python(PROGRAM).strip() == expected


@pytest.mark.slow
def test_kernel_cache_survives_renamed_argument_class(run_python, tmp_path):
    source = """
from collections import namedtuple
from cavok.jit import jit_kernel

{name} = namedtuple("{name}", "x")

@jit_kernel
def double(point):
    return 2 * point.x
"""
    for name in ("Point", "Position"):
        (tmp_path / "doubling.py").write_text(source.format(name=name))
        assert run_python(f"import doubling; print(doubling.double(doubling.{name}(3)))").strip() == "6"
