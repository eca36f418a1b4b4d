"""Reading of recipe files: YAML 1.2, built-in names, stored defaults and malformed input."""

import contextlib
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

from cavok import CavokError
from cavok.utils.yaml_io import format_yaml
from rllib_configs import RECIPES
from rllib_configs.recipe.loading import load_recipe, resolve_recipe_path
from tests.rllib_configs.recipe_helpers import STOP, create_experiment


def load_config_text(text, env="CartPole-v1", run="PPO"):
    Path("text.yaml").write_text(f"text: {{env: {env}, run: {run}, stop: {STOP}, config: {text}}}")
    return load_recipe("text.yaml")[1]


def test_recipe_rejects_alias_cycle():
    with pytest.raises(CavokError, match="alias refers to a node that contains it"):
        load_config_text("{lr: &a [*a]}")


def test_recipe_reads_yaml_1_2_numbers_and_legacy_booleans():
    config = load_config_text("{num_epochs: 010, use_kl_loss: no, use_critic: False, log_gradients: yes}").config
    expected = {"num_epochs": 10, "use_kl_loss": False, "use_critic": False, "log_gradients": True}
    assert config == expected | {"seed": 0, "env_config": {}}


def test_recipe_keeps_names_of_inline_scenario():
    scenario = (RECIPES.parents[1] / "sepenv/scenarios/A.yaml").read_text()
    lines = [line for line in scenario.splitlines() if not line.startswith("name:")]
    indented = "".join(f"        {line}\n" for line in ["name: NO", *lines])
    header = f"inline:\n  env: sector\n  run: ArrayPPO\n  stop: {STOP}\n  config:\n    env_config:\n      scenario:\n"
    Path("inline.yaml").write_text(header + indented)
    recipe = load_recipe("inline.yaml")[1]
    Path("stored.yaml").write_text(recipe.to_yaml("stored"))
    assert str(recipe.task) == "sector NO"
    assert load_recipe("stored.yaml")[1].config == recipe.config


def test_user_file_takes_precedence_over_builtin_recipe():
    Path("sector-a").write_text(format_yaml({"user": create_experiment("PPO", {})}))
    assert load_recipe("sector-a")[0] == "user"
    assert resolve_recipe_path("builtin:sector-a") == RECIPES / "sector-a.yaml"


def test_builtin_recipe_ignores_user_file_named_like_its_scenario():
    expected = load_recipe("shepherd-a")[1].task
    Path("A").write_text("name: user")
    assert load_recipe("shepherd-a")[1].task == expected


def test_stored_recipe_keeps_the_flap_travel_time_of_its_release(tmp_path):
    text = "a: {env: flight, run: ArrayPPO, stop: {training_iteration: 1}, config: {env_config: {}}, versions: {}}"
    (tmp_path / "recipe.yaml").write_text(text)
    assert load_recipe(tmp_path / "recipe.yaml")[1].task.settings["flap_travel_s"] == 4
    (tmp_path / "progress.csv").touch()
    assert load_recipe(tmp_path / "recipe.yaml")[1].task.settings["flap_travel_s"] == 8


STRINGS = st.sampled_from(
    ["auto", "type", "grid_search", "network", "env_config", "scenario", "leg", "A", "a.b", "", "\0"]
)
KEYS = STRINGS | st.integers(0, 1)
SCALARS = st.none() | st.booleans() | st.integers(-2, 3) | st.sampled_from([0.5, float("nan"), 1e400, 10**30]) | STRINGS
VALUES = st.recursive(
    SCALARS,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(KEYS, children, max_size=2),
    max_leaves=4,
)
STRUCTURED_KEYS = ["model", "callbacks", "env_config", "evaluation_config", "replay_buffer_config", "lr", "seed"]
STRUCTURED_KEYS += ["train_batch_size", "num_learners", "algorithm_config_overrides_per_module", "observation_filter"]
CONFIG_KEYS = st.sampled_from(STRUCTURED_KEYS) | st.sampled_from(sorted(vars(PPOConfig()) | vars(DQNConfig())))
EXPERIMENT_KEYS = st.sampled_from(["env", "run", "script", "stop", "config", "num_samples", "checkpoint_config"])


@pytest.mark.slow
@hypothesis.settings(max_examples=100, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
@hypothesis.given(
    run=st.sampled_from(["PPO", "DQN", "ArrayPPO", "ArrayDQN", "SAC"]),
    env=st.sampled_from(["CartPole-v1", "shepherd"]),
    config=st.dictionaries(CONFIG_KEYS, VALUES, max_size=2),
    replacements=st.just({}) | st.dictionaries(EXPERIMENT_KEYS, VALUES, max_size=1),
)
def test_load_recipe_returns_or_raises_cavok_error(run, env, config, replacements):
    Path("fuzzed.yaml").write_text(format_yaml({"fuzzed": create_experiment(run, config, env) | replacements}))
    with contextlib.suppress(CavokError):
        name, recipe = load_recipe("fuzzed.yaml")
        recipe.with_defaults().to_yaml(name)
