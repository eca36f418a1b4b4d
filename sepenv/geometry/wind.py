"""A steady wind field, interpolated between reports as BlueSky interpolates it."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from pydantic import Field

from cavok.utils.settings import Settings
from sepenv.geometry.atmosphere import Altitude

MAX_WIND_REPORTS = 2000


class WindReport(Settings):
    """The wind at one position and altitude. A single report holds everywhere."""

    from_deg: float = Field(ge=-360, le=360)
    """The true direction from which it blows."""
    speed_kt: float = Field(ge=0, le=500)
    """Its speed."""
    lat: float = Field(default=0.0, ge=-90, le=90)
    """The latitude in degrees."""
    lon: float = Field(default=0.0, ge=-360, le=360)
    """The longitude in degrees."""
    altitude_ft: Altitude = 0.0
    """The altitude. The lowest report of a position holds below it, and the highest above it."""


class WindLayer:
    """The wind at one altitude: linear between a position's altitudes, and weighted by inverse squared distance.

    Args:
        reports: The reports. Without any, the air is calm.
        altitude_ft: The altitude of the layer.

    Attributes:
        max_speed_kt: An upper bound on the wind speed.
    """

    def __init__(self, reports: Iterable[WindReport], altitude_ft: float) -> None:
        profiles = defaultdict(list)
        for report in reports:
            direction = math.radians(report.from_deg)
            north_kt = -report.speed_kt * math.cos(direction)
            east_kt = -report.speed_kt * math.sin(direction)
            profiles[report.lat, report.lon].append((report.altitude_ft, north_kt, east_kt))
        self._positions = np.array(list(profiles)).reshape(-1, 2)
        self._velocities_kt = np.zeros((len(profiles), 2))
        for index, profile in enumerate(profiles.values()):
            altitudes_ft, *components_kt = np.array(sorted(profile)).T
            self._velocities_kt[index] = [np.interp(altitude_ft, altitudes_ft, values) for values in components_kt]
        self.max_speed_kt = float(np.linalg.norm(self._velocities_kt, axis=1).max(initial=0))

    def compute_components(self, lat_lon: np.ndarray, tracks_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Resolve the wind along and across tracks.

        Args:
            lat_lon: Latitudes and longitudes in degrees, `[n, 2]`.
            tracks_deg: The true track at each position, `[n]`.

        Returns:
            The tailwind `[n]`, and the wind toward the right of the track `[n]`, in kt.
        """
        lat, lon = lat_lon.T[..., None]
        report_lat, report_lon = self._positions.T
        east_deg = ((lon - report_lon + 180) % 360 - 180) * np.cos(np.radians((lat + report_lat) / 2))
        weights = 1 / (1e-20 + (lat - report_lat) ** 2 + east_deg**2)
        north_kt, east_kt = ((weights / weights.sum(1, keepdims=True)) @ self._velocities_kt).T
        cosines = np.cos(np.radians(tracks_deg))
        sines = np.sin(np.radians(tracks_deg))
        return north_kt * cosines + east_kt * sines, east_kt * cosines - north_kt * sines
