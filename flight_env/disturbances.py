"""The flight environment's `DisturbanceModel`."""

from typing import Any

import numpy as np

from cavok.env.disturbances import DisturbanceModel, Sweep, convert_to_rng_states
from flight_env import kernel, tables
from flight_env.config import MAX_WIND_KT
from flight_env.simulator import sample_conditions

_EXTRA_WINDS_KT = (5, 10)


class FlightDisturbances(DisturbanceModel):
    """The state of the random stream, from which the wind, the turbulence, the fuel and the heading are drawn."""

    description = "weather, fuel and initial heading"

    def build_scenario(self, disturbance: np.ndarray, included: np.ndarray) -> dict[str, Any]:
        """Build a scenario that states the sampled conditions. Its `rng_state` then only selects the turbulence."""
        seed = int(kernel.sample_flight_seed(convert_to_rng_states(disturbance), 0))
        conditions = sample_conditions(self.env.settings.scenario, np.random.default_rng(seed))
        return super().build_scenario(disturbance, included) | conditions

    def describe_failure(self, env_index: int, slots: np.ndarray) -> str:
        stage = self.env.get_state_arrays()["aircraft"][env_index, tables.STAGE]
        return f"in the stage “{tables.STAGES.labels[int(stage) - tables.TAKE_OFF]}”"

    def list_sweeps(self) -> list[Sweep]:
        weather = self.env.settings.scenario
        low_kt, high_kt = weather.wind_kt
        points = {}
        for extra_kt in (0, *_EXTRA_WINDS_KT):
            wind_kt = [min(low_kt + extra_kt, MAX_WIND_KT), min(high_kt + extra_kt, MAX_WIND_KT)]
            scenario = weather.model_dump(mode="json") | {"wind_kt": wind_kt}
            points[f"wind {wind_kt[0]:g} to {wind_kt[1]:g} kt"] = {"scenario": scenario}
        return [Sweep("wind", points)]
