"""`cavok audit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    UseShield,
    load_policy_argument,
)
from cavok.commands.output import log_policy_source, print_json
from cavok.utils.validation import require_extra

if TYPE_CHECKING:
    from explainers.audit.pipeline import Audit


def audit(
    source: PolicyName,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    use_shield: UseShield = False,
    out: Annotated[Path | None, typer.Option(help="A new output directory. The default is under runs/.")] = None,
    episodes: Annotated[
        int | None,
        typer.Option(help="The maximum number of episodes for the estimate. By default 20,000, or fewer slow ones."),
    ] = None,
    method: Annotated[
        str, typer.Option(help="monte-carlo, subset, or auto for subset simulation only if failures are rare.")
    ] = "auto",
    sweeps: Annotated[bool, typer.Option(help="Whether to also try more demanding settings.")] = True,
    threads: Annotated[
        int | None, typer.Option(help="By default, one for each processor, up to 8. Results do not depend on it.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Estimate how often a policy fails, save counterexamples, and find the decisions that would avoid them."""
    require_extra("explain")
    from cavok.utils.output_files import create_output_directory
    from explainers.audit import pipeline

    policy = load_policy_argument(source, env, scenario, overrides, use_shield=use_shield)
    log_policy_source(policy)
    with create_output_directory(out, f"audit-{Path(source).stem}") as output_directory:
        result = pipeline.audit(policy, episodes=episodes, seed=seed, method=method, sweeps=sweeps, threads=threads)
        policy_arguments = [source]
        if env is not None:
            policy_arguments += ["--env", env]
        for override in _select_replay_overrides(result, overrides or []):
            policy_arguments += ["--set", override]
        if use_shield:
            policy_arguments.append("--shield")
        result.save(output_directory, policy_arguments)
    content = result.to_dict(output_directory, policy_arguments)
    if as_json:
        print_json(content)
        return
    print(f"{policy.source} in {result.runner.task}, seed {seed}\n")
    print(result.sentence().replace(". ", ".\n"))
    for number, failure in enumerate(content["failures"], 1):
        agent_count = failure["agents"]
        print(f"\n{number}. {failure['group']}, with {agent_count} agent{'s' * (agent_count > 1)}")
        if failure["post_mortem"] is not None:
            print("   " + failure["post_mortem"]["sentence"].replace(". ", ".\n   "))
        print(f"   {failure['replay']}")
    print()
    for sweep in result.sweeps:
        print(sweep.sentence())
    print(f"Report: {content['report']}")


def _select_replay_overrides(result: "Audit", overrides: list[str]) -> list[str]:
    """Return the values of `--set` that a counterexample's scenario needs."""
    model = result.runner.model
    replaced_keys = {"scenario", *model.replaced_settings, *model.required_settings}
    return [override for override in overrides if override.partition("=")[0].strip() not in replaced_keys] + [
        f"{key}={json.dumps(value)}"
        for key, value in model.required_settings.items()
        if result.runner.task.settings.get(key) != value
    ]
