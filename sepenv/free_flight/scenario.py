"""The schema of a scenario set, in the competition's format."""

import math
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cavok.env.settings import Scenario
from cavok.errors import CavokError
from cavok.utils.parsing import read_json, resolve_path_or_builtin
from sepenv.free_flight.geojson import describes_free_flight, read_geojson
from sepenv.free_flight.layout import Layout
from sepenv.scenario.routes import create_length_validator

MAX_SCENARIOS = 10_000

_MAX_SET_BYTES = 64 * 2**20
_JSON_SUFFIXES = (".json", ".geojson")


class FreeFlightScenario(Scenario):
    """A set of scenarios, or the competition's random distribution."""

    builtin_directory = Path(__file__).parent / "scenarios"

    scenarios: Annotated[tuple[Layout, ...], create_length_validator(MAX_SCENARIOS, "scenarios")] | None = Field(
        default=None, min_length=1
    )
    """The set. Episode k of an evaluation flies scenario k. If None, every episode is generated."""
    method: str = ""
    """How the set was made."""

    @property
    def has_fixed_flights(self) -> bool:
        """Whether every scenario lists its aircraft, so that nothing is random."""
        return self.scenarios is not None and all(layout.aircraft for layout in self.scenarios)

    @classmethod
    def score_file_match(cls, path: Path) -> float:
        if path.suffix.lower() not in _JSON_SUFFIXES:
            return super().score_file_match(path)
        try:
            content = read_json(path, _MAX_SET_BYTES)
            is_match = (isinstance(content, dict) and "scenarios" in content) or describes_free_flight(path)
        except CavokError:
            return 0
        return math.inf if is_match else 0

    @classmethod
    def find(cls, source: Any) -> Any:
        """Load a scenario by name or path, including JSON and GeoJSON files.

        Args:
            source: A built-in name or a path. Any other value is returned unchanged, for validation.

        Returns:
            The scenario.

        Raises:
            CavokError: If the name is unknown or the file is invalid.
        """
        path = resolve_path_or_builtin(source, {}) if isinstance(source, str | os.PathLike) else None
        if path is None or path.suffix.lower() not in _JSON_SUFFIXES:
            return super().find(source)
        content = read_json(path, _MAX_SET_BYTES)
        if not isinstance(content, dict) or content.keys().isdisjoint(("scenarios", "type")):
            raise CavokError(f'{path} is neither a scenario set, which has the key "scenarios", nor GeoJSON.')
        if "scenarios" not in content:
            content = read_geojson(path)
        return cls.parse({"name": path.stem} | content, path)
