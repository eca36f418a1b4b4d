"""The command `cavok bench`."""

from functools import reduce
from pathlib import Path
from typing import Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    NamesFile,
    ScenarioName,
    SettingOverrides,
    allow_local_modules,
    load_policy_argument,
)
from cavok.commands.output import print_json
from cavok.errors import CavokError
from cavok.utils.validation import require_extra

SUITES = Path(__file__).parent / "suites"

Names = list[str] | None


def bench(
    explainers: Annotated[
        Names,
        typer.Option(
            "--explainer", help="An explainer, as module:attribute or a registered name. Repeatable. Default: all."
        ),
    ] = None,
    surrogates: Annotated[
        Names,
        typer.Option("--surrogate", help="Like --explainer, for a surrogate whose first parameter is not `teacher`."),
    ] = None,
    task_names: Annotated[Names, typer.Option("--task", help="Run only this task. Repeatable.")] = None,
    track: Annotated[
        str | None,
        typer.Option(
            help="Run only this track, and treat each --explainer as one of its kind: attributor, surrogate, "
            "counterfactual, step_ranker or agent_ranker."
        ),
    ] = None,
    suite: Annotated[
        str | None, typer.Option(help="A suite's name or YAML file. Default: that of --merge, or else core-2.")
    ] = None,
    policy_source: Annotated[
        str | None,
        typer.Option(
            "--policy",
            metavar="POLICY",
            help="Score explainers on this policy, in its environment, and not on a suite.",
        ),
    ] = None,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    merge_paths: Annotated[
        list[Path] | None,
        typer.Option("--merge", help="Earlier results to merge. Repeatable. Without an explainer, nothing is run."),
    ] = None,
    export: Annotated[bool, typer.Option("--export", help="Write the suite as Parquet instead of running it.")] = False,
    out: Annotated[Path | None, typer.Option(help="A new output directory. Default: one under runs/.")] = None,
    time_limit_s: Annotated[
        float, typer.Option("--time-limit", help="The timeout in seconds for one explainer on one task.")
    ] = 120,
    jobs: Annotated[
        int | None, typer.Option(help="The number of explainers to run in parallel. Default: one per core, up to 4.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the explainers. The tasks do not depend on it.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Score explainers against ground truth from the simulator, and write a leaderboard."""
    require_extra("explain")
    allow_local_modules()
    from cavok.utils import plugins
    from cavok.utils.output_files import create_output_directory
    from explainers.bench.display.page import write_page
    from explainers.bench.display.terminal import print_results
    from explainers.bench.export import export_suite
    from explainers.bench.results import RESULTS_FILE_NAME, Results
    from explainers.bench.runner import run
    from explainers.bench.suite import Suite

    policy = None
    if policy_source is not None:
        policy = load_policy_argument(policy_source, env, scenario, overrides, names=names)
    elif env or scenario or overrides or names:
        raise CavokError("--env, --scenario, --set and --names require --policy.")
    if export:
        if explainers or surrogates or merge_paths:
            raise CavokError("--export cannot be combined with --explainer, --surrogate or --merge.")
        with create_output_directory(out, "bench") as output_directory:
            export_suite(Suite.select(suite, task_names or (), policy), output_directory, task_names or (), track)
        print(output_directory)
        return

    results_to_merge = [Results.load(path) for path in merge_paths or ()]
    should_run = bool(explainers or surrogates or not merge_paths)
    if should_run:
        if suite is None and policy is None and results_to_merge:
            suite_path = plugins.list_builtin_files("suites", ".yaml").get(results_to_merge[0].suite)
            suite = None if suite_path is None else str(suite_path)
        # Incompatible results must raise before the run, which can take minutes.
        loaded_suite = Suite.select(suite, task_names or (), policy)
        for earlier_results in results_to_merge:
            earlier_results.check_comparable(loaded_suite.name, loaded_suite.seed)
    with create_output_directory(out, "bench") as output_directory:
        if should_run:
            new_results = run(
                explainers or (),
                surrogates or (),
                suite=loaded_suite,
                tasks=task_names or (),
                track=track,
                seed=seed,
                time_limit_s=time_limit_s,
                jobs=jobs,
            )
            results_to_merge.append(new_results)
        results = reduce(Results.merge, results_to_merge)
        results.save(output_directory / RESULTS_FILE_NAME)
        page_path = output_directory / "leaderboard.html"
        write_page(results, page_path)
    if as_json:
        print_json(results.to_dict(values=False))
    else:
        print_results(results)
        print(page_path)
