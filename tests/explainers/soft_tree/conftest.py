from typing import NamedTuple

import numpy as np
import pytest

from cavok.experience import gather
from explainers.soft_tree import TreeFitter, TreeOptions
from explainers.soft_tree.nodes import Inputs

NUM_TRAIN_SAMPLES = 6000


class Dataset(NamedTuple):
    samples: np.ndarray
    actions: np.ndarray

    @property
    def train(self):
        return Dataset(self.samples[:NUM_TRAIN_SAMPLES], self.actions[:NUM_TRAIN_SAMPLES])

    def compute_test_accuracy(self, tree):
        return (tree.act(self.samples[NUM_TRAIN_SAMPLES:]) == self.actions[NUM_TRAIN_SAMPLES:]).mean()


@pytest.fixture(scope="session")
def oblique_dataset():
    """Six inputs and three actions, which two oblique splits separate."""
    samples = np.random.default_rng(0).normal(size=(8000, 6)).astype(np.float32)
    second_split_actions = np.where(samples[:, 2] - 2 * samples[:, 3] > 0, 2, 1)
    return Dataset(samples, np.where(samples[:, 0] + samples[:, 1] > 0.3, second_split_actions, 0))


@pytest.fixture(scope="session")
def create_fitter():
    def create(seed=0, **options):
        options = TreeOptions.parse({"depth": 2, "aim": "match", "updates": 500} | options)
        return TreeFitter(Inputs.create_generic(6, [3]), options, seed)

    return create


@pytest.fixture(scope="session")
def sector_observations(policy):
    return gather(policy, policy, policy.task, 2, 0).observations
