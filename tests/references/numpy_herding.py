"""The herding environment in NumPy, with its default constants: the oracle of the tests and a benchmark's peer.

It shares no code with `shepherd_env`.
"""

import numpy as np

from tests.references.numpy_shepherd import compute_forces, convert_angle_to_vector, normalize

SIZE_M = 120
PEN_RADIUS_M = 12
OBSTACLE_RADIUS_M = 7.07


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the lengths of vectors `[..., 2]`."""
    return np.linalg.norm(vectors, axis=-1)


class NumpyHerding:
    """One episode, stepped by ticks.

    Args:
        state: The initial state, with the attributes of `HerdingFlock`.
        noise: The scale of the movement noise.
        cohesion_weight: The weight of the attraction between sheep.
        sensing_range_m: The range within which a dog observes.
    """

    def __init__(
        self, state: object, noise: float = 0.3, cohesion_weight: float = 1.05, sensing_range_m: float = np.inf
    ) -> None:
        self.sheep = state.sheep.copy()
        self.headings = convert_angle_to_vector(state.headings)
        self.is_free = ~state.penned
        self.dogs = state.dogs.copy()
        self.pen = state.pen
        self.obstacles = state.obstacles
        self.ticks = state.ticks
        self.noise = noise
        self.cohesion_weight = cohesion_weight
        self.sensing_range_m = sensing_range_m
        self.rng = np.random.default_rng(0)

    def step(self, actions: list) -> tuple[float, str]:
        """Simulate one tick with an integer or a vector for each dog. Returns the reward, and the outcome or ""."""
        previous_gaps_m = self._compute_gaps_m()
        previous_free_count = self.is_free.sum()
        for index, action in enumerate(actions):
            if np.ndim(action):
                move = action / max(compute_norms(action), 1)
            else:
                move = convert_angle_to_vector(np.radians(45 * (action - 1))) * (action > 0)
            self.dogs[index] = (self.dogs[index] + 3 * move @ self._get_axes(index)).clip(-10, SIZE_M + 10)

        sheep = self.sheep[self.is_free]
        headings = self.headings[self.is_free]
        forces = compute_forces(sheep, headings, self.dogs, self.obstacles, OBSTACLE_RADIUS_M, self.cohesion_weight)
        steps = normalize(forces + self.noise * self.rng.standard_normal(sheep.shape).clip(-1, 1))
        positions = (sheep + steps).clip(0, SIZE_M)
        for obstacle in self.obstacles:
            is_inside = compute_norms(positions - obstacle) < OBSTACLE_RADIUS_M
            positions[is_inside] = obstacle + OBSTACLE_RADIUS_M * normalize(positions[is_inside] - obstacle)
        positions = positions.clip(0, SIZE_M)
        is_blocked = (compute_norms(positions[:, None] - self.obstacles) < OBSTACLE_RADIUS_M - 0.002).any(1)
        self.sheep[self.is_free] = np.where(is_blocked[:, None], sheep, positions)
        self.headings[self.is_free] = np.where(steps.any(1, keepdims=True), steps, headings)
        self.is_free &= compute_norms(self.sheep - self.pen) >= PEN_RADIUS_M
        self.ticks += 1

        penned_fraction = (previous_free_count - self.is_free.sum()) / len(self.sheep)
        reward = 0.1 * (previous_gaps_m - self._compute_gaps_m()).mean() + 2 * penned_fraction - 0.02
        if not self.is_free.any():
            return reward, "success"
        return reward, "timeout" if self.ticks >= 400 else ""

    def observe(self) -> np.ndarray:
        """Return the observations, `[dog_count, 69]`."""
        return np.array([self._observe_dog(index) for index in range(len(self.dogs))])

    def _compute_gaps_m(self) -> np.ndarray:
        return np.maximum(compute_norms(self.sheep - self.pen) - PEN_RADIUS_M, 0)

    def _get_axes(self, dog_index: int) -> np.ndarray:
        east, north = self.dogs[dog_index] - self.pen
        angle = np.arctan2(north, east)
        return convert_angle_to_vector(np.array([angle, angle + np.pi / 2]))

    def _observe_dog(self, dog_index: int) -> list[float]:
        position = self.dogs[dog_index]
        axes = self._get_axes(dog_index)
        pen = axes @ (self.pen - position)
        fence_distance_m = min(position.min(), SIZE_M - position.max())
        observation = [compute_norms(pen) / 40, *axes[0], fence_distance_m / 40, self.is_free.mean()]

        dogs = (self.dogs - position) @ axes.T
        is_sensed = (compute_norms(dogs) < self.sensing_range_m) & (np.arange(len(dogs)) != dog_index)
        nearest_dogs = _find_nearest_two(dogs[is_sensed], 120)
        obstacle_range_m = min(40, self.sensing_range_m + OBSTACLE_RADIUS_M)
        obstacles = _find_nearest_two((self.obstacles - position) @ axes.T, obstacle_range_m)
        for offsets, max_distance_m, scale_m in ((nearest_dogs, 120, 40), (obstacles, 40, 20)):
            for offset in offsets:
                observation += [*offset / scale_m, compute_norms(offset) / scale_m]
            observation += [0, 0, max_distance_m / scale_m] * (2 - len(offsets))

        sheep = (self.sheep[self.is_free] - position) @ axes.T
        sheep = sheep[compute_norms(sheep) < self.sensing_range_m]
        directions = np.round(np.arctan2(sheep[:, 1], sheep[:, 0]) / (np.pi / 4)).astype(int) % 8
        for _ in range(4):
            if not len(sheep):
                observation += [0] * 11
                continue
            is_member = compute_norms(sheep - sheep[compute_norms(sheep).argmin()]) < 8
            center = sheep[is_member].mean(0)
            sheep = sheep[~is_member]
            course = _compute_course(pen - center, obstacles - center)
            driving_point = center - 8 * course
            dog_distances_m = compute_norms(dogs - driving_point)
            competitors = np.flatnonzero(is_sensed | (np.arange(len(dogs)) == dog_index))
            observation += [
                *normalize(center),
                compute_norms(center) / 40,
                is_member.sum() / len(self.sheep),
                compute_norms(pen - center) / 40,
                *course,
                *driving_point / max(dog_distances_m[dog_index], 10),
                dog_distances_m[is_sensed].min(initial=120) / 40,
                competitors[dog_distances_m[competitors].argmin()] == dog_index,
            ]
        return observation + list(np.bincount(directions, minlength=8) / len(self.sheep))


def _find_nearest_two(offsets: np.ndarray, range_m: float) -> np.ndarray:
    offsets = offsets[compute_norms(offsets) < range_m]
    return offsets[np.argsort(compute_norms(offsets), kind="stable")[:2]]


def _compute_course(pen: np.ndarray, obstacles: np.ndarray) -> np.ndarray:
    """Return the unit vector to the pen, turned past each obstacle. Positions are relative to the group."""
    radius_m = OBSTACLE_RADIUS_M + 6
    course = np.arctan2(pen[1], pen[0])
    for obstacle in obstacles[::-1]:
        distance_m = compute_norms(obstacle)
        bearing = np.arctan2(obstacle[1], obstacle[0])
        if distance_m > radius_m:
            half_angle = np.arcsin(radius_m / distance_m)
        else:
            half_angle = np.pi / 2 + np.arctan(0.4 * (radius_m - distance_m))
        deviation = (course - bearing + np.pi) % (2 * np.pi) - np.pi
        if abs(deviation) < half_angle and distance_m < compute_norms(pen):
            course = bearing + np.copysign(half_angle, deviation)
    return convert_angle_to_vector(course)
