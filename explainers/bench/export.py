"""Export of a suite as Parquet files, for use outside Python."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from cavok.policy.base import Policy
from cavok.utils.output_files import atomic_write
from explainers.bench.protocol import NotApplicable
from explainers.bench.suite import Suite

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def export_suite(suite: Suite, output_directory: Path, task_names: Sequence[str] = (), kind: str | None = None) -> None:
    """Write a table for each task, with its description in the metadata, and the weights of its policy if it has any.

    Args:
        suite: The suite to export.
        output_directory: An existing directory for `<task>.parquet` and `<task>.safetensors`.
        task_names: The tasks to export. By default, all.
        kind: The only track to export. By default, all.

    Raises:
        UnknownNameError: If the suite has no task with one of these names.
    """
    for name, task_spec in suite.select_tasks(task_names, kind).items():
        try:
            task = suite.build_task(name)
        except NotApplicable as error:
            logger.warning("The task %s does not apply. %s", name, error)
            continue
        metadata = {"format": "cavok-suite", "version": FORMAT_VERSION, "suite": suite.name, "task": name}
        metadata |= task_spec.model_dump() | task.get_export_metadata()
        columns = {key: _convert_to_arrow(array) for key, array in task.get_export_columns().items()}
        table = pa.table(columns, metadata={"cavok": json.dumps(metadata)})
        with atomic_write(output_directory / f"{name}.parquet") as temporary_path:
            pq.write_table(table, temporary_path, compression="zstd")
        _save_weights(task.policy, output_directory / f"{name}.safetensors")


def _save_weights(policy: Policy, path: Path) -> None:
    """Write a policy file if `policy` has a file format, else its module's tensors if it has a module."""
    if policy.kind:
        policy.save(path)
    elif policy.module is not None:
        weights = {key: tensor.numpy() for key, tensor in policy.module.state_dict().items()}
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(safetensors.numpy.save(weights))


def _convert_to_arrow(array: np.ndarray) -> pa.Array:
    """Convert each axis after the first to a list of fixed size."""
    values = pa.array(array.ravel())
    for size in reversed(array.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values
