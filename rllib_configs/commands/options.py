"""Options that `cavok train` and `rllib train` share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cavok.errors import CavokError

RunDirectory = Annotated[Path | None, typer.Option(help="A new run directory; by default one under runs/.")]
TrainingSeed = Annotated[int | None, typer.Option(help="Overrides the recipe's seed, which is 0 by default.")]
ConfigOverrides = Annotated[str | None, typer.Option(metavar="JSON", help="Overrides keys of the recipe's config.")]
StopConditions = Annotated[str | None, typer.Option(metavar="JSON", help="Replaces the recipe's stop conditions.")]
Resume = Annotated[
    bool,
    typer.Option("--resume", help="Continue from the run's last valid checkpoint, a pickle that you must trust."),
]
RayAddress = Annotated[str | None, typer.Option(metavar="HOST:PORT|auto", help="The Ray cluster for remote workers.")]


def parse_recipe_overrides(config: str | None, stop: str | None) -> dict[str, Any]:
    """Parse the flags that override parts of a recipe.

    Args:
        config: The value of `--config`, or None.
        stop: The value of `--stop`, or None.

    Returns:
        The key `config`, and `stop` if that flag was given.

    Raises:
        CavokError: If a value is not a mapping.
    """
    overrides = {"config": parse_mapping_flag("--config", config)}
    if stop is not None:
        overrides["stop"] = parse_mapping_flag("--stop", stop)
    return overrides


def parse_mapping_flag(flag: str, text: str | None) -> dict[str, Any]:
    """Parse a flag whose value is a JSON or YAML mapping.

    Args:
        flag: The flag's name, for error messages.
        text: Its value, or None.

    Returns:
        The mapping, which is empty for None.

    Raises:
        CavokError: If `text` is not a mapping.
    """
    from cavok.utils.yaml_io import parse_yaml

    content = parse_yaml(text or "{}", flag, legacy_booleans=True)
    if not isinstance(content, dict):
        raise CavokError(f"""{flag} takes a JSON object, such as '{{"key": 1}}', not {text!r}.""")
    return content
