"""Enumeration of a random network's linear regions in the unit box, compared with affinitree if it is installed."""

import logging
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.timing import Row, measure_rates
from cavok.networks import build_dense_layers
from explainers.rules import extract_rules

logger = logging.getLogger(__name__)

_NETWORK_SHAPES = [(4, 10, 10, 5), (4, 32, 32, 5), (12, 10, 10, 5)]
_LOOKUP_SHAPE = (4, 32, 32, 5)
_STATE_COUNT = 100_000
_PEER_STATE_COUNT = 2000
_REPOSITORY = Path(__file__).parents[2]
_PEER_PYTHON = _REPOSITORY / ".venv/affinitree/bin/python"


def _create_random_network(shape: tuple[int, ...]) -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(*build_dense_layers(shape[0], shape[1:-1]), nn.Linear(*shape[-2:]))


def _run_affinitree(network: nn.Sequential, states: np.ndarray) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "input.npz")
        output_path = Path(directory, "output.npz")
        np.savez(input_path, *(parameter.detach().double().numpy() for parameter in network.parameters()), states)
        command = [_PEER_PYTHON, "-Wignore", "-m", "benchmarks.peers.affinitree_regions", input_path, output_path]
        subprocess.run(command, cwd=_REPOSITORY, stdout=subprocess.DEVNULL, check=True)
        return dict(np.load(output_path))


def _measure_network(shape: tuple[int, ...]) -> Iterator[Row]:
    network = _create_random_network(shape)
    rules = extract_rules(network, 0, 1)
    states = rules.box.sample(_STATE_COUNT)
    region_rate, reduced_region_rate, lookup_rate = measure_rates(
        lambda: len(extract_rules(network, 0, 1)),
        lambda: len(extract_rules(network, 0, 1).facets.starts) - 1,
        lambda: len(rules(states)),
        round_count=3,
    )
    count_label = f"{len(rules):,} regions"
    peer_region_rate = None
    peer_lookup_rate = None
    if _PEER_PYTHON.exists():
        peer_results = _run_affinitree(network, states[:_PEER_STATE_COUNT])
        if not np.allclose(rules(states[:_PEER_STATE_COUNT]), peer_results["outputs"]):
            raise AssertionError("The outputs of cavok's rules and of affinitree's tree differ.")
        count_label += f"; affinitree lists {int(peer_results['region_count']):,}"
        # Both rates use cavok's number of regions, so that their ratio is the ratio of the run times.
        peer_region_rate = float(peer_results["build_rate"]) * len(rules)
        peer_lookup_rate = float(peer_results["lookup_rate"])
    name = "-".join(map(str, shape))
    yield Row(f"Rules of {name} ({count_label})", region_rate, "regions/s", "affinitree", peer_region_rate)
    label = f"Rules of {name}, redundant inequalities removed too"
    yield Row(label, reduced_region_rate, "regions/s", "affinitree", peer_region_rate)
    if shape == _LOOKUP_SHAPE:
        yield Row(f"Looking up a state's rule, {name}", lookup_rate, "states/s", "affinitree", peer_lookup_rate)


def run_benchmark() -> Iterator[Row]:
    """Yield the rates of enumerating regions and of looking up a state's region."""
    if not _PEER_PYTHON.exists():
        logger.warning("affinitree is not installed, so the rules have no peer. Run `make affinitree`.")
    for shape in _NETWORK_SHAPES:
        yield from _measure_network(shape)
