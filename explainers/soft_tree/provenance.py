"""Whether a tree was distilled from a given policy."""

from enum import StrEnum
from functools import cache

import numpy as np

from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.policy.loading import list_builtin_policies, read_policy
from explainers.soft_tree.teacher import PROBE_COUNT, TeacherRecord
from explainers.soft_tree.tree import Tree

_BUILTIN_SOURCE_PREFIX = "built-in policy "


class Provenance(StrEnum):
    """The relation of a tree to a policy. Only with `THIS_POLICY` may a path be shown as the policy's reasoning."""

    THIS_POLICY = "this policy"
    OTHER_POLICY = "other policy"
    UNKNOWN = "unknown"

    @property
    def warning(self) -> str | None:
        """The sentence to show beside the tree, or None for `THIS_POLICY`."""
        if self is Provenance.OTHER_POLICY:
            return "This tree was distilled from another policy, so it does not show this policy's reasoning."
        if self is Provenance.UNKNOWN:
            return "This tree does not record which policy it was distilled from, so it may describe another one."
        return None


def get_provenance(tree: Tree, policy: Policy) -> Provenance:
    """Determine whether a tree was distilled from a policy. This costs one call of the policy.

    Args:
        tree: The tree.
        policy: The policy. It is identified by its outputs, so its name, file and class do not matter.

    Returns:
        `THIS_POLICY` if the policy is the tree's teacher or the tree itself, and `UNKNOWN` if no teacher is recorded.
    """
    if isinstance(policy, Tree) and policy.has_same_nodes(tree):
        return Provenance.THIS_POLICY
    teacher = tree.teacher or _find_builtin_teacher(tree)
    if teacher is None:
        return Provenance.UNKNOWN
    return Provenance.THIS_POLICY if teacher.matches(policy) else Provenance.OTHER_POLICY


def _find_builtin_teacher(tree: Tree) -> TeacherRecord | None:
    """Record the teacher `NAME` of the built-in `NAME-tree`, whose file is frozen without a record."""
    source = tree.source or ""
    if not source.startswith(_BUILTIN_SOURCE_PREFIX):
        return None
    return _record_builtin_policy(source.removeprefix(_BUILTIN_SOURCE_PREFIX).removesuffix("-tree"))


@cache
def _record_builtin_policy(name: str) -> TeacherRecord | None:
    path = list_builtin_policies().get(name)
    if path is None:
        return None
    policy = read_policy(path)
    space = get_task(policy).get_spec().observation_space
    observations = np.random.default_rng(0).uniform(-1, 1, (PROBE_COUNT, *space.shape)).astype(np.float32)
    return TeacherRecord.from_policy(policy, observations)
