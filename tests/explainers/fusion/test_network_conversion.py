import numpy as np
import pytest

from explainers.fusion import synthetic
from explainers.fusion.conversion import convert_type_1, convert_type_2, rank_hyperplanes
from explainers.fusion.networks import create_network_policy
from explainers.rules import extract_rules
from explainers.rules.layers import Layer, Layers, PiecewiseNetwork

LINES = np.array([[2.0, 1, 2], [1, 2, 3], [4, 3, -8], [3, 4, -9]])
STATES = synthetic.BOX.sample(5000)
RECEIVER = Layers([Layer(LINES[:2, :2], LINES[:2, 2], slope=0.0), Layer(np.ones((1, 2)), np.zeros(1))])


@pytest.fixture(scope="module")
def rules():
    """The rules of a network with one unit for each of `LINES`, of which `RECEIVER` has the first two."""
    hidden_layer = Layer(LINES[:, :2], LINES[:, 2], slope=0.0)
    network = Layers([hidden_layer, Layer(np.array([[1.0, 2, -3, -1]]), np.ones(1))])
    return extract_rules(network, synthetic.BOX.low, synthetic.BOX.high)


@pytest.fixture(scope="module")
def new_planes(rules):
    return rank_hyperplanes(rules, STATES, RECEIVER[0].affine_matrix)


def test_type_1_has_one_unit_per_hyperplane(rules):
    network = convert_type_1(rules, STATES, 64, ridge_penalty=1e-6)
    assert network.widths == [4, 1]
    assert network(STATES) == pytest.approx(rules(STATES), abs=0.1)


def test_type_1_respects_max_units(rules):
    assert convert_type_1(rules, STATES, 3).widths == [3, 1]


def test_type_2_represents_new_hyperplanes_in_entire_box(rules, new_planes):
    network = convert_type_2(RECEIVER, rules, STATES, 64, ridge_penalty=1e-6)
    preactivations = network[0](STATES) @ network[1].weight.T + network[1].bias
    assert network.widths == [4, 4, 1]
    assert preactivations[:, 2:] == pytest.approx(STATES @ new_planes[:, :2].T + new_planes[:, 2])
    assert network(STATES) == pytest.approx(rules(STATES), abs=0.1)


def test_paper_type_2_equations_fail_in_half_of_box(new_planes):
    """Equations 2 and 3 of the paper hold only where both of the receiver's units are active."""
    hidden_layer = RECEIVER[0]
    weight = np.linalg.inv(hidden_layer.weight.T) @ new_planes[:, :2].T
    preactivations = hidden_layer(STATES) @ weight + new_planes[:, 2] - hidden_layer.bias @ weight
    expected = STATES @ new_planes[:, :2].T + new_planes[:, 2]
    assert 0.4 < np.isclose(preactivations, expected).all(1).mean() < 0.6


@pytest.mark.parametrize("slope", [0.0, 0.25])
def test_type_2_preserves_deep_receiver(create_layers, box, slope):
    receiver = create_layers(np.random.default_rng(1), slope)
    states = box.sample(3000)
    network = convert_type_2(receiver, extract_rules(receiver, box.low, box.high), states, 8, ridge_penalty=1e-6)
    policy = create_network_policy(PiecewiseNetwork.from_module(network, box.low, box.high), [3], None)
    assert policy(states) == pytest.approx(receiver(states), abs=0.01)
