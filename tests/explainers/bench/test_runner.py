"""The Python entry point of the benchmark, and the lifetime of its worker processes."""

import os
import signal
import subprocess
import sys
import time

import pytest

from explainers import bench

pytestmark = pytest.mark.slow

EXPLAINER_MODULE = """
import sys, time

def sleep_forever(policy, decisions):
    print("explainer started", file=sys.stderr, flush=True)
    time.sleep(120)
"""
SUITE_YAML = """
name: small
seed: 0
attribution:
  small: {description: Small., pilot: shepherd-c, episodes: 1, decisions: 5, k: 1}
"""


def test_run_treats_function_with_teacher_parameter_as_surrogate():
    def wrap_teacher(teacher, experience):
        return lambda observations: teacher(observations)

    rows = bench.run([wrap_teacher], tasks=["shepherd-imitation"]).to_dict()["rows"]
    means = {(row["explainer"], row["metric"]): row["mean"] for row in rows}
    assert means["wrap_teacher", "flown"] == means["teacher", "flown"]
    assert means["wrap_teacher", "queries"] > 10_000


@pytest.fixture
def running_bench(tmp_path):
    (tmp_path / "sleeper.py").write_text(EXPLAINER_MODULE)
    (tmp_path / "small.yaml").write_text(SUITE_YAML)
    arguments = ["bench", "--suite", "small.yaml", "--explainer", "sleeper:sleep_forever", "--jobs", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "cavok", *arguments, "--out", "results"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test runner in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line == "explainer started\n" for line in process.stderr)
        yield process
        process.kill()


def test_bench_exits_silently_on_ctrl_c(running_bench, tmp_path):
    os.killpg(running_bench.pid, signal.SIGINT)
    assert "Traceback" not in running_bench.stderr.read()
    assert running_bench.wait() == 130
    assert not (tmp_path / "results").exists()


def test_worker_exits_when_bench_is_killed(running_bench):
    running_bench.kill()
    start_time = time.monotonic()
    # The worker shares this pipe, so it reaches its end only when the worker has exited.
    running_bench.stderr.read()
    assert time.monotonic() - start_time < 30
