"""`cavok explain` and `cavok watch`."""

import gc
import shlex
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    NamesFile,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    UseShield,
    allow_local_modules,
    load_policy_argument,
)
from cavok.commands.output import log_policy_source, print_json, print_table
from cavok.errors import CavokError, UnknownNameError
from cavok.utils.validation import require_extra
from explainers.soft_tree.commands import TreeName, load_tree

if TYPE_CHECKING:
    from cavok.policy.base import Policy
    from cavok.trace.file import Trace
    from explainers.advisory import Explanation
    from explainers.soft_tree.tree import Tree
    from explainers.viewer import Event

_EVALUATION_EPISODES = 100
_FIGURE_EVENT_COUNT = 12
_NoTree = Annotated[bool, typer.Option("--no-tree", help="Show no tree, and so distil none. The causes need no tree.")]


def resolve_tree(source: str, policy: "Policy", tree_source: str | None, seed: int) -> "Tree | None":
    """Load or distil the tree to show with a policy.

    Args:
        source: The POLICY argument.
        policy: The policy that was loaded from it.
        tree_source: The value of `--tree`.
        seed: The seed of the distillation.

    Returns:
        `tree_source`, or else the explaining tree of the policy without its shield, with the task's names. None
        if a tree for several discrete controls would have to be distilled, which takes too long to do implicitly.
    """
    from cavok.policy.conversion import get_task
    from explainers.soft_tree.resolution import get_explaining_tree
    from explainers.soft_tree.tree import Tree

    env = get_task(policy).with_default_backend().batch()
    has_several_controls = env.continuous_actions is None and len(env.action_sizes) > 1
    if tree_source is None and has_several_controls and not isinstance(policy.unshielded, Tree):
        return None
    tree = get_explaining_tree(policy.unshielded, source, seed) if tree_source is None else load_tree(tree_source)
    tree.check_compatible(env)
    return tree.bind(env)


def _check_tree_options(tree_source: str | None, skips_tree: bool) -> None:
    if skips_tree and tree_source is not None:
        raise CavokError("--tree and --no-tree cannot be used together.")


def _format_command(source: str, options: dict[str, Any]) -> str:
    """Return the shell command `cavok explain SOURCE`, with each of `options` that is set. A list repeats one."""
    arguments = ["cavok", "explain", source]
    for flag, value in options.items():
        for item in filter(None, value if isinstance(value, list) else [value]):
            arguments += [flag] if item is True else [flag, str(item)]
    return shlex.join(arguments)


def _save_figures(explained_events: "list[tuple[Event, Explanation]]", directory: Path, figure_format: str) -> None:
    from cavok.drawing.export import save_figure
    from explainers.viewer.details import list_figure_names

    for event, explanation in explained_events:
        for name in list_figure_names(explanation):
            file_name = f"{event.episode}-{event.decided}-{quote(event.agent, safe='')}-{name}.{figure_format}"
            save_figure(explanation.figure(name), directory / file_name)


def _load_explained_policy(
    source: str,
    env: str | None,
    scenario: str | None,
    overrides: list[str] | None,
    names: str | None,
    use_shield: bool,
    trace: "Trace | None" = None,
) -> "Policy":
    """Load a policy, with the task of `trace` if there is one, and check that it is deterministic."""
    from cavok.env.base import Task
    from cavok.evaluation.determinism import check_deterministic
    from cavok.policy.conversion import get_task
    from cavok.policy.loading import add_shield, load_policy

    if trace is None:
        policy = load_policy_argument(source, env, scenario, overrides, names=names, use_shield=use_shield)
    elif env not in (None, trace.task.env) or scenario or overrides:
        raise CavokError("A trace stores its environment, so --env, --scenario and --set cannot be used with --trace.")
    else:
        allow_local_modules()
        if names is not None:
            trace.task = trace.task.with_settings(names=names).get_spec().task
        task = trace.task.with_default_backend()
        policy = load_policy(source, Task.of(env, **task.settings) if env else task)
        policy = add_shield(policy) if use_shield else policy
    log_policy_source(policy)
    check_deterministic(policy.unshielded, get_task(policy), "An explanation")
    return policy


def explain(
    source: PolicyName,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="A new directory for the report; by default one under runs/.")
    ] = None,
    tree: TreeName = None,
    skips_tree: _NoTree = False,
    trace_path: Annotated[
        Path | None, typer.Option("--trace", help="Explain this recording of the policy instead of new episodes.")
    ] = None,
    decisions: Annotated[
        list[str] | None,
        typer.Option("--at", metavar="EPISODE:STEP:AGENT", help="Explain this decision, and replay its episode."),
    ] = None,
    replayed_indices: Annotated[
        list[int] | None, typer.Option("--replay", metavar="EPISODE", help="Replay this episode.")
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(help="Replay this many episodes: by default all of --trace, or else 2 and some that fail."),
    ] = None,
    figure_format: Annotated[
        str | None, typer.Option("--figures", metavar="png|svg|pdf", help="Also save each figure as a file.")
    ] = None,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    use_shield: UseShield = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Write an offline HTML report: scores, and a replay in which every decision is explained."""
    require_extra("explain")
    from cavok.drawing.export import FIGURE_FORMATS
    from cavok.evaluation.metrics import count_distinct_episodes
    from cavok.policy.conversion import get_task
    from cavok.trace.file import Trace, record_trace
    from cavok.utils.output_files import atomic_write, create_output_directory
    from explainers.report.page import REPORT_FILE_NAME, TRACE_FILE_NAME, Report
    from explainers.report.selection import create_requested_event, select_replay_episodes

    if figure_format not in (None, *FIGURE_FORMATS):
        raise UnknownNameError("figure format", figure_format, FIGURE_FORMATS)
    _check_tree_options(tree, skips_tree)
    requested_events = [create_requested_event(argument) for argument in decisions or ()]
    requested_indices = [*(replayed_indices or ()), *(event.episode for event in requested_events)]
    trace = None if trace_path is None else Trace(trace_path)
    policy = _load_explained_policy(source, env, scenario, overrides, names, use_shield, trace)
    uses_default_episodes = episodes is None and trace is None and not requested_indices
    if uses_default_episodes and count_distinct_episodes(policy, get_task(policy), 2) == 1:
        episodes = 1
    episode_indices = select_replay_episodes(requested_indices, episodes, trace)
    options: dict[str, Any] = {"--tree": tree, "--no-tree": skips_tree, "--trace": trace_path, "--env": env}
    options |= {"--scenario": scenario, "--set": overrides, "--names": names, "--shield": use_shield, "--seed": seed}
    with (
        create_output_directory(output_directory, f"explain-{Path(source).stem}") as report_directory,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        # Only the trace can show that --at is invalid, so it stays outside the output directory until then.
        temporary_trace_path = Path(temporary_directory) / TRACE_FILE_NAME
        if trace is None and not uses_default_episodes:
            trace = record_trace(policy, temporary_trace_path, episodes=episode_indices, seed=seed)
        if trace is not None:
            for event in requested_events:
                trace.read_decision(event.episode, event.decided, event.agent)
        explaining_tree = None if skips_tree else resolve_tree(source, policy, tree, seed)
        report = Report(source, policy, explaining_tree, seed, _format_command(source, options))
        report.add_scores(_EVALUATION_EPISODES)
        if trace is None:
            explained_events = report.record_replay(temporary_trace_path, episode_indices)
        else:
            explained_events = report.add_replay(trace, episode_indices, requested_events)
        if figure_format is not None:
            _save_figures(explained_events, report_directory / "figures", figure_format)
        if trace_path is None:
            with atomic_write(report_directory / TRACE_FILE_NAME) as temporary_path:
                shutil.copyfile(temporary_trace_path, temporary_path)
        report_path = report_directory / REPORT_FILE_NAME
        report.write(report_path, _FIGURE_EVENT_COUNT)
    if as_json:
        print_json(
            {
                "report": str(report_path),
                "fidelity": report.fidelity and report.fidelity.to_dict(),
                "failing_episodes": report.failing_episodes,
                "decisions": [asdict(event) | explanation.to_dict() for event, explanation in explained_events],
            }
        )
        return
    if report.fidelity is not None:
        print_table(*report.fidelity.format_table())
    if report.tree_warning is not None:
        print(report.tree_warning)
    for event, explanation in explained_events[: len(requested_events)]:
        print(f"{event.episode}:{event.decided}:{event.agent}", *explanation.sentences().values(), sep="\n    ")
    print(report_path)


def watch(
    source: PolicyName,
    tree: TreeName = None,
    skips_tree: _NoTree = False,
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1; 0 for any free one.")] = 8000,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    use_shield: UseShield = False,
    seed: Seed = 0,
) -> None:
    """Serve a live page that steps through episodes and explains the decision of any agent."""
    require_extra("explain")
    from explainers.report.live import create_live_app
    from explainers.web.server import open_listener, serve_app

    _check_tree_options(tree, skips_tree)
    policy = _load_explained_policy(source, env, scenario, overrides, names, use_shield)
    with open_listener(port) as listener:
        app = create_live_app(source, policy, None if skips_tree else resolve_tree(source, policy, tree, seed), seed)
        # A full garbage collection would otherwise scan the imported libraries, and delay a click.
        gc.freeze()
        serve_app(app, listener, lambda url: print(f"Open {url} (Ctrl-C stops)", flush=True))
