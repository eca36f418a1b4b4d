import numpy as np
import pytest
import torch

from explainers.soft_tree.adam import apply_adam_step
from explainers.soft_tree.model import SoftTree

BATCH_SIZE = 50
INVERSE_TEMPERATURE = 1.5
LEARNING_RATE = 0.03


def compute_reference_loss(model, parameters, inputs, actions):
    """Compute the soft tree's loss recursively with torch, one node at a time."""
    children = model.get_splits().children
    split_parameters, leaf_logits = model.unflatten_parameters(parameters)

    def compute_subtree_loss(node, path_probabilities, level):
        no_child, yes_child = children[node]
        if no_child < 0:
            log_probabilities = leaf_logits[node - len(split_parameters)].log_softmax(0)
            return -(path_probabilities * log_probabilities[actions]).mean()
        logits = inputs @ split_parameters[node, :-1] + split_parameters[node, -1]
        yes_probabilities = torch.sigmoid(INVERSE_TEMPERATURE * logits)
        yes_fraction = (path_probabilities * yes_probabilities).sum() / path_probabilities.sum()
        balance_penalty = -0.01 * 0.5**level * (yes_fraction * (1 - yes_fraction)).log() / 2**level
        no_loss = compute_subtree_loss(no_child, path_probabilities * (1 - yes_probabilities), level + 1)
        yes_loss = compute_subtree_loss(yes_child, path_probabilities * yes_probabilities, level + 1)
        return no_loss + yes_loss + balance_penalty

    return compute_subtree_loss(0, torch.ones(len(inputs)), 0)


@pytest.mark.slow
@pytest.mark.parametrize("batch_norm", [False, True])
def test_soft_tree_updates_match_torch(oblique_dataset, batch_norm):
    model = SoftTree(num_inputs=6, num_actions=3, depth=3, batch_norm=batch_norm, rng=np.random.default_rng(0))
    samples = oblique_dataset.samples[:BATCH_SIZE] * 2 + 1
    actions = oblique_dataset.actions[:BATCH_SIZE]
    inputs = torch.tensor(samples)
    if batch_norm:
        inputs = torch.nn.BatchNorm1d(6, affine=False)(inputs)
    reference_parameters = torch.tensor(model.parameters, requires_grad=True)
    optimizer = torch.optim.Adam([reference_parameters], LEARNING_RATE)
    moments = np.zeros((2, len(model.parameters)), np.float32)
    for step in range(1, 11):
        optimizer.zero_grad()
        compute_reference_loss(model, reference_parameters, inputs, actions).backward()
        gradient = model.compute_gradient(samples, actions, INVERSE_TEMPERATURE)
        assert gradient == pytest.approx(reference_parameters.grad.numpy(), abs=1e-6)
        optimizer.step()
        apply_adam_step(model.parameters, gradient, moments, step, LEARNING_RATE)
    assert model.parameters == pytest.approx(reference_parameters.detach().numpy(), abs=1e-4)
