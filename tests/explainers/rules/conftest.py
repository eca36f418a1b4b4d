import json
from itertools import pairwise

import pytest
import torch
from torch import nn

import cavok
from explainers.rules import extract_rules

NETWORK_KINDS = ["random", "leaky", "trained", "zero biases", "dead", "duplicate", "integers", "all degeneracies"]


def train_network(network, generator):
    """Fit a sinusoidal target with a learning rate that is high enough to produce dead units."""
    inputs = torch.rand(256, network[0].in_features, generator=generator) * 2 - 1
    projection = torch.randn(inputs.shape[1], network[-1].out_features, generator=generator)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        (network(inputs) - torch.sin(2 * inputs @ projection)).square().mean().backward()
        optimizer.step()


@torch.no_grad()
def add_degeneracies(layer, kind):
    if kind in ("zero biases", "all degeneracies"):
        layer.bias.zero_()
    if kind in ("dead", "all degeneracies"):
        layer.weight[0] = 0
        layer.bias[0] = 0
        layer.bias[1] = -100
    if kind in ("duplicate", "all degeneracies"):
        # An exact duplicate, its negation, and a multiple that float32 rounds to a nearly identical plane.
        for row, factor in ((2, 1), (3, -1), (4, 3)):
            layer.weight[row] = factor * layer.weight[-1]
            layer.bias[row] = factor * layer.bias[-1]
    if kind == "integers":
        layer.weight.copy_((layer.weight / layer.weight.abs().max() * 1.4).round())
        layer.bias.copy_((3 * layer.bias).round())


@pytest.fixture(scope="session")
def create_network():
    def create(sizes=(3, 7, 6, 3), seed=0, kind="random"):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            layers = [nn.Linear(fan_in, fan_out) for fan_in, fan_out in pairwise(sizes)]
        activation = nn.LeakyReLU(0.1) if kind == "leaky" else nn.ReLU()
        network = nn.Sequential()
        for layer in layers[:-1]:
            add_degeneracies(layer, kind)
            network.extend([layer, activation])
        network.append(layers[-1])
        if kind == "trained":
            train_network(network, torch.Generator().manual_seed(seed))
        return network

    return create


@pytest.fixture(
    params=[pytest.param(kind, marks=[pytest.mark.slow] if kind == "trained" else []) for kind in NETWORK_KINDS]
)
def network_kind(request):
    return request.param


@pytest.fixture(scope="session")
def small_network(create_network):
    return create_network((2, 5, 4, 3), seed=4)


@pytest.fixture
def rule_file(small_network, tmp_path):
    """The path of a JSON file with the rules of `small_network`."""
    path = tmp_path / "rules.json"
    extract_rules(small_network, -3, 3, by_action=True).save(path)
    return path


@pytest.fixture
def load_modified_rules(rule_file, tmp_path):
    """Return a function that loads `rule_file` after a callback has modified its description in place."""

    def load(modify_description):
        content = json.loads(rule_file.read_text(encoding="utf-8"))
        modify_description(content["description"])
        (tmp_path / "modified.json").write_text(json.dumps(content))
        return cavok.load_policy(tmp_path / "modified.json")

    return load
