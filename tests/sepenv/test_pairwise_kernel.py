from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cavok
from cavok.errors import CavokError
from cavok.networks import NetworkPolicy


def _collect_observations(intruders):
    env = cavok.Task("sector", {"scenario": "merge", "intruders": intruders}).batch(3)
    rng = np.random.default_rng(0)
    env.reset(0)
    steps = [env.step(env.sample_actions(rng)) for _ in range(150)]
    return np.concatenate([step.observations[step.active] for step in steps])


def _select_actions(policy, observations):
    step = SimpleNamespace(observations=observations[None], active=np.ones((1, len(observations)), bool))
    return policy.select_actions(step)[0]


def _create_policy(feature_count=44, **options):
    torch.manual_seed(0)
    return NetworkPolicy({"type": "pairwise"} | options, [3], feature_count)


@pytest.mark.parametrize(("intruders", "options"), [(5, {}), (2, {"routes": False, "encoder": [8, 12], "hidden": [4]})])
def test_pairwise_kernel_matches_torch(intruders, options):
    observations = _collect_observations(intruders)
    policy = _create_policy(observations.shape[1], **options)
    scores = policy(observations)
    np.testing.assert_allclose(policy.module.approximate_scores(observations), scores, atol=1e-5)
    np.testing.assert_array_equal(_select_actions(policy, observations), scores.argmax(1))
    assert _select_actions(policy, observations[:0]).shape == (0,)


@pytest.mark.parametrize("options", [{"encoder": [32]}, {"hidden": [30]}])
def test_select_actions_uses_torch_for_other_layer_sizes(options):
    observations = _collect_observations(5)
    policy = _create_policy(**options)
    assert policy.module.approximate_scores(observations) is None
    np.testing.assert_array_equal(_select_actions(policy, observations), policy(observations).argmax(1))


def test_select_actions_rejects_nan_weights():
    policy = _create_policy()
    policy.module.encoder[0].bias.data[0] = np.nan
    with pytest.raises(CavokError, match="NaN"):
        _select_actions(policy, _collect_observations(5))
