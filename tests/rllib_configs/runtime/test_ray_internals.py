"""Contract tests: each accessor must have its effect on the installed version of Ray, seen from outside."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from ray._private import auto_init_hook, node, ray_constants, services
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.utils.schedules.scheduler import Scheduler
from ray.train.torch import config as torch_backend
from ray.tune import register_env, registry

import rllib_configs
from rllib_configs import no_cluster
from rllib_configs.runtime import ray_internals


def create_config():
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).debugging(seed=11)
    config.training(train_batch_size_per_learner=16, minibatch_size=16, num_epochs=1)
    return config.rl_module(model_config={"fcnet_hiddens": [4]})


@pytest.fixture(scope="module")
def algorithm(tmp_path_factory):
    """Stock PPO with an observation filter. Each test must work in whatever state the others leave it."""
    with no_cluster(tmp_path_factory.mktemp("results")):
        config = create_config().env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter())
        yield config.build_algo()


@pytest.fixture
def reset_seeds(algorithm):
    """The seeds with which the local runner resets its environment during the test."""
    seeds = []
    reset = ray_internals.get_env_reset(algorithm.env_runner)

    def record_seed(*, seed=None, options=None):
        seeds.append(seed)
        return reset(seed=seed, options=options)

    ray_internals.set_env_reset(algorithm.env_runner, record_seed)
    yield seeds
    ray_internals.restore_env_reset(algorithm.env_runner)


def test_other_modules_import_no_private_ray_name():
    private_imports = []
    for path in Path(rllib_configs.__file__).parent.rglob("*.py"):
        for statement in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(statement, ast.ImportFrom) and path.name != "ray_internals.py":
                names = [f"{statement.module}.{alias.name}" for alias in statement.names]
                private_imports += [(path.name, name) for name in names if name.startswith("ray.") and "._" in name]
    assert private_imports == []


def test_disable_auto_connect_prevents_implicit_start(monkeypatch):
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    ray_internals.disable_auto_connect()
    auto_init_hook.auto_init_ray()
    assert not ray.is_initialized()


def test_suspend_auto_connect_prevents_implicit_start_within_block(monkeypatch):
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)
    with ray_internals.suspend_auto_connect():
        auto_init_hook.auto_init_ray()
    with pytest.raises(RuntimeError, match="Ray tried to start"):
        auto_init_hook.auto_init_ray()


def test_disable_outward_address_selects_loopback(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    with ray_internals.disable_outward_address():
        assert ray.util.get_node_ip_address() == "127.0.0.1"


def test_cluster_mode_variable_has_documented_name():
    assert ray_internals.CLUSTER_MODE_VARIABLE == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def test_disable_api_server_replaces_function_that_node_calls():
    assert "services.start_api_server(" in inspect.getsource(node.Node.start_api_server)
    with ray_internals.disable_api_server():
        assert services.start_api_server() == ("", None)


@pytest.mark.slow
def test_override_storage_path_moves_log_directory(tmp_path):
    with no_cluster(tmp_path / "unused"), ray_internals.override_storage_path(tmp_path / "logs"):
        assert Path(create_config().build_algo().logdir).parent == tmp_path / "logs"


@pytest.mark.slow
def test_keep_default_directory_permissions_prevents_chmod(tmp_path):
    tmp_path.chmod(0o700)
    with (
        no_cluster(),
        ray_internals.override_storage_path(tmp_path),
        ray_internals.keep_default_directory_permissions(),
    ):
        create_config().build_algo()
    assert tmp_path.stat().st_mode & 0o777 == 0o700


def test_setup_process_group_passes_init_method_to_torch(monkeypatch):
    torch_options = {}
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda **options: torch_options.update(options))
    ray_internals.setup_process_group(backend="gloo", world_rank=0, world_size=1, init_method="file:///store")
    assert torch_options["init_method"] == "file:///store"


def test_override_process_group_setup_replaces_function_that_backend_calls():
    assert "_setup_torch_process_group" in inspect.getsource(torch_backend._TorchBackend.on_start)
    with ray_internals.override_process_group_setup(print):
        assert torch_backend._setup_torch_process_group is print


def test_is_env_registered_finds_registered_name(monkeypatch):
    monkeypatch.setattr(registry._global_registry, "_to_flush", {})
    assert not ray_internals.is_env_registered("contract-test")
    register_env("contract-test", print)
    assert ray_internals.is_env_registered("contract-test")


@pytest.mark.parametrize(
    ("accessor", "keyword"),
    [
        (ray_internals.has_custom_env_to_module_connector, "env_to_module_connector"),
        (ray_internals.has_custom_module_to_env_connector, "module_to_env_connector"),
    ],
)
def test_connector_accessor_detects_custom_connector(accessor, keyword):
    assert not accessor(PPOConfig())
    assert accessor(PPOConfig().env_runners(**{keyword: print}))


def test_get_explicit_learner_batch_size_ignores_derived_value():
    assert ray_internals.get_explicit_learner_batch_size(PPOConfig().training(train_batch_size=64)) is None
    assert ray_internals.get_explicit_learner_batch_size(create_config()) == 16


def test_get_explicit_module_spec_ignores_default():
    spec = RLModuleSpec()
    assert ray_internals.get_explicit_module_spec(PPOConfig()) is None
    assert ray_internals.get_explicit_module_spec(PPOConfig().rl_module(rl_module_spec=spec)) is spec


def test_get_explicit_model_config_omits_automatic_entries():
    assert ray_internals.get_explicit_model_config(create_config()) == {"fcnet_hiddens": [4]}


def test_get_auto_included_model_config_completes_model_config():
    config = create_config()
    assert ray_internals.get_auto_included_model_config(config) | {"fcnet_hiddens": [4]} == config.model_config


def test_translate_config_key_returns_attribute_name():
    assert ray_internals.translate_config_key(PPOConfig(), "lambda") == "lambda_"


def test_set_scheduler_value_lasts_until_update():
    scheduler = Scheduler([[0, 1.0], [10, 0.0]])
    ray_internals.set_scheduler_value(scheduler, 0.25)
    assert scheduler.get_current_value() == 0.25
    scheduler.update(5)
    assert scheduler.get_current_value() == 0.5


def test_set_scheduler_value_leaves_constant_unchanged():
    scheduler = Scheduler(0.5)
    ray_internals.set_scheduler_value(scheduler, 0.25)
    assert scheduler.get_current_value() == 0.5


def test_get_agent_to_module_mapping_returns_cache():
    episode = MultiAgentEpisode(agent_to_module_mapping_fn=lambda *_: "computed")
    ray_internals.get_agent_to_module_mapping(episode)["agent"] = "cached"
    assert episode.module_for("agent") == "cached"


@pytest.mark.slow
def test_training_time_accessors_match_result(algorithm):
    ray_internals.set_training_time_s(algorithm, 1000.0)
    result = algorithm.train()
    assert result["time_total_s"] > 1000
    assert ray_internals.get_training_time_s(algorithm) == result["time_total_s"]


@pytest.mark.slow
def test_set_log_directory_changes_logdir(algorithm, tmp_path):
    ray_internals.set_log_directory(algorithm, tmp_path)
    assert Path(algorithm.logdir) == tmp_path


@pytest.mark.slow
def test_add_state_entry_survives_checkpoint(algorithm, tmp_path):
    restored_entries = []
    ray_internals.add_state_entry(algorithm, "entry", lambda: 7, restored_entries.append)
    algorithm.restore_from_path(algorithm.save_to_path(tmp_path))
    assert restored_entries == [7]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("components", "not_components", "expected"),
    [(None, None, True), ("a", None, True), ("b", None, False), (None, "a", False)],
)
def test_is_component_requested_applies_both_lists(algorithm, components, not_components, expected):
    assert ray_internals.is_component_requested(algorithm, "a", components, not_components) is expected


@pytest.mark.slow
def test_increment_weights_seq_no_changes_learner_state(algorithm):
    learner = algorithm.learner_group._learner
    previous_version = learner.get_state()["weights_seq_no"]
    ray_internals.increment_weights_seq_no(learner)
    assert learner.get_state()["weights_seq_no"] == previous_version + 1


@pytest.mark.slow
def test_run_forward_train_matches_forward_train(algorithm):
    module = algorithm.learner_group._learner.module["default_policy"]
    batch = {"obs": torch.ones(2, 4)}
    torch.testing.assert_close(ray_internals.run_forward_train(module, batch), module.forward_train(batch))


@pytest.mark.slow
def test_runner_seed_accessors_control_reset(algorithm, reset_seeds):
    assert ray_internals.get_runner_seed(algorithm.env_runner) == 11
    # RLlib passes the seed only to a reset that follows a complete episode.
    algorithm.env_runner.sample(num_episodes=1)
    ray_internals.set_runner_seed(algorithm.env_runner, 12)
    algorithm.env_runner.sample(num_episodes=1)
    ray_internals.set_runner_seed(algorithm.env_runner, 11)
    assert reset_seeds[-1] == 12


@pytest.mark.slow
def test_restore_env_reset_removes_replacement(algorithm, reset_seeds):
    ray_internals.restore_env_reset(algorithm.env_runner)
    algorithm.env_runner.sample(num_episodes=1)
    assert reset_seeds == []


@pytest.mark.slow
def test_get_ongoing_episode_returns_unfinished_episode(no_cluster_context):
    config = rllib_configs.use_environment(create_config(), "sector", aircraft=2)
    env_runner = config.build_algo().env_runner
    [chunk] = env_runner.sample(num_timesteps=2)
    assert ray_internals.get_ongoing_episode(env_runner, 0).id_ == chunk.id_


@pytest.mark.slow
def test_freeze_observation_filters_stops_updates(algorithm):
    def sample_filter_state():
        algorithm.env_runner.sample(num_timesteps=4)
        return algorithm.env_runner.get_state()["env_to_module_connector"]

    assert repr(sample_filter_state()) != repr(sample_filter_state())
    ray_internals.freeze_observation_filters(algorithm.env_runner)
    np.testing.assert_equal(sample_filter_state(), sample_filter_state())
