"""The sector's settings."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from cavok.env.settings import EnvSettings
from cavok.errors import CavokError
from sepenv.geometry.atmosphere import Altitude
from sepenv.geometry.conditions import FlightConditions
from sepenv.scenario.routes import DEFAULT_MAX_CAS_KT, DEFAULT_MIN_CAS_KT
from sepenv.scenario.schema import MAX_AIRCRAFT, Arrival, SectorScenario

MAX_ENTRY_STEP = 10**12
_SPEED_MARGIN = 0.1
"""A speed limit that the scenario's `cas_range_kt` exceeds moves this fraction beyond it, to leave room to act."""
_MIN_GROUND_SPEED_KT = 5.0

_SCENARIO_CONTROLLED_SETTINGS = frozenset(
    {"aircraft", "entry_gaps", "entry_cas_kt", "min_cas_kt", "max_cas_kt", "altitude_ft"}
)
_STORED_TASK_SETTINGS = _SCENARIO_CONTROLLED_SETTINGS | {
    *("scenario", "timetable", "step_s", "acceleration_m_s2", "earth_radius_km"),
    *("exit_radius_nm", "separation_nm", "warning_nm", "intruders", "nearby_nm", "bluesky_dt_s"),
    *("conflict_penalty", "warning_penalty", "warning_relief_per_nm", "speed_change_penalty"),
}
"""The keys of every stored task. A task stores unused settings too, so they do not conflict. Do not add keys."""


class SectorSettings(EnvSettings):
    """The settings of the sector. Each field is a keyword argument of the constructors in `sepenv.sector_v0`."""

    scenario: Annotated[SectorScenario, BeforeValidator(SectorScenario.find)] = Field("A", validate_default=True)
    """A built-in name, the path of a YAML, GeoJSON or BlueSky `.scn` file, or a dict of the scenario's fields."""

    timetable: bool = True
    """Whether to use the scenario's arrivals, if it has any. If so, `aircraft` and `entry_gaps` cannot be set."""
    aircraft: int = Field(default=30, ge=1, le=MAX_AIRCRAFT)
    """The number of aircraft in an episode."""
    entry_gaps: tuple[Annotated[int, Field(ge=1, le=10**6)], ...] = Field(default=(20, 25, 30), min_length=1)
    """The possible numbers of steps between two entries on a route, sampled uniformly."""
    step_s: float = Field(default=12.0, ge=0.1, le=120)
    """The duration of a step."""

    altitude_ft: Altitude = 25_000.0
    """The altitude of all aircraft, unless the scenario has altitudes."""
    entry_cas_kt: PositiveFloat = 251.0
    """The calibrated airspeed at entry."""
    min_cas_kt: float = Field(default=DEFAULT_MIN_CAS_KT, ge=10)
    """The minimum calibrated airspeed, unless the scenario needs a lower one."""
    max_cas_kt: float = Field(default=DEFAULT_MAX_CAS_KT, le=1000)
    """The maximum calibrated airspeed, unless the scenario needs a higher one."""
    acceleration_m_s2: PositiveFloat = 0.5
    """The rate at which an action changes the true airspeed."""
    earth_radius_km: float = Field(default=6371.0, ge=1000, le=100_000)
    """The radius of the sphere on which the routes lie."""

    exit_radius_nm: float = Field(default=5.0, ge=0)
    """An aircraft exits at this distance from the end of its route."""
    separation_nm: PositiveFloat = 3.0
    """A closest approach below this distance is a conflict."""
    warning_nm: PositiveFloat = 10.0
    """A closest approach below this distance is penalized."""

    conflict_penalty: float = 1.0
    """The penalty for a conflict."""
    warning_penalty: float = 0.1
    """The penalty for a closest approach between `separation_nm` and `warning_nm`, before the relief."""
    warning_relief_per_nm: float = 0.005
    """The reduction of `warning_penalty` for each NM of the closest approach."""
    speed_change_penalty: float = 0.001
    """The penalty for any action other than holding speed."""

    intruders: int = Field(default=5, ge=1, le=64)
    """The number of intruder rows in an observation."""
    nearby_nm: float = Field(default=10.0, ge=0)
    """Any aircraft within this distance is an intruder."""

    backend: Literal["kernel", "bluesky"] = "kernel"
    """The flight model."""
    bluesky_dt_s: float = Field(default=1.0, ge=0.01)
    """The maximum time step of BlueSky's integration."""

    def get_conditions(self) -> FlightConditions:
        """Return the altitudes, speed limits and wind in effect, in which the scenario takes precedence."""
        scenario = self.scenario
        altitude_ft = self.altitude_ft if scenario.altitude_ft is None else scenario.altitude_ft
        low_kt, high_kt = scenario.cas_range_kt or (self.min_cas_kt, self.max_cas_kt)
        return FlightConditions(
            altitudes_ft=scenario.route_altitudes_ft or (altitude_ft,),
            min_cas_kt=low_kt * (1 - _SPEED_MARGIN) if low_kt < self.min_cas_kt else self.min_cas_kt,
            entry_cas_kt=self.entry_cas_kt,
            max_cas_kt=high_kt * (1 + _SPEED_MARGIN) if high_kt > self.max_cas_kt else self.max_cas_kt,
            wind=scenario.wind,
        )

    @property
    def arrivals(self) -> list[Arrival]:
        """The scenario's arrivals in order of entry, or an empty list if `timetable` is False."""
        if not self.timetable:
            return []
        return sorted(self.scenario.arrivals, key=lambda arrival: (arrival.time_s, arrival.route))

    @classmethod
    def merge_overrides(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Apply `overrides` to a task's settings, rejecting those that its scenario would override.

        Args:
            settings: The task's settings.
            overrides: The settings that the caller gives explicitly.

        Returns:
            The merged settings.

        Raises:
            CavokError: If one of `overrides` conflicts with the scenario.
        """
        merged = super().merge_overrides(settings, overrides)
        if not _SCENARIO_CONTROLLED_SETTINGS.isdisjoint(overrides):
            field_values = {name: value for name, value in merged.items() if name in cls.model_fields}
            cls.parse(field_values)._check_scenario_conflicts(overrides.keys())
        return merged

    def _check_scenario_conflicts(self, explicit_names: Collection[str]) -> None:
        """Raise a CavokError if the scenario overrides one of `explicit_names` with another value."""
        if _STORED_TASK_SETTINGS.issubset(explicit_names):
            return
        for name, cause in self._find_overridden_settings().items():
            if name in explicit_names:
                raise CavokError(
                    f"{name}={getattr(self, name)} conflicts with the scenario {self.scenario.name}, {cause}."
                )

    def _find_overridden_settings(self) -> dict[str, str]:
        """Return the cause and the remedy for each setting that the scenario overrides with another value."""
        causes = {}
        conditions = self.get_conditions()
        if set(conditions.altitudes_ft) != {self.altitude_ft}:
            altitudes = " or ".join(f"{altitude_ft:g}" for altitude_ft in sorted(set(conditions.altitudes_ft)))
            causes["altitude_ft"] = f"whose altitude is {altitudes} ft. Change the altitude in its file"
        for name, speed_kt in zip(("min_cas_kt", "max_cas_kt"), self.scenario.cas_range_kt or (), strict=False):
            if getattr(conditions, name) != getattr(self, name):
                causes[name] = f"in which an aircraft flies at {speed_kt:.0f} kt. Omit {name}"
        arrivals = self.scenario.arrivals if self.timetable else ()
        if not arrivals:
            return causes
        remedy = "Add timetable=false for random traffic on its routes, or change the arrivals in its file"
        causes["entry_gaps"] = f"whose timetable gives the entry times. {remedy}"
        if self.aircraft != len(arrivals):
            causes["aircraft"] = f"whose timetable has {len(arrivals):,} aircraft. {remedy}"
        speeds_kt = {arrival.cas_kt for arrival in arrivals}
        # A speed range that excludes the default entry speed requires another one, used or not.
        is_required = not self.min_cas_kt <= SectorSettings.model_fields["entry_cas_kt"].default <= self.max_cas_kt
        if None not in speeds_kt and speeds_kt != {self.entry_cas_kt} and not is_required:
            causes["entry_cas_kt"] = f"whose timetable gives every entry speed. {remedy}"
        return causes

    @model_validator(mode="after")
    def _check_explicit_settings(self) -> Self:
        self._check_scenario_conflicts(self.model_fields_set)
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.min_cas_kt <= self.entry_cas_kt <= self.max_cas_kt or self.min_cas_kt == self.max_cas_kt:
            raise ValueError(
                f"entry_cas_kt ({self.entry_cas_kt:g}) must lie between min_cas_kt ({self.min_cas_kt:g}) "
                f"and a greater max_cas_kt ({self.max_cas_kt:g})."
            )
        conditions = self.get_conditions()
        for arrival in self.arrivals:
            if arrival.cas_kt is not None and not conditions.min_cas_kt <= arrival.cas_kt <= conditions.max_cas_kt:
                raise ValueError(
                    f"In the scenario {self.scenario.name}, {arrival.name or 'an aircraft'} enters at "
                    f"{arrival.cas_kt:.0f} kt, outside min_cas_kt ({self.min_cas_kt:g}) to max_cas_kt "
                    f"({self.max_cas_kt:g})."
                )
        if conditions.wind and conditions.ground_speed_bounds_kt[0] < _MIN_GROUND_SPEED_KT:
            raise ValueError(
                f"In the scenario {self.scenario.name}, the wind can stop an aircraft that flies at the minimum speed "
                f"of {conditions.min_cas_kt:g} kt. Raise min_cas_kt."
            )
        if self.backend == "bluesky" and self.scenario.random:
            raise ValueError("backend='bluesky' supports one set of routes, so the scenario cannot be random.")
        if self.warning_nm < self.separation_nm:
            raise ValueError(
                f"warning_nm ({self.warning_nm:g}) must be at least separation_nm ({self.separation_nm:g})."
            )
        if self.backend == "bluesky" and (self.acceleration_m_s2, self.earth_radius_km) != (0.5, 6371):
            raise ValueError("backend='bluesky' requires acceleration_m_s2=0.5 and earth_radius_km=6371.")
        return self
