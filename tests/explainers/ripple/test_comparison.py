import pytest

from explainers.ripple.comparison import fit_trees


@pytest.mark.slow
def test_fit_trees_reproduces_training_actions(empty_flight_policy, pilot_logs):
    log = pilot_logs[0]
    policy, leaf_count = fit_trees(empty_flight_policy, [log], {}, None)
    features = empty_flight_policy.task.get_spec().features
    observations = (log.cases[:, :15] - features.offsets) / features.scales
    assert leaf_count > 100
    assert (policy.act(observations) == log.actions).mean() > 0.999
