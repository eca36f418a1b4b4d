"""The herding environment as a `BatchEnv`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from cavok.env.array_pool import ArrayPool
from cavok.env.base import BatchEnv
from cavok.env.features import Factors, Feature, Features
from cavok.env.scene import Scene
from cavok.env.step import Step, get_step_arrays
from cavok.jit.simd import round_up_to_width
from cavok.jit.thread_pool import parallel_for
from cavok.utils.statistics import FRACTION, NON_NEGATIVE
from shepherd_env import validation
from shepherd_env.herding import baselines, features, kernel, sampling, tables
from shepherd_env.herding.config import HerdingSettings
from shepherd_env.herding.entities import HerdingEntities
from shepherd_env.herding.groups import FieldView
from shepherd_env.herding.observation import compute_observations, write_observations
from shepherd_env.herding.scene import HerdingFlock, build_highlights, build_scene
from shepherd_env.tables import HEADING_X, HEADING_Y, X, Y, build_noise_table


class _ResetOptions(NamedTuple):
    constraints: sampling.LayoutConstraints
    arrays: dict[str, np.ndarray]


class HerdingBatch(BatchEnv):
    """A team of dogs drives several groups of sheep into a pen.

    Args:
        num_envs: The number of sub-environments.
        **options: The options of `BatchEnv` and the fields of `HerdingSettings`.

    Raises:
        CavokError: If a setting is invalid, or the flocks would need more than `MAX_OBSERVATION_BYTES`.
    """

    name = "herding"
    settings_class = HerdingSettings
    settings: HerdingSettings
    agent_prefix = "dog"
    action_names = ("stay", *(f"move {direction}" for direction in tables.DIRECTION_NAMES))
    action_sizes = (len(tables.MOVES),)
    action_marks = ("S", "O", "OL", "L", "IL", "I", "IR", "R", "OR")
    outcome_names = tables.OUTCOMES
    metric_names = tables.METRICS
    rate_names = ("success",)
    score_name = "success"
    reset_options = ("sheep", "headings", "dogs", "pen", "obstacles")
    constant_state_keys = ("pens", "obstacles")
    sparse_state_keys = ("sheep_ids",)
    baselines: ClassVar = {
        "nearest-group": baselines.create_nearest_group_policy,
        "furthest-group": baselines.create_furthest_group_policy,
    }
    readings = features.READINGS
    entity_model = HerdingEntities

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(num_envs, **options)
        settings = self.settings
        validation.check_flock_memory(self.num_envs, settings.sheep)
        if settings.action_type == "continuous":
            self.continuous_actions = features.build_continuous_actions(settings)
        feature_table, low, high = features.build_features(settings)
        self._lay_out(slots=settings.dogs, agents=settings.dogs, features=feature_table, low=low, high=high)
        self._state |= {
            "sheep_ids": np.zeros((self.num_envs, settings.sheep), np.int32),
            "episodes": np.zeros(self.num_envs, tables.EPISODE_DTYPE),
            "pens": np.zeros((self.num_envs, 2)),
            "obstacles": np.zeros((self.num_envs, settings.obstacle_count, 2)),
            "flocks": np.zeros((self.num_envs, 4, round_up_to_width(settings.sheep)), np.float32),
            "dogs": np.zeros((self.num_envs, settings.dogs, 2)),
        }
        self.kernel_params = tables.build_kernel_params(settings)
        self._noise_table = build_noise_table(settings)
        self._constraints = sampling.build_layout_constraints(settings)
        self.metric_supports = {"ticks": NON_NEGATIVE, "penned": FRACTION}
        state_size = 2 * (1 + settings.obstacle_count + settings.dogs + settings.sheep)
        self.state_space = spaces.Box(0, 1, (state_size,), np.float32)
        self._final_state_pool = ArrayPool((self.num_envs, state_size), np.float32)

    def set_max_cycles(self, max_cycles: int | None) -> None:
        super().set_max_cycles(max_cycles)
        self.kernel_params = tables.build_kernel_params(self.settings)

    def get_max_batch_size(self) -> int:
        max_flock_count = validation.MAX_SHEEP_PER_BATCH // round_up_to_width(self.settings.sheep)
        return min(max_flock_count, super().get_max_batch_size())

    @property
    def ticks(self) -> np.ndarray:
        """The number of ticks in each sub-environment's current episode, `[num_envs]`."""
        return self._state["episodes"]["ticks"].copy()

    def view_field(self, env_index: int) -> FieldView:
        """Copy the positions of one sub-environment, for explainers.

        Args:
            env_index: The index of the sub-environment.

        Raises:
            CavokError: If `reset` has not been called, or `env_index` is out of range.
        """
        self._require_started("view_field")
        env_index = self._check_env_index(env_index)
        return FieldView(self._get_fields(), self._state["sheep_ids"], env_index, self.settings.grouping_range_m)

    def flock(self, env_index: int = 0) -> HerdingFlock:
        """Return the positions of one sub-environment's sheep, dogs, pen and obstacles.

        Args:
            env_index: The index of the sub-environment.

        Returns:
            The positions, in arrays that later steps do not modify.

        Raises:
            CavokError: If `reset` has not been called, or `env_index` is out of range.
        """
        self._require_started("flock")
        view = self.view_field(env_index)
        columns = np.argsort(view.sheep_ids)
        rows = self._state["flocks"][env_index].astype(np.float64)
        return HerdingFlock(
            sheep=view.sheep[columns],
            headings=np.arctan2(rows[HEADING_Y, columns], rows[HEADING_X, columns]),
            penned=columns >= view.free_count,
            dogs=view.dogs,
            pen=view.pen,
            obstacles=view.obstacles,
            ticks=int(self.ticks[env_index]),
        )

    def get_final_info(self, step: Step, env_index: int, slot: int) -> dict[str, Any]:
        return super().get_final_info(step, env_index, slot) | {"ticks": int(self.ticks[env_index])}

    def state(self) -> np.ndarray:
        """Return x and y of the pen, each obstacle, each dog and each sheep, `[num_envs, state_size]`.

        They are scaled so that the square in which the dogs move spans 0 to 1.
        """
        self._require_started("state")
        return self._compute_global_states(np.arange(self.num_envs))

    @staticmethod
    def _read_final_states(step: Step, env_indices: np.ndarray) -> np.ndarray:
        assert step.final_state_buffer is not None
        return step.final_state_buffer.take(env_indices, axis=0)

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        self._require_started("scene")
        view = self.view_field(env_index)
        if slot is not None:
            self._check_agent(env_index, slot)
        scene = build_scene(self.settings, view, int(self.ticks[env_index]), slot)
        if slot is None:
            return scene
        observation = compute_observations(self.kernel_params, view.repeat(1), np.array([slot]))[0]
        feature_table = Features((*self.features, *features.READINGS.features))
        return replace(scene, highlights=build_highlights(feature_table, observation, view.dogs[slot]))

    def factors(self, env_index: int, slot: int) -> Factors:
        self._require_started("factors")
        self._check_agent(env_index, slot)
        return features.build_factors(self.kernel_params, self.view_field(env_index), slot)

    def _describe_feature(self, feature: Feature, quantity: float) -> str:
        return features.describe_feature(feature, quantity)

    def _get_fields(self) -> tables.FieldArrays:
        state = self._state
        return tables.FieldArrays(state["episodes"], state["pens"], state["obstacles"], state["flocks"], state["dogs"])

    def _compute_global_states(self, env_indices: np.ndarray) -> np.ndarray:
        state = self._state
        settings = self.settings
        positions = np.empty((len(env_indices), self.state_space.shape[0] // 2, 2))
        layout = [state["pens"][env_indices, None], state["obstacles"][env_indices], state["dogs"][env_indices]]
        positions[:, : -settings.sheep] = np.concatenate(layout, axis=1)
        sheep_positions = state["flocks"][env_indices, :2, : settings.sheep].swapaxes(1, 2)
        rows = np.arange(len(env_indices))[:, None]
        positions[rows, state["sheep_ids"][env_indices] - settings.sheep] = sheep_positions
        fractions = (positions + settings.dog_overrun_m) / (settings.scenario.size_m + 2 * settings.dog_overrun_m)
        return fractions.reshape(len(env_indices), -1).clip(0, 1).astype(np.float32)

    def _read_options(self, options: Mapping[str, Any]) -> _ResetOptions:
        settings = self.settings
        scenario = settings.scenario
        shapes = {
            "sheep": (settings.sheep, 2),
            "headings": (settings.sheep,),
            "dogs": (settings.dogs, 2),
            "pen": (2,),
            "obstacles": (settings.obstacle_count, 2),
        }
        arrays = {
            key: validation.parse_array_option(key, options[key], shape)
            for key, shape in shapes.items()
            if options.get(key) is not None
        }
        for key, array in arrays.items():
            if key != "headings":
                margin_m = settings.dog_overrun_m if key == "dogs" else 0.0
                validation.check_inside_field(key, array.reshape(-1, 2), scenario.size_m, margin_m)
        if "sheep" in arrays:
            obstacles = arrays.get("obstacles", np.reshape(scenario.obstacles or (), (-1, 2)))
            validation.check_outside_obstacles(arrays["sheep"], obstacles, scenario.obstacle_radius_m)
        if "pen" in arrays or "obstacles" in arrays:
            constraints = sampling.build_layout_constraints(settings, arrays.get("pen"), arrays.get("obstacles"))
            return _ResetOptions(constraints, arrays)
        return _ResetOptions(self._constraints, arrays)

    def _begin(self, options: _ResetOptions) -> None:
        state = self._state
        arrays = options.arrays
        self._sample_initial_states(np.arange(self.num_envs), options.constraints)
        state["agent_ids"][:] = np.arange(self.num_slots)
        flocks = state["flocks"][..., : self.settings.sheep]
        if "dogs" in arrays:
            state["dogs"][:] = arrays["dogs"]
        if "headings" in arrays:
            headings = arrays["headings"][state["sheep_ids"]]
            flocks[:, HEADING_X] = np.cos(headings)
            flocks[:, HEADING_Y] = np.sin(headings)
        if "sheep" in arrays:
            positions = arrays["sheep"][state["sheep_ids"]]
            flocks[:, [X, Y]] = positions.swapaxes(1, 2)
            is_penned = np.linalg.norm(positions - state["pens"][:, None], axis=2) < self.settings.scenario.pen_radius_m
            state["episodes"]["free_count"] = (~is_penned).sum(1)
            order = np.argsort(is_penned, axis=1, kind="stable")
            state["sheep_ids"][:] = np.take_along_axis(state["sheep_ids"], order, axis=1)
            flocks[:] = np.take_along_axis(flocks, order[:, None], axis=2)

    def _sample_initial_states(self, env_indices: np.ndarray, constraints: sampling.LayoutConstraints) -> None:
        state = self._state
        failed_kind = sampling.sample_initial_states(
            env_indices, self.kernel_params, *constraints, state["streams"], state["sheep_ids"], *self._get_fields()
        )
        if failed_kind >= 0:
            raise sampling.create_layout_error(self.settings, failed_kind)

    def _advance(self, actions: np.ndarray, out: Step) -> None:
        state = self._state
        if out.final_state_buffer is None:
            out.final_state_buffer = self._final_state_pool.take()
        parallel_for(
            kernel.step_envs,
            self.num_envs,
            self.threads,
            self.kernel_params,
            self._noise_table,
            tables.convert_actions_to_moves(actions),
            state["agent_ids"],
            state["streams"],
            state["sheep_ids"],
            *self._get_fields(),
            *get_step_arrays(out),
        )
        env_indices = out.episode_done.nonzero()[0]
        if len(env_indices):
            self._end_episodes(env_indices, out)
        self._observe(out)

    def _end_episodes(self, env_indices: np.ndarray, out: Step) -> None:
        """Write the final observations and states of `env_indices`, and restart or empty those sub-environments."""
        assert out.final_state_buffer is not None
        agent_ids = self._state["agent_ids"]
        fields = self._get_fields()
        for env_index in env_indices.tolist():
            write_observations(env_index, env_index + 1, self.kernel_params, agent_ids, out.final_rows, *fields)
        out.final_state_buffer[env_indices] = self._compute_global_states(env_indices)
        if self.restart:
            self._sample_initial_states(env_indices, self._constraints)
        else:
            agent_ids[env_indices] = -1

    def _observe(self, out: Step) -> None:
        arguments = (self.kernel_params, self._state["agent_ids"], out.observations, *self._get_fields())
        parallel_for(write_observations, self.num_envs, self.threads, *arguments)

    def _is_valid(self, arrays: Mapping[str, np.ndarray]) -> bool:
        settings = self.settings
        agent_ids = arrays["agent_ids"]
        flocks = arrays["flocks"]
        max_coordinate_m = settings.scenario.size_m * (1 + 1e-6)
        is_in_range = validation.is_in_range
        return (
            # Only the actions of active agents are validated, and the kernel reads those of all dogs or of none.
            bool(np.all((agent_ids == np.arange(self.num_slots)).all(1) | (agent_ids == -1).all(1)))
            and bool(np.all(np.sort(arrays["sheep_ids"], axis=1) == np.arange(settings.sheep)))
            and all(
                is_in_range(array, max_coordinate_m)
                for array in (flocks[:, [X, Y]], arrays["pens"], arrays["obstacles"])
            )
            and is_in_range(arrays["dogs"], max_coordinate_m + settings.dog_overrun_m, -settings.dog_overrun_m)
            and is_in_range(flocks[:, [HEADING_X, HEADING_Y]], 1.1, -1.1)
            and not flocks[..., settings.sheep :].any()
            and is_in_range(arrays["episodes"]["free_count"], settings.sheep)
            and is_in_range(arrays["episodes"]["ticks"], settings.max_ticks)
        )
