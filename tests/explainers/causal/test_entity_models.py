"""The contract of `EntityModel`, on which the search relies, in every built-in environment."""

import numpy as np
import pytest

from cavok import Task
from explainers.causal.feature_groups import get_entity_model


@pytest.fixture(
    scope="module",
    params=[Task("sector", {"scenario": "merge"}), Task("free-flight"), Task("herding"), Task("shepherd")],
    ids=lambda task: task.env,
)
def env(request):
    env = request.param.batch(2)
    env.reset(3)
    generator = np.random.default_rng(0)
    for _ in range(90 if env.name == "sector" else 10):
        env.step(env.sample_actions(generator))
    return env


def test_observe_without_nothing_gives_real_observations(env):
    step = env.observe()
    slots = np.flatnonzero(step.active[1])
    model = get_entity_model(env)
    observations, _ = model.observe_without(1, slots, np.zeros((len(slots), len(model.list_entities(1))), bool))
    np.testing.assert_allclose(observations, step.observations[1, slots], atol=1e-6)


def test_observe_without_ignores_entities_out_of_view(env):
    slots = np.flatnonzero(env.observe().active[1]).repeat(20)
    model = get_entity_model(env)
    is_other = np.array([[entity.slot != slot for entity in model.list_entities(1)] for slot in slots])
    generator = np.random.default_rng(0)
    removed = is_other & (generator.random(is_other.shape) < 0.3)
    expected, in_view = model.observe_without(1, slots, removed)
    hidden = is_other & ~in_view & (generator.random(is_other.shape) < 0.5)
    np.testing.assert_allclose(model.observe_without(1, slots, removed | hidden)[0], expected, atol=1e-6)
