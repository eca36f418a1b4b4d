"""The worker processes of `cavok compare-transfer`."""

import subprocess
import sys
import time

import psutil
import pytest

PARENT_CODE = """
import os
from rllib_configs.experiments.worker_pool import create_worker_pool
pool = create_worker_pool(1)
print(pool.submit(os.getpid).result(), flush=True)
input()
"""


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_comparison_worker_exits_when_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT_CODE], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    deadline = time.monotonic() + 20
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    has_survived = is_running(worker)
    if has_survived:
        worker.kill()
    assert not has_survived
