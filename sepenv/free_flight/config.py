"""The settings of free flight."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from cavok.env.settings import EnvSettings
from cavok.jit.records import create_record_array
from sepenv.free_flight.layout import MAX_AIRCRAFT, MAX_AREAS
from sepenv.free_flight.scenario import FreeFlightScenario
from sepenv.free_flight.tables import EPISODE_STEPS, PARAMS_DTYPE

DEFAULT_AIRCRAFT_COUNT = 10
DEFAULT_AREA_COUNT = 5
GENERATOR_SETTINGS = ("aircraft", "obstacles", "sector_scale")
"""The settings of the random distribution. Each is None unless it is set, and a scenario set can rule it out."""


class FreeFlightSettings(EnvSettings):
    """The settings of free flight. Each field is a keyword argument of the constructors in `sepenv.free_flight_v0`."""

    scenario: Annotated[FreeFlightScenario, BeforeValidator(FreeFlightScenario.find)] = Field(
        "random", validate_default=True
    )
    """`random`, the path of a scenario set, or a dict of its fields."""
    aircraft: int | None = Field(default=None, ge=1, le=MAX_AIRCRAFT)
    """The number of random flights in an episode. The default is 10."""
    obstacles: int | None = Field(default=None, ge=0, le=MAX_AREAS)
    """The number of restricted areas in a random sector. The default is 5."""
    sector_scale: float | None = Field(default=None, ge=0.5, le=MAX_AIRCRAFT / DEFAULT_AIRCRAFT_COUNT)
    """A random sector's area as a multiple of the competition's. The default is `max(1, aircraft / 10)`."""

    action_type: Literal["continuous", "discrete"] = "continuous"
    """The competition's changes of heading and speed, or a choice among candidate headings."""
    observation: Literal["default", "competition"] = "default"
    """The predictions for each candidate heading, or the competition's 124 numbers."""
    intruders: int = Field(default=3, ge=1, le=64)
    """The number of intruder rows in the default observation."""

    reward: Literal["default", "competition"] = "default"
    """The sum of the penalties below, or the competition's reward."""
    delay_penalty: NonNegativeFloat = 0.01
    """The penalty for losing one step, relative to following the route at full speed."""
    deviation_penalty: NonNegativeFloat = 0.0005
    """The penalty for ending a step 5° or more off the route. It is proportional below that."""
    violation_penalty: NonNegativeFloat = 1.0
    """The penalty for each intrusion, entry into a restricted area and exit from the sector."""
    violation_penalty_per_s: NonNegativeFloat = 0.01
    """The penalty for each second of those violations."""
    proximity_penalty: NonNegativeFloat = 0.03
    """The penalty for a step at the limit of a violation. It falls to 0 at 6 NM from aircraft and 0.5 NM from edges."""

    backend: Literal["kernel", "bluesky"] = "kernel"
    """The flight model."""

    @property
    def random_aircraft_count(self) -> int:
        """The number of flights in a scenario that lists none."""
        return self.aircraft or DEFAULT_AIRCRAFT_COUNT

    @property
    def random_area_count(self) -> int:
        """The number of restricted areas in a random sector."""
        return DEFAULT_AREA_COUNT if self.obstacles is None else self.obstacles

    @property
    def random_sector_scale(self) -> float:
        """The `sector_scale` in effect."""
        return self.sector_scale or max(1.0, self.random_aircraft_count / DEFAULT_AIRCRAFT_COUNT)

    def build_kernel_params(self) -> np.ndarray:
        """Return the settings that the kernels read, as one `PARAMS_DTYPE` record, `[1]`."""
        values = dict(self) | {
            "max_cycles": min(self.max_cycles or EPISODE_STEPS, EPISODE_STEPS),
            "has_competition_reward": self.reward == "competition",
        }
        return create_record_array(PARAMS_DTYPE, values)

    @classmethod
    def merge_overrides(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Apply `overrides` to a task's settings. A new scenario drops the task's `GENERATOR_SETTINGS`.

        Args:
            settings: The task's settings.
            overrides: The settings that the caller gives explicitly.

        Returns:
            The merged settings.
        """
        if overrides.get("scenario", "random") != "random":
            settings = {key: value for key, value in settings.items() if key not in GENERATOR_SETTINGS}
        return super().merge_overrides(settings, overrides)

    @model_validator(mode="after")
    def _check_generator_settings(self) -> Self:
        if self.scenario.scenarios is None:
            return self
        for name in GENERATOR_SETTINGS:
            if getattr(self, name) is not None and (name != "aircraft" or self.scenario.has_fixed_flights):
                raise ValueError(
                    f"{name}={getattr(self, name)} conflicts with the scenario set {self.scenario.name}, which lists "
                    f"its {'aircraft' if name == 'aircraft' else 'polygons'}. Omit the setting, or change the file."
                )
        return self
