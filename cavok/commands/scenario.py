"""`cavok scenario show`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cavok.commands.options import AsJson, Seed, SettingOverrides, parse_settings
from cavok.commands.output import print_json
from cavok.errors import CavokError

if TYPE_CHECKING:
    from cavok.env.settings import Scenario

app = typer.Typer(help="Validate and plot a scenario.", no_args_is_help=True, rich_markup_mode=None)


def _get_scenario_class(env_name: str) -> type["Scenario"]:
    """Return the scenario class of a registered environment, without constructing the environment."""
    from cavok.env.settings import Scenario
    from cavok.utils import plugins

    env_class = plugins.load_entry_point("environments", env_name, "environment")
    annotation = env_class.settings_class.model_fields["scenario"].annotation
    return annotation if isinstance(annotation, type) and issubclass(annotation, Scenario) else Scenario


def _infer_env_name(source: str) -> str:
    """Return the environment that has the built-in scenario `source`, or that best matches the keys of that file."""
    from cavok.utils import plugins
    from cavok.utils.parsing import resolve_path_or_builtin

    scenario_classes = {name: _get_scenario_class(name) for name in plugins.get_entry_points("environments")}
    path = resolve_path_or_builtin(source, {})
    if path is None:
        env_names = [name for name, cls in scenario_classes.items() if source in cls.list_builtin_files()]
        if not env_names:
            raise CavokError(
                f"There is no file {source}, and no built-in scenario of that name. `cavok list` shows them."
            )
    else:
        match_scores = {name: cls.score_file_match(path) for name, cls in scenario_classes.items()}
        best_score = max(match_scores.values())
        env_names = [name for name, score in match_scores.items() if score == best_score]
    if len(env_names) > 1:
        raise CavokError(
            f"{source} could be for more than one environment. Name one with --env: {', '.join(env_names)}."
        )
    return env_names[0]


@app.command("show")
def show_scenario(
    scenario: Annotated[str, typer.Argument(metavar="FILE", help="A scenario's file or name.")],
    output_path: Annotated[
        Path | None, typer.Option("--out", help="The figure, as .png, .svg or .pdf; by default under runs/.")
    ] = None,
    env_name: Annotated[
        str | None, typer.Option("--env", help="The environment, if it cannot be inferred from the file.")
    ] = None,
    overrides: SettingOverrides = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Validate a scenario, plot it, and report the situations that no policy can resolve."""
    from cavok.drawing.export import save_figure
    from cavok.drawing.scene import plot_scene
    from cavok.env.base import Task
    from cavok.utils.output_files import create_output_directory, reserve_output_files
    from cavok.utils.parsing import resolve_path_or_builtin

    with reserve_output_files(output_path):
        env_name = env_name or _infer_env_name(scenario)
        settings = parse_settings(scenario, overrides)
        if settings["scenario"] != scenario:
            raise CavokError(f"--set scenario conflicts with the argument {scenario}. Pass only the argument.")
        # The diagnostics repeat these warnings.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # A field of the base class has no validator that reads files.
            settings["scenario"] = _get_scenario_class(env_name).find(scenario)
            env = Task(env_name, settings).batch()
        path = resolve_path_or_builtin(scenario, {})
        source = f"built-in scenario {scenario}" if path is None else f"file {path.absolute()}"
        if not as_json:
            print(f"Loaded the {source}.", flush=True)
        env.reset(seed)
        figure = plot_scene(env.scene(), str(env.task))
        diagnostics = env.get_scenario_diagnostics()
        if output_path is None:
            with create_output_directory(None, f"scenario-{Path(scenario).stem}") as output_directory:
                output_path = output_directory / "scenario.png"
                save_figure(figure, output_path)
        else:
            save_figure(figure, output_path)
    if as_json:
        print_json({
            "env": env.name,
            "source": source,
            "scenario": env.task.settings["scenario"],
            "findings": diagnostics,
            "figure": str(output_path),
        })  # fmt: skip
    else:
        print(f"{env.task}. {env.settings.scenario.description}".strip(), *diagnostics, output_path, sep="\n")
