"""The base classes of an environment's settings and scenarios."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, cast

from pydantic import Field, model_validator

from cavok.errors import CavokError, UnknownNameError
from cavok.utils.parsing import read_yaml, resolve_path_or_builtin
from cavok.utils.settings import Settings


class Scenario(Settings):
    """A layout that is stored in a YAML file. An environment's subclass adds the fields.

    Attributes:
        builtin_directory: The directory of the scenario files that can be loaded by name, if there is one.
        name: By default, the file's stem.
        description: A sentence for `cavok scenario show`.
        rng_state: If set, `reset` starts every random stream from this state, whatever the seed. An audit's
            counterexamples use it.
    """

    builtin_directory: ClassVar[Path | None] = None
    name: str = "custom"
    description: str = ""
    rng_state: int | None = Field(default=None, ge=0, lt=2**64, exclude_if=lambda state: state is None)

    @classmethod
    def list_builtin_files(cls) -> dict[str, Path]:
        """Return the YAML files in `builtin_directory`, by scenario name."""
        if cls.builtin_directory is None:
            return {}
        return {path.stem: path for path in sorted(cls.builtin_directory.glob("*.yaml"))}

    @classmethod
    def score_file_match(cls, path: Path) -> float:
        """Score how well a file matches this class, to infer which environment it is for.

        Args:
            path: A scenario file of any environment.

        Returns:
            The number of the file's keys that are fields of this class.

        Raises:
            CavokError: If the file has a YAML suffix and cannot be parsed.
        """
        try:
            content = read_yaml(path)
        except CavokError:
            if path.suffix.lower() in (".yaml", ".yml"):
                raise
            return 0
        return len(cls.model_fields.keys() & content) if isinstance(content, dict) else 0

    @classmethod
    def find(cls, source: Any) -> Any:
        """Load a scenario by name or path. Use it as the `BeforeValidator` of the `scenario` field.

        Args:
            source: A built-in scenario's name, a path, or any other value.

        Returns:
            The scenario. A `source` of any other type is returned unchanged, for pydantic to validate.

        Raises:
            UnknownNameError: If `source` is neither a file nor a built-in name.
            CavokError: If the file is invalid.
        """
        if not isinstance(source, str | os.PathLike):
            return source
        builtin_files = cls.list_builtin_files()
        path = resolve_path_or_builtin(source, builtin_files)
        if path is None:
            raise UnknownNameError("scenario", str(source), builtin_files, hint="Or give the path of a scenario file.")
        content = read_yaml(path)
        if isinstance(content, dict):
            # A key without a value counts as omitted.
            content = {"name": path.stem} | {key: value for key, value in content.items() if value is not None}
        return cls.parse(content, path)


class EnvSettings(Settings):
    """The settings that every environment has. A subclass gives `scenario` a default and adds its own fields.

    Attributes:
        scenario: The layout.
        max_cycles: The number of steps after which an episode is truncated, or None for no limit.
    """

    scenario: Scenario
    max_cycles: int | None = Field(default=None, ge=1, le=2**62)

    @model_validator(mode="before")
    @classmethod
    def _use_builtin_default_scenario(cls, values: Any) -> Any:
        """Resolve the default scenario's name to the built-in file, whatever the working directory holds."""
        field = cls.model_fields["scenario"]
        if isinstance(values, Mapping) and "scenario" not in values and isinstance(field.default, str):
            builtin_files = cast(type[Scenario], field.annotation).list_builtin_files()
            return {**values, "scenario": builtin_files.get(field.default, field.default)}
        return values

    @classmethod
    def merge_overrides(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Apply overrides to a task's settings.

        A subclass drops the defaults that an override outdates, and rejects an override that would have no effect.

        Args:
            settings: The task's settings, which may list every default.
            overrides: The caller's changes.

        Returns:
            The merged settings, not yet validated.
        """
        return {**settings, **overrides}
