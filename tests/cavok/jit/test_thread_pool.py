"""Multithreaded stepping in child processes."""

import multiprocessing

import pytest

from cavok.utils import plugins
from sepenv import sector_v0

pytestmark = pytest.mark.slow

WORKER_SOURCE = """
import multiprocessing, sys
import numpy as np
import cavok

def run_steps(env):
    steps = [env.step(np.ones(env.action_shape, int)) for _ in range(10)]
    return np.array([step.observations for step in steps])

def send_observations(envs, connection):
    connection.send([run_steps(env) for env in envs])

if __name__ == "__main__":
    envs = [cavok.Task(name).batch(4, threads=2) for name in sys.argv[1:]]
    for env in envs:
        env.reset(seed=1)
        run_steps(env)
    worker_results = []
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        context = multiprocessing.get_context(method)
        parent_connection, child_connection = context.Pipe()
        context.Process(target=send_observations, args=(envs, child_connection), daemon=True).start()
        child_connection.close()
        assert parent_connection.poll(200), f"the {method} worker timed out"
        worker_results.append(parent_connection.recv())
    expected = [run_steps(env) for env in envs]
    print({np.array_equal(*pair) for results in worker_results for pair in zip(results, expected)})
"""


def run_threaded_steps():
    env = sector_v0.batch_env(8, threads=2)
    step = env.reset(seed=7)
    results = []
    for step_index in range(20):
        step = env.step((step.agent_ids + step_index // 9) % 3)
        arrays = (
            step.observations, step.active, step.agent_ids, step.rewards, step.terminated, step.truncated,
            step.final_observations, step.outcomes, step.episode_done, step.episode_metrics,
        )  # fmt: skip
        results.append([array.tobytes() for array in arrays])
    return results


@pytest.mark.filterwarnings("ignore:.*fork")
def test_thread_pool_works_after_fork():
    expected = run_threaded_steps()

    def check_steps():
        assert run_threaded_steps() == expected

    process = multiprocessing.get_context("fork").Process(target=check_steps, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_workers_continue_a_multithreaded_batch_identically(run_python, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER_SOURCE)
    env_names = sorted(plugins.get_entry_points("environments"))
    assert run_python("import runpy; runpy.run_path('worker.py', run_name='__main__')", *env_names) == "{True}\n"
