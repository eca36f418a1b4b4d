"""Suites: versioned lists of tasks, whose seed produces the same decisions on every run."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from cavok.errors import CavokError, UnknownNameError
from cavok.evaluation.determinism import check_deterministic
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.policy.loading import list_builtin_policies, load_builtin_policy, load_policy
from cavok.utils import plugins
from cavok.utils.parsing import read_yaml, resolve_path_or_builtin
from cavok.utils.settings import Settings
from explainers.bench.protocol import KINDS
from explainers.bench.tracks.branches import MIN_BATCH_SIZE
from explainers.bench.tracks.specs import (
    AgentTaskSpec,
    AttributionTaskSpec,
    BenchmarkTask,
    CauseTaskSpec,
    CounterfactualTaskSpec,
    ImitationTaskSpec,
    StepTaskSpec,
    SurrogateTaskSpec,
    TaskSpec,
)

DEFAULT_SUITE = "core-2"
_SECTIONS = ("attribution", "causes", "imitation", "surrogates", "counterfactuals", "steps", "agents")
_FINGERPRINT_ENV_COUNT = 4


class Suite(Settings):
    """A list of tasks with a seed. Its fields are the keys of its YAML file."""

    name: str
    """The name with its version, such as core-2. Any change that affects a score requires a new version."""
    seed: int = Field(ge=0)
    policies: dict[str, str] = Field(default_factory=dict)
    """A prefix of the SHA-256 digest of each built-in policy that the suite depends on."""
    attribution: dict[str, AttributionTaskSpec] = Field(default_factory=dict)
    causes: dict[str, CauseTaskSpec] = Field(default_factory=dict)
    imitation: dict[str, ImitationTaskSpec] = Field(default_factory=dict)
    surrogates: dict[str, SurrogateTaskSpec] = Field(default_factory=dict)
    counterfactuals: dict[str, CounterfactualTaskSpec] = Field(default_factory=dict)
    steps: dict[str, StepTaskSpec] = Field(default_factory=dict)
    agents: dict[str, AgentTaskSpec] = Field(default_factory=dict)
    _is_builtin: bool = PrivateAttr(default=False)
    _policy: Policy | None = PrivateAttr(default=None)
    """The policy of every task, if the suite was created from one."""

    @model_validator(mode="after")
    def _check_task_names(self) -> Self:
        names = [name for section in _SECTIONS for name in getattr(self, section)]
        repeated_names = [name for name in self.tasks if names.count(name) > 1]
        if repeated_names:
            raise ValueError(f"Two tasks have the name {repeated_names[0]!r}.")
        return self

    @classmethod
    def select(cls, source: str | None, task_names: Sequence[str] = (), policy: Policy | None = None) -> Suite:
        """Find the suite that the arguments of a run specify.

        Args:
            source: As in `load`. By default `DEFAULT_SUITE`, unless only another registered suite has the tasks.
            task_names: The tasks to run.
            policy: A policy to create the suite from.

        Raises:
            CavokError: If both `source` and `policy` are given, or as `load` does.
        """
        if policy is not None:
            if source is not None:
                raise CavokError(f"A policy has tasks of its own, so it cannot be combined with the suite {source}.")
            return cls.from_policy(policy)
        suite = cls.load(source)
        if source is None and not set(task_names) <= suite.tasks.keys():
            for path in plugins.list_builtin_files("suites", ".yaml").values():
                if set(task_names) <= cls.parse(read_yaml(path), path).tasks.keys():
                    return cls.load(str(path))
        return suite

    @classmethod
    def from_policy(cls, policy: Policy) -> Suite:
        """Create a suite with one task of each track, for a policy in its environment.

        Args:
            policy: A deterministic policy that has a task.

        Returns:
            The suite. Its name has a checksum of the settings and of the policy's scores, so that results of
            different policies cannot be merged.

        Raises:
            CavokError: If the policy has no task, is not deterministic or is a shield.
        """
        task = get_task(policy)
        if policy.is_random or policy.unshielded is not policy:
            reason = "chooses at random" if policy.is_random else "is a shield, which also reads the state"
            raise CavokError(f"The benchmark requires a function of the observation, and this policy {reason}.")
        check_deterministic(policy, task, "The benchmark")
        spec = task.get_spec()
        episodes, flights = (60, 200) if spec.max_batch_size >= MIN_BATCH_SIZE else (30, 30)
        source = policy.source or "policy"
        description = f"The {source} in {task}."
        task_spec = {"description": description, "policy": source, "episodes": episodes}
        surrogate_spec = {"description": f"{description} Flown is {spec.score_name}.", "teacher": source}
        suite = cls.parse(
            {
                "name": f"{source} ({_compute_fingerprint(policy)})",
                "seed": 1,
                "causes": {"causes": task_spec | {"samples": 200}},
                "surrogates": {"imitation": surrogate_spec | {"episodes": episodes // 2, "flights": flights}},
                **{section: {section: task_spec} for section in ("counterfactuals", "steps", "agents")},
            }
        )
        suite._policy = policy
        return suite

    @classmethod
    def load(cls, source: str | None = None) -> Suite:
        """Read a suite and verify the checksums of its policies.

        Args:
            source: The path of a YAML file, or else a registered suite's name. By default, `DEFAULT_SUITE`.

        Returns:
            The suite.

        Raises:
            UnknownNameError: If `source` is neither a file nor a registered name.
            CavokError: If the file is invalid, or an installed policy does not match its checksum.
        """
        builtin_paths = plugins.list_builtin_files("suites", ".yaml")
        path = builtin_paths[DEFAULT_SUITE] if source is None else resolve_path_or_builtin(source, builtin_paths)
        if path is None:
            raise UnknownNameError("suite", source, builtin_paths, hint="The path of a YAML file is also accepted.")
        suite = cls.parse(read_yaml(path), path)
        suite._verify_policy_checksums()
        suite._is_builtin = path in builtin_paths.values()
        return suite

    def _verify_policy_checksums(self) -> None:
        paths = list_builtin_policies()
        for name, checksum in self.policies.items():
            if name not in paths or not hashlib.sha256(paths[name].read_bytes()).hexdigest().startswith(checksum):
                raise CavokError(
                    f"The suite {self.name} needs the built-in policy {name} with checksum {checksum}, "
                    "which is not installed."
                )

    @property
    def tasks(self) -> dict[str, TaskSpec]:
        """The definitions of all tasks, by name."""
        return {name: spec for section in _SECTIONS for name, spec in getattr(self, section).items()}

    def select_tasks(self, requested_names: Sequence[str] = (), kind: str | None = None) -> dict[str, TaskSpec]:
        """Select some of the tasks.

        Args:
            requested_names: The names to restrict the result to. By default, all.
            kind: The kind of explainer to restrict the result to. By default, all.

        Returns:
            The definitions by name, in the suite's order.

        Raises:
            UnknownNameError: If a requested name is not a task of this suite, or `kind` is not one of `KINDS`.
        """
        if kind not in (None, *KINDS):
            raise UnknownNameError("track", kind, KINDS)
        for name in requested_names:
            if name not in self.tasks:
                raise UnknownNameError("task", name, self.tasks)
        return {
            name: spec
            for name, spec in self.tasks.items()
            if kind in (None, spec.kind) and (not requested_names or name in requested_names)
        }

    def build_task(self, name: str) -> BenchmarkTask:
        """Build a task, which runs its episodes.

        Args:
            name: A key of `tasks`.

        Returns:
            The task.

        Raises:
            NotApplicable: If the policy or its environment does not allow the task.
        """
        return self.tasks[name].build(self.seed, self._load_policy)

    def _load_policy(self, source: str, **settings: Any) -> Policy:
        if self._policy is not None:
            return self._policy
        # A local file must not shadow a policy of a built-in suite, or a policy that has a checksum.
        if self._is_builtin or source in self.policies:
            policy = load_builtin_policy(source, **settings)
        else:
            policy = load_policy(source, **settings)
        check_deterministic(policy, get_task(policy), f"The suite {self.name}")
        return policy


def _compute_fingerprint(policy: Policy) -> str:
    """Return a checksum of a policy's task, and of its rounded scores at the start of some episodes."""
    env = get_task(policy).with_default_backend().batch(_FINGERPRINT_ENV_COUNT)
    step = env.reset(0)
    env.close()
    content = [env.name, env.task.settings, policy(step.observations[step.active]).round(3).tolist()]
    return f"{zlib.crc32(json.dumps(content, default=str).encode()):08x}"
