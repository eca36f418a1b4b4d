"""What the herding environment tells explainers: entities, factors, features and the scene."""

from dataclasses import replace

import numpy as np
import pytest

import cavok
from explainers.causal.advisories import compute_advisories
from shepherd_env import herding_v0
from tests.references.numpy_herding import NumpyHerding


@pytest.fixture
def policy():
    return cavok.load_policy("nearest-group", "herding")


@pytest.fixture
def batch(policy):
    batch = herding_v0.batch_env(1)
    step = batch.reset(seed=4)
    for _ in range(25):
        step = batch.step(policy.select_actions(step))
    return batch


def test_observe_without_matches_oracle_of_smaller_field(batch):
    model = batch.entity_model(batch)
    names = [entity.name for entity in model.list_entities(0)]
    assert names == [f"{kind}_{i}" for kind, count in (("group", 4), ("dog", 3), ("obstacle", 4)) for i in range(count)]
    rng = np.random.default_rng(0)
    slots = rng.integers(3, size=40)
    removed = rng.random((40, 11)) < 0.4
    removed[np.arange(40), 4 + slots] = False
    observations, is_in_view = model.observe_without(0, slots, removed)
    flock = batch.flock()
    for slot, row, observation in zip(slots, removed, observations, strict=True):
        state = replace(flock, penned=row[np.arange(30) % 4], dogs=flock.dogs[~row[4:7]])
        expected = NumpyHerding(replace(state, obstacles=flock.obstacles[~row[7:]])).observe()
        assert observation == pytest.approx(expected[slot - row[4 : 4 + slot].sum()], abs=1e-4)
    assert np.array_equal(model.observe_without(0, slots, ~is_in_view)[0], observations)


def test_advisory_names_group_that_dog_drives():
    policy = cavok.load_policy("nearest-group", "herding", scenario="corners", dogs=1, sheep=2, noise=0)
    batch = policy.task.batch()
    batch.reset(seed=0, options={"sheep": [[10, 110], [100, 60]], "headings": [0, np.pi], "dogs": [[110, 60]]})
    [advisory] = compute_advisories(policy, batch).values()
    assert [cause.name for cause in advisory.causes] == ["group_1"]
    assert advisory.encounters[0].values["progress_m"] == pytest.approx(4, abs=1e-3)


def test_factors_move_objects_as_oracle_does(batch):
    factors = batch.factors(0, 1)
    shifts = dict.fromkeys(factors.features.labels, 0.0) | {"group 2: east position": 5, "dog 0: north position": -7}
    flock = batch.flock()
    flock.sheep[2::4, 0] += 5
    flock.dogs[0, 1] -= 7
    [observation] = factors.observe(factors.values[None] + list(shifts.values()))
    assert observation == pytest.approx(NumpyHerding(flock).observe()[1], abs=1e-4)


def test_features_are_described_in_meters():
    batch = herding_v0.batch_env(1, scenario="corners", sheep=1, dogs=1)
    batch.reset(seed=0, options={"sheep": [[90, 56]], "dogs": [[100, 60]]})
    labels = ["the nearest group: outward offset", "the nearest group: left offset", "the dog: distance to the pen"]
    assert batch.describe_features(0, {0: labels})[0] == [
        "the nearest group is 10.0 m inward",
        "the nearest group is 4.0 m to the right",
        "the dog is 40.0 m from the pen's center",
    ]


def test_highlight_ends_at_observed_object(batch):
    flock = batch.flock()
    [line] = batch.scene(0, 2).highlights["the nearest dog: distance"]
    nearest_index = np.linalg.norm(flock.dogs[:2] - flock.dogs[2], axis=1).argmin()
    assert np.array(line.points) == pytest.approx(flock.dogs[[2, nearest_index]], abs=1e-3)
