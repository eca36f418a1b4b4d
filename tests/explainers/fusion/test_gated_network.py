import numpy as np
import pytest
import torch

import cavok
from cavok import CavokError
from explainers.fusion.integration import Integration, compute_common_partition
from explainers.fusion.networks import create_network_policy
from explainers.rules import certify, extract_rules, rule_around


@pytest.fixture(scope="module")
def integration(create_layers, box):
    """A random assignment of cells to three networks: a ReLU one, a leaky one and a shallow one."""
    rng = np.random.default_rng(3)
    networks = (create_layers(rng), create_layers(rng, slope=0.25), create_layers(rng, sizes=(3, 4, 3)))
    partition = compute_common_partition(networks, box)
    return Integration(networks, partition, rng.choice(3, len(partition), p=[0.8, 0.1, 0.1]))


@pytest.fixture
def gated_policy(integration):
    return create_network_policy(integration.piecewise_network, [3], None)


@pytest.mark.slow
def test_saved_gated_network_equals_assigned_experts(integration, gated_policy, box, tmp_path):
    gated_policy.save(tmp_path / "gated.safetensors")
    loaded_policy = cavok.load_policy(tmp_path / "gated.safetensors")
    states = box.sample(200_000).astype(np.float32)
    expert_indices = integration.expert_indices[integration.partition.locate(states)]
    expected = np.array([network(states) for network in integration.networks])[expert_indices, np.arange(len(states))]
    assert np.abs(extract_rules(loaded_policy, box.low, box.high)(states) - expected).max() < 1e-9
    assert np.abs(loaded_policy(states) - expected).max() < 1e-5


def test_integration_merges_cells_of_same_expert(integration):
    assert len(integration.piecewise_network.gate) < len(integration.partition)


def test_rule_around_supports_gated_network(gated_policy, box):
    [state] = box.sample(1).astype(np.float32)
    rule = rule_around(gated_policy, state, box.low, box.high)
    rules = extract_rules(gated_policy, box.low, box.high)
    assert rule.weight @ rule.centroid + rule.bias == pytest.approx(rules(rule.centroid))


@pytest.mark.slow
def test_certify_accepts_rules_of_gated_network(cdd, gated_policy, box):
    assert certify(extract_rules(gated_policy, box.low, box.high), gated_policy).holds


def test_gated_network_trains_only_selected_expert(integration, gated_policy, box):
    states = box.sample(500).astype(np.float32)
    expert_states = states[integration.expert_indices[integration.partition.locate(states)] == 1]
    gated_policy.module(torch.from_numpy(expert_states)).sum().backward()
    assert [bool(expert[0].weight.grad.any()) for expert in gated_policy.module.parts] == [False, True, False]


@pytest.mark.parametrize(("buffer_name", "message"), [("children_", "exactly once"), ("owners", "one of the 3 parts")])
def test_gated_network_rejects_corrupt_gate(gated_policy, tmp_path, buffer_name, message):
    getattr(gated_policy.module, buffer_name)[0] = 10**6
    gated_policy.save(tmp_path / "gated.safetensors")
    with pytest.raises(CavokError, match=message):
        cavok.load_policy(tmp_path / "gated.safetensors")
