"""The shepherd environment's `DisturbanceModel`."""

import numpy as np

from cavok.env.disturbances import DisturbanceModel, Sweep
from shepherd_env.config import MAX_SHEEP

_FLOCK_SIZE_FACTORS = (1, 2, 4)
_NOISE_FACTORS = (1, 2, 3, 5)


class ShepherdDisturbances(DisturbanceModel):
    """The state of the random stream, from which the sheep's starts and all the noise are drawn."""

    description = "starts and noise of the flock"

    def describe_failure(self, env_index: int, slots: np.ndarray) -> str:
        obstacles = self.env.settings.scenario.obstacles
        distances_m = np.linalg.norm(self.env.flock(env_index).sheep[:, None] - np.array(obstacles), axis=2)
        x_m, y_m = obstacles[distances_m.min(0).argmin()]
        return f"with the obstacle at ({x_m:g}, {y_m:g})"

    def list_sweeps(self) -> list[Sweep]:
        settings = self.env.settings
        sheep_counts = [min(factor * settings.sheep, MAX_SHEEP) for factor in _FLOCK_SIZE_FACTORS]
        noise_weights = [round(factor * settings.noise, 6) for factor in _NOISE_FACTORS]
        return [
            Sweep("flock size", {f"{count} sheep": {"sheep": count} for count in sheep_counts}),
            Sweep("noise", {f"noise {weight:g}": {"noise": weight} for weight in noise_weights}),
        ]
