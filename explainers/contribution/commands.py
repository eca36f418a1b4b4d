"""`cavok contributions`."""

from pathlib import Path
from typing import Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    Episodes,
    NamesFile,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    load_policy_argument,
)
from cavok.commands.output import print_json, print_table


def report_contributions(
    source: PolicyName,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    replacement: Annotated[
        str | None, typer.Option(metavar="POLICY", help="The policy of a replaced agent; by default random.")
    ] = None,
    action: Annotated[
        str | None, typer.Option(help="Instead, the one action of a replaced agent: a name, an index or a list.")
    ] = None,
    agents: Annotated[
        list[str] | None, typer.Option("--agent", help="An agent to measure; by default all. May be repeated.")
    ] = None,
    metric: Annotated[str, typer.Option(help="The episode metric of the sentence and the figure.")] = "return",
    episodes: Episodes = 200,
    seed: Seed = 0,
    figure: Annotated[Path | None, typer.Option(help="Also plot them to this .png, .svg or .pdf file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure each agent's contribution to the team's result, by replacing it in the same episodes."""
    from cavok.errors import UnknownNameError
    from cavok.policy.conversion import get_task
    from cavok.utils.output_files import reserve_output_files
    from cavok.utils.yaml_io import parse_yaml
    from explainers.contribution.measurement import measure_contributions

    if figure is not None:
        from cavok.drawing.export import FIGURE_FORMATS, save_figure

        if figure.suffix.lstrip(".").lower() not in FIGURE_FORMATS:
            raise UnknownNameError("figure format", figure.suffix.lstrip("."), FIGURE_FORMATS)
    with reserve_output_files(figure):
        policy = load_policy_argument(source, env, scenario, overrides, names=names)
        is_literal = action is not None and action not in get_task(policy).get_spec().action_names
        result = measure_contributions(
            policy,
            replacement=replacement,
            action=parse_yaml(action, "--action") if action and is_literal else action,
            agents=agents or None,
            metric=metric,
            episodes=episodes,
            seed=seed,
        )
        if figure is not None:
            save_figure(result.figure(), figure)
    if as_json:
        print_json(result.to_dict() | {"source": policy.source})
        return
    print(f"{policy.source} in {result.task}, {result.total.replaced.describe_sample(seed)}\n")
    metric_names = list(result.total.differences)
    rows = [["the team's result", *(result.team.metrics[name] for name in metric_names)]]
    rows += [
        [f"contribution of {label}", *(contribution.differences[name] for name in metric_names)]
        for label, contribution in result.list_rows()
    ]
    print_table(["", *metric_names], rows)
    print(f"\n{result.sentence()}")
