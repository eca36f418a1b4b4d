from itertools import product

import numpy as np

from explainers.fusion import synthetic
from explainers.fusion.integration import assign_experts, compute_common_partition
from explainers.rules import extract_rules
from explainers.rules.layers import Layer, Layers


def create_two_region_network(x_border):
    hidden_layer = Layer(np.array([[1.0, 0]]), np.array([-x_border]), slope=0.0)
    return Layers([hidden_layer, Layer(np.ones((1, 1)), np.zeros(1))])


def test_common_partition_has_one_cell_per_overlapping_pair(create_layers, box):
    rng = np.random.default_rng(0)
    networks = [create_layers(rng, sizes=(3, 3, 2, 2)) for _ in range(2)]
    first_rules, second_rules = (extract_rules(network, box.low, box.high) for network in networks)
    region_pairs = product(enumerate(first_rules.regions), enumerate(second_rules.regions))
    expected_pairs = [
        (first_index, second_index)
        for (first_index, first_region), (second_index, second_region) in region_pairs
        if first_region.overlaps(second_region)
    ]
    centers = compute_common_partition(networks, box).chebyshev_centers
    assert len(expected_pairs) > 30
    assert sorted(zip(first_rules.locate(centers), second_rules.locate(centers), strict=True)) == expected_pairs


def test_assign_experts_compares_scores_on_same_states():
    """The sender's region has a higher mean score than the receiver's, but a lower one where they overlap."""
    states = synthetic.BOX.sample(5000)
    x = states[:, 0]
    partition = compute_common_partition([create_two_region_network(0), create_two_region_network(-2)], synthetic.BOX)
    receiver_scores = np.where(x < -2, 0.0, np.where(x < 0, 0.9, 0.5))
    sender_scores = np.where(x < 0, 0.8, 1.0)
    expert_indices = assign_experts(partition, states, np.column_stack([receiver_scores, sender_scores]))
    assert sender_scores[x > -2].mean() > receiver_scores[x < 0].mean()
    assert expert_indices[partition.locate([[-3, 0], [-1, 0], [1, 0]])].tolist() == [1, 0, 1]
