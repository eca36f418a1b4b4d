"""Conversion of an environment's observations to cases."""

import numpy as np

from cavok.env.base import EnvSpec
from cavok.env.features import Feature, Features

CASE_DECIMALS = 4
"""Cases are rounded to this many decimals, so that a log or a cornerstone stores exactly the rules' input."""


class CaseEncoder:
    """Converts observations to cases: the environment's readings, then the features that are not among them.

    Args:
        spec: The environment's specification.

    Attributes:
        attributes: The name, group and unit of each column of a case.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self._readings = spec.readings
        reading_features = Features() if spec.readings is None else spec.readings.features
        self._feature_columns = [
            column for column, feature in enumerate(spec.features) if feature.label not in reading_features.labels
        ]
        features = Features([*reading_features, *(spec.features[column] for column in self._feature_columns)])
        self._scales = features.scales
        self._offsets = features.offsets
        self.attributes = Features(Feature(feature.name, feature.group, feature.unit) for feature in features)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Convert observations to cases.

        Args:
            observations: Shape `(n, features)`.

        Returns:
            float64 values in the attributes' units, of shape `(n, attributes)`.
        """
        readings = [] if self._readings is None else [self._readings.compute(observations)]
        cases = np.concatenate([*readings, observations[:, self._feature_columns]], axis=1, dtype=np.float64)
        cases *= self._scales
        cases += self._offsets
        return np.round(cases, CASE_DECIMALS, out=cases)
