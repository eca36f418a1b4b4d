"""Resolution of the arguments of `cavok teach` to the policy that is taught."""

from pathlib import Path
from typing import Any, NamedTuple

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.policy.loading import read_policy
from explainers.ripple.loading import create_empty_policy, load_teacher
from explainers.ripple.policy import RipplePolicy


class Student(NamedTuple):
    """The initial policy of a teaching session.

    Attributes:
        policy: The rules or the patch, with the session's task.
        path: The user's file from which it was loaded, if any.
        stored_task: The task in that file, which the session's settings must not replace.
    """

    policy: RipplePolicy
    path: Path | None = None
    stored_task: Task | None = None


def load_student(source: str | None, patch_path: Path | None, env: str | None, settings: dict[str, Any]) -> Student:
    """Load or create the policy to teach.

    Args:
        source: Rules to extend, any other policy to patch, or None to start from default rules.
        patch_path: A saved patch to extend, with `source` as its base policy.
        env: The environment's name. It is required if `source` is None.
        settings: Overrides of the environment's settings.

    Returns:
        The policy and its origin.

    Raises:
        CavokError: If the arguments identify no policy, or it cannot be loaded.
    """
    if source is None:
        if env is None or patch_path is not None:
            raise CavokError("Pass a POLICY to teach or to patch, or pass --env to start from default rules.")
        return Student(create_empty_policy(env, settings))
    policy = load_teacher(source, env, settings)
    if patch_path is not None:
        patch = RipplePolicy.load_over(patch_path, policy)
        stored_task = patch.task
        patch.task = policy.task
        return Student(patch, patch_path, stored_task)
    if not isinstance(policy, RipplePolicy):
        return Student(RipplePolicy.create_patch(policy))
    path = Path(source)
    return Student(policy, path, read_policy(path).task) if path.is_file() else Student(policy)
