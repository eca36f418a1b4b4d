"""`no_cluster`, and the behavior of RLlib that makes it necessary."""

import pytest
import ray
from ray._private import auto_init_hook, ray_constants
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune.trainable import trainable

from rllib_configs import no_cluster
from rllib_configs.runtime.local import use_results_directory


def create_config():
    return (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=128, num_epochs=1)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("is_cluster_mode", "action"), [(True, "look up a route"), (False, "start")])
def test_rllib_uses_network_without_no_cluster(tmp_path, monkeypatch, is_cluster_mode, action):
    """If a case fails, the matching part of `no_cluster` is no longer needed."""
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", is_cluster_mode)
    with use_results_directory(tmp_path), pytest.raises(RuntimeError, match=f"Ray tried to {action}"):
        create_config().build_algo()


@pytest.mark.slow
def test_no_cluster_supports_algorithm_life_cycle(tmp_path):
    original_put = ray.put
    tmp_path.chmod(0o700)
    with no_cluster(tmp_path):
        algorithm = create_config().evaluation(evaluation_interval=1, evaluation_duration=2).build_algo()
        assert algorithm.train()["evaluation"]["env_runners"]["episode_return_mean"] > 5
        restored = type(algorithm).from_checkpoint(algorithm.save_to_path(tmp_path / "saved"))
        assert restored.train()["training_iteration"] == 2
    assert ray.put is original_put
    assert not ray.is_initialized()
    assert algorithm.logdir.startswith(str(tmp_path))
    assert tmp_path.stat().st_mode & 0o777 == 0o700


def test_no_cluster_blocks_may_exit_in_order_of_entry(tmp_path, monkeypatch):
    def get_ray_state():
        return ray.put, ray.get, auto_init_hook.enable_auto_connect, trainable.DEFAULT_STORAGE_PATH

    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    original_state = get_ray_state()
    first_block = no_cluster(tmp_path / "first")
    first_block.__enter__()
    with no_cluster(tmp_path / "second"):
        first_block.__exit__(None, None, None)
        assert auto_init_hook.enable_auto_connect is False
        assert ray.put(7) == 7
        assert str(tmp_path / "second") == trainable.DEFAULT_STORAGE_PATH
    assert get_ray_state() == original_state


@pytest.mark.slow
def test_local_run_uses_no_socket_or_home_directory(run_python, write_recipe, tmp_path):
    code = """
import socket, sys
def block_network(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        print("network access:", event, arguments)
        raise OSError("blocked by the test")
sys.addaudithook(block_network)
socket.socket.listen = lambda *_: print("listen was called")
import ray
ray.init = ray._private.services.node_ip_address_from_perspective = lambda *_, **__: sys.exit("Ray tried to start")
from rllib_configs.training import train
train(sys.argv[1])
"""
    (tmp_path / "home").mkdir()
    assert run_python(code, write_recipe("callbacks: [leg]"), HOME=str(tmp_path / "home")) == ""
    assert not (tmp_path / "home/ray_results").exists()
    assert len(list(tmp_path.glob("runs/quick-*/policy.safetensors"))) == 1
