"""`cavok compare-transfer`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cavok.commands.options import AsJson
from cavok.commands.output import print_json, print_table
from cavok.errors import UnknownNameError
from cavok.utils.validation import require_extra
from rllib_configs import RECIPES
from rllib_configs.commands.train import log_recipe_source

if TYPE_CHECKING:
    from cavok.env.base import Task

_TRAINING_COLUMNS = ("episodes", "steps", "CPU s", "lr", "first ε")


def compare_transfer(
    recipe: Annotated[
        str | None, typer.Argument(help="A recipe with the fusion callback; by default the built-in shepherd-fusion.")
    ] = None,
    scenario: Annotated[str | None, typer.Option(help="The target scenario; by default the recipe's.")] = None,
    out: Annotated[Path | None, typer.Option(help="The output directory. Repeating a command resumes it.")] = None,
    method: Annotated[list[str] | None, typer.Option(help="Run only this method; may be repeated.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Each run's episode budget; by default the recipe's.")] = None,
    seeds: Annotated[int, typer.Option(min=2, max=1000, help="The number of runs of each method.")] = 10,
    tuning_seeds: Annotated[
        int, typer.Option(min=1, max=1000, help="The number of tuning runs of each hyperparameter setting.")
    ] = 1,
    tests: Annotated[int, typer.Option(min=1, help="The number of unseen test episodes for each run.")] = 1000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="The number of processes, each on one core.")] = 2,
    as_json: AsJson = False,
) -> None:
    """Reproduce Table II of the knowledge-fusion paper: from scratch, A2T, MULTIPOLAR and fusion, with curves."""
    require_extra("rllib")
    from cavok.drawing.export import save_figure
    from explainers.fusion.records import create_record, write_record
    from rllib_configs.experiments.transfer_comparison import METHODS, Plan, lock_comparison_directory, run_comparison
    from rllib_configs.experiments.transfer_table import build_method_rows, evaluate_baselines, plot_learning_curves
    from rllib_configs.recipe.loading import resolve_recipe_path

    unknown_methods = [name for name in method or () if name not in METHODS]
    if unknown_methods:
        raise UnknownNameError("method", unknown_methods[0], METHODS)
    methods = [name for name in METHODS if not method or name in method]
    recipe_path = RECIPES / "shepherd-fusion.yaml" if recipe is None else resolve_recipe_path(recipe)
    log_recipe_source(recipe_path)
    plan = Plan.from_recipe(recipe_path, scenario, episodes, tests)
    task = plan.task
    # The default name must not change, or a repeated command would not find its earlier runs.
    default_name = f"compare-{recipe_path.stem}-{Path(scenario or 'own').stem}-{plan.fusion.budget}"
    output_directory = out or Path("runs", default_name)
    figure_path = output_directory / "curves.png"
    with lock_comparison_directory(output_directory, plan, methods):
        runs_by_method = run_comparison(plan, output_directory, methods, seeds, tuning_seeds, workers)
        trained_rows = build_method_rows(runs_by_method, task)
        untrained_rows = evaluate_baselines(task, [plan.fusion.receiver, *plan.fusion.senders], tests)
        table = {
            "task": str(task),
            "seeds": seeds,
            "tests": tests,
            "methods": trained_rows,
            "untrained": untrained_rows,
        }
        write_record(output_directory / "table.json", create_record("comparison-table", table))
        save_figure(plot_learning_curves(runs_by_method, untrained_rows, task), figure_path)
    if as_json:
        print_json(table)
        return
    print(f"{task}: mean ± standard deviation over {seeds} seeds [95% interval], {tests:,} unseen episodes each\n")
    _print_comparison(task, trained_rows, untrained_rows)
    print(f"\n{figure_path}")


def _print_comparison(task: "Task", trained_rows: list[dict[str, Any]], untrained_rows: list[dict[str, Any]]) -> None:
    from rllib_configs.experiments.transfer_table import format_estimate_cell

    rate_names = task.env_class.rate_names
    metric_names = [name for name in task.env_class.metric_names if name != "return"] or ["return"]

    def format_metrics(row: dict[str, Any]) -> list[str]:
        return [format_estimate_cell(row["metrics"][name], name in rate_names) for name in metric_names]

    header = ["", *(f"{name} %" if name in rate_names else name for name in metric_names), *_TRAINING_COLUMNS]
    rows = [[row["method"], *format_metrics(row), *_format_training_columns(row)] for row in trained_rows]
    rows += [[row["policy"], *format_metrics(row), *("" for _ in _TRAINING_COLUMNS)] for row in untrained_rows]
    print_table(header, rows)


def _format_training_columns(row: dict[str, Any]) -> list[str]:
    return [
        f"{row['most_episodes']:,}",
        f"{row['steps']:,.0f}",
        f"{row['cpu_seconds']:.1f}",
        f"{row['setting']['lr']:g}",
        f"{row['setting']['first_epsilon']:g}",
    ]
