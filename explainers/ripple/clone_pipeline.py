"""The implementation of `cavok clone`: resolve the inputs, learn the rules, evaluate them, and write the outputs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cavok.errors import CavokError
from cavok.evaluation.metrics import Evaluation, evaluate
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.policy.loading import load_policy
from cavok.utils.output_files import create_output_directory, reserve_output_files
from explainers.ripple.cloning import CloneResult, clone, select_attributes
from explainers.ripple.learning.learner import Learner, LearningResult, learn
from explainers.ripple.loading import check_rule_file_suffix, create_empty_policy, load_rules, load_teacher
from explainers.ripple.logs.csv_logs import infer_schema, is_log_path, read_logs, write_log
from explainers.ripple.logs.recording import Log
from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.model.schema import Schema
from explainers.ripple.policy import RipplePolicy


@dataclass(frozen=True, kw_only=True)
class CloneRequest:
    """The inputs of `run_clone_pipeline`.

    Attributes:
        sources: One policy, or CSV files and directories of them.
        env: The environment's name.
        env_settings: Overrides of the environment's settings.
        start: The source of initial rules to extend.
        attributes: The `selection` of `select_attributes`.
        learner_options: The other fields of `Learner`. A value of None selects the field's default.
        episodes: The number of episodes in which the teacher acts.
        corrections: The number of episodes in which the clone acts and the teacher labels.
        test_episodes: The number of evaluation episodes, or 0 to skip evaluation.
        control_columns: For logs without an environment, the columns to learn.
        stage_column: For logs without an environment, the column of the stage.
        levels: For logs without an environment, the maximum number of values of a control.
        decimal: The logs' decimal mark.
        output_path: A new `.json` file for the rules.
        log_directory: A new directory for the logs.
        seed: The seed of training and evaluation.
    """

    sources: Sequence[str]
    env: str | None = None
    env_settings: dict[str, Any] = field(default_factory=dict)
    start: str | None = None
    attributes: str | None = None
    learner_options: Mapping[str, Any] = field(default_factory=dict)
    episodes: int = 3
    corrections: int = 0
    test_episodes: int = 20
    control_columns: Sequence[str] = ()
    stage_column: str | None = None
    levels: int = 7
    decimal: str | None = None
    output_path: Path | None = None
    log_directory: Path | None = None
    seed: int = 0


@dataclass(frozen=True)
class CloneReport:
    """The result of `run_clone_pipeline`.

    Attributes:
        policy: The learned policy.
        learning_result: Its training statistics.
        logs: The training data.
        evaluations: The evaluation of the learned policy as "clone", and of the teacher, if any, as "policy".
        uses_default_delay: Whether a log received the default response delay of a person.
    """

    policy: RipplePolicy
    learning_result: LearningResult
    logs: list[Log]
    evaluations: dict[str, Evaluation]
    uses_default_delay: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the report as a JSON-serializable dict."""
        return {
            "logs": len(self.logs),
            **self.learning_result.to_dict(),
            "cautions": self.policy.get_warnings(),
            **{name: evaluation.to_dict() for name, evaluation in self.evaluations.items()},
        }


def run_clone_pipeline(request: CloneRequest) -> CloneReport:
    """Learn rules from a policy or from CSV logs, evaluate them, and save them.

    Args:
        request: The inputs and options.

    Returns:
        The policy and its statistics.

    Raises:
        CavokError: If an input is invalid or an output exists. Nothing is written in that case.
    """
    check_rule_file_suffix(request.output_path)
    has_log_sources = len(request.sources) > 1 or is_log_path(Path(request.sources[0]))
    teacher = None if has_log_sources else load_teacher(request.sources[0], request.env, request.env_settings)
    if (request.control_columns or request.stage_column) and (teacher is not None or request.env or request.start):
        raise CavokError("--control and --stage apply only to logs without --env and --start.")
    if teacher is None and request.corrections:
        raise CavokError("--corrections requires a policy, not logs. To correct rules manually, use `cavok teach`.")
    initial_policy = _create_initial_policy(request, teacher)
    learner_options = {name: value for name, value in request.learner_options.items() if value is not None}
    learner = Learner.parse({"attributes": select_attributes(initial_policy, request.attributes), **learner_options})

    with ExitStack() as stack:
        log_directory = None
        if request.log_directory is not None:
            log_directory = stack.enter_context(create_output_directory(request.log_directory, "logs"))
        # The directory is created first, because it must be empty and may be the parent of `output_path`.
        stack.enter_context(reserve_output_files(request.output_path))
        result = _learn_policy(request, teacher, initial_policy, learner)
        policy = initial_policy.with_rules(result.policy.rules)
        evaluations = _evaluate_policies(request, policy, teacher)
        if request.output_path is not None:
            policy.save(request.output_path)
        if log_directory is not None:
            _write_logs(result.logs, policy.rules.schema, log_directory)

    has_timed_human_log = any(log.is_human and log.times_s is not None for log in result.logs)
    uses_default_delay = learner.delay_s is None and has_timed_human_log
    return CloneReport(policy, result.learning_result, result.logs, evaluations, uses_default_delay)


def _create_initial_policy(request: CloneRequest, teacher: Policy | None) -> RipplePolicy:
    if request.start is not None:
        policy = load_rules(request.start, request.env)
        if policy.task is not None and teacher is not None:
            policy.task = get_task(teacher)
        elif policy.task is not None:
            policy.task = get_task(load_policy(request.start, request.env, **request.env_settings))
        return policy
    if teacher is not None:
        return RipplePolicy.create_empty(get_task(teacher))
    if request.env is not None:
        return create_empty_policy(request.env, request.env_settings)
    if not request.control_columns:
        raise CavokError("Logs require --env NAME, --start RULES, or --control COLUMN for each control.")
    schema = infer_schema(
        request.sources, request.control_columns, request.stage_column, levels=request.levels, decimal=request.decimal
    )
    return RipplePolicy(RuleBase.create_empty(schema))


def _learn_policy(
    request: CloneRequest, teacher: Policy | None, initial_policy: RipplePolicy, learner: Learner
) -> CloneResult:
    if teacher is not None:
        return clone(
            teacher,
            episodes=request.episodes,
            corrections=request.corrections,
            learner=learner,
            start=initial_policy,
            seed=request.seed,
        )
    step_s = None if initial_policy.task is None else initial_policy.task.get_spec().syllabus.step_s
    logs = read_logs(request.sources, initial_policy.rules.schema, step_s=step_s, decimal=request.decimal)
    result = learn(initial_policy.rules, logs, learner)
    return CloneResult(initial_policy.with_rules(result.rules), result, logs)


def _evaluate_policies(request: CloneRequest, policy: RipplePolicy, teacher: Policy | None) -> dict[str, Evaluation]:
    if not request.test_episodes or policy.task is None:
        return {}
    evaluations = {"clone": evaluate(policy, episodes=request.test_episodes, seed=request.seed)}
    if teacher is not None:
        evaluations["policy"] = evaluate(teacher, episodes=request.test_episodes, seed=request.seed)
    return evaluations


def _write_logs(logs: Sequence[Log], schema: Schema, directory: Path) -> None:
    digit_count = len(str(len(logs)))
    for index, log in enumerate(logs):
        write_log(log, schema, directory / f"log-{index:0{digit_count}}.csv")
