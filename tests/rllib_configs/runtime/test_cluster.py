"""Training with remote runners, in a Ray instance on this machine and in a cluster of two nodes."""

import csv
import json
import os

import pytest
import ray
from ray.cluster_utils import Cluster
from ray.experimental.internal_kv import _internal_kv_reset

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

CALLBACK_MODULE = """
import json, os, ray, signal, time
from ray.rllib.callbacks.callbacks import RLlibCallback

def sum_weights(module):
    return sum(parameter.double().sum().item() for parameter in module["shared"].network.parameters())

class CompareWeights(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **_):
        group = algorithm.env_runner_group
        [result["runner_weights"]] = group.foreach_env_runner(
            lambda runner: sum_weights(runner.module), local_env_runner=False
        )
        result["learner_weights"] = sum_weights(algorithm.learner_group._learner.module)

def describe_runner(runner):
    node_id = ray.get_runtime_context().get_node_id()
    return {"pid": os.getpid(), "node_id": node_id, "weights_version": runner.get_state()["weights_seq_no"]}

class KillRunner(RLlibCallback):
    def on_train_result(self, *, algorithm, **_):
        runners = algorithm.env_runner_group.foreach_env_runner(describe_runner, local_env_runner=False)
        with open("runners.jsonl", "a") as file:
            print(json.dumps(runners), file=file)
        if algorithm.iteration == 2:
            os.kill(runners[0]["pid"], signal.SIGKILL)
        if algorithm.iteration > 2 and len(runners) < 2:
            # Otherwise this short run would end before the new process has started.
            time.sleep(2)
"""


@pytest.fixture
def callback_module(tmp_path, monkeypatch):
    """Make `CALLBACK_MODULE` importable as `cluster_callbacks` in Ray's workers."""
    (tmp_path / "cluster_callbacks.py").write_text(CALLBACK_MODULE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.fixture
def cluster_address(callback_module):
    """A cluster of two nodes, each with the resources for one runner."""
    node_options = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node_options | {"include_dashboard": False})
    try:
        cluster.add_node(**node_options)
        # A user's process has no client for the cluster. With one, Tune's registry would connect implicitly.
        _internal_kv_reset()
        yield cluster.address
    finally:
        cluster.shutdown()


def test_remote_runner_receives_learner_weights(run_cli, write_recipe, callback_module, tmp_path):
    callbacks = "[{soft-tree: {rounds: 0, episodes: 2, updates: 20}}, 'cluster_callbacks:CompareWeights']"
    run_cli("train", write_recipe("num_env_runners: 1", f"callbacks: {callbacks}"), "--out", "run")
    with (tmp_path / "run/progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    learner_weights = [float(row["learner_weights"]) for row in rows]
    assert len(set(learner_weights)) == 3
    assert [float(row["runner_weights"]) for row in rows] == pytest.approx(learner_weights, rel=1e-12)
    assert rows[-1]["fault_tolerance/num_healthy_workers"] == "1"
    assert rows[-1]["num_env_steps_sampled_lifetime"] == "3072"
    assert rows[0]["explainers/soft-tree/fidelity"]
    assert not ray.is_initialized()


def test_training_on_two_nodes_survives_killed_runner(run_cli, cluster_address, tmp_path):
    config = {
        "callbacks": ["cluster_callbacks:KillRunner", {"soft-tree": {"rounds": 0}}],
        "delay_between_env_runner_restarts_s": 0,
    }
    flags = ("--env-runners", 2, "--ray-address", cluster_address, "--config", json.dumps(config))
    result = run_cli("train", "sector-a", *flags, "--stop", "{training_iteration: 20}", "--out", "run", "--json")
    runners_by_iteration = [json.loads(line) for line in (tmp_path / "runners.jsonl").read_text().splitlines()]
    killed_runner, other_runner = runners_by_iteration[1]
    replacement_runner, surviving_runner = runners_by_iteration[-1]
    assert killed_runner["node_id"] != other_runner["node_id"]
    assert replacement_runner["pid"] != killed_runner["pid"]
    assert surviving_runner["pid"] == other_runner["pid"]
    assert replacement_runner["weights_version"] == surviving_runner["weights_version"]
    assert replacement_runner["weights_version"] > killed_runner["weights_version"]
    scores = json.loads(result.stdout)["scores"]
    assert scores["policy"]["metrics"]["exited"]["low"] > scores["hold"]["metrics"]["exited"]["high"]
    assert not ray.is_initialized()
