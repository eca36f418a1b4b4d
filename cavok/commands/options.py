"""The arguments and options that subcommands share, and their parsing."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cavok.errors import CavokError

if TYPE_CHECKING:
    from cavok.policy.base import Policy


_BATCH_OPTIONS = ("num_envs", "threads", "restart", "reuse_buffers")

PolicyName = Annotated[
    str,
    typer.Argument(
        metavar="POLICY",
        help="A run directory, a policy file, a built-in policy, a baseline, module:attribute, or pickle:PATH for a "
        "Stable-Baselines3, torch or RLlib file that you trust.",
    ),
]
EnvName = Annotated[
    str | None,
    typer.Option(
        "--env", help="A cavok environment, a Gymnasium or PettingZoo id, or module:function; by default the policy's."
    ),
]
ScenarioName = Annotated[
    str | None, typer.Option("--scenario", help="A scenario's name or file; by default the policy's.")
]
SettingOverrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting of the environment.")
]
Episodes = Annotated[int, typer.Option(help="The number of episodes.")]
Seed = Annotated[int, typer.Option(help="The random seed. The same seed gives the same episodes.")]
NamesFile = Annotated[
    str | None,
    typer.Option(
        "--names", metavar="FILE", help="A YAML file with the feature and action names of a third-party environment."
    ),
]
UseShield = Annotated[
    bool,
    typer.Option(
        "--shield", help="Replace the policy's unsafe actions, as predicted by the environment's safety model."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def parse_settings(scenario: str | None, overrides: Iterable[str] | None, names: str | None = None) -> dict[str, Any]:
    """Parse `--scenario`, `--set` and `--names` into an environment's settings.

    Args:
        scenario: The value of `--scenario`.
        overrides: The values of `--set`, each `KEY=VALUE` with a YAML value.
        names: The value of `--names`.

    Returns:
        The settings by name.

    Raises:
        CavokError: If an override is malformed, or names an option of the batch instead of a setting.
    """
    from cavok.utils.yaml_io import parse_yaml

    settings: dict[str, Any] = {} if scenario is None else {"scenario": scenario}
    if names is not None:
        settings["names"] = names
    for override in overrides or ():
        key, separator, value = override.partition("=")
        key = key.strip()
        if not separator:
            raise CavokError(f"--set takes KEY=VALUE, such as max_cycles=500, not {override!r}.")
        if key in _BATCH_OPTIONS:
            raise CavokError(f"--set {key}: this is an option of a batch, not a setting of the environment.")
        settings[key] = parse_yaml(value, f"--set {key}")
    return settings


def load_policy_argument(
    source: str,
    env: str | None,
    scenario: str | None,
    overrides: Iterable[str] | None,
    *,
    names: str | None = None,
    use_shield: bool = False,
) -> "Policy":
    """Load the policy that a command's arguments specify.

    Args:
        source: The POLICY argument.
        env: The value of `--env`.
        scenario: The value of `--scenario`.
        overrides: The values of `--set`.
        names: The value of `--names`.
        use_shield: The value of `--shield`.

    Returns:
        A policy that has a task.

    Raises:
        CavokError: If the policy cannot be loaded, or has no environment.
    """
    from cavok.policy.conversion import get_task
    from cavok.policy.loading import add_shield, load_policy

    allow_local_modules()
    policy = load_policy(source, env, **parse_settings(scenario, overrides))
    policy.task = get_task(policy)
    if names is not None:
        if not policy.task.is_external:
            raise CavokError(f"--names is for third-party environments, and {policy.task.env} has its own names.")
        policy = load_policy(policy, names=names)
    return add_shield(policy) if use_shield else policy


def allow_local_modules() -> None:
    """Let `module:attribute` import from the working directory, which comes last and so shadows no installed module."""
    if "" not in sys.path:
        sys.path.append("")
