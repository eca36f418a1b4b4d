"""The shepherd environment as a `BatchEnv`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from cavok.env.array_pool import ArrayPool
from cavok.env.base import BatchEnv
from cavok.env.features import Factors, Feature, Features, Hazard, Readings
from cavok.env.scene import Scene, Shape
from cavok.env.step import Step, get_step_arrays
from cavok.jit.simd import round_up_to_width
from cavok.jit.thread_pool import parallel_for
from shepherd_env import baselines, features, kernel, tables, validation
from shepherd_env.config import ShepherdSettings
from shepherd_env.disturbances import ShepherdDisturbances
from shepherd_env.scene import Flock, build_background, build_scene
from shepherd_env.tables import HEADING_X, HEADING_Y, X, Y

_NEAR_MISS_THRESHOLD_M = 1.0


class ShepherdBatch(BatchEnv):
    """Dogs drive a flock to a target, past obstacles.

    Args:
        num_envs: The number of sub-environments.
        **options: The options of `BatchEnv` and the fields of `ShepherdSettings`.

    Raises:
        CavokError: If a setting is invalid, or the flocks would need more than `MAX_OBSERVATION_BYTES`.
    """

    name = "shepherd"
    settings_class = ShepherdSettings
    settings: ShepherdSettings
    agent_prefix = "dog"
    action_names = ("drive south", "drive southwest", "drive west", "drive northwest", "drive north")
    action_sizes = (5,)
    action_marks = ("S", "SW", "W", "NW", "N")
    outcome_names = tables.OUTCOMES
    metric_names = tables.METRICS
    rate_names = ("success", "collision")
    score_name = "success"
    reset_options = ("sheep", "headings", "dogs")
    baselines: ClassVar = {
        "southwest": baselines.create_southwest_policy,
        "west-then-south": baselines.create_west_then_south_policy,
        "south-then-west": baselines.create_south_then_west_policy,
        "from-behind": baselines.create_from_behind_policy,
    }
    hazard = Hazard(Feature("gap to an obstacle", unit="m"), _NEAR_MISS_THRESHOLD_M, "collision")
    disturbance_model = ShepherdDisturbances
    readings: Readings

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(num_envs, **options)
        sheep_count = self.settings.sheep
        dog_count = self.settings.dogs
        diagonal_m = self.settings.scenario.diagonal_m
        padded_sheep_count = round_up_to_width(sheep_count)
        validation.check_flock_memory(self.num_envs, sheep_count)
        self._lay_out(
            slots=dog_count,
            agents=dog_count,
            features=features.build_features(diagonal_m),
            low=features.OBSERVATION_LOW,
            high=features.OBSERVATION_HIGH,
        )
        self._state |= {
            "episodes": np.zeros(self.num_envs, tables.EPISODE_DTYPE),
            "flocks": np.zeros((self.num_envs, 4, padded_sheep_count), np.float32),
            "dogs": np.zeros((self.num_envs, dog_count, 2)),
        }
        self._constants = tables.build_kernel_constants(self.settings, self.restart)
        self._placeholder_actions = np.zeros(self.action_shape, np.int64)
        self.readings = features.build_readings(diagonal_m)
        self.state_space = spaces.Box(0, 1, (2 * (dog_count + sheep_count),), np.float32)
        self._final_state_pool = ArrayPool((self.num_envs, *self.state_space.shape), np.float32)

    def set_max_cycles(self, max_cycles: int | None) -> None:
        super().set_max_cycles(max_cycles)
        self._constants = tables.build_kernel_constants(self.settings, self.restart)

    def get_max_batch_size(self) -> int:
        return validation.MAX_SHEEP_PER_BATCH // round_up_to_width(self.settings.sheep)

    @property
    def ticks(self) -> np.ndarray:
        """The number of ticks in each sub-environment's current episode, `[num_envs]`."""
        return self._state["episodes"]["ticks"].copy()

    def flock(self, env_index: int = 0) -> Flock:
        """Return the positions of one sub-environment's sheep and dogs.

        Args:
            env_index: The index of the sub-environment.

        Returns:
            The positions, in arrays that later steps do not modify.

        Raises:
            CavokError: If `reset` has not been called, or `env_index` is out of range.
        """
        self._require_started("flock")
        self._check_env_index(env_index)
        rows = self._state["flocks"][env_index, :, : self.settings.sheep].astype(np.float64)
        episode = self._state["episodes"][env_index]
        return Flock(
            sheep=rows[[X, Y]].T.copy(),
            headings=np.arctan2(rows[HEADING_Y], rows[HEADING_X]),
            dogs=self._state["dogs"][env_index].copy(),
            centre=np.array([episode["centre_x"], episode["centre_y"]]),
            collected=bool(episode["spread_m"] <= self.settings.flock_radius_m),
            ticks=int(episode["ticks"]),
        )

    def get_final_info(self, step: Step, env_index: int, slot: int) -> dict[str, Any]:
        return super().get_final_info(step, env_index, slot) | {"ticks": int(self.ticks[env_index])}

    def state(self) -> np.ndarray:
        """Return x and y of each dog and then each sheep as fractions of `size_m`, `[num_envs, 2 * (dogs + sheep)]`."""
        self._require_started("state")
        return kernel.compute_global_states(self._constants.params, self._state["flocks"], self._state["dogs"])

    @staticmethod
    def _read_final_states(step: Step, env_indices: np.ndarray) -> np.ndarray:
        assert step.final_state_buffer is not None
        return step.final_state_buffer.take(env_indices, axis=0)

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        flock = self.flock(env_index)
        if slot is not None:
            self._check_agent(env_index, slot)
        highlighted_features = Features((*self.features, *self.readings.features))
        return build_scene(self.settings, self._background, highlighted_features, flock, slot)

    def factors(self, env_index: int, slot: int) -> Factors:
        flock = self.flock(env_index)
        self._check_agent(env_index, slot)
        return features.build_factors(self._constants, flock.dogs[slot], flock.centre, flock.sheep)

    def get_clearances(self) -> np.ndarray:
        return np.repeat(self._state["episodes"]["clearance_m"][:, None], self.num_slots, 1)

    def _describe_feature(self, feature: Feature, quantity: float) -> str:
        return features.describe_feature(feature, quantity)

    @cached_property
    def _background(self) -> tuple[Shape, ...]:
        return build_background(self.settings)

    def _read_options(self, options: Mapping[str, Any]) -> dict[str, np.ndarray]:
        settings = self.settings
        shapes = {"sheep": (settings.sheep, 2), "headings": (settings.sheep,), "dogs": (settings.dogs, 2)}
        initial_state = {
            key: validation.parse_array_option(key, options[key], shape)
            for key, shape in shapes.items()
            if options.get(key) is not None
        }
        if "sheep" in initial_state:
            validation.check_inside_field("sheep", initial_state["sheep"], settings.scenario.size_m)
        if "dogs" in initial_state:
            validation.check_inside_field("dogs", initial_state["dogs"], settings.scenario.size_m)
        if "sheep" in initial_state:
            radius_m = settings.scenario.obstacle_radius_m
            validation.check_outside_obstacles(initial_state["sheep"], self._constants.obstacles, radius_m)
        return initial_state

    def _begin(self, options: dict[str, np.ndarray]) -> None:
        state = self._state
        flocks = state["flocks"]
        sheep_count = self.settings.sheep
        kernel.sample_initial_states(self._constants.params, state["streams"], state["episodes"], flocks, state["dogs"])
        state["agent_ids"][:] = np.arange(self.num_slots)
        state["episodes"]["clearance_m"] = np.inf
        if "dogs" in options:
            state["dogs"][:] = options["dogs"]
        if "sheep" in options:
            flocks[:, [X, Y], :sheep_count] = options["sheep"].T
        if "headings" in options:
            flocks[:, HEADING_X, :sheep_count] = np.cos(options["headings"])
            flocks[:, HEADING_Y, :sheep_count] = np.sin(options["headings"])
        self._run_kernel(kernel.RESET, self._placeholder_actions, self._allocate_step())

    def _advance(self, actions: np.ndarray, out: Step) -> None:
        self._run_kernel(kernel.STEP, actions, out)

    def _observe(self, out: Step) -> None:
        self._run_kernel(kernel.OBSERVE, self._placeholder_actions, out)

    def _run_kernel(self, mode: int, actions: np.ndarray, out: Step) -> None:
        if out.final_state_buffer is None:
            out.final_state_buffer = self._final_state_pool.take()
        state = self._state
        parallel_for(
            kernel.update_envs,
            self.num_envs,
            self.threads,
            mode,
            *self._constants,
            state["agent_ids"],
            state["streams"],
            state["episodes"],
            state["flocks"],
            state["dogs"],
            actions,
            out.final_state_buffer,
            *get_step_arrays(out),
        )

    def _is_valid(self, arrays: Mapping[str, np.ndarray]) -> bool:
        agent_ids = arrays["agent_ids"]
        episodes = arrays["episodes"]
        flocks = arrays["flocks"]
        max_coordinate_m = self.settings.scenario.size_m * (1 + 1e-6)
        return (
            # Only the actions of active agents are validated, and the kernel reads those of all dogs or of none.
            bool(np.all((agent_ids == np.arange(self.num_slots)).all(1) | (agent_ids == -1).all(1)))
            and validation.is_in_range(flocks[:, [X, Y]], max_coordinate_m)
            and validation.is_in_range(arrays["dogs"], max_coordinate_m)
            and all(
                validation.is_in_range(episodes[name], 2 * max_coordinate_m)
                for name in ("centre_x", "centre_y", "spread_m")
            )
            and validation.is_in_range(np.abs(flocks[:, [HEADING_X, HEADING_Y]]), 1.1)
            and not flocks[..., self.settings.sheep :].any()
            and validation.is_in_range(episodes["checkpoints"], len(self._constants.checkpoints))
            and validation.is_in_range(episodes["outcome"], tables.TIMEOUT)
            and validation.is_in_range(episodes["ticks"], self.settings.max_ticks)
        )
