"""The names, keywords, flags and JSON keys that the documentation of release 0.1.0 shows."""

import inspect
import json
import pkgutil
import re
from importlib import metadata
from pathlib import Path

import pytest
import typer

import cavok
from cavok.commands.app import build_app
from cavok.utils.seeding import derive_seed

RELEASED = json.loads((Path(__file__).parent / "data/public-api-0.1.0.json").read_text())

NAMES_BY_PARENT = {
    "cavok": "BatchEnv CavokError Policy Step Task evaluate load_policy roster_env vector_env",
    "cavok:Task": "of batch",
    "cavok:Policy": "act probabilities save module scores kind to_parts from_parts",
    "cavok:BatchEnv": "reset step state snapshot restore scene factors readings hazard baselines "
    "_begin _advance _observe _lay_out _read_options _is_valid",
    "cavok:Step": "observations active agent_ids rewards terminated truncated final_observations final_rows outcomes "
    "episode_done episode_metrics",
    "cavok.decision": "Decision sample_decisions",
    "cavok.decision:Decision": "of observation factors scene",
    "cavok.drawing": "save_figure",
    "cavok.experience": "gather",
    "cavok.networks": "Network",
    "cavok.sb3": "sb3_env",
    "cavok.syllabus": "Syllabus",
    "cavok.commands": "print_table",
    "sepenv.sector_v0": "parallel_env env raw_env batch_env",
    "sepenv.networks": "Pairwise",
    "sepenv.config": "SectorSettings",
    "shepherd_env.shepherd_v0": "parallel_env env raw_env batch_env single_env",
    "shepherd_env.config": "ShepherdSettings",
    "flight_env.flight_v0": "parallel_env env raw_env batch_env single_env",
    "explainers.advisory": "explain",
    "explainers.saliency": "leg",
    "explainers.soft_tree": "distil",
    "explainers.rules": "extract_rules rule_around certify Polytope TooManyRegions",
    "explainers.rules:Polytope": "of",
    "explainers.rules.extraction": "rule_around",
    "explainers.fusion": "fuse",
    "explainers.ripple:RipplePolicy": "cases with_rules load_over",
    "explainers.bench": "run NotApplicable FactorScores Decisions",
    "rllib_configs": "ArrayDQN ArrayDQNConfig ArrayPPO ArrayPPOConfig BudgetCallback FusionCallback LEGCallback "
    "MultiAgentView SoftTreeCallback export_policy no_cluster use_environment use_network use_transfer",
    "rllib_configs:SoftTreeCallback": "with_options",
    "rllib_configs.callbacks:ExplainerCallback": "explain get_state set_state",
    "rllib_configs.modules:QModule": "epsilons",
    "rllib_configs.episode_replay:PrioritizedEpisodeReplayBuffer": "priority_factors refresh_factors",
    "rllib_configs.powsa": "PoWSABuffer PoWSAModule attend_to",
    "rllib_configs.recipe": "load_recipe",
    "rllib_configs.training": "train",
}
KEYWORDS_BY_FUNCTION = {
    "cavok:load_policy": "source env",
    "cavok:evaluate": "policy episodes seed",
    "cavok:BatchEnv": "num_envs threads restart reuse_buffers",
    "cavok:BatchEnv.reset": "seed options",
    "cavok.decision:sample_decisions": "policy count episodes",
    "explainers.advisory:explain": "policy tree decision",
    "explainers.saliency:leg": "policy factors method",
    "explainers.soft_tree:distil": "rounds episodes test_episodes",
    "explainers.rules:extract_rules": "low high by_action",
    "explainers.fusion:fuse": "receiver senders task",
    "rllib_configs:use_network": "config network module_class",
    "rllib_configs:use_transfer": "config method sources",
    "rllib_configs.powsa:attend_to": "algorithm weighting module_id",
    "rllib_configs.training:train": "source out seed",
}
JSON_KEYS_BY_COMMAND = {
    "list": "environments scenarios recipes policies baselines networks explainers attributors surrogates suites",
    "evaluate hold --episodes 2": "episodes metrics",
    "patterns sector-a --episodes 2": "episodes patterns",
    "scenario show cross": "env scenario findings figure",
}


@pytest.mark.parametrize("parent_name", NAMES_BY_PARENT)
def test_documented_names_exist(parent_name):
    parent = pkgutil.resolve_name(parent_name)
    assert [name for name in NAMES_BY_PARENT[parent_name].split() if not hasattr(parent, name)] == []


@pytest.mark.parametrize("function_name", KEYWORDS_BY_FUNCTION)
def test_documented_keywords_exist(function_name):
    parameters = inspect.signature(pkgutil.resolve_name(function_name)).parameters
    assert set(KEYWORDS_BY_FUNCTION[function_name].split()) <= parameters.keys()


@pytest.mark.parametrize("command_line", RELEASED["commands"])
def test_released_flags_exist(command_line):
    subcommand = typer.main.get_command(build_app())
    for name in command_line.split():
        subcommand = subcommand.commands[name]
    flags = {flag for parameter in subcommand.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(RELEASED["commands"][command_line]) <= flags


@pytest.mark.parametrize("command_line", JSON_KEYS_BY_COMMAND)
def test_released_json_keys_exist(run_cli, command_line):
    output = run_cli(*command_line.split(), "--json").stdout
    assert set(JSON_KEYS_BY_COMMAND[command_line].split()) <= json.loads(output).keys()


@pytest.mark.parametrize("group", RELEASED["entry_points"])
def test_released_entry_points_load(group):
    entry_points = metadata.entry_points(group=group)
    assert all(entry_points[name].load() is not None for name in RELEASED["entry_points"][group])


@pytest.mark.parametrize("env_name", RELEASED["settings"])
def test_released_settings_exist(env_name):
    assert set(RELEASED["settings"][env_name]) <= cavok.Task(env_name).env_class.settings_class.model_fields.keys()


@pytest.mark.parametrize("env_name", RELEASED["state_keys"])
def test_released_state_keys_are_unchanged(env_name):
    env = cavok.Task(env_name).batch()
    env.reset(0)
    keys = {key: list(array.dtype.names or ()) for key, array in env.snapshot().arrays.items()}
    assert keys == RELEASED["state_keys"][env_name]


@pytest.mark.parametrize("purpose", RELEASED["derived_seeds"])
def test_derived_seed_is_unchanged(purpose):
    assert derive_seed(7, purpose) == RELEASED["derived_seeds"][purpose]


@pytest.mark.parametrize(
    ("subcommand", "flags"),
    [
        (
            "train",
            "--config-file --algo --run --env --config --stop --experiment-name --num-samples --local-dir "
            "--storage-path --restore --resume --checkpoint-freq --keep-checkpoints-num --checkpoint-at-end "
            "--ray-address --ray-num-cpus --ray-num-gpus --framework --out --seed --json",
        ),
        ("evaluate", "--algo --run --env --config --episodes --steps --out --render --seed --json"),
    ],
)
def test_released_rllib_flags_exist(run_cli, subcommand, flags):
    main = metadata.entry_points(group="console_scripts")["rllib"].load()
    help_text = run_cli(subcommand, "--help", entry_point=main).stdout
    assert set(flags.split()) <= set(re.findall(r"--[a-z-]+", help_text))
