"""The sector's `DisturbanceModel`: the gaps between entries, and the routes of a random scenario."""

import math
from typing import Any, ClassVar

import numpy as np

from cavok.env.disturbances import DisturbanceModel, Sweep, convert_to_rng_states
from cavok.env.step import Step
from sepenv import tables
from sepenv.config import SectorSettings
from sepenv.scenario.layouts import Layouts

_DENSITY_FACTORS = (1.0, 1.25, 1.5, 2.0)
_SPEED_RANGE_FRACTIONS = (1.0, 0.75, 0.5, 0.25)
_WIND_FACTORS = (1.0, 1.5, 2.0)
_SINGLE_AIRCRAFT_MOVE_PROBABILITY = 0.7


class SectorDisturbances(DisturbanceModel):
    """Element 0 of a disturbance selects the routes of a random scenario. The rest are each route's entry gaps.

    The removable objects are the aircraft, in order of entry. A scenario with a timetable has no randomness.

    Args:
        env: A sector batch.
    """

    description = "entry times"
    replaced_settings = ("aircraft", "entry_gaps")
    required_settings: ClassVar = {"timetable": True}

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._settings: SectorSettings = env.settings
        radius_nm = float(env.kernel_params["radius_nm"][0])
        self._layouts = Layouts(self._settings.scenario, self._settings.get_conditions(), radius_nm)
        self._entry_gaps = np.sort(self._settings.entry_gaps)
        self._timetable = tables.build_timetable(self._settings)
        self.removable_count = len(env.possible_agents)
        # By this step, the fewest routes at the longest gaps have admitted every aircraft.
        last_entry_step = (math.ceil(self.removable_count / self._layouts.min_route_count) - 1) * self._entry_gaps.max()
        max_gap_count = min(int(last_entry_step // self._entry_gaps.min()), self.removable_count - 1)
        self._gap_shape = (self._layouts.max_route_count, 0 if len(self._timetable) else max_gap_count)
        self.size = 1 + math.prod(self._gap_shape)
        self.mode_count = 1 if self._layouts.fixed_airspace is None else self._layouts.max_route_count

    def reset(self, disturbances: np.ndarray, included: np.ndarray) -> Step:
        self.env.reset_from_rng_states(convert_to_rng_states(disturbances[:, 0]))
        timetables = [
            timetable[row] for timetable, row in zip(self._build_timetables(disturbances), included, strict=True)
        ]
        step: Step = self.env.restart_with_timetables(timetables)
        return step

    def build_scenario(self, disturbance: np.ndarray, included: np.ndarray) -> dict[str, Any]:
        settings = self._settings
        scenario = settings.scenario.model_dump(mode="json", exclude_defaults=True, exclude={"random"})
        if settings.scenario.random is not None:
            from sepenv.geometry.random_routes import generate_routes

            layout_seed = int(convert_to_rng_states(disturbance)[0])
            routes = generate_routes(layout_seed, self._layouts.min_route_count, self._layouts.max_route_count)
            scenario["routes"] = [[list(map(float, waypoint)) for waypoint in route] for route in routes]
        if len(self._timetable):
            arrivals = [arrival.model_dump(mode="json", exclude_defaults=True) for arrival in settings.arrivals]
        else:
            entries = self._build_timetables(disturbance[None])[0][["route", "step"]].tolist()
            arrivals = [{"route": route, "time_s": step * settings.step_s} for route, step in entries]
        return scenario | {"arrivals": [arrivals[index] for index in np.flatnonzero(included)]}

    def propose(self, disturbances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Move one aircraft to the next longer or shorter gap, or change one gap and so move all later aircraft."""
        route_count, gap_count = self._gap_shape
        value_count = len(self._entry_gaps)
        if self._layouts.fixed_airspace is None or gap_count < 2 or value_count == 1:
            return super().propose(disturbances, rng)
        count = len(disturbances)
        # The gaps beyond a route's average number of aircraft are seldom used.
        gap_weights = np.where(np.arange(gap_count) < self.removable_count / route_count - 1, 1.0, 0.1)
        gaps = rng.choice(gap_count, count, p=gap_weights / gap_weights.sum())
        columns = 1 + rng.integers(route_count, size=count) * gap_count + gaps
        moves_one = (rng.random(count) < _SINGLE_AIRCRAFT_MOVE_PROBABILITY) & (gaps < gap_count - 1)
        shifts = np.where(moves_one, rng.choice((-1, 1), count), rng.integers(1, value_count, count)) / value_count
        proposals = disturbances.copy()
        proposals[np.arange(count), columns] += shifts
        proposals[moves_one, columns[moves_one] + 1] -= shifts[moves_one]
        proposals[~moves_one] %= 1
        is_in_range = ((proposals >= 0) & (proposals < 1)).all(1, keepdims=True)
        return np.where(is_in_range, proposals, disturbances)

    def get_margins(self) -> np.ndarray:
        return super().get_margins() - self._settings.separation_nm

    def get_failure_modes(self) -> np.ndarray:
        if self.mode_count == 1:
            return super().get_failure_modes()
        routes: np.ndarray = self.env.get_aircraft_records()["route"]
        return routes

    def describe_failure(self, env_index: int, slots: np.ndarray) -> str:
        aircraft = self.env.get_state_arrays()["aircraft"][env_index, slots]
        # Of several conflicts in one step, this selects the closest pair.
        routes = np.unique(aircraft["route"][aircraft["closest_nm"].argsort(kind="stable")[:2]])
        if self._layouts.fixed_airspace is None:
            return "in trail on one route" if len(routes) == 1 else "between two routes"
        names = [self._settings.scenario.get_route_name(route) for route in routes.tolist()]
        return f"in trail on {names[0]}" if len(names) == 1 else f"between {names[0]} and {names[1]}"

    def list_sweeps(self) -> list[Sweep]:
        sweeps = [
            Sweep("traffic density", self._list_densities()),
            Sweep("speed range", self._list_speed_ranges()),
            Sweep("wind", self._list_winds()),
        ]
        return [sweep for sweep in sweeps if len(sweep.points) > 1]

    def _list_densities(self) -> dict[str, dict[str, Any]]:
        if len(self._timetable):
            return {}
        gap_lists = [[max(1, round(gap / factor)) for gap in self._settings.entry_gaps] for factor in _DENSITY_FACTORS]
        return {f"entry gaps {', '.join(map(str, gaps))}": {"entry_gaps": gaps} for gaps in gap_lists}

    def _list_speed_ranges(self) -> dict[str, dict[str, Any]]:
        """Narrow the speed limits toward the speeds that the scenario requires."""
        settings = self._settings
        conditions = settings.get_conditions()
        entry_speeds_kt = (arrival.cas_kt or settings.entry_cas_kt for arrival in settings.arrivals)
        required_speeds_kt = [settings.entry_cas_kt, *entry_speeds_kt, *(settings.scenario.cas_range_kt or ())]
        points: dict[str, dict[str, Any]] = {}
        for fraction in _SPEED_RANGE_FRACTIONS:
            min_kt = conditions.min_cas_kt + int((1 - fraction) * (min(required_speeds_kt) - conditions.min_cas_kt))
            max_kt = conditions.max_cas_kt - int((1 - fraction) * (conditions.max_cas_kt - max(required_speeds_kt)))
            points[f"{min_kt:.0f} to {max_kt:.0f} kt"] = {"min_cas_kt": min_kt, "max_cas_kt": max_kt} if points else {}
        return points

    def _list_winds(self) -> dict[str, dict[str, Any]]:
        scenario = self._settings.scenario.model_dump(mode="json")
        points: dict[str, dict[str, Any]] = {}
        for factor in _WIND_FACTORS:
            reports = [report | {"speed_kt": factor * report["speed_kt"]} for report in scenario.get("wind", ())]
            strongest_kt = max((report["speed_kt"] for report in reports), default=0)
            points[f"wind up to {strongest_kt:.0f} kt"] = {"scenario": scenario | {"wind": reports}}
        return points

    def _build_timetables(self, disturbances: np.ndarray) -> np.ndarray:
        """Return `ARRIVAL_DTYPE` records `[n, aircraft]`, in order of entry step and then of route."""
        count = len(disturbances)
        if len(self._timetable):
            return np.tile(self._timetable, (count, 1))
        route_count, gap_count = self._gap_shape
        gap_indices = (disturbances[:, 1:] * len(self._entry_gaps)).astype(np.int64)
        entry_steps: np.ndarray = np.zeros((count, route_count, gap_count + 1), np.int64)
        entry_steps[..., 1:] = self._entry_gaps[gap_indices].reshape(count, *self._gap_shape).cumsum(2)
        if self._layouts.fixed_airspace is None:
            for row, layout_seed in enumerate(convert_to_rng_states(disturbances[:, 0])):
                entry_steps[row, len(self._layouts.get_airspace(layout_seed).routes) :] = np.iinfo(np.int64).max
        entry_steps = entry_steps.reshape(count, -1)
        order = entry_steps.argsort(1, kind="stable")[:, : self.removable_count]
        timetables = np.zeros(order.shape, tables.ARRIVAL_DTYPE)
        timetables["route"] = order // (gap_count + 1)
        timetables["step"] = np.take_along_axis(entry_steps, order, 1)
        timetables["tas_kt"] = self._layouts.entry_speeds_kt[timetables["route"]]
        return timetables
