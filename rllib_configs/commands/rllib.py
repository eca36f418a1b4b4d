"""The `rllib` command that Ray has removed, with its flags."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from cavok.commands.app import create_app, run_app
from cavok.commands.options import AsJson, Seed, allow_local_modules
from cavok.commands.output import print_json, print_table
from cavok.errors import CavokError
from cavok.utils.validation import require_extra
from rllib_configs.commands.options import (
    ConfigOverrides,
    RayAddress,
    Resume,
    RunDirectory,
    StopConditions,
    TrainingSeed,
    parse_mapping_flag,
    parse_recipe_overrides,
)
from rllib_configs.commands.train import resolve_recipe_argument, train_and_print

logger = logging.getLogger(__name__)

AlgorithmName = Annotated[str | None, typer.Option("--algo", "--run", "-a", "-r", help="The algorithm, such as PPO.")]
EnvName = Annotated[
    str | None,
    typer.Option("--env", "-e", help="A cavok environment, a Gymnasium or PettingZoo id, or module:function."),
]
_UNREACHABLE_STOP = {"training_iteration": 10**9}


def train(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[file RECIPE]", help="A YAML or Python file.")
    ] = None,
    recipe_file: Annotated[str | None, typer.Option("--config-file", "-f", help="The same as `file RECIPE`.")] = None,
    algorithm_name: AlgorithmName = None,
    env: EnvName = None,
    config: ConfigOverrides = None,
    stop: StopConditions = None,
    experiment_name: Annotated[
        str | None, typer.Option("--experiment-name", "-n", help="The name of the run directory, before its date.")
    ] = None,
    num_samples: Annotated[int | None, typer.Option(help="Train this many times, with different seeds.")] = None,
    local_dir: Annotated[
        Path | None, typer.Option("--local-dir", "--storage-path", help="The directory that replaces runs/.")
    ] = None,
    restore: Annotated[Path | None, typer.Option(help="Start from this checkpoint, a pickle that you trust.")] = None,
    resume: Resume = False,
    checkpoint_freq: Annotated[int | None, typer.Option(help="The number of iterations between checkpoints.")] = None,
    keep_checkpoints_num: Annotated[int | None, typer.Option(help="The number of checkpoints to retain.")] = None,
    _checkpoint_at_end: Annotated[
        bool, typer.Option("--checkpoint-at-end", help="Has no effect: a final checkpoint is always written.")
    ] = True,
    ray_address: RayAddress = None,
    ray_num_cpus: Annotated[int | None, typer.Option(min=1, help="Ray's CPU count, if the run starts Ray.")] = None,
    ray_num_gpus: Annotated[int | None, typer.Option(min=0, help="Ray's GPU count, if the run starts Ray.")] = None,
    framework: Annotated[str | None, typer.Option(help="Overrides the file's. Training always uses torch.")] = None,
    verbosity: Annotated[int, typer.Option("-v", count=True, help="Set RLlib's log level to INFO; -vv to DEBUG.")] = 0,
    out: RunDirectory = None,
    seed: TrainingSeed = None,
    as_json: AsJson = False,
) -> None:
    """Train from a file, or from --algo and --env. Flags override the file."""
    recipe_file = _parse_file_arguments(arguments or [], recipe_file)
    if recipe_file is None and not (algorithm_name and env):
        raise CavokError("Give --algo and --env, or a recipe: rllib train file RECIPE.yaml.")
    if out and local_dir:
        raise CavokError("--out is the run directory itself, so it cannot be combined with --local-dir.")
    require_extra("rllib")
    allow_local_modules()
    from cavok.utils.output_files import sanitize_file_name
    from rllib_configs.recipe.loading import load_recipe, make_recipe
    from rllib_configs.runtime.cluster import Cluster
    from rllib_configs.runtime.log_filter import suppress_rllib_logs
    from rllib_configs.training.run import RunOptions
    from rllib_configs.training.run_directory import is_resuming_run

    flag_values = {
        "run": algorithm_name,
        "env": env,
        "num_samples": num_samples,
        "checkpoint_freq": checkpoint_freq,
        "keep_checkpoints_num": keep_checkpoints_num,
    }
    overrides = parse_recipe_overrides(config, stop)
    overrides |= {key: value for key, value in flag_values.items() if value is not None}
    if framework is not None:
        overrides["config"]["framework"] = framework
    if verbosity:
        overrides["config"]["log_level"] = "INFO" if verbosity == 1 else "DEBUG"
    with suppress_rllib_logs():
        if recipe_file is None:
            if not overrides.get("stop"):
                logger.info("There is no --stop, so this trains until Ctrl-C, which writes a checkpoint.")
                overrides["stop"] = _UNREACHABLE_STOP
            name = f"{algorithm_name}-{env}"
            recipe = make_recipe({}, seed, overrides, is_resuming=is_resuming_run(out, resume))
        else:
            recipe_file, out = resolve_recipe_argument(recipe_file, out, resume)
            name, recipe = load_recipe(recipe_file, seed, overrides, is_resuming=is_resuming_run(out, resume))
        name = experiment_name or name
        parent_directory = Path("runs") if local_dir is None else local_dir.expanduser() / sanitize_file_name(name)
        options = RunOptions(out, parent_directory, resume, restore, Cluster(ray_address, ray_num_cpus, ray_num_gpus))
        train_and_print(name, recipe, options, as_json)


def _parse_file_arguments(arguments: list[str], recipe_file: str | None) -> str | None:
    """Return the recipe that `file RECIPE` or `--config-file` names. Unknown flags also arrive in `arguments`."""
    unknown_flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("-")]
    if unknown_flags:
        raise CavokError(f"{unknown_flags[0]} is not supported. `rllib train --help` lists the flags that are.")
    if not arguments:
        return recipe_file
    if len(arguments) != 2 or arguments[0] != "file" or recipe_file is not None:
        raise CavokError(f"Name one recipe, as in `rllib train file RECIPE.yaml`, not {' '.join(arguments)!r}.")
    return arguments[1]


def evaluate(
    checkpoint: Annotated[
        str,
        typer.Argument(help="A run directory or checkpoint; pickle:PATH for one with no policy file, if you trust it."),
    ],
    algorithm_name: AlgorithmName = None,
    env: EnvName = None,
    config: Annotated[str | None, typer.Option(metavar="JSON", help="Only env_config is supported.")] = None,
    episodes: Annotated[int, typer.Option(min=0, help="By default 100, or as many as --steps needs.")] = 0,
    steps: Annotated[int, typer.Option(min=0, help="Stop after the episode that reaches this step count.")] = 0,
    out: Annotated[Path | None, typer.Option(help="Record the episodes as a Parquet trace.")] = None,
    render: Annotated[bool, typer.Option("--render", help="Show the episodes in a window.")] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Score a checkpoint over complete episodes, with 95% confidence intervals."""
    overrides = parse_mapping_flag("--config", config)
    unsupported_keys = [key for key in overrides if key != "env_config"]
    if unsupported_keys:
        raise CavokError(f"--config {unsupported_keys[0]} is not supported: only env_config affects an evaluation.")
    settings = overrides.get("env_config") or {}
    if not isinstance(settings, dict) or not all(isinstance(key, str) for key in settings):
        raise CavokError(f"--config env_config must map setting names to values, not {settings!r:.60}.")
    require_extra("rllib")
    allow_local_modules()
    from rllib_configs.evaluation.checkpoint import evaluate_checkpoint
    from rllib_configs.evaluation.options import EvaluationOptions

    options = EvaluationOptions(env, settings, episodes, steps, seed, render, out)
    evaluation = evaluate_checkpoint(checkpoint, algorithm_name, options)
    if as_json:
        print_json(evaluation.to_dict())
        return
    print(f"{checkpoint}, {evaluation.describe_sample(seed)}\n")
    print_table(["metric", "mean [95% interval]" if evaluation.has_intervals else "value"], evaluation.metrics.items())


def build_app() -> typer.Typer:
    """Return the Typer application of the `rllib` command."""
    app = create_app("Train and evaluate with RLlib, using the flags and files of Ray's former rllib command.")
    app.command(context_settings={"ignore_unknown_options": True})(train)
    app.command()(evaluate)
    return app


def main() -> None:
    """Run the `rllib` command."""
    run_app(build_app())
