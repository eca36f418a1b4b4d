"""The shepherd environment in NumPy, with its default constants: the oracle of the tests and a benchmark's peer.

It shares no code with `shepherd_env`.
"""

import numpy as np

OBSTACLE_RADIUS_M = 5 * np.sqrt(2)


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors `[..., 2]` to unit length. A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def convert_angle_to_vector(angle: float | np.ndarray) -> np.ndarray:
    """Convert angles `[...]`, in radians counterclockwise from east, to unit vectors `[..., 2]`."""
    return np.stack([np.cos(angle), np.sin(angle)], -1)


def compute_forces(
    sheep: np.ndarray,
    headings: np.ndarray,
    dogs: np.ndarray,
    obstacles: np.ndarray,
    obstacle_radius_m: float = OBSTACLE_RADIUS_M,
    cohesion_weight: float = 1.05,
) -> np.ndarray:
    """Sum the terms of each sheep's heading, except for noise. Every array is `[count, 2]`."""
    dog_offsets = sheep[:, None] - dogs
    sheep_offsets = sheep[:, None] - sheep
    obstacle_offsets = sheep[:, None] - obstacles
    dog_distances = np.linalg.norm(dog_offsets, axis=2, keepdims=True)
    sheep_distances = np.linalg.norm(sheep_offsets, axis=2, keepdims=True)
    clearances = np.linalg.norm(obstacle_offsets, axis=2, keepdims=True) - obstacle_radius_m
    tangents = normalize(obstacle_offsets)[..., ::-1] * [-1, 1]
    tangents = np.where(tangents[..., :1] > 0, -tangents, tangents)
    inertia = headings * (dog_distances < 14).any(1)
    dog_repulsion = (normalize(dog_offsets) * np.exp(-2 * dog_distances / 10) * (dog_distances < 14)).sum(1)
    crowding = (normalize(sheep_offsets) * np.exp(-2 * sheep_distances / 0.5) * (sheep_distances < 0.5)).sum(1)
    separation = (sheep_offsets * (sheep_distances < 5)).sum(1)
    avoidance = (tangents * np.exp(-2 * clearances / 3) * (clearances < 3)).sum(1)
    return np.asarray(
        0.5 * inertia
        + normalize(dog_repulsion)
        + 2 * normalize(crowding)
        - cohesion_weight * normalize(separation)
        + 2 * normalize(avoidance)
    )


class NumpyShepherd:
    """One episode, stepped by ticks.

    Args:
        obstacles: Obstacle centers, `[obstacle_count, 2]`.
        sheep_count: The number of sheep.
        dog_count: The number of dogs.
        noise: The scale of the movement noise.
        seed: The seed of the initial state and of the noise.
    """

    def __init__(
        self, obstacles: object = (), sheep_count: int = 30, dog_count: int = 1, noise: float = 0.3, seed: int = 0
    ) -> None:
        self.obstacles = np.array(obstacles, float).reshape(-1, 2)
        self.noise = noise
        self.rng = np.random.default_rng(seed)
        self.sheep = self.rng.uniform(53.33, 68.33, (sheep_count, 2))
        self.headings = convert_angle_to_vector(self.rng.uniform(-np.pi, np.pi, sheep_count))
        self.dogs = np.zeros((dog_count, 2))
        self.flock_radius_m = 0.5 * sheep_count ** (2 / 3)
        self.initial_distance_m = float(np.linalg.norm(self.sheep.mean(0)))
        self.remaining_checkpoints = {0.75: 0.5, 0.5: 1.0, 0.25: 3.0}
        self.ticks = 0

    def is_collected(self) -> bool:
        """Return whether every sheep is within `flock_radius_m` of the flock's center."""
        return bool(np.linalg.norm(self.sheep - self.sheep.mean(0), axis=1).max() <= self.flock_radius_m)

    def observe(self) -> np.ndarray:
        """Return the observations, `[dog_count, 4]`."""
        center = self.sheep.mean(0)
        offsets = np.array([(center - dog, -center) for dog in self.dogs])
        distances = np.linalg.norm(offsets, axis=2) / (80 * np.sqrt(2))
        directions = np.arctan2(offsets[..., 1], offsets[..., 0])
        return np.stack([distances, directions], -1).reshape(-1, 4)

    def step(self, actions: list[int]) -> tuple[float, str]:
        """Simulate one tick.

        Args:
            actions: One action for each dog.

        Returns:
            The reward, and the outcome, which is "" if the episode continues.
        """
        previous_distance_m = np.linalg.norm(self.sheep.mean(0))
        dog_positions = [self._compute_dog_position(index, action) for index, action in enumerate(actions)]
        self.dogs = np.array(dog_positions).clip(0, 80)
        forces = compute_forces(self.sheep, self.headings, self.dogs, self.obstacles)
        steps = normalize(forces + self._sample_noise(self.sheep.shape))
        self.headings = np.where(steps.any(1, keepdims=True), steps, self.headings)
        next_positions = self.sheep + steps
        is_blocked = (np.linalg.norm(next_positions[:, None] - self.obstacles, axis=2) < OBSTACLE_RADIUS_M).any(1)
        self.sheep = np.where(is_blocked[:, None], self.sheep, next_positions).clip(0, 80)
        self.ticks += 1

        distance_m = np.linalg.norm(self.sheep.mean(0))
        reward = 0.01 if previous_distance_m - distance_m >= 0.1 else -0.02
        for fraction in list(self.remaining_checkpoints):
            if distance_m < fraction * self.initial_distance_m:
                reward += self.remaining_checkpoints.pop(fraction)
        if is_blocked.any():
            return reward - 10, "collision"
        if distance_m < 10 and self.is_collected():
            return reward + 10, "success"
        return reward, "timeout" if self.ticks >= 1000 else ""

    def _sample_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.noise * self.rng.standard_normal(shape).clip(-1, 1)

    def _compute_dog_position(self, dog_index: int, action: int) -> np.ndarray:
        position = self.dogs[dog_index]
        center = self.sheep.mean(0)
        sheep_distances_m = np.linalg.norm(self.sheep - center, axis=1)
        if sheep_distances_m.max() <= self.flock_radius_m:
            standoff_m = self.flock_radius_m + 4
            goal_direction = convert_angle_to_vector(np.radians(90 - 45 * action))
        else:
            stray_index = np.argsort(-sheep_distances_m, kind="stable")[dog_index % len(sheep_distances_m)]
            standoff_m = sheep_distances_m[stray_index] + 4
            goal_direction = normalize(self.sheep[stray_index] - center)
        goal = center + standoff_m * goal_direction
        direct_position = position + 3 * normalize(normalize(goal - position) + self._sample_noise((2,)))
        if np.linalg.norm(direct_position - center) >= standoff_m:
            return np.asarray(direct_position)
        if np.linalg.norm(goal - position) <= 3:
            return np.asarray(goal)
        inward = center - position
        distance_m = np.linalg.norm(inward)
        turn_angle = np.arccos(np.clip((distance_m**2 + 9 - standoff_m**2) / (6 * distance_m), -1, 1))
        angles = np.arctan2(inward[1], inward[0]) + np.array([turn_angle, -turn_angle])
        candidates = position + 3 * convert_angle_to_vector(angles)
        return np.asarray(candidates[(np.linalg.norm(candidates - goal, axis=1) + np.array([0, 1e-9])).argmin()])
