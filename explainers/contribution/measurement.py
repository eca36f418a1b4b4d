"""Measurement of each agent's contribution by replacing it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.errors import CavokError, UnknownNameError
from cavok.evaluation.metrics import evaluate
from cavok.policy.conversion import as_policy, get_task
from cavok.policy.loading import load_policy
from explainers.audit.comparison.paired import estimate_differences
from explainers.contribution.replacement import MixedTeam, create_constant_policy
from explainers.contribution.result import Contribution, Contributions

logger = logging.getLogger(__name__)

MAX_AGENTS = 200
"""Each agent costs one evaluation."""


def measure_contributions(
    policy: Callable[[np.ndarray], Any],
    task: Task | None = None,
    *,
    replacement: Any = None,
    action: Any = None,
    agents: Sequence[str] | None = None,
    metric: str = "return",
    episodes: int = 200,
    seed: int = 0,
) -> Contributions:
    """Measure how the team's result changes when one agent is replaced and the others keep the policy.

    Every team runs the same episodes, so the differences are paired.

    Args:
        policy: The policy of all agents: a `Policy`, or anything that `as_policy` accepts.
        task: The environment and its settings. By default, `policy.task`.
        replacement: The policy of a replaced agent, as anything that `load_policy` accepts. By default, `random`.
        action: Instead of `replacement`, one action that a replaced agent always takes: a name or a value.
        agents: The names of the agents to measure. By default, all.
        metric: The episode metric of the result's sentence and figure. All metrics are measured.
        episodes: The number of episodes of each team.
        seed: The seed of the episodes.

    Returns:
        The contribution of each agent, and of all agents together.

    Raises:
        CavokError: If an argument is invalid, a policy is incompatible with the task, or there are more than
            `MAX_AGENTS` agents to measure.
    """
    if replacement is not None and action is not None:
        raise CavokError("Give either a replacement policy or a constant action, not both.")
    task = get_task(policy, task)
    spec = task.get_spec()
    agent_ids = _find_agent_ids(spec.possible_agents, agents)
    if metric not in spec.metric_names:
        raise UnknownNameError("metric", metric, spec.metric_names)
    with closing(task.with_default_backend().batch()) as env:
        team = as_policy(policy, env)
        if action is None:
            substitute = load_policy("builtin:random" if replacement is None else replacement, task)
        else:
            substitute = create_constant_policy(action, env)
    evaluation = evaluate(team, task, episodes=episodes, seed=seed)

    def measure_contribution(replaced_ids: Sequence[int]) -> Contribution:
        replaced = evaluate(MixedTeam(team, substitute, replaced_ids), task, episodes=episodes, seed=seed)
        return Contribution(estimate_differences(evaluation, replaced, spec), replaced)

    contributions = {}
    for name, agent_id in agent_ids.items():
        logger.info("Replacing %s", name)
        contributions[name] = measure_contribution([agent_id])
    total = measure_contribution(range(len(spec.possible_agents)))
    return Contributions(task, seed, substitute.source or "another policy", metric, evaluation, contributions, total)


def _find_agent_ids(possible_agents: Sequence[str], agents: Sequence[str] | None) -> dict[str, int]:
    """Return the index in `possible_agents` of each of `agents`, by name."""
    names = [agents] if isinstance(agents, str) else list(possible_agents if agents is None else agents)
    if not 1 <= len(names) <= MAX_AGENTS:
        raise CavokError(
            f"Cannot measure {len(names):,} agents; the number must be from 1 to {MAX_AGENTS}. "
            "Select some with --agent or agents=[...]."
        )
    for name in names:
        if name not in possible_agents:
            raise UnknownNameError("agent", name, possible_agents)
    return {name: possible_agents.index(name) for name in names}
