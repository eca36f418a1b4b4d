"""`cavok fuse` and `cavok compare-conversions`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    NamesFile,
    ScenarioName,
    Seed,
    SettingOverrides,
    load_policy_argument,
)
from cavok.commands.output import log_policy_source, print_json, print_table
from cavok.errors import CavokError
from cavok.utils.validation import require_extra
from explainers.rules.cli_options import SliceInputs, SliceState, parse_numbers, parse_slice_inputs


def fuse(
    receiver: Annotated[str, typer.Argument(help="The policy to improve: a ReLU network.")],
    senders: Annotated[list[str], typer.Argument(help="One or more policies to take rules from.")],
    out: Annotated[Path | None, typer.Option(help="A new output directory. The default is under runs/.")] = None,
    conversion: Annotated[str, typer.Option(help="gated (exact), or the paper's type-1 or type-2.")] = "gated",
    episodes: Annotated[int, typer.Option(help="The maximum number of episodes in the assessment.")] = 400,
    gamma: Annotated[float, typer.Option(help="The discount factor of the returns that are compared.")] = 0.997,
    units: Annotated[
        int, typer.Option(help="The maximum number of hyperplanes that type-1 or type-2 converts to hidden units.")
    ] = 64,
    max_regions: Annotated[
        int, typer.Option(help="Fail if the networks' regions overlap in more cells than this.")
    ] = 100_000,
    test_episodes: Annotated[int, typer.Option(min=1, help="The number of held-out evaluation episodes.")] = 1000,
    slice_inputs: SliceInputs = None,
    slice_state: SliceState = None,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Give a policy the rules of other policies wherever they achieve a higher return in a scenario."""
    require_extra("explain")
    from cavok.evaluation.metrics import evaluate
    from cavok.policy.file_format import POLICY_FILE_NAME
    from cavok.policy.loading import load_policy
    from cavok.utils.output_files import create_output_directory
    from explainers.fusion import pipeline
    from explainers.report.page import REPORT_FILE_NAME, Report, Section

    if len({receiver, *senders}) <= len(senders):
        raise CavokError("Each policy may be named only once, as the receiver or as a sender.")
    receiver_policy = load_policy_argument(receiver, env, scenario, overrides, names=names)
    sender_policies = {name: load_policy(name) for name in senders}
    for policy in (receiver_policy, *sender_policies.values()):
        log_policy_source(policy)
    with create_output_directory(out, f"fuse-{Path(receiver).stem}") as output_directory:
        fusion = pipeline.fuse(
            receiver_policy,
            sender_policies,
            receiver_name=receiver,
            seed=seed,
            conversion=conversion,
            episodes=episodes,
            gamma=gamma,
            units=units,
            max_regions=max_regions,
        )
        figures = fusion.figures(parse_slice_inputs(slice_inputs), parse_numbers(slice_state, "--through"))
        report = Report(f"{receiver} fused with {', '.join(senders)}", fusion.policy, None, seed)
        report.sections = [Section("Knowledge fusion", fusion.sentence(), figures)]
        report.add_scores(test_episodes)
        fusion.save(output_directory)
        fusion.policy.save(output_directory / POLICY_FILE_NAME)
        report.write(output_directory / REPORT_FILE_NAME)
    named_policies = [*zip(fusion.names, fusion.sources, strict=True), ("fused", fusion.policy)]
    evaluations = [
        (name, evaluate(policy, fusion.task, episodes=test_episodes, seed=seed)) for name, policy in named_policies
    ]
    if as_json:
        records = [{"policy": name} | evaluation.to_dict() for name, evaluation in evaluations]
        print_json(fusion.to_dict() | {"folder": str(output_directory), "evaluations": records})
        return
    print(fusion.sentence().replace(". ", ".\n"), end="\n\n")
    _, receiver_evaluation = evaluations[0]
    header = [f"{receiver_evaluation.episodes:,} held-out episodes", *receiver_evaluation.metrics]
    print_table(header, [(name, *evaluation.metrics.values()) for name, evaluation in evaluations])
    print(f"\n{output_directory / REPORT_FILE_NAME}")


def compare_conversions(
    runs: Annotated[int, typer.Option(help="The number of independent repetitions.")] = 10,
    epochs: Annotated[int, typer.Option(help="The number of epochs of each training, over 5,000 points.")] = 100,
    seed: Annotated[int, typer.Option(help="The random seed. The same seed gives the same table.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Reproduce Table I of the knowledge-fusion paper: two classifiers are fused, converted and retrained."""
    require_extra("explain")
    from explainers.fusion.synthetic import compute_conversion_table

    rows = [row.to_dict() for row in compute_conversion_table(runs, epochs, seed)]
    if as_json:
        print_json({"runs": runs, "epochs": epochs, "rows": rows})
        return
    print(f"Accuracy on P3 in per cent: mean ± standard deviation of {runs} runs [95% interval of the mean]\n")
    table_rows = [
        (
            row["network"],
            row["start"],
            _format_accuracy(row["before"]),
            _format_accuracy(row["after"]),
            row["paper"] or "",
        )
        for row in rows
    ]
    print_table(["network", "start", "before retraining", "after retraining", "the paper"], table_rows)


def _format_accuracy(accuracy: dict[str, Any]) -> str:
    from cavok.utils.statistics import Estimate

    estimate = Estimate(accuracy["mean"], accuracy["low"], accuracy["high"])
    mean, separator, interval = estimate.format_text(min_decimals=2).partition(" ")
    return f"{mean} ± {accuracy['sd']:.2f} {interval}" if separator else mean
