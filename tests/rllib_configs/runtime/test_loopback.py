"""The Ray instance that cavok starts."""

import ipaddress
import json
import os
from unittest.mock import Mock

import pytest
import ray
from ray._private import auto_init_hook, ray_constants, services
from ray.rllib.algorithms.ppo import PPOConfig
from ray.train.torch import config as torch_backend

from rllib_configs.runtime.cluster import Cluster

LISTENER_RECORDER = """
import json, ray, psutil
from ray.rllib.callbacks.callbacks import RLlibCallback

class RecordListeners(RLlibCallback):
    def on_train_result(self, **_):
        test_process = psutil.Process({test_pid})
        processes = [test_process, *test_process.children(recursive=True)]
        pids = {{process.pid for process in processes}}
        sockets = [item for item in psutil.net_connections("tcp") if item.pid in pids and item.status == "LISTEN"]
        commands = [" ".join(process.cmdline()) for process in processes if process.status() != "zombie"]
        with open({output_path!r}, "w") as file:
            json.dump({{"addresses": [item.laddr.ip for item in sockets], "commands": commands}}, file)
"""


@pytest.fixture
def init_call(monkeypatch):
    """Replace `ray.init` with a mock, under Ray's Linux defaults. Returns what the mock observed."""
    observed = {}

    def record_init(*args, **kwargs):
        observed.update(args=args, kwargs=kwargs, environment=dict(os.environ))
        observed["uses_outward_address"] = ray_constants.ENABLE_RAY_CLUSTER
        observed["start_api_server"] = services.start_api_server

    monkeypatch.setattr(ray, "init", record_init)
    monkeypatch.setattr(ray, "shutdown", Mock())
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 8})
    monkeypatch.setattr(services, "start_api_server", Mock())
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    return observed


def test_local_ray_uses_loopback_address_in_all_processes(init_call):
    with Cluster().connect([{"CPU": 1}]):
        assert init_call["args"] == ("local",)
        assert init_call["uses_outward_address"] is False
        assert init_call["environment"]["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "1"


def test_local_ray_disables_metadata_and_usage_requests(init_call):
    with Cluster().connect([{"CPU": 1}]):
        assert init_call["start_api_server"]() == ("", None)
    services.start_api_server.assert_not_called()
    assert init_call["environment"]["RAY_USAGE_STATS_ENABLED"] == "0"
    assert init_call["kwargs"]["resources"] == {"TPU": 0}


def test_ray_does_not_restart_after_shutdown(init_call):
    with Cluster().connect([{"CPU": 1}]):
        init_call.clear()
    auto_init_hook.auto_init_ray()
    assert not init_call


def test_ray_address_keeps_outward_address(init_call):
    with Cluster("auto").connect([{"CPU": 1}]):
        assert init_call["args"] == ("auto",)
        assert init_call["uses_outward_address"] is True


@pytest.mark.parametrize(("node_address", "is_replaced"), [("127.0.0.1", True), ("192.0.2.1", False)])
def test_process_group_setup_is_replaced_only_on_loopback(init_call, monkeypatch, tmp_path, node_address, is_replaced):
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: node_address)
    original_setup = torch_backend._setup_torch_process_group
    with Cluster("auto").prepare_runtime(PPOConfig().learners(num_learners=1), tmp_path):
        assert (torch_backend._setup_torch_process_group is not original_setup) == is_replaced


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("sweep_line", ["", "lr: {grid_search: [0.001]}"], ids=["run", "sweep"])
def test_local_ray_listens_on_loopback_only(run_cli, write_recipe, tmp_path, monkeypatch, sweep_line):
    output_path = tmp_path / "listeners.json"
    (tmp_path / "recorder.py").write_text(LISTENER_RECORDER.format(test_pid=os.getpid(), output_path=str(output_path)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    path = write_recipe("num_env_runners: 1", "num_learners: 1", "callbacks: ['recorder:RecordListeners']", sweep_line)
    run_cli("train", path, "--stop", "{training_iteration: 1}")
    observed = json.loads(output_path.read_text())
    # At least the GCS, the raylet, the driver, a runner and a learner.
    assert len(observed["addresses"]) >= 5
    assert [address for address in observed["addresses"] if not ipaddress.ip_address(address).is_loopback] == []
    assert [line for line in observed["commands"] if "dashboard/dashboard.py" in line] == []
