"""Settings and scenario files of the shepherd environment. Lengths are in meters; x is east and y is north."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from cavok.env.settings import EnvSettings, Scenario
from shepherd_env.layout import check_layout

MAX_SHEEP = 10_000
MAX_DOGS = 64
MAX_OBSTACLES = 500
MAX_TICKS = 1_000_000
MAX_SIZE_M = 10_000
"""Sheep positions are float32, whose resolution at this coordinate is one millimeter."""

REFERENCE_SHEEP_COUNT = 30
"""The paper's flock size. The paper's constants are the defaults up to this size."""
REFERENCE_DOG_RANGE_M = 14.0
_MAX_DEFAULT_RADIUS_M = 18.0
"""Cohesion packs any flock within this radius. A larger one puts the dog's driving points beyond the fence."""

Point = tuple[float, float]
Length = Annotated[float, Field(ge=0.001, le=10 * MAX_SIZE_M)]
Weight = Annotated[float, Field(ge=0, le=1000)]
Reward = Annotated[float, Field(ge=-1e6, le=1e6)]


def _compute_paper_radius_m(sheep_count: int) -> float:
    return float(0.5 * sheep_count ** (2 / 3))


def _compute_flock_defaults(sheep_count: int) -> dict[str, Any]:
    """Return the defaults that depend on `sheep_count`, by setting name.

    Above `REFERENCE_SHEEP_COUNT`, a collected flock keeps its area per sheep, and `dog_range_m` grows by as much as
    its radius, so that a driving dog stays within range of the flock's center.
    """
    if sheep_count <= REFERENCE_SHEEP_COUNT:
        return {"collected_radius_m": None, "dog_range_m": REFERENCE_DOG_RANGE_M}
    reference_radius_m = _compute_paper_radius_m(REFERENCE_SHEEP_COUNT)
    radius_m = min(reference_radius_m * math.sqrt(sheep_count / REFERENCE_SHEEP_COUNT), _MAX_DEFAULT_RADIUS_M)
    return {
        "collected_radius_m": round(radius_m, 2),
        "dog_range_m": round(REFERENCE_DOG_RANGE_M + radius_m - reference_radius_m, 2),
    }


def _create_flock_field(name: str) -> Any:
    """Return a field whose default is computed from the validated setting `sheep`."""
    return Field(default_factory=lambda values: _compute_flock_defaults(values["sheep"])[name])


class ShepherdScenario(Scenario):
    """The geometry of the field: its size, its obstacles, the initial positions and the target."""

    builtin_directory = Path(__file__).parent / "scenarios"

    size_m: float = Field(default=80.0, ge=1, le=MAX_SIZE_M)
    """The side length of the square field, whose south-west corner is (0, 0)."""
    obstacles: tuple[Point, ...] = Field(max_length=MAX_OBSTACLES)
    """The centers of the square obstacles."""
    obstacle_half_side_m: Length = 5.0
    flock_start: tuple[Point, Point] = ((53.33, 53.33), (68.33, 68.33))
    """The south-west and north-east corners of the box from which initial sheep positions are sampled."""
    dog_start: Point = (0.0, 0.0)
    target: Point = (0.0, 0.0)

    @property
    def obstacle_radius_m(self) -> float:
        """The radius of an obstacle's circumscribed circle, which the dynamics use instead of the square."""
        return self.obstacle_half_side_m * math.sqrt(2)

    @property
    def diagonal_m(self) -> float:
        """The length of the field's diagonal, by which observed distances are normalized."""
        return self.size_m * math.sqrt(2)

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        check_layout(self.size_m, self.obstacles, self.obstacle_radius_m, self.flock_start, self.dog_start, self.target)
        return self


class SheepSettings(EnvSettings):
    """The movement settings that `shepherd` and `herding` share. A `*_weight` scales one term of a sheep's heading."""

    noise: Weight = 0.3
    noise_clip: float = Field(default=1.0, gt=0, le=3)
    """The bound of the noise, in standard deviations."""
    sheep_step_m: Length = 1.0
    dog_step_m: Length = 3.0

    inertia_weight: Weight = 0.5
    dog_weight: Weight = 1.0
    dog_decay_m: Length = 10.0
    """With several dogs in range, each has the weight exp(-2 × distance / `dog_decay_m`)."""
    crowding_weight: Weight = 2.0
    crowding_range_m: Length = 0.5
    cohesion_weight: Weight = 1.05
    cohesion_range_m: Length = 5.0
    obstacle_weight: Weight = 2.0
    obstacle_range_m: Length = 3.0


class ShepherdSettings(SheepSettings):
    """The keyword arguments of the shepherd environment."""

    scenario: Annotated[ShepherdScenario, BeforeValidator(ShepherdScenario.find)] = Field("A", validate_default=True)

    sheep: int = Field(default=REFERENCE_SHEEP_COUNT, ge=1, le=MAX_SHEEP)
    dogs: int = Field(default=1, ge=1, le=MAX_DOGS)
    max_ticks: int = Field(default=1000, ge=1, le=MAX_TICKS)
    skip_collecting: bool = True
    """Whether `step` also simulates the ticks on which actions are ignored. If False, a step is one tick."""

    collected_radius_m: Length | None = _create_flock_field("collected_radius_m")
    """None is the paper's 0.5 × sheep ** (2/3). Above 30 sheep, the default is min(4.83 × √(sheep / 30), 18)."""
    dog_margin_m: Length = 4.0
    """The distance that a dog keeps outside the flock's radius."""
    target_radius_m: Length = 10.0

    dog_range_m: Length = _create_flock_field("dog_range_m")
    """By default 14 up to 30 sheep. Above, it grows by as much as the default `collected_radius_m`."""

    progress_m: float = 0.1
    """The minimum decrease of the flock's distance to the target in one tick that earns `progress_reward`."""
    progress_reward: Reward = 0.01
    stall_penalty: Reward = 0.02
    checkpoints: tuple[tuple[Annotated[float, Field(gt=0, lt=1)], Reward], ...] = Field(
        default=((0.75, 0.5), (0.5, 1.0), (0.25, 3.0)), max_length=100
    )
    """Pairs of a fraction of the initial target distance and the reward for first coming within that fraction."""
    success_reward: Reward = 10.0
    collision_penalty: Reward = 10.0

    @property
    def flock_radius_m(self) -> float:
        """The maximum distance of a sheep from the flock's center at which the flock counts as collected."""
        return self.collected_radius_m or _compute_paper_radius_m(self.sheep)

    @classmethod
    def merge_overrides(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Apply `overrides` to `settings`. If they change `sheep`, the defaults that depend on it are computed again.

        Args:
            settings: A task's settings. A stored task lists every setting, including those left at their defaults.
            overrides: The settings to change.

        Returns:
            The merged settings, not validated.
        """
        merged = dict(settings)
        sheep_count = settings.get("sheep", REFERENCE_SHEEP_COUNT)
        if isinstance(sheep_count, int) and overrides.get("sheep", sheep_count) != sheep_count:
            # Release 0.1.0 stored the reference flock's values for a flock of any size.
            for defaults in map(_compute_flock_defaults, (sheep_count, REFERENCE_SHEEP_COUNT)):
                for name, default in defaults.items():
                    if name in merged and merged[name] == default:
                        del merged[name]
        return merged | dict(overrides)
