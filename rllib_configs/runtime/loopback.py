"""A Ray instance that listens on the loopback interface only and sends no request to another host.

Ray has no option for this, so it depends on the private API in `ray_internals`.
"""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from rllib_configs.runtime import ray_internals
from rllib_configs.runtime.overrides import override_environment

_LOOPBACK_INTERFACE_NAMES = ("lo", "lo0")


def start_loopback_ray(num_cpus: int, num_gpus: int | None) -> None:
    """Start a single-node Ray instance. The caller must call `ray.shutdown`.

    The GCS, raylet, workers, agents and metrics exporters bind all interfaces unless the node's address is loopback.

    Args:
        num_cpus: The node's logical CPU count.
        num_gpus: The node's GPU count, or None to detect it.
    """
    # Ray's processes inherit these from `ray.init`, and its workers from the raylet.
    environment = {ray_internals.CLUSTER_MODE_VARIABLE: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        override_environment(environment),
        ray_internals.disable_outward_address(),
        # Without a dashboard this process runs only the usage module, which queries cloud metadata addresses
        # even if usage statistics are disabled.
        ray_internals.disable_api_server(),
    ):
        # On a machine with a TPU, detection would query Google Cloud's metadata address.
        ray.init("local", num_cpus=num_cpus, num_gpus=num_gpus, resources={"TPU": 0}, include_dashboard=False)


@contextmanager
def restrict_learners_to_loopback(scratch_directory: Path) -> Iterator[None]:
    """If Ray's node has a loopback address, keep the `torch.distributed` group of remote learners on it too.

    By default torch's `TCPStore` listens on all interfaces, and Gloo and NCCL on the host's outward address.

    Args:
        scratch_directory: A private directory for the `FileStore` that replaces the `TCPStore`.
    """
    if not ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
        yield
        return
    store_directory = scratch_directory.resolve()

    # Not a `partial`: Ray reads the function's `__name__`.
    def setup_process_group(**options: Any) -> None:
        _setup_loopback_process_group(store_directory, **options)

    with ray_internals.override_process_group_setup(setup_process_group):
        yield


def _setup_loopback_process_group(scratch_directory: Path, **options: Any) -> None:
    """Join the process group through a file. This runs in a learner's process, where nothing is overridden."""
    for _, interface_name in socket.if_nameindex():
        if interface_name in _LOOPBACK_INTERFACE_NAMES:
            os.environ["GLOO_SOCKET_IFNAME"] = interface_name
            os.environ["NCCL_SOCKET_IFNAME"] = interface_name
    # Ray gives each group its own MASTER_PORT.
    store_path = scratch_directory / f"process-group-{os.environ['MASTER_PORT']}"
    ray_internals.setup_process_group(**options | {"init_method": f"file://{store_path.as_posix()}"})
