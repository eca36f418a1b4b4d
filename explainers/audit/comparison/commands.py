"""`cavok compare`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    Episodes,
    NamesFile,
    ScenarioName,
    Seed,
    SettingOverrides,
    load_policy_argument,
)
from cavok.commands.output import print_json, print_table
from cavok.errors import CavokError, UnknownNameError

if TYPE_CHECKING:
    from cavok.env.base import Task
    from cavok.policy.base import Policy
    from explainers.audit.comparison.paired import Comparison, Contrast


def compare(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="POLICY POLICY...",
            help="Policies as for `cavok evaluate`. The first is the reference. All run in the task of the first "
            "one that is not a baseline.",
        ),
    ],
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    use_shield: Annotated[
        bool, typer.Option("--shield", help="Shield every policy. A single policy is compared with its shielded self.")
    ] = False,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    examples: Annotated[int, typer.Option(help="The number of episodes in which to locate a divergence.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Compare policies on the same episodes: paired differences, and the decisions on which they differ."""
    from cavok.policy.loading import add_shield, load_policy
    from explainers.audit.comparison.paired import compare_policies

    if len(sources) < 2 and not use_shield:
        raise CavokError(f"Give at least 2 policies, or --shield to compare {sources[0]} with its shielded self.")
    task = _find_task(
        sources, partial(load_policy_argument, env=env, scenario=scenario, overrides=overrides, names=names)
    )
    policies: dict[str, Policy] = {}
    for position, source in enumerate(sources, 1):
        try:
            policy = load_policy(source, task)
        except UnknownNameError:
            raise
        except CavokError as error:
            raise CavokError(f"{source} cannot run in {task}: {error}") from error
        if len(sources) == 1:
            policies[source] = policy
        name = f"shielded {source}" if use_shield else source
        policies[f"{name} ({position})" if name in policies else name] = add_shield(policy) if use_shield else policy
    comparison = compare_policies(policies, task, episodes=episodes, seed=seed, examples=examples)
    if as_json:
        print_json(comparison.to_dict())
        return
    _print_metrics(comparison)
    for name, contrast in comparison.contrasts.items():
        _print_contrast(name, contrast, comparison)


def _find_task(sources: Sequence[str], load: "Callable[[str], Policy]") -> "Task":
    """Return the task of the first policy that has one, preferring any other policy to a baseline."""
    from cavok.policy.conversion import get_task

    baseline_tasks = []
    errors = []
    for source in sources:
        try:
            policy = load(source)
        except CavokError as error:
            # A function, or a baseline of several environments, loads once another policy supplies the task.
            errors.append(error)
            continue
        if policy.baseline is None:
            return get_task(policy)
        baseline_tasks.append(get_task(policy))
    if not baseline_tasks:
        raise errors[0]
    return baseline_tasks[0]


def _print_metrics(comparison: "Comparison") -> None:
    evaluations = comparison.evaluations
    largest_evaluation = max(evaluations.values(), key=lambda evaluation: evaluation.episodes)
    print(f"{comparison.task}, {largest_evaluation.describe_sample(comparison.seed)}\n")
    metric_names = dict.fromkeys(name for evaluation in evaluations.values() for name in evaluation.metrics)
    rows = [[name, *(evaluation.metrics.get(name, "") for evaluation in evaluations.values())] for name in metric_names]
    print_table(["metric", *evaluations], rows)


def _print_contrast(name: str, contrast: "Contrast", comparison: "Comparison") -> None:
    reference = comparison.reference
    print(f"\n{name} minus {reference}, paired by episode (* marks a 95% interval that excludes 0)\n")
    rows = [
        [metric, f"{value}{' *' if value.excludes_zero else ''}", f"{value.higher_count:,}", f"{value.lower_count:,}"]
        for metric, value in contrast.differences.items()
    ]
    print_table(["metric", "difference", "episodes higher", "episodes lower"], rows)

    disagreement = contrast.disagreement
    rate = disagreement.rate.format_text(100, 1, "%")
    print(f"\nIn the states that {reference} visits, {name} differs in {rate} of {disagreement.decisions:,} decisions.")
    if disagreement.majority_rate is not None:
        print(f"Always taking {reference}'s most frequent action would differ in {disagreement.majority_rate:.1%}.")
    if disagreement.changes:
        print()
        rows = [
            [change.reference_action, change.action, f"{change.decisions:,}", f"{change.fraction:.1%}"]
            for change in disagreement.changes
        ]
        print_table([reference, name, "decisions", "of the first column's action"], rows)
    continuous_actions = comparison.task.get_spec().continuous_actions
    if continuous_actions is not None:
        print()
        differences = disagreement.mean_differences
        rows = [[control.label, control.format(differences[control.label])] for control in continuous_actions.features]
        print_table(["control", "mean absolute difference"], rows)
    if contrast.divergences:
        print()
    for divergence in contrast.divergences:
        print(divergence.sentence())
