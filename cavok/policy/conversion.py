"""Conversion of functions and other libraries' models to policies."""

from typing import Any

from cavok.env.base import BatchEnv, Task
from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.policy.basic import FunctionPolicy
from cavok.utils import plugins


def as_policy(model: Any, env: BatchEnv) -> Policy:
    """Convert a model to a policy, and check that it can act in an environment.

    Args:
        model: A `Policy`, a function, a torch module, or a model that a `cavok.policy_adapters` entry point accepts.
        env: The environment.

    Returns:
        `model.bind(env)` if it is a `Policy`, and otherwise a new policy.

    Raises:
        CavokError: If `model` cannot be converted, or is incompatible with `env`.
    """
    policy = model if isinstance(model, Policy) else _adapt_model(model, env)
    policy.check_compatible(env)
    return policy.bind(env)


def _adapt_model(model: Any, env: BatchEnv) -> Policy:
    # An adapter is registered under its library's name, so it is imported only for a model of that library.
    adapters = plugins.get_entry_points("policy_adapters")
    for base_class in type(model).__mro__:
        library_name = base_class.__module__.partition(".")[0]
        if library_name in adapters:
            policy: Policy = adapters[library_name].load()(model, env)
            return policy
    if not callable(model):
        raise CavokError(f"A policy is a callable, not {model!r:.60}. cavok.load_policy() loads one by name.")
    return FunctionPolicy(model, env.action_sizes, env.task, env.continuous_actions)


def get_task(policy: object, task: Task | None = None) -> Task:
    """Get the task in which to run a policy.

    Args:
        policy: A policy or function.
        task: Overrides `policy.task`.

    Returns:
        `task`, or else `policy.task`.

    Raises:
        CavokError: If both are missing.
    """
    task = task or getattr(policy, "task", None)
    if task is None:
        raise CavokError("This policy has no environment. Specify one with --env or task=cavok.Task.of(...).")
    return task
