"""Settings and scenario files of the herding environment. Lengths are in meters; x is east and y is north."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cavok.env.settings import Scenario
from shepherd_env.config import (
    MAX_DOGS,
    MAX_OBSTACLES,
    MAX_SHEEP,
    MAX_SIZE_M,
    MAX_TICKS,
    REFERENCE_DOG_RANGE_M,
    REFERENCE_SHEEP_COUNT,
    Length,
    Point,
    Reward,
    SheepSettings,
    Weight,
)
from shepherd_env.layout import check_herding_layout

MAX_GROUPS = 2000
_DEFAULT_OBSTACLE_COUNT = 4
_DEFAULT_GROUP_COUNT = 4

Gap = Annotated[float, Field(ge=0, le=MAX_SIZE_M)]


class HerdingScenario(Scenario):
    """The geometry of the field. Whichever of `pen`, `obstacles` and `groups` is omitted is sampled in each episode."""

    builtin_directory = Path(__file__).parent / "scenarios"

    size_m: float = Field(default=120.0, ge=1, le=MAX_SIZE_M)
    """The side length of the square field, whose south-west corner is (0, 0)."""
    pen: Point | None = None
    """The center of the circular pen."""
    pen_radius_m: Length = 12.0
    obstacles: tuple[Point, ...] | None = Field(default=None, max_length=MAX_OBSTACLES)
    """The centers of the circular obstacles."""
    obstacle_radius_m: Length = 7.07
    groups: tuple[Point, ...] | None = Field(default=None, min_length=1, max_length=MAX_GROUPS)
    """The centers of the circles in which the groups of sheep start. Sheep k starts in group k modulo their number."""
    group_radius_m: Length = 3.0

    @classmethod
    def score_file_match(cls, path: Path) -> float:
        # A file that has only the keys that both tasks share, such as `obstacles`, is for `shepherd`.
        return super().score_file_match(path) - 0.5

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        check_herding_layout(
            self.size_m,
            self.pen,
            self.pen_radius_m,
            self.obstacles or (),
            self.obstacle_radius_m,
            self.groups or (),
            self.group_radius_m,
        )
        return self


class HerdingSettings(SheepSettings):
    """The keyword arguments of the herding environment. A `*_gap_m` is a minimum distance between two edges."""

    scenario: Annotated[HerdingScenario, BeforeValidator(HerdingScenario.find)] = Field("random", validate_default=True)

    dogs: int = Field(default=3, ge=1, le=MAX_DOGS)
    sheep: int = Field(default=REFERENCE_SHEEP_COUNT, ge=1, le=MAX_SHEEP)
    groups: int | None = Field(default=None, ge=1, le=MAX_GROUPS)
    """The number of groups in which the sheep start. None is the number that the scenario lists, or else 4."""
    obstacles: int | None = Field(default=None, ge=0, le=MAX_OBSTACLES)
    """The number of obstacles. None is the number that the scenario lists, or else 4."""
    max_ticks: int = Field(default=400, ge=1, le=MAX_TICKS)
    action_type: Literal["discrete", "continuous"] = "discrete"

    dog_range_m: Length = REFERENCE_DOG_RANGE_M
    """The distance within which a sheep moves away from a dog."""
    dog_overrun_m: Gap = 10.0
    """How far outside the fence a dog may go."""

    # These apply only to what is sampled, and not to two objects that the scenario lists.
    pen_fence_gap_m: Gap = 20.0
    obstacle_gap_m: Gap = 10.0
    obstacle_pen_gap_m: Gap = 5.0
    obstacle_fence_gap_m: Gap = 5.0
    group_distance_m: Gap = 35.0
    """The minimum distance from the pen's center to a sheep."""
    group_fence_gap_m: Gap = 7.0
    group_gap_m: Gap = 10.0
    """It is ignored for a group that finds no such position, so that any number of groups fits."""

    sensing_range_m: Length | None = None
    """A dog observes only the sheep, dogs and obstacle edges within this distance. None is unlimited."""
    grouping_range_m: Length = 8.0
    """An observed group is the sheep within this distance of its member that is nearest to the dog."""
    course_gap_m: Gap = 6.0
    """A group's course is the direction to the pen, turned to pass the observed obstacles at this distance."""
    driving_distance_m: Length = 8.0
    """A group's driving point is this far behind its center, opposite its course."""

    progress_reward: Reward = 0.1
    """The reward for each meter by which the sheep's mean distance to the pen decreases."""
    pen_reward: Reward = 2.0
    """The reward for penning the whole flock. Each sheep earns an equal part when it enters the pen."""
    tick_penalty: Reward = 0.02

    shaping_reward: Reward = 0.0
    """A potential-based term for training: the reward for each meter by which the remaining work decreases.

    A sheep's work is its distance to the pen, plus its detours around obstacles, plus `shaping_dog_weight` times the
    distance from the point behind it to the nearest dog. The flock's is the power mean with `shaping_exponent`.
    """
    shaping_dog_weight: Weight = 0.3
    shaping_exponent: int = Field(default=4, ge=1, le=6)
    """Above 1 the furthest sheep count most, as they do in the time to pen all."""

    @property
    def group_count(self) -> int:
        """The number of groups in which the sheep start. With fewer sheep, some are empty."""
        return len(self.scenario.groups) if self.scenario.groups else self.groups or _DEFAULT_GROUP_COUNT

    @property
    def obstacle_count(self) -> int:
        """The number of obstacles."""
        if self.scenario.obstacles is not None:
            return len(self.scenario.obstacles)
        return _DEFAULT_OBSTACLE_COUNT if self.obstacles is None else self.obstacles

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        for name, count in (("groups", self.group_count), ("obstacles", self.obstacle_count)):
            if getattr(self, name) not in (None, count):
                raise ValueError(
                    f"{name}={getattr(self, name)}, but scenario {self.scenario.name} lists {count} {name}. "
                    f"Omit the setting, or the scenario's list."
                )
        return self
