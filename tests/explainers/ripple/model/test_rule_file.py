import json
import operator

import pytest

import cavok
from cavok import CavokError
from explainers.ripple import Learner, RipplePolicy, learn

OPERATOR_FUNCTIONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
AIRSPEED_CONDITIONS = [["airspeed", ">", 50]]


def evaluate_stored_rules(knowledge_base, case):
    """Evaluate the JSON of a knowledge base by the paper's definition, independently of the kernel."""
    fired_rule = 0
    for rule in knowledge_base["rules"][1:]:
        holds = all(OPERATOR_FUNCTIONS[symbol](case[name], threshold) for name, symbol, threshold in rule["if"])
        if rule["except"] == fired_rule and holds:
            fired_rule = rule["rule"]
    return knowledge_base["rules"][fired_rule]["then"]


def read_knowledge_bases(path):
    return json.loads(path.read_text())["description"]["knowledge_bases"]


def write_minimal_file(path, rule):
    knowledge_base = {"stage": "take off", "control": "elevator", "rules": [{"then": 0}, rule]}
    header = {"format": "cavok-policy", "version": 1, "kind": "ripple", "task": {"env": "flight"}}
    path.write_text(json.dumps(header | {"description": {"knowledge_bases": [knowledge_base]}}))


@pytest.fixture(scope="module")
def rule_path(empty_oven_rules, generate_oven_log, tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.json"
    rules = learn(empty_oven_rules, [generate_oven_log(0)], Learner(method="ldrdr", first=["damp"])).rules
    RipplePolicy(rules).save(path)
    return path


def test_rule_file_matches_policy_actions(rule_path, oven_schema, generate_oven_log):
    cases = generate_oven_log(1).cases
    knowledge_bases = read_knowledge_bases(rule_path)
    for case, actions in zip(cases, cavok.load_policy(rule_path).act(cases), strict=True):
        named_case = dict(zip(oven_schema.attribute_names, case, strict=True))
        stage_bases = knowledge_bases[2 * int(case[3] - 1) :][:2]
        expected = [control.labels[action] for control, action in zip(oven_schema.controls, actions, strict=True)]
        assert [evaluate_stored_rules(knowledge_base, named_case) for knowledge_base in stage_bases] == expected


def test_rule_file_round_trip_is_exact(rule_path, tmp_path):
    cavok.load_policy(rule_path).save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_text() == rule_path.read_text()


def test_rule_file_stores_pinned_attributes(rule_path):
    assert read_knowledge_bases(rule_path)[0]["first"] == ["damp"]


def test_load_policy_accepts_minimal_rule_file(tmp_path):
    write_minimal_file(tmp_path / "rules.json", {"if": AIRSPEED_CONDITIONS, "then": -0.075})
    rules = cavok.load_policy(tmp_path / "rules.json").rules
    traces = [rules.trace({"stage": 1, "airspeed": airspeed_kt}, "elevator") for airspeed_kt in (50, 51)]
    assert [trace.rule.conclusion for trace in traces] == ["0", "-0.075"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"except": 1, "if": AIRSPEED_CONDITIONS, "then": 0}, "rule 1: .* an earlier rule"),
        ({"except": -1, "if": AIRSPEED_CONDITIONS, "then": 0}, "an earlier rule"),
        ({"if": [["air speed", ">", 50]], "then": 0}, "Did you mean 'airspeed'"),
        ({"if": [["airspeed", ">", "50"]], "then": 0}, "finite number"),
        ({"if": ["airspeed > 50"], "then": 0}, "A condition must be"),
        ({"if": AIRSPEED_CONDITIONS, "then": 0.2}, "Unknown elevator value"),
        ({"if": AIRSPEED_CONDITIONS, "then": None}, "Unknown elevator value"),
        ({"if": AIRSPEED_CONDITIONS, "than": 0}, "Did you mean 'then'"),
        ({"then": 0}, "every other rule must have a list of conditions"),
        ({"if": AIRSPEED_CONDITIONS, "then": 0, "because": {"airspeed": 40}}, "is decided by rule 0"),
    ],
)
def test_load_policy_rejects_invalid_rule(tmp_path, rule, message):
    write_minimal_file(tmp_path / "rules.json", rule)
    with pytest.raises(CavokError, match=message):
        cavok.load_policy(tmp_path / "rules.json")
