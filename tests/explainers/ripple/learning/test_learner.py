from dataclasses import replace

import numpy as np
import pytest

from cavok import CavokError
from explainers.ripple import Learner, RuleBase, learn, read_logs
from explainers.ripple.logs.csv_logs import infer_schema

MANUAL_CASE = [30, 0.5, 1000, 1]


def learn_from_file(path):
    schema = infer_schema([path], ["rpm"])
    return learn(RuleBase.create_empty(schema), read_logs([path], schema))


def decide_rpm(rules, cases):
    return np.take(rules.schema.controls[0].values, rules.decide(cases)[:, 0]).tolist()


@pytest.fixture(scope="module")
def manual_rules(empty_oven_rules):
    return empty_oven_rules.add(MANUAL_CASE, [("heat", "<", 50)], "0.5", "gas")


@pytest.fixture(scope="module", params=["gain", "ldrdr"])
def extended_rules(request, manual_rules, generate_oven_log):
    return learn(manual_rules, [generate_oven_log(0), generate_oven_log(1)], Learner(method=request.param)).rules


def test_learn_preserves_manual_rule(manual_rules, extended_rules):
    assert extended_rules.get_rule((0, 0), 1) == manual_rules.get_rule((0, 0), 1)
    assert extended_rules.trace(MANUAL_CASE, "gas").rule.author == "person"


def test_learn_adds_exceptions_to_manual_rule(extended_rules):
    assert any(rule.parent == 1 for rule in extended_rules.list_rules((0, 0)))


def test_learn_preserves_cornerstones(extended_rules):
    for knowledge_base in extended_rules.knowledge_bases.values():
        rule_numbers = list(filter(knowledge_base.has_cornerstone, range(len(knowledge_base))))
        assert knowledge_base.find_fired_rules(knowledge_base.cornerstones)[rule_numbers].tolist() == rule_numbers


@pytest.mark.parametrize("method", ["gain", "ldrdr"])
def test_learn_preserves_cornerstones_despite_missing_values(empty_oven_rules, generate_oven_log, method):
    log = generate_oven_log(0, 3000)
    log.cases[:, :3][np.random.default_rng(0).random((3000, 3)) < 0.1] = np.nan
    result = learn(empty_oven_rules, [log], Learner(method=method))
    assert result.dropped_count == 0
    for knowledge_base in result.rules.knowledge_bases.values():
        assert knowledge_base.find_fired_rules(knowledge_base.cornerstones).tolist() == list(range(len(knowledge_base)))


def test_learn_rejects_out_of_range_actions(empty_oven_rules, generate_oven_log):
    log = generate_oven_log(0)
    with pytest.raises(CavokError, match="action indices below"):
        learn(empty_oven_rules, [replace(log, actions=log.actions + 1)])


def test_learn_uses_rows_that_lack_an_untested_attribute(write_csv):
    result = learn_from_file(write_csv("speed,wind,rpm", ["20,,900"] * 30 + ["95,12,2400"] * 30))
    assert result.used_count == 60
    assert result.dropped_count == 0
    assert result.correct_count == 60
    assert decide_rpm(result.rules, [[20, 12], [95, np.nan]]) == [900, 2400]
    assert "'wind' is missing in 30 records: they were kept, and no rule tests it" in result.sentence()


def test_learn_uses_rows_whose_branch_does_not_test_the_missing_attribute(write_csv):
    rows = ["20,,900"] * 20 + ["95,5,2200"] * 30 + ["95,25,2400"] * 25
    result = learn_from_file(write_csv("speed,wind,rpm", rows))
    assert result.correct_count == 75
    assert decide_rpm(result.rules, [[20, np.nan], [95, 5], [95, 25]]) == [900, 2200, 2400]


def test_learn_reports_missing_controls_and_stages(empty_oven_rules, generate_oven_log):
    log = generate_oven_log(0)
    log.actions[:7, 1] = -1
    log.cases[10:13, 3] = np.nan
    result = learn(empty_oven_rules, [log])
    assert result.to_dict()["missing_values"] == {"phase": 3, "vent": 7}
    assert result.dropped_count == 7 + 3 * 2


def test_learn_does_not_extend_the_response_delay_to_the_next_record(write_csv):
    """Records are 2 s apart, so the action that is in effect after the default 1 s is in the same record."""
    speeds = np.random.default_rng(0).choice([20, 95], 60)
    rows = [f"{2 * index},{speed},{speed * 10}" for index, speed in enumerate(speeds)]
    rules = learn_from_file(write_csv("time,speed,rpm", rows)).rules
    assert decide_rpm(rules, [[20], [95]]) == [200, 950]


def test_learn_reports_ignored_columns(write_csv):
    result = learn_from_file(write_csv("time,speed,remark,rpm", ["0,20,taxi,900", "9,95,climb,900"]))
    assert result.to_dict()["ignored_columns"] == ["remark"]
    assert "Ignored columns: 'remark'." in result.sentence()
