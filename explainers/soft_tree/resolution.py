"""Finding the tree that explains a policy: a stored one, or a newly distilled one."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.policy.file_format import TREE_FILE_NAME, read_policy_record
from cavok.policy.loading import BUILTIN_PREFIX, list_builtin_policies, load_policy
from explainers.soft_tree.distillation import fit_tree_dagger
from explainers.soft_tree.provenance import Provenance, get_provenance
from explainers.soft_tree.tree import Tree

logger = logging.getLogger(__name__)

BUILTIN_TREE_SUFFIX = "-explaining-tree"
"""The built-in policy `NAME` is explained by the built-in tree `NAME-explaining-tree`."""


def get_explaining_tree(policy: Policy, source: str | None = None, seed: int = 0) -> Tree:
    """Load or distil the tree that explains a policy.

    Args:
        policy: The policy, with its task.
        source: What the policy was loaded from. If it is a run directory, or the policy file in one, the run's tree
            is a candidate.
        seed: The seed of a new distillation.

    Returns:
        The policy itself if it is a tree. Otherwise the run's tree or a built-in explaining tree, if one was
        distilled from this policy, and else a newly distilled tree.

    Raises:
        CavokError: If a tree has to be distilled and the policy is not deterministic.
    """
    if isinstance(policy, Tree):
        return policy
    task = get_task(policy)
    num_features = len(task.get_spec().features)
    for tree in _load_stored_trees(task.env, source):
        # A function accepts any observation size, but may fail on the recorded observations if theirs differs.
        if not isinstance(tree, Tree) or tree.num_features != num_features:
            continue
        if get_provenance(tree, policy) is Provenance.THIS_POLICY:
            logger.info("Using %s", tree.source)
            return tree
    logger.info("Distilling a tree. To skip this, save one with `cavok distil` and pass it as --tree.")
    return fit_tree_dagger(policy, seed=seed)


def _load_stored_trees(env_name: str, source: str | None) -> Iterator[Policy]:
    if source is not None:
        path = Path(os.path.expanduser(source))  # noqa: PTH111
        tree_path = (path.parent if path.is_file() else path) / TREE_FILE_NAME
        if tree_path.is_file():
            yield load_policy(tree_path)
    for name, path in list_builtin_policies().items():
        if name.endswith(BUILTIN_TREE_SUFFIX) and getattr(read_policy_record(path).task, "env", None) == env_name:
            yield load_policy(f"{BUILTIN_PREFIX}{name}")
