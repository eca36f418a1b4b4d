"""Structured dtypes that kernels can read."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def create_record_dtype(**names_by_type: str) -> np.dtype:
    """Create an aligned structured dtype, as in `create_record_dtype(f8="x y", i8="count")`.

    Args:
        **names_by_type: For each NumPy type code, the space-separated names of the fields of that type.
    """
    fields = [(name, type_code) for type_code, names in names_by_type.items() for name in names.split()]
    return np.dtype(fields, align=True)


def create_record_array(dtype: np.dtype, values: Mapping[str, Any]) -> np.ndarray:
    """Create a structured array of shape `[1]`.

    Args:
        dtype: A structured dtype.
        values: The value of each field, by name. Other keys are ignored.
    """
    return np.array([tuple(values[name] for name in dtype.names or ())], dtype)
