"""Running RLlib in this process, without a Ray cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray

from rllib_configs.runtime import ray_internals
from rllib_configs.runtime.overrides import override_attribute

_ray_put = ray.put
_ray_get = ray.get


def _put_if_connected(value: Any, **options: Any) -> Any:
    return _ray_put(value, **options) if ray.is_initialized() else value


def _get_if_connected(value: Any, **options: Any) -> Any:
    return _ray_get(value, **options) if ray.is_initialized() else value


@contextmanager
def use_results_directory(directory: str | os.PathLike[str]) -> Iterator[None]:
    """Set where algorithms create their log directories, for the duration of a block.

    Args:
        directory: The replacement for `~/ray_results`. Its permissions are left unchanged.
    """
    with (
        ray_internals.keep_default_directory_permissions(),
        ray_internals.override_storage_path(Path(directory).resolve()),
    ):
        yield


@contextmanager
def no_cluster(results_dir: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Prevent RLlib from starting a Ray cluster or opening a socket, for the duration of a block.

    By default RLlib starts a cluster even without remote workers, and Ray then contacts cloud metadata addresses.
    Build, train, save and restore inside the block, with `num_env_runners=0` and `num_learners=0`. Blocks may be
    nested or overlap.

    Args:
        results_dir: Where each algorithm creates its log directory. The default is `~/ray_results`.
    """
    with ExitStack() as stack:
        if results_dir is not None:
            stack.enter_context(use_results_directory(results_dir))
        stack.enter_context(ray_internals.suspend_auto_connect())
        stack.enter_context(ray_internals.disable_outward_address())
        stack.enter_context(override_attribute(ray, "put", _put_if_connected))
        stack.enter_context(override_attribute(ray, "get", _get_if_connected))
        yield
