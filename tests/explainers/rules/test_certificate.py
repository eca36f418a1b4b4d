from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import cavok
from explainers.rules import certify, extract_rules

pytestmark = pytest.mark.usefixtures("cdd")


def create_spike_network(slope):
    """Return a network that is 1, except for a triangular spike of width 2**-19 that starts at 0.5."""
    network = nn.Sequential(nn.Linear(1, 3), nn.ReLU(), nn.Linear(3, 1)).double()
    network[0].weight.data[:] = 1.0
    network[0].bias.data = -0.5 - torch.arange(3.0).double() * 2.0**-20
    network[2].weight.data[0] = slope * torch.tensor([1.0, -2.0, 1.0])
    network[2].bias.data[:] = 1.0
    return network


def remove_inequality(description, row):
    rule = next(rule for rule in description["rules"] if " AND " in rule["text"] and 3.0 in rule["b"])
    del rule["A"][row]
    del rule["b"][row]


def perturb_bias(description):
    description["rules"][3]["bias"][0] += 1e-6


def replace_action(description):
    rule = description["rules"][3]
    rule["actions"] = [(rule["actions"][0] + 1) % 3]


@pytest.mark.slow
def test_certify_accepts_extracted_rules(create_network, network_kind):
    network = create_network((3, 6, 5, 3), 1, network_kind)
    certificate = certify(extract_rules(network, -1, 1, by_action=True), network)
    assert certificate.holds, certificate.sentence()
    assert certificate.error < 1e-9


def test_certify_detects_spike_that_sampling_misses():
    constant_network = create_spike_network(0.0)
    constant_network[0].bias.data[:] = -5
    spike_network = create_spike_network(2.0**20)
    rules = extract_rules(constant_network, 0, 1)
    states = rules.box.sample(10_000)
    certificate = certify(rules, spike_network)
    assert np.allclose(rules(states), spike_network(torch.from_numpy(states)).detach())
    assert not certificate.holds
    assert certificate.error >= 1


def test_certify_accepts_unmodified_file(small_network, rule_file):
    assert certify(cavok.load_policy(rule_file), small_network).holds


@pytest.mark.parametrize(
    ("modify_description", "bound_name"),
    [
        (partial(remove_inequality, row=0), "overlap"),
        (partial(remove_inequality, row=-1), "overlap"),
        (perturb_bias, "error"),
        (replace_action, "regret"),
    ],
)
def test_certify_rejects_modified_file(small_network, load_modified_rules, modify_description, bound_name):
    certificate = certify(load_modified_rules(modify_description), small_network)
    assert len(certificate.failed) == 1
    assert getattr(certificate, bound_name) > 1e-7
    assert certificate.sentence().startswith("Not certified")
