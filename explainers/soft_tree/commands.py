"""`cavok distil`, `cavok fidelity` and `cavok show`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    NamesFile,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    load_policy_argument,
)
from cavok.commands.output import log_policy_source, print_json, print_table
from cavok.errors import CavokError
from cavok.utils.validation import require_extra

if TYPE_CHECKING:
    from cavok.policy.base import Policy
    from explainers.soft_tree.distillation import Distillation
    from explainers.soft_tree.tree import Tree

logger = logging.getLogger(__name__)

_MAX_PRINTED_LEAVES = 32

TreeName = Annotated[
    str | None,
    typer.Option(
        "--tree", help="The surrogate tree. The default is the policy's explaining tree, stored or newly distilled."
    ),
]


def load_tree(source: str) -> "Tree":
    """Load a tree, and report its source.

    Args:
        source: A policy file, the name of a built-in tree, or a run directory.

    Returns:
        The tree.

    Raises:
        CavokError: If `source` cannot be loaded, or is another kind of policy.
    """
    from cavok.policy.file_format import TREE_FILE_NAME
    from cavok.policy.loading import load_policy
    from cavok.utils.parsing import resolve_path_or_builtin
    from explainers.soft_tree.tree import Tree

    policy = load_policy(resolve_path_or_builtin(Path(source) / TREE_FILE_NAME, {}) or source)
    if not isinstance(policy, Tree):
        raise CavokError(f"{policy.source} is not a tree. Create one with `cavok distil`.")
    log_policy_source(policy)
    return policy


def distil(
    policy: PolicyName,
    out: Annotated[Path | None, typer.Option(help="The output file, such as tree.safetensors.")] = None,
    depth: Annotated[
        int | None, typer.Option(help="The maximum number of splits on a path: 7 with --aim explain, otherwise 3.")
    ] = None,
    aim: Annotated[
        str | None,
        typer.Option(
            help="explain (the default): the smallest tree that agrees on the rare actions and works in closed loop. "
            "fly: a small controller with the best closed-loop score. match: maximize fidelity."
        ),
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            help="oblique (the default with --aim explain), soft (the default otherwise), soft-plain (no batch "
            "normalization) or hard (one input in a split). A soft kind makes fly the default aim."
        ),
    ] = None,
    inputs: Annotated[
        str | None,
        typer.Option(
            help="extended (more readings), readings or features. The default is the first that the environment "
            "defines, and extended only with --aim explain."
        ),
    ] = None,
    terms: Annotated[int, typer.Option(help="The maximum number of inputs in one split; 0 for no limit.")] = 4,
    rounds: Annotated[int, typer.Option(help="The maximum number of DAgger rounds.")] = 14,
    episodes: Annotated[int, typer.Option(help="The number of episodes collected in each round.")] = 30,
    test_episodes: Annotated[int, typer.Option(help="The number of held-out evaluation episodes.")] = 200,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Distil a policy into a decision tree with DAgger, and evaluate the tree."""
    require_extra("explain")
    from cavok.policy.file_format import check_policy_path
    from cavok.utils.output_files import reserve_output_files
    from explainers.soft_tree import distillation

    check_policy_path(out)
    options = {"depth": depth, "kind": kind, "inputs": inputs, "terms": terms or None}
    if aim is not None:
        options["aim"] = aim
    with reserve_output_files(out):
        teacher = load_policy_argument(policy, env, scenario, overrides, names=names)
        log_policy_source(teacher)
        result = distillation.distil(
            teacher, None, episodes=episodes, rounds=rounds, test_episodes=test_episodes, seed=seed, **options
        )
        if out is not None:
            result.tree.save(out)
    if as_json:
        print_json(result.to_dict() | {"text": str(result.tree)})
        return
    print_table(*result.fidelity.format_table())
    print(f"\n{result.fidelity.sentence()}\n")
    rows = [(name, estimate, result.teacher.metrics[name]) for name, estimate in result.flown.metrics.items()]
    print_table([f"{result.flown.episodes} episodes", "tree, closed-loop", "policy"], rows)
    tree = result.tree
    size = f"The tree has {tree.leaf_count} leaves and depth {tree.depth}."
    if tree.leaf_count <= _MAX_PRINTED_LEAVES:
        print(f"\n{size}\n\n{tree}\n{tree.inputs.note}".rstrip())
    else:
        print(f"\n{size} `cavok show` prints it.")
    print(f"\nSaved as {out}" if out else "\nPass --out to save the tree.")


def _print_fidelity_table(
    name: str, teacher: "Policy", table: "dict[tuple[str, int], Distillation]", max_depth: int
) -> None:
    from cavok.policy.conversion import get_task
    from explainers.soft_tree.tables import TREE_KINDS

    score_name = get_task(teacher).env_class.score_name
    teacher_evaluation = next(iter(table.values())).teacher
    print(f"{name} in {teacher.task}: {score_name} {teacher_evaluation.metrics[score_name]}")
    print(f"Each cell: fidelity %, majority baseline %, mean recall %, closed-loop {score_name}\n")
    rows = [
        [depth, *(table[kind, depth].format_summary(score_name) for kind in TREE_KINDS)]
        for depth in range(1, max_depth + 1)
    ]
    print_table(["depth", *TREE_KINDS], rows)
    print(flush=True)


def tabulate_fidelity(
    policies: Annotated[
        list[str] | None,
        typer.Argument(help="The teachers. The default is the separation paper's two, in its two scenarios."),
    ] = None,
    depths: Annotated[int, typer.Option(help="The maximum depth. Every depth from 1 is fitted.")] = 7,
    inputs: Annotated[str, typer.Option(help="features, as in the paper, or readings.")] = "features",
    episodes: Annotated[int, typer.Option(help="The number of training episodes, and also of test episodes.")] = 100,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Tabulate the fidelity, its baselines and the closed-loop score of each kind of tree at each depth."""
    require_extra("explain")
    from cavok.policy.loading import list_builtin_policies, load_builtin_policy
    from explainers.soft_tree.tables import compute_fidelity_table

    if policies:
        teachers = {name: load_policy_argument(name, None, None, None) for name in policies}
    else:
        teachers = {name: load_builtin_policy(name) for name in list_builtin_policies() if "d2mav" in name}
    rows = []
    for name, teacher in teachers.items():
        log_policy_source(teacher)
        table = compute_fidelity_table(teacher, depths=depths, inputs=inputs, episodes=episodes, seed=seed)
        for (kind, depth), result in table.items():
            rows.append({"policy": name, "kind": kind, **result.to_dict(), "depth": depth})
        if not as_json:
            _print_fidelity_table(name, teacher, table, depths)
    if as_json:
        print_json({"rows": rows})


def show_tree(
    source: Annotated[
        str, typer.Argument(metavar="TREE", help="A tree file, the name of a built-in tree, or a run directory.")
    ],
    figure: Annotated[Path | None, typer.Option(help="Also plot the tree to this .png, .svg or .pdf file.")] = None,
) -> None:
    """Print a tree as if-then text, with units."""
    from cavok.utils.output_files import reserve_output_files

    tree = load_tree(source)
    if figure is not None:
        from cavok.drawing.export import save_figure
        from explainers.soft_tree.figures import plot_tree

        with reserve_output_files(figure):
            save_figure(plot_tree(tree), figure)
    print(tree)
    if tree.inputs.note:
        logger.info(tree.inputs.note)
