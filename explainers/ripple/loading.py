"""Loading of the policies and rule files that the commands name."""

import logging
from pathlib import Path
from typing import Any

from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.policy.loading import load_policy
from explainers.ripple.policy import RipplePolicy

logger = logging.getLogger(__name__)


def load_teacher(source: str, env: str | None, settings: dict[str, Any]) -> Policy:
    """Load a policy of any kind, and log its source.

    Args:
        source: Any source that `cavok.load_policy` accepts.
        env: The environment's name, if the policy does not have one.
        settings: Overrides of the environment's settings.

    Returns:
        The policy, which has a task.

    Raises:
        CavokError: If the policy cannot be loaded, or has no environment.
    """
    policy = load_policy(source, env, **settings)
    get_task(policy)
    logger.info("Loaded %s", policy.source)
    return policy


def load_rules(source: str, env: str | None = None) -> RipplePolicy:
    """Load ripple-down rules, and log their source.

    Args:
        source: A rule file, or the name of a built-in one.
        env: The environment's name. The default is the one in the file, if any.

    Returns:
        The policy.

    Raises:
        CavokError: If `source` cannot be loaded, or is another kind of policy.
    """
    policy = load_policy(source, env)
    if not isinstance(policy, RipplePolicy):
        raise CavokError(f"{source} is not a file of ripple-down rules. `cavok clone` and `cavok teach` create them.")
    logger.info("Loaded %s", policy.source)
    return policy


def create_empty_policy(env: str, settings: dict[str, Any]) -> RipplePolicy:
    """Create a policy that has only default rules.

    Args:
        env: Any environment name that `cavok.load_policy` accepts.
        settings: Overrides of the environment's settings.

    Returns:
        The policy.
    """
    return RipplePolicy.create_empty(get_task(load_policy("builtin:random", env, **settings)))


def check_rule_file_suffix(path: Path | None) -> None:
    """Check the value of `--out` for a rule file.

    Args:
        path: The output path, if any.

    Raises:
        CavokError: If its suffix is not `.json`.
    """
    if path is not None and path.suffix.lower() != ".json":
        raise CavokError(f"Rule files are JSON, so --out must end in .json, but it is {path}.")
