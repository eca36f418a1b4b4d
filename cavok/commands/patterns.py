"""`cavok patterns`."""

from typing import Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    Episodes,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    load_policy_argument,
)
from cavok.commands.output import print_json


def report_patterns(
    source: PolicyName,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    episodes: Episodes = 300,
    seed: Seed = 0,
    max_exceptions: Annotated[
        int, typer.Option("--show", min=0, help="The number of exceptions to list for each claim; --json has all.")
    ] = 5,
    as_json: AsJson = False,
) -> None:
    """Count how often a policy follows the environment's decision patterns."""
    from cavok.evaluation.metrics import count_distinct_episodes
    from cavok.evaluation.patterns import find_patterns
    from cavok.policy.conversion import get_task

    policy = load_policy_argument(source, env, scenario, overrides)
    episode_count = count_distinct_episodes(policy, get_task(policy), episodes)
    results = find_patterns(policy, episodes=episode_count, seed=seed)
    if as_json:
        serialized_patterns = [pattern.to_dict() for pattern in results]
        print_json({"episodes": episode_count, "patterns": serialized_patterns, "source": policy.source})
        return
    print(f"{policy.source} in {policy.task}\n")
    for pattern in results:
        print(pattern.sentence())
        for encounter in pattern.exceptions[:max_exceptions]:
            agent, *other_agents = encounter.agents
            print(f"    {encounter.episode}:{encounter.step}:{agent} with {', '.join(other_agents)}: {encounter.note}")
        if len(pattern.exceptions) > max_exceptions:
            print(f"    and {len(pattern.exceptions) - max_exceptions:,} more exceptions")
    print("\nThe chance level of each claim is 50%. To explain an exception, pass its EPISODE:STEP:AGENT to")
    print("`cavok explain --at`, with the same policy, scenario and seed.")
