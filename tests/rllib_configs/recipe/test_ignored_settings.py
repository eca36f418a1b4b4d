"""Settings with no effect: rejected in new recipes, and noted in stored ones."""

from pathlib import Path

import pytest

from cavok import CavokError
from cavok.utils.yaml_io import format_yaml
from rllib_configs.recipe.loading import load_recipe, make_recipe
from tests.rllib_configs.recipe_helpers import TINY_MODEL, TINY_PPO, create_experiment, write_script


@pytest.mark.parametrize(
    ("run", "config", "name"),
    [
        ("DQN", {"noisy": True}, "noisy"),
        ("DQN", {"adam_epsilon": 0.1}, "adam_epsilon"),
        ("DQN", {"num_atoms": 3, "v_min": -1}, "v_min"),
        ("DQN", {"num_sgd_iter": 3}, "num_epochs"),
        ("DQN", {"model": {"vf_share_layers": False}}, "model_config.vf_share_layers"),
        ("DQN", {"replay_buffer_config": {"type": "EpisodeReplayBuffer", "alpha": 0.5}}, "replay_buffer_config.alpha"),
        ("SAC", {"optimization": {"momentum": 0.02}}, "optimization"),
        ("SAC", {"q_model_config": TINY_MODEL}, "q_model_config"),
        ("SAC", {"policy_model_config": TINY_MODEL}, "policy_model_config"),
        ("PPO", {"use_gae": False, "batch_mode": "complete_episodes"}, "use_gae"),
        ("PPO", {"clip_rewards": True}, "clip_rewards"),
        ("PPO", {"multiagent": {"policies": ["a", "b"]}}, "multiagent"),
        ("PPO", {"evaluation_config": {"lr": 0.1}}, "evaluation_config.lr"),
        ("PPO", {"algorithm_config_overrides_per_module": {"default_policy": {"num_epochs": 2}}}, "policy.num_epochs"),
        ("PPO", {"algorithm_config_overrides_per_module": {"other": {"lr": 0.1}}}, "per_module.other"),
        ("IMPALA", {"opt_type": "rmsprop"}, "opt_type"),
        ("IMPALA", {"opt_type": "rmsprop", "momentum": 0.9}, "momentum"),
        ("IMPALA", {"opt_type": "rmsprop", "decay": 0.5}, "decay"),
        ("APPO", {"vtrace": False}, "vtrace"),
        ("APPO", {"target_worker_clipping": 1.0}, "target_worker_clipping"),
    ],
)
def test_recipe_rejects_ignored_setting_by_name(run, config, name):
    with pytest.raises(CavokError, match=f"{name} would have no effect in {run}"):
        make_recipe(create_experiment(run, config))


@pytest.mark.parametrize("run", ["PPO", "DQN", "SAC", "IMPALA", "APPO", "ArrayPPO", "ArrayDQN"])
def test_recipe_accepts_ignored_setting_at_default_value(run):
    recipe = make_recipe(create_experiment(run, {"clip_rewards": False, "exploration_config": {}}))
    assert recipe.notes == ()


def test_recipe_names_all_ignored_settings_at_once():
    with pytest.raises(CavokError, match=r"noisy would .* sigma0 would"):
        make_recipe(create_experiment("DQN", {"noisy": True, "sigma0": 0.1}))


@pytest.mark.parametrize(
    ("algorithm", "calls", "name"),
    [
        ("PPO", ".environment(clip_rewards=True)", "clip_rewards"),
        ("PPO", ".rl_module(model_config={'post_fcnet_hiddens': [4]})", "model_config.post_fcnet_hiddens"),
        ("SAC", ".training(train_batch_size=64)", "train_batch_size"),
    ],
)
def test_python_recipe_rejects_ignored_setting_by_name(algorithm, calls, name):
    with pytest.raises(CavokError, match=f"{name} would have no effect"):
        load_recipe(write_script(calls, algorithm))


def write_stored_recipe(config):
    Path("run/checkpoint").mkdir(parents=True)
    experiment = create_experiment("DQN", config) | {"versions": {"cavok": "0.1.0"}}
    Path("run/recipe.yaml").write_text(format_yaml({"stored": experiment}))
    return Path("run/recipe.yaml")


def test_stored_recipe_loads_with_note():
    _, recipe = load_recipe(write_stored_recipe({"noisy": True}))
    assert recipe.notes == ("noisy never applied to this run, and still has no effect.",)


def test_stored_recipe_rejects_added_ignored_setting():
    with pytest.raises(CavokError, match=r"yaml: sigma0 would have no effect in DQN\.$"):
        load_recipe(write_stored_recipe({"noisy": True}), overrides={"config": {"sigma0": 0.1}})


def test_stored_recipe_is_checked_outside_its_run_directory():
    with pytest.raises(CavokError, match="noisy would have no effect"):
        load_recipe(write_stored_recipe({"noisy": True}).rename("recipe.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("run", ["PPO", "ArrayPPO"])
def test_resume_continues_run_with_ignored_setting(run, run_cli, monkeypatch):
    config = TINY_PPO | {"model": TINY_MODEL, "num_envs_per_env_runner": 1, "clip_rewards": True}
    Path("old.yaml").write_text(format_yaml({"old": create_experiment(run, config) | {"report_episodes": 0}}))
    with monkeypatch.context() as unchecked:
        unchecked.setattr("rllib_configs.algorithms.setting_checks.find_ignored_settings", lambda _: [])
        run_cli("train", "old.yaml", "--out", "run")
    for iteration, source in enumerate((["run"], ["old.yaml", "--out", "run"]), start=2):
        result = run_cli("train", *source, "--resume", "--stop", f"{{training_iteration: {iteration}}}")
        assert "clip_rewards never applied" in result.stderr
        assert len(Path("run/progress.csv").read_text().splitlines()) == 1 + iteration
