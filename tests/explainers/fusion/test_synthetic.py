import numpy as np
import pytest
import torch

from explainers.fusion import synthetic
from explainers.fusion.networks import create_network_policy
from explainers.rules.layers import PiecewiseNetwork

EPOCHS = 20


def compute_reference_outputs(network, points, labels):
    """Train one network with standard torch modules on a single batch, and return its outputs."""
    module = create_network_policy(PiecewiseNetwork.from_module(network, -5, 5), [1], None).module
    optimizer = torch.optim.Adam(module.parameters())
    inputs = torch.tensor(points).float()
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        torch.nn.BCEWithLogitsLoss()(module(inputs)[:, 0], torch.tensor(labels).float()).backward()
        optimizer.step()
    return module(inputs).detach().numpy()


@pytest.mark.slow
def test_train_networks_matches_separate_training():
    rng = np.random.default_rng(0)
    networks = [synthetic.create_random_network(sizes, rng) for sizes in ([2, 3, 1], [2, 5, 1])]
    points = np.array([synthetic.BOX.sample(32, seed) for seed in (1, 2)])
    labels = synthetic.compute_labels(points)[synthetic.P3]
    trained_networks = synthetic.train_networks(networks, points, labels, EPOCHS)
    for index, network in enumerate(networks):
        expected = compute_reference_outputs(network, points[index], labels[index])
        assert trained_networks[index](points[index]) == pytest.approx(expected, abs=1e-4)
