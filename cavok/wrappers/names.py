"""The names and units of an external environment's features and actions."""

import os
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from cavok.env.features import Feature, Features
from cavok.env.spaces import ContinuousActions, get_default_action_names
from cavok.errors import CavokError
from cavok.utils.parsing import read_yaml
from cavok.utils.settings import Settings

MAX_NAME_LENGTH = 80


def _convert_to_text(value: Any) -> Any:
    """Read a number as its text in the file, and an empty value as an empty string."""
    if value is None:
        return ""
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _check_printable(text: str) -> str:
    text = " ".join(text.split())
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise ValueError(f"{text!r} has a control character.")
    return text


_Text = Annotated[
    str,
    StringConstraints(max_length=MAX_NAME_LENGTH),
    BeforeValidator(_convert_to_text),
    AfterValidator(_check_printable),
]
_Number = Annotated[float, Field(gt=-1e18, lt=1e18)]


class _Entry(Settings):
    """The fields of one `Feature`. A bare string is its name."""

    name: _Text
    group: _Text = ""
    unit: _Text = ""
    scale: _Number = 1.0
    offset: _Number = 0.0

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else {"name": value}

    @model_validator(mode="after")
    def _check_values(self) -> _Entry:
        if not self.name:
            raise ValueError("the name must not be empty.")
        if self.scale == 0:
            raise ValueError("scale must not be 0.")
        return self


class Names(Settings):
    """The value of an external environment's setting `names`. Without a key, the default names are used.

    Attributes:
        features: One entry for each element of an observation: a name, or the fields of a `Feature`.
        actions: One entry for each discrete action, control after control, or for each continuous control.
    """

    features: list[_Entry] | None = None
    actions: list[_Entry] | None = None

    @classmethod
    def load(cls, source: Any) -> Names:
        """Read and validate names.

        Args:
            source: The path of a YAML file, a mapping with the same content, or None for no names.

        Raises:
            CavokError: If the file cannot be read, or the content is invalid.
        """
        if not isinstance(source, str | os.PathLike):
            return cls.parse({} if source is None else source, "names")
        path = Path(os.path.expanduser(source))  # noqa: PTH111
        content = read_yaml(path)
        if not content:
            raise CavokError(f"{path} has no names. It needs the key `features`, `actions` or both.")
        return cls.parse(content, path)

    def to_dict(self) -> dict[str, Any]:
        """Return the content in the form that a task stores, which `load` accepts."""
        return self.model_dump(exclude_defaults=True)

    def build_features(self, feature_count: int) -> Features:
        """Return the description of an observation.

        Args:
            feature_count: The size of an observation.

        Raises:
            CavokError: If `features` has another length, or repeats a label.
        """
        if self.features is None:
            return Features.create_generic(feature_count)
        return _build_table("features", self.features, feature_count)

    def build_action_names(self, action_sizes: tuple[int, ...]) -> tuple[str, ...]:
        """Return the name of each action score.

        Args:
            action_sizes: The number of scores of each control.

        Raises:
            CavokError: If `actions` does not have one entry for each score, or repeats a label.
        """
        if self.actions is None:
            return get_default_action_names(sum(action_sizes))
        return tuple(_build_table("actions", self.actions, sum(action_sizes)).labels)

    def label_controls(self, actions: ContinuousActions | None) -> ContinuousActions | None:
        """Return continuous actions with these names and units.

        Args:
            actions: The actions with default names, or None if they are discrete.

        Raises:
            CavokError: If `self.actions` does not have one entry for each control, or repeats a label.
        """
        if actions is None or self.actions is None:
            return actions
        return replace(actions, features=_build_table("actions", self.actions, len(actions.features)))


def _build_table(key: str, entries: list[_Entry], expected_count: int) -> Features:
    if len(entries) != expected_count:
        raise CavokError(f"names: `{key}` has {len(entries)} entries, but the environment has {expected_count} {key}.")
    table = Features(Feature(**dict(entry)) for entry in entries)
    [(label, count)] = Counter(table.labels).most_common(1)
    if count > 1:
        raise CavokError(f"names: `{key}` has {label!r} {count} times. Give each entry its own name or `group`.")
    return table
