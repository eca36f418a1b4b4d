import numpy as np

from explainers.ripple import learn


def test_gain_recovers_true_rules_despite_label_noise(empty_oven_rules, generate_oven_log):
    logs = [generate_oven_log(seed) for seed in range(6)]
    rng = np.random.default_rng(0)
    for log in logs:
        log.actions[rng.random(len(log)) < 0.03, 0] = rng.integers(3)
    result = learn(empty_oven_rules, logs)
    test_log = generate_oven_log(9, 3000)
    assert (result.rules.decide(test_log.cases) == test_log.actions).mean() > 0.99
    assert len(result.rules) <= 12
    assert result.rules.tested_attributes == ["heat", "damp"]
    assert result.majority_count < 0.7 * result.used_count < result.correct_count


def test_gain_recovers_true_rules_despite_missing_values(empty_oven_rules, generate_oven_log):
    log = generate_oven_log(0, 6000)
    log.cases[:, :3][np.random.default_rng(0).random((6000, 3)) < (0.05, 0.05, 0.9)] = np.nan
    rules = learn(empty_oven_rules, [log]).rules
    test_log = generate_oven_log(1, 3000)
    assert (rules.decide(test_log.cases) == test_log.actions).mean() > 0.98
