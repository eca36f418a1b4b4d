"""The errors that invalid input raises."""

import difflib
from collections.abc import Iterable
from typing import Any

_MAX_CHOICES_LISTED = 40


class CavokError(ValueError):
    """Input that cannot be used. The message names the cause, and nothing has been changed."""


class UnknownNameError(CavokError):
    """A name that is not one of the valid choices. The message suggests the closest ones.

    Args:
        kind: What the name identifies, such as "scenario".
        name: The invalid name.
        choices: The valid names.
        hint: A sentence to append to the message.
    """

    def __init__(self, kind: str, name: object, choices: Iterable[str], hint: str = "") -> None:
        self.kind = kind
        self.name = name
        self.choices = list(choices)
        self.hint = hint
        choices_by_lowercase = {choice.lower(): choice for choice in self.choices}
        lists_choices = len(self.choices) <= _MAX_CHOICES_LISTED
        matches = difflib.get_close_matches(str(name).lower(), choices_by_lowercase, n=1 if lists_choices else 4)
        message = f"Unknown {kind} {name!r}."
        if matches:
            message += f" Did you mean {' or '.join(repr(choices_by_lowercase[match]) for match in matches)}?"
        if lists_choices:
            message += f" Valid choices: {', '.join(self.choices) or 'none'}."
        super().__init__(f"{message} {hint}".rstrip())

    def __reduce__(self) -> tuple[Any, ...]:
        # Worker processes send errors by pickle, which by default calls the constructor with the message alone.
        return type(self), (self.kind, self.name, self.choices, self.hint)


class FileFormatError(CavokError):
    """A file that is corrupt, has another format, or was written by a later version."""


class MissingExtraError(CavokError):
    """A feature whose optional dependencies are not installed."""


class UnsupportedEnvError(CavokError):
    """An environment whose spaces or interface the operation does not support."""


class EnvContractError(CavokError):
    """An environment that violates the subclass contract of `BatchEnv`."""


class ExportError(CavokError):
    """A model that cannot be converted to a policy or saved as a policy file."""


class ResetNeededError(CavokError):
    """An environment that was used before `reset`."""
