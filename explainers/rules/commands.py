"""`cavok rules`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    NamesFile,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    allow_local_modules,
    load_policy_argument,
)
from cavok.commands.output import print_json
from cavok.errors import CavokError
from cavok.utils.validation import require_extra
from explainers.rules.cli_options import SliceInputs, SliceState, parse_numbers, parse_slice_inputs

if TYPE_CHECKING:
    import numpy as np

    from explainers.rules.analysis import RuleAnalysis
    from explainers.rules.region import Region

logger = logging.getLogger(__name__)


def list_rules(
    policy: PolicyName,
    out: Annotated[Path | None, typer.Option(help="The output file, such as rules.json.")] = None,
    certify: Annotated[
        bool,
        typer.Option("--certify", help="Prove in exact arithmetic that the rules tile the box and equal the network."),
    ] = False,
    check: Annotated[
        Path | None, typer.Option(help="Certify this rule file against the policy, instead of extracting rules.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="X,X,…", help="Print only the rule around this observation, for a network of any size."),
    ] = None,
    show: Annotated[int, typer.Option(min=0, help="The number of most used rules to print.")] = 3,
    tree: Annotated[int, typer.Option(min=0, help="Also print the rules as a decision tree, to this depth.")] = 0,
    figure: Annotated[Path | None, typer.Option(help="Plot a slice to this .png, .svg or .pdf file.")] = None,
    slice_inputs: SliceInputs = None,
    slice_state: SliceState = None,
    low: Annotated[
        str | None, typer.Option(metavar="X,X,…", help="The box's lower bound. The default is the observation space's.")
    ] = None,
    high: Annotated[
        str | None, typer.Option(metavar="X,X,…", help="The box's upper bound. The default is the observation space's.")
    ] = None,
    max_regions: Annotated[int, typer.Option(help="Fail if the network has more rules than this.")] = 100_000,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """List the exact if-then rules of a ReLU network, and certify them."""
    require_extra("explain")
    from cavok.policy.file_format import check_policy_path
    from cavok.utils.output_files import reserve_output_files
    from explainers.rules.analysis import analyze_rules, compute_example_rule
    from explainers.rules.extraction import rule_around
    from explainers.rules.geometry.partition import TooManyRegions

    check_policy_path(out)
    bounds = (parse_numbers(low, "--low"), parse_numbers(high, "--high"))
    if at is not None and (out or certify or check or tree or figure):
        raise CavokError(
            "--at prints one rule, so it cannot be used with --out, --certify, --check, --tree or --figure."
        )
    with reserve_output_files(out, figure):
        network = _load_network(policy, env, scenario, overrides, names)
        logger.info("Loaded %s", getattr(network, "source", None) or policy)
        if at is not None:
            _print_rule(rule_around(network, parse_numbers(at, "--at"), *bounds), as_json)
            return
        try:
            analysis = analyze_rules(
                network, *bounds, rule_file=check, with_certificate=certify, max_regions=max_regions, seed=seed
            )
        except TooManyRegions:
            _print_example_rule(*compute_example_rule(network, *bounds, seed), as_json)
            raise
        if figure is not None:
            from cavok.drawing.export import save_figure

            axes = parse_slice_inputs(slice_inputs)
            anchor_state = parse_numbers(slice_state, "--through")
            save_figure(analysis.rules.figure(axes, anchor_state, analysis.visited_states), figure)
        if out is not None:
            analysis.rules.save(out)
    if as_json:
        print_json(analysis.to_dict(show))
    else:
        _print_analysis(analysis, show, tree)
        if out is not None:
            print(f"\nSaved as {out}")
    if analysis.certificate is not None and not analysis.certificate.holds:
        raise typer.Exit(1)


def _load_network(
    source: str, env: str | None, scenario: str | None, overrides: list[str] | None, names: str | None
) -> Any:
    """Load a policy or a bare torch module, which needs no environment if the box is specified."""
    from torch import nn

    from cavok.policy.loading import BUILTIN_PREFIX, load_policy
    from cavok.policy.pickles import PICKLE_PREFIX, load_pickled_model
    from cavok.utils.plugins import import_object

    if env or scenario or overrides or names:
        return load_policy_argument(source, env, scenario, overrides, names=names)
    allow_local_modules()
    if source.startswith(PICKLE_PREFIX):
        model = load_pickled_model(Path(source.removeprefix(PICKLE_PREFIX)).expanduser())
        return model if isinstance(model, nn.Sequential) else load_policy(model)
    is_python_object = ":" in source and not source.startswith(BUILTIN_PREFIX) and not Path(source).exists()
    return import_object(source) if is_python_object else load_policy(source)


def _print_rule(rule: "Region", as_json: bool) -> None:
    if as_json:
        print_json(rule.to_dict())
    else:
        print(rule)


def _print_example_rule(state: "np.ndarray", rule: "Region", as_json: bool) -> None:
    if as_json:
        print_json({"at": state.tolist()} | rule.to_dict())
    else:
        coordinates = ",".join(f"{value:.6g}" for value in state)
        print(f"The rule around {coordinates}:\n{rule}\n")


def _print_analysis(analysis: "RuleAnalysis", rule_count: int, tree_depth: int) -> None:
    print(analysis.rules.sentence())
    for index, fraction in analysis.rank_rules(rule_count):
        usage = "" if fraction is None else f", {fraction:.1%} of decisions"
        print(f"\nRule {index}{usage}:\n{analysis.rules.regions[index]}")
    if tree_depth:
        print(f"\n{analysis.rules.tree_text(tree_depth)}")
    if analysis.certificate is not None:
        print(f"\n{analysis.certificate.sentence()}")
