"""The wall-clock time of commands, from the start of a new process to its exit."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.timing import Row

_FIRST_STEP_CODE = (
    "from {} import {} as task; env = task.parallel_env(); env.reset(0); "
    "env.step({{agent: env.action_space(agent).sample() for agent in env.agents}})"
)
_ENV_MODULES = {"sepenv": "sector_v0", "shepherd_env": "shepherd_v0", "flight_env": "flight_v0"}
_COMMANDS = (
    "list",
    "scenario show joliet",
    "evaluate right-of-way --scenario B",
    "evaluate sector-b",
    "evaluate shepherd-c",
    "evaluate flight-clone --episodes 10",
    "record sector-a --episodes 10 --out trace.parquet",
    "explain sector-a --at 0:120:aircraft_9",
    "explain sector-a",
    "distil sector-a --aim fly --out tree.safetensors",
    "rules shepherd-b",
    "fuse shepherd-a shepherd-b --scenario C",
    "clone pilot --out clone.json",
)


def _measure_duration_s(*python_arguments: str, run_count: int = 1, use_empty_cache: bool = False) -> float:
    """Return the median duration of a Python process, optionally with an empty cache of compiled kernels."""
    durations_s = []
    for _ in range(run_count):
        with tempfile.TemporaryDirectory() as directory:
            variables = os.environ | ({"NUMBA_CACHE_DIR": directory} if use_empty_cache else {})
            start_time = time.perf_counter()
            subprocess.run(
                [sys.executable, *python_arguments], cwd=directory, env=variables, check=True, capture_output=True
            )
            durations_s.append(time.perf_counter() - start_time)
    return statistics.median(durations_s)


def run_benchmark() -> Iterator[Row]:
    """Yield the duration of each command, and of each environment's first step."""
    yield Row("`cavok --help`", _measure_duration_s("-m", "cavok", "--help", run_count=5), "s")
    for package, module in _ENV_MODULES.items():
        code = _FIRST_STEP_CODE.format(package, module)
        yield Row(f"`{module}`, import to first step", _measure_duration_s("-c", code, run_count=5), "s")
        cold_duration_s = _measure_duration_s("-c", code, use_empty_cache=True)
        yield Row(f"`{module}`, the same with nothing compiled yet", cold_duration_s, "s")
    for command in _COMMANDS:
        yield Row(f"`cavok {command}`", _measure_duration_s("-m", "cavok", *command.split()), "s")
