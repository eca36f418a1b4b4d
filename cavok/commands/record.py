"""`cavok record`."""

from pathlib import Path
from typing import Annotated

import typer

from cavok.commands.options import (
    EnvName,
    Episodes,
    NamesFile,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    UseShield,
    load_policy_argument,
)
from cavok.commands.output import log_policy_source
from cavok.utils.validation import require_extra


def record(
    source: PolicyName,
    output_path: Annotated[Path, typer.Option("--out", help="The trace to write, such as trace.parquet.")],
    episodes: Episodes = 10,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    seed: Seed = 0,
    names: NamesFile = None,
    use_shield: UseShield = False,
) -> None:
    """Record episodes to a Parquet trace."""
    require_extra("explain")
    from cavok.trace.file import record_trace
    from cavok.utils.output_files import reserve_output_files

    with reserve_output_files(output_path):
        policy = load_policy_argument(source, env, scenario, overrides, names=names, use_shield=use_shield)
        log_policy_source(policy)
        trace = record_trace(policy, output_path, episodes=episodes, seed=seed)
        print(trace.path)
