"""Settings and scenario files of the flight environment."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cavok.env.settings import EnvSettings, Scenario
from flight_env.tables import FLAP_TRAVEL_S

MAX_WIND_KT = 60
MAX_NUM_ENVS = 2048
"""Each sub-environment is a JSBSim instance, which uses almost one megabyte."""


def _expand_scalar_to_range(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _create_range_validator(minimum: float, maximum: float) -> AfterValidator:
    def validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
        if not minimum <= bounds[0] <= bounds[1] <= maximum:
            raise ValueError(f"expected a number or [low, high], from {minimum:g} to {maximum:g}; got {list(bounds)}.")
        return bounds

    return AfterValidator(validate_range)


Range = Annotated[tuple[float, float], BeforeValidator(_expand_scalar_to_range)]


class Weather(Scenario):
    """The wind and the initial conditions. Each flight samples each range uniformly; a single number is a constant."""

    builtin_directory = Path(__file__).parent / "scenarios"

    wind_kt: Annotated[Range, _create_range_validator(0, MAX_WIND_KT)] = (0.0, 0.0)
    wind_from_deg: Annotated[Range, _create_range_validator(-360, 360)] = (0.0, 360.0)
    turbulence_ft_s: float = Field(default=0.0, ge=0, le=100)
    """The wind speed at 20 ft in MIL-F-8785C, which sets the turbulence below 2,000 ft."""
    turbulence_severity: int = Field(default=0, ge=0, le=7)
    """The index of that standard's curve for the turbulence above 1,000 ft. 0 disables turbulence at all heights."""
    fuel_lb: Annotated[Range, _create_range_validator(40, 370)] = (200.0, 200.0)
    heading_deg: Annotated[Range, _create_range_validator(-10, 10)] = (0.0, 0.0)

    @model_validator(mode="after")
    def _check_turbulence(self) -> Self:
        if self.turbulence_ft_s and not self.turbulence_severity:
            raise ValueError("turbulence_ft_s has no effect unless turbulence_severity is 1 or more.")
        return self

    @property
    def is_deterministic(self) -> bool:
        """Whether every seed gives the same initial state and the same wind."""
        ranges = [self.wind_kt, self.fuel_lb, self.heading_deg]
        if any(self.wind_kt):
            ranges.append(self.wind_from_deg)
        return not self.turbulence_severity and all(low == high for low, high in ranges)


class FlightSettings(EnvSettings):
    """The keyword arguments of the flight environment."""

    scenario: Annotated[Weather, BeforeValidator(Weather.find)] = Field("moderate", validate_default=True)

    time_limit_s: float = Field(default=1000.0, ge=1, le=7200)
    """The simulated time after which an episode is truncated."""
    flap_travel_s: float = Field(default=FLAP_TRAVEL_S, ge=0.1, le=60)
    """The time that the flaps take from 0 to 30 degrees. The first 10 degrees take half of it."""
    landing_reward: float = 10.0
    failure_penalty: float = 10.0
    error_penalty: float = 0.001
    """The maximum penalty in one step for each of the two goal errors."""
