import numpy as np

from explainers.fusion.assessment import assess_policies


def test_assess_policies_continues_every_policy_from_same_state(create_constant_policy, strips_task):
    policies = [create_constant_policy(0), create_constant_policy(2)]
    assessment = assess_policies(policies, strips_task, source_episode_count=50, max_states=200, seed=0, gamma=0.5)
    best_returns = assessment.returns.max(1, keepdims=True)
    optimal_actions = np.floor(3 * assessment.states[:, :1])
    assert assessment.cost.episodes == 2 * 50 + 200
    # The snapshots are of the first step, whose return is 1 + 1/2 + 1/4 + 1/8, and of the last step.
    assert set(best_returns.ravel()) == {0, 1, 1.875}
    assert (assessment.returns == best_returns * (optimal_actions == [0, 2])).all()
    assert ((best_returns == 0) == (optimal_actions == 1)).all()
