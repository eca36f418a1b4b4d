"""The commands `cavok clone`, `clone-table`, `ripple`, `carry` and `teach`.

Each command imports the library inside its body, so that `cavok --help` starts quickly.
"""

import logging
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    NamesFile,
    ScenarioName,
    Seed,
    SettingOverrides,
    allow_local_modules,
    parse_settings,
)
from cavok.commands.output import print_json, print_table
from cavok.errors import CavokError, UnknownNameError
from cavok.utils.validation import require_extra

if TYPE_CHECKING:
    from explainers.ripple.clone_pipeline import CloneReport
    from explainers.ripple.model.rule_base import RuleBase

logger = logging.getLogger(__name__)

RulesName = Annotated[str, typer.Argument(metavar="RULES", help="A rule file, or the name of a built-in one.")]
StageName = Annotated[str | None, typer.Option(help="Select only this stage, by name or number.")]
ControlName = Annotated[str | None, typer.Option(help="Select only this control.")]
_DEFAULT_ROWS = (
    "gain:director:3",
    "gain:goal:4+16",
    "ldrdr:director-limited:1",
    "tree:goal:30",
    "ldrdr:goal:30",
)
_REFERENCE_ROW_COUNT = 2
"""The rows of the teacher and of the random policy."""


def clone(
    sources: Annotated[
        list[str], typer.Argument(metavar="POLICY | LOG...", help="A policy, or CSV logs or their directories.")
    ],
    out: Annotated[Path | None, typer.Option(help="The output file for the rules, such as rules.json.")] = None,
    method: Annotated[str, typer.Option(help="The learner: gain, or ldrdr as in the paper.")] = "gain",
    attributes: Annotated[
        str | None, typer.Option(help="An attribute set of the environment, or comma-separated attribute names.")
    ] = None,
    first: Annotated[
        list[str] | None, typer.Option(help="Pin this attribute at the head of the priority lists.")
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="RULES", help="Extend these rules.")] = None,
    episodes: Annotated[int, typer.Option(help="The number of the policy's episodes to learn from.")] = 3,
    corrections: Annotated[
        int, typer.Option(help="The number of further episodes in which the clone acts and the policy labels.")
    ] = 0,
    test_episodes: Annotated[int, typer.Option(min=0, help="The number of held-out evaluation episodes.")] = 20,
    save_logs: Annotated[Path | None, typer.Option(help="A new directory for the logs, as CSV.")] = None,
    tests: Annotated[int | None, typer.Option(help="The maximum number of conditions in a rule; 3 by default.")] = None,
    least_gain: Annotated[
        int | None, typer.Option(help="The minimum net number of records that a rule must correct; 3 by default.")
    ] = None,
    least_share: Annotated[
        float | None, typer.Option(help="The same minimum as a fraction of the stage's records; 0.003 by default.")
    ] = None,
    delay: Annotated[
        float | None, typer.Option(help="The response delay in seconds; by default 1 for a person, otherwise 0.")
    ] = None,
    hold: Annotated[
        float | None, typer.Option(help="Drop actions that last fewer seconds; by default 0.5 for a person.")
    ] = None,
    control: Annotated[list[str] | None, typer.Option(help="For logs without --env: a column to learn.")] = None,
    stage: Annotated[str | None, typer.Option(help="For logs without --env: the column of the stage.")] = None,
    levels: Annotated[int, typer.Option(help="For logs without --env: the maximum number of values of a control.")] = 7,
    decimal: Annotated[str | None, typer.Option(help="The logs' decimal mark, if it is ambiguous.")] = None,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn ripple-down rules from a policy or from CSV logs."""
    from explainers.ripple.clone_pipeline import CloneRequest, run_clone_pipeline

    allow_local_modules()
    request = CloneRequest(
        sources=sources,
        env=env,
        env_settings=parse_settings(scenario, overrides, names),
        start=start,
        attributes=attributes,
        learner_options={
            "method": method,
            "first": first,
            "tests": tests,
            "least_gain": least_gain,
            "least_share": least_share,
            "delay_s": delay,
            "hold_s": hold,
        },
        episodes=episodes,
        corrections=corrections,
        test_episodes=test_episodes,
        control_columns=control or (),
        stage_column=stage,
        levels=levels,
        decimal=decimal,
        output_path=out,
        log_directory=save_logs,
        seed=seed,
    )
    report = run_clone_pipeline(request)
    if as_json:
        print_json(report.to_dict())
    else:
        _print_clone_report(report, test_episodes, out)


def _print_clone_report(report: "CloneReport", test_episodes: int, output_path: Path | None) -> None:
    print(report.learning_result.sentence(), *report.policy.get_warnings(), sep="\n")
    if report.uses_default_delay:
        print('Logs whose "flown by" is not "policy" were given a response delay of 1 s. --delay changes it.')
    evaluations = report.evaluations
    if evaluations:
        is_deterministic = evaluations["clone"].episodes < test_episodes
        title = "the scenario's only episode" if is_deterministic else f"{test_episodes} unseen episodes"
        rows = [
            [metric, *(evaluation.metrics[metric] for evaluation in evaluations.values())]
            for metric in evaluations["clone"].metrics
        ]
        print()
        print_table([title, *evaluations], rows)
    if output_path is None:
        print("\nPass --out to save the rules.")
    else:
        print(f"\nSaved as {output_path}; `cavok ripple {output_path}` prints the rules.")


def tabulate_learners(
    policy: Annotated[str, typer.Argument(help="The teacher.")] = "builtin:pilot",
    rows: Annotated[
        list[str] | None,
        typer.Option(
            "--row",
            metavar="METHOD:ATTRIBUTES:LOGS[+CORRECTIONS]",
            help="Methods: gain, ldrdr, tree, small-tree, commonest. The default is the rows of the manual's table.",
        ),
    ] = None,
    test_scenarios: Annotated[
        list[str] | None, typer.Option("--test-in", help="A scenario to evaluate in; by default all built-in ones.")
    ] = None,
    sets: Annotated[int, typer.Option(help="The number of training sets.")] = 3,
    episodes: Annotated[int, typer.Option(help="The number of held-out episodes for each set and scenario.")] = 100,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Compare rule learners and decision trees by their closed-loop scores in each scenario."""
    from cavok.policy.conversion import get_task
    from explainers.ripple.cloning import select_attributes
    from explainers.ripple.comparison import LearnerSpec, compare_learners
    from explainers.ripple.loading import load_teacher
    from explainers.ripple.policy import RipplePolicy

    require_extra("explain")
    allow_local_modules()
    specs = [LearnerSpec.parse(row) for row in rows or _DEFAULT_ROWS]
    teacher = load_teacher(policy, env, parse_settings(scenario, overrides))
    task = get_task(teacher)
    env_spec = task.get_spec()
    scenarios = test_scenarios or list(type(env_spec.settings.scenario).list_builtin_files())
    empty_policy = RipplePolicy.create_empty(task)
    attribute_sets = [select_attributes(empty_policy, spec.attributes) for spec in specs]
    warnings = empty_policy.get_warnings(
        name for attribute_set in attribute_sets for names in attribute_set.values() for name in names
    )
    results = []
    for result in compare_learners(teacher, specs, scenarios, sets=sets, episodes=episodes, seed=seed):
        results.append(result)
        row_text = " | ".join(result.format_cells())
        logger.info("Row %d of %d: %s", len(results), len(specs) + _REFERENCE_ROW_COUNT, row_text)
    if as_json:
        print_json({"episodes": episodes, "cautions": warnings, "rows": [result.to_dict() for result in results]})
        return
    print(f"{teacher.source} in {task}, cloned from {sets} training sets: {env_spec.score_name} [95% interval]\n")
    print_table(["learner", "attributes", "logs", "rules", *scenarios], [result.format_cells() for result in results])
    print("", *warnings, sep="\n")


def show_rules(
    source: RulesName,
    out: Annotated[
        Path | None, typer.Option(help="Write .txt, .py or .c, or plot one tree as .png, .svg or .pdf.")
    ] = None,
    stage: StageName = None,
    control: ControlName = None,
    flat: Annotated[
        bool, typer.Option("--flat", help="Print a decision list, in which the first rule that holds decides.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print ripple-down rules, plot them, or export them as Python or C."""
    from cavok.utils.output_files import reserve_output_files
    from explainers.ripple.loading import load_rules

    policy = load_rules(source)
    rules = policy.rules
    keys = rules.select_keys(stage, control)
    if out is not None:
        with reserve_output_files(out):
            _write_rules(rules, out, stage, control, flat)
        print(out)
    elif as_json:
        knowledge_bases = {rules.schema.format_title(key): list(map(asdict, rules.list_rules(key))) for key in keys}
        print_json(
            {
                "rules": len(rules),
                "study": dict(policy.study),
                "cautions": policy.get_warnings(),
                "knowledge_bases": knowledge_bases,
            }
        )
    else:
        print(rules.to_text(stage, control, flat=flat), *policy.get_warnings(), sep="\n")


def _write_rules(rules: "RuleBase", path: Path, stage: str | None, control: str | None, flat: bool) -> None:
    """Write text, source code or a figure, according to the suffix of `path`."""
    from cavok.utils.output_files import write_text_atomically
    from explainers.ripple.export import generate_c, generate_python

    keys = rules.select_keys(stage, control)
    file_format = path.suffix.lstrip(".").lower()
    code_generators = {"py": generate_python, "c": generate_c}
    if file_format == "txt":
        write_text_atomically(path, rules.to_text(stage, control, flat=flat))
    elif file_format in code_generators:
        if len(keys) < len(rules.knowledge_bases):
            raise CavokError("Exported code contains all rules, so --stage and --control do not apply to it.")
        write_text_atomically(path, code_generators[file_format](rules))
    else:
        from cavok.drawing.export import FIGURE_FORMATS, save_figure
        from explainers.ripple.figures import plot_knowledge_base

        if file_format not in FIGURE_FORMATS:
            raise UnknownNameError("file format", file_format, ["txt", *code_generators, *FIGURE_FORMATS])
        if len(keys) > 1:
            raise CavokError("A figure shows one knowledge base. Select it with --stage and --control.")
        save_figure(plot_knowledge_base(rules, keys[0]), path)


def copy_stage(
    source: RulesName,
    source_stage: Annotated[str, typer.Option("--from", help="The stage to copy from.")],
    target_stage: Annotated[str, typer.Option("--to", help="The stage whose rules are replaced.")],
    out: Annotated[Path, typer.Option(help="The new rule file.")],
    control: ControlName = None,
    priorities_only: Annotated[
        bool, typer.Option("--priorities-only", help="Copy the priority lists, but not the rules.")
    ] = False,
) -> None:
    """Copy ripple-down rules and priority lists from one stage to another."""
    from cavok.utils.output_files import reserve_output_files
    from explainers.ripple.loading import check_rule_file_suffix, load_rules

    check_rule_file_suffix(out)
    policy = load_rules(source)
    rules = policy.rules.copy_stage(
        source_stage, target_stage, control, include_rules=not priorities_only, overwrite=True
    )
    with reserve_output_files(out):
        policy.with_rules(rules).save(out)
    print(out)


def teach(
    policy: Annotated[
        str | None, typer.Argument(help="Rules to extend, or any other policy to patch. Without one, pass --env.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A new rule file. By default the input file is updated, or one is created under runs/."),
    ] = None,
    patch: Annotated[Path | None, typer.Option(help="Extend this saved patch, with POLICY as its base policy.")] = None,
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1; 0 for any free port.")] = 8000,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    names: NamesFile = None,
    seed: Seed = 0,
) -> None:
    """Serve a page on which to watch rules act, correct them one case at a time, and record demonstrations."""
    require_extra("explain")
    from cavok.utils.output_files import create_output_directory, reserve_output_files
    from explainers.ripple.loading import check_rule_file_suffix
    from explainers.ripple.teaching.app import create_teaching_app
    from explainers.ripple.teaching.session import TeachingSession
    from explainers.ripple.teaching.student import load_student
    from explainers.web.server import open_listener, serve_app

    check_rule_file_suffix(out)
    allow_local_modules()
    student = load_student(policy, patch, env, parse_settings(scenario, overrides, names))
    with ExitStack() as stack:
        stack.enter_context(reserve_output_files(out))
        listener = stack.enter_context(open_listener(port))
        path = out or student.path
        if path is None:
            directory_name = f"teach-{Path(policy or str(env)).stem}"
            path = stack.enter_context(create_output_directory(None, directory_name)) / "rules.json"
        session = TeachingSession(student.policy, path, seed, stored_task=None if out else student.stored_task)
        stack.callback(session.close)
        app = create_teaching_app(policy or "New rules", session)
        serve_app(app, listener, lambda url: print(f"Open {url} (Ctrl-C stops). Rules are saved in {path}", flush=True))
