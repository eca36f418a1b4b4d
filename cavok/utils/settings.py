"""The base class of validated, immutable settings."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from cavok.errors import CavokError, UnknownNameError


class Settings(BaseModel):
    """A frozen pydantic model that rejects unknown keys. Construct it with `parse`, for one-line error messages."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        """Reject an unknown key with a suggestion, which pydantic's own error lacks."""
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.model_fields:
                    raise UnknownNameError("setting", key, cls.model_fields)
        return values

    @classmethod
    def parse(cls, values: Any, origin: object = None) -> Self:
        """Validate values and construct the settings.

        Args:
            values: A mapping from field names to values, or an instance of this class.
            origin: The file or section that an error message names.

        Raises:
            CavokError: If a value is invalid. The message describes the first error, with its key path.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            details = error.errors()[0]
            key_path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in details["loc"]).lstrip(".")
            message_parts = (origin, key_path, _describe_error(details))
            raise CavokError(": ".join(str(part) for part in message_parts if part)) from None


def _describe_error(details: Mapping[str, Any]) -> str:
    """Return a sentence for one entry of `ValidationError.errors()`."""
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    if details["type"] == "missing":
        return "this is required."
    requirement = "Input should be `key: value` pairs" if details["type"] == "model_type" else details["msg"]
    return f"{requirement}; got {details['input']!r:.80}."
