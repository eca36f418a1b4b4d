"""The random inputs of a free-flight episode, for audits."""

from typing import Any

import numpy as np

from cavok.env.disturbances import DisturbanceModel, Sweep
from cavok.env.step import Step
from sepenv.free_flight.config import GENERATOR_SETTINGS
from sepenv.free_flight.episodes import export_layout
from sepenv.free_flight.layout import MAX_AIRCRAFT

_DENSITY_FACTORS = (1.0, 1.5, 2.0, 3.0)
_AREA_COUNTS = (0, 5, 10, 15)


class FreeFlightDisturbances(DisturbanceModel):
    """The elements are the seeds of the sector, each restricted area and each flight.

    With a scenario set, the first selects the scenario. The removable objects are the flights.

    Args:
        env: A free-flight batch.
    """

    description = "sectors, restricted areas and flights"
    replaced_settings = GENERATOR_SETTINGS

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.size = env.scenario_source.sample_count
        self.removable_count = env.num_slots

    def reset(self, disturbances: np.ndarray, included: np.ndarray) -> Step:
        step: Step = self.env.reset_from_samples(disturbances, included)
        return step

    def build_scenario(self, disturbance: np.ndarray, included: np.ndarray) -> dict[str, Any]:
        source = self.env.scenario_source
        state = source.create_state(1)
        source.write_scenarios(state, np.arange(1), disturbance[None], included=included[None])
        return {"scenarios": [export_layout(state, 0)]}

    def describe_failure(self, env_index: int, slots: np.ndarray) -> str:
        flights = self.env.arrays.aircraft[env_index, slots]
        if flights["intrusion_events"].any():
            return "of separation"
        if flights["sector_exit_events"].any():
            return "of the sector's boundary"
        if flights["has_blocked_endpoint"].all():
            return "of a restricted area that holds the start or the goal"
        return "of a restricted area"

    def list_sweeps(self) -> list[Sweep]:
        settings = self.env.settings
        if settings.scenario.has_fixed_flights:
            return []
        is_generated = settings.scenario.scenarios is None
        fixed_sector = {"sector_scale": settings.random_sector_scale} if is_generated else {}
        counts = [min(round(settings.random_aircraft_count * factor), MAX_AIRCRAFT) for factor in _DENSITY_FACTORS]
        sweeps = [
            Sweep("traffic density", {f"{count} aircraft": {"aircraft": count} | fixed_sector for count in counts})
        ]
        if is_generated:
            sweeps.append(Sweep("restricted areas", {f"{count} areas": {"obstacles": count} for count in _AREA_COUNTS}))
        return sweeps
