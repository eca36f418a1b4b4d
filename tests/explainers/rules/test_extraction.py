"""Extracted rules, compared with the network itself and with HiGHS."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn

import cavok
from cavok import CavokError
from cavok.networks import NetworkPolicy
from explainers.rules import TooManyRegions, extract_rules, rule_around

LOW = np.array([-1.0, -2.0, -0.5, -1.0])
HIGH = np.array([1.0, 3.0, 0.75, 0.0])


class Residual(nn.Sequential):
    def forward(self, inputs):
        return inputs + super().forward(inputs)


def evaluate_in_float64(network, states):
    with torch.no_grad():
        double_network = copy.deepcopy(network).double()
        return torch.cat([double_network(batch) for batch in torch.from_numpy(states).split(8192)]).numpy()


def count_feasible_patterns(network):
    """Count the activation patterns of a 3-4-3 network that have an interior in [-1, 1]^3, with one LP each."""
    first_layer, second_layer = (
        np.column_stack([layer.weight.detach(), layer.bias.detach()]) for layer in network[:3:2]
    )
    faces = np.column_stack([np.vstack([np.eye(3), -np.eye(3)]), -np.ones(6)])
    count = 0
    for pattern in map(np.array, product([0, 1], repeat=7)):
        first_activations = (first_layer * pattern[:4, None]).astype(float)
        second_planes = second_layer[:, :-1] @ first_activations + np.outer(second_layer[:, -1], [0, 0, 0, 1])
        rows = np.vstack([np.vstack([first_layer, second_planes]) * (1 - 2 * pattern[:, None]), faces])
        # A unit that is identically zero counts as inactive.
        if (pattern.astype(bool) & ~rows[:7].any(1)).any():
            continue
        norms = np.linalg.norm(rows[:, :-1], axis=1)
        ball = linprog([0, 0, 0, -1], np.column_stack([rows[:, :-1], norms]), -rows[:, -1], bounds=(None, 9))
        count += ball.status == 0 and -ball.fun > 1e-7
    return count


@pytest.fixture(scope="module")
def twelve_input_network(create_network):
    return create_network((12, 6, 5, 3))


@pytest.fixture(scope="module")
def twelve_input_rules(twelve_input_network):
    return extract_rules(twelve_input_network, 0, 1)


@pytest.fixture
def two_control_policy():
    torch.manual_seed(1)
    return NetworkPolicy({"type": "mlp", "hidden": [5]}, [3, 2], 2)


@pytest.mark.slow
def test_extract_rules_equals_network_on_million_states(create_network, network_kind):
    network = create_network((4, 10, 10, 5), 0, network_kind)
    rules = extract_rules(network, LOW, HIGH)
    states = rules.box.sample(1_000_000)
    assert np.abs(rules(states) - evaluate_in_float64(network, states)).max() < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shepherd-a", "shepherd-b", "shepherd-c"])
def test_extract_rules_equals_builtin_policy(name):
    policy = cavok.load_policy(name)
    rules = extract_rules(policy)
    states = rules.box.sample(1_000_000).astype(np.float32)
    # The policy runs in float32.
    assert np.abs(rules(states) - policy(states)).max() < 1e-3
    assert sum(region.volume for region in rules.regions) == pytest.approx(4 * np.pi**2)


@pytest.mark.parametrize(
    ("seed", "sizes"),
    [
        (0, (1, 6, 6, 2)),
        (1, (2, 8, 7, 6, 3)),
        pytest.param(2, (3, 7, 6, 3), marks=pytest.mark.slow),
        pytest.param(3, (4, 6, 5, 2), marks=pytest.mark.slow),
    ],
)
def test_extract_rules_tiles_box(create_network, network_kind, seed, sizes):
    network = create_network(sizes, seed, network_kind)
    low = LOW[: sizes[0]]
    high = HIGH[: sizes[0]]
    rules = extract_rules(network, low, high, by_action=True)
    regions = list(rules.regions)
    states = rules.box.sample(2000, seed)
    expected = evaluate_in_float64(network, states)
    membership = np.array([(states @ region.A.T <= region.b).all(1) for region in regions])
    assert sum(region.volume for region in regions) == pytest.approx(np.prod(high - low), rel=1e-9)
    assert (membership.sum(0) == 1).all()
    assert (membership.argmax(0) == rules.locate(states)).all()
    for region, mask in zip(regions, membership, strict=True):
        assert np.allclose(states[mask] @ region.weight.T + region.bias, expected[mask], atol=1e-9)
        assert np.allclose(expected[mask, region.actions[0]], expected[mask].max(1), atol=1e-9)


def test_extract_rules_equals_network_on_boundaries(create_network, network_kind):
    network = create_network((3, 7, 6, 3), 5, network_kind)
    grid = np.array(list(product(np.linspace(-1, 1, 9), repeat=3)))
    assert np.abs(extract_rules(network, -1, 1)(grid) - evaluate_in_float64(network, grid)).max() < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random", "zero biases", "integers"])
def test_extract_rules_count_matches_exhaustive_search(create_network, kind):
    network = create_network((3, 4, 3, 2), 3, kind)
    expected_count = count_feasible_patterns(network)
    assert expected_count > 4
    assert len(extract_rules(network, -1, 1)) == expected_count


def test_extract_rules_supports_twelve_inputs(twelve_input_network, twelve_input_rules):
    states = twelve_input_rules.box.sample(20_000)
    assert np.allclose(twelve_input_rules(states), evaluate_in_float64(twelve_input_network, states), atol=1e-9)


def test_region_has_no_redundant_inequality_in_twelve_inputs(twelve_input_rules):
    [index] = twelve_input_rules.locate(twelve_input_rules.box.sample(1))
    region = twelve_input_rules.regions[index]
    for row in range(len(region.b)):
        relaxed_bounds = region.b + (np.arange(len(region.b)) == row)
        assert -linprog(-region.A[row], region.A, relaxed_bounds, bounds=(None, None)).fun > region.b[row] + 1e-9


def test_region_volume_rejects_twelve_inputs(twelve_input_rules):
    with pytest.raises(CavokError, match="up to 8 inputs"):
        _ = twelve_input_rules.regions[0].volume


def test_extract_rules_supports_irregular_layer_sequence():
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(2, 5, bias=False), nn.Identity(), nn.Linear(5, 4), nn.LeakyReLU(-0.5))
    network = nn.Sequential(block, nn.Dropout().eval(), nn.Linear(4, 3), nn.ReLU())
    rules = extract_rules(network, -4, 4)
    states = rules.box.sample(5000)
    assert np.allclose(rules(states), evaluate_in_float64(network, states), atol=1e-12)


def test_extract_rules_gives_one_region_for_linear_layer():
    assert len(extract_rules(nn.Linear(2, 2), 0, 1).regions) == 1


def test_extract_rules_gives_action_per_control(two_control_policy):
    rules = extract_rules(two_control_policy, -5, 5, by_action=True)
    states = rules.box.sample(3000)
    assert (rules.actions[rules.locate(states)] == two_control_policy.act(states)).all()
    assert len(np.unique(rules.actions, axis=0)) > 2


def test_rule_around_gives_action_per_control(two_control_policy):
    state = np.random.default_rng(0).uniform(-5, 5, 2)
    assert rule_around(two_control_policy, state, -5, 5).actions == tuple(two_control_policy.act(state))


def test_split_by_action_does_not_cut_between_dominated_actions():
    network = nn.Linear(1, 3)
    network.weight.data = torch.tensor([[1.0], [-1.0], [0.0]])
    network.bias.data = torch.tensor([0.0, 0.0, 9.0])
    assert extract_rules(network, -1, 1, by_action=True).actions.tolist() == [[2]]


@pytest.mark.parametrize(
    ("sizes", "max_regions", "reported_limit"), [((40, 256, 256, 3), 100_000, "6,393"), ((4, 32, 32, 5), 500, "500")]
)
def test_extract_rules_rejects_too_many_regions(create_network, sizes, max_regions, reported_limit):
    with pytest.raises(TooManyRegions, match=f"more than {reported_limit} regions"):
        extract_rules(create_network(sizes), -1, 1, max_regions=max_regions)


@pytest.mark.parametrize("sizes", [pytest.param((40, 256, 256, 3), marks=pytest.mark.slow), (4, 32, 32, 5)])
def test_rule_around_is_exact_for_large_network(create_network, sizes):
    network = create_network(sizes)
    state = np.random.default_rng(0).uniform(-0.5, 0.5, sizes[0])
    rule = rule_around(network, state, -1, 1)
    directions = np.random.default_rng(1).normal(size=(200, sizes[0]))
    rates = directions @ rule.A.T
    boundary_distances = np.where(rates > 0, (rule.b - rule.A @ state) / rates, np.inf).min(1)[:, None]
    inner_states = state + 0.999 * boundary_distances * directions
    outer_states = state + 1.05 * boundary_distances * directions
    inner_outputs = evaluate_in_float64(network, inner_states)
    outer_errors = np.abs(outer_states @ rule.weight.T + rule.bias - evaluate_in_float64(network, outer_states))
    assert np.allclose(inner_states @ rule.weight.T + rule.bias, inner_outputs, atol=1e-12)
    assert (inner_outputs.argmax(1) == rule.actions[0]).all()
    assert np.mean(outer_errors.max(1) > 1e-12) > 0.8


def test_extract_rules_limit_is_inclusive(create_network):
    network = create_network((6, 8, 6, 2))
    region_count = len(extract_rules(network, -1, 1))
    assert len(extract_rules(network, -1, 1, max_regions=region_count)) == region_count
    with pytest.raises(TooManyRegions):
        extract_rules(network, -1, 1, max_regions=region_count - 1)


@pytest.mark.parametrize(
    ("network", "low", "high", "message"),
    [
        (nn.Sequential(nn.Linear(2, 2), nn.Tanh()), 0, 1, "Tanh is not one"),
        (Residual(nn.Linear(2, 2)), 0, 1, "Residual is not one"),
        (nn.Sequential(nn.Linear(2, 2), nn.Dropout()), 0, 1, "Dropout is not one"),
        (nn.Sequential(nn.ReLU(), nn.Linear(2, 2)), 0, 1, "directly follow a Linear"),
        (nn.Sequential(nn.Linear(2, 3), nn.Linear(2, 2)), 0, 1, "takes 2 inputs, but gets 3"),
        (nn.Sequential(), 0, 1, "no Linear layer"),
        (nn.Linear(2, 2), [0, 0, 0], 1, "one for each input"),
        (nn.Linear(2, 2), [0, 1], 1, "input 1 goes from 1.0 to 1.0"),
        (nn.Linear(2, 2), 0, np.inf, "finite bounds"),
        (nn.Linear(2, 2), None, None, "low and high are required"),
        (nn.Linear(300, 2), 0, 1, "1 to 256 inputs"),
    ],
)
def test_extract_rules_rejects_invalid_arguments(network, low, high, message):
    with pytest.raises(CavokError, match=message):
        extract_rules(network, low, high)


def test_extract_rules_rejects_nan_weights(create_network):
    network = create_network()
    network[2].bias.data[0] = np.nan
    with pytest.raises(CavokError, match="layer 1 has weights that are not finite"):
        extract_rules(network, 0, 1)
