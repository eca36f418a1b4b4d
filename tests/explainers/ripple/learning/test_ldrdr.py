from typing import NamedTuple

import numpy as np
import pytest

from explainers.ripple import Learner, learn


class ReferenceRule(NamedTuple):
    parent: int | None
    conditions: list[tuple[int, str, float]]
    conclusion: int
    cornerstone: np.ndarray


def evaluate_condition(condition, case):
    attribute, symbol, threshold = condition
    return case[attribute] >= threshold if symbol == ">=" else case[attribute] <= threshold


def run_reference_ldrdr(cases, labels, rows, attributes, max_conditions, pinned_attribute):
    """Run an unoptimized transcription of section 4.2 of the paper. Return the rules and the priority scores."""
    changes = np.diff(cases, axis=0)
    directions = np.sign(changes) * (np.abs(changes) > 0.1 * np.abs(changes).mean(0))
    majority_label = np.bincount(labels[rows]).argmax()
    first_majority_row = next(row for row in rows if labels[row] == majority_label)
    rules = [ReferenceRule(None, [], majority_label, cases[first_majority_row])]
    scores = dict.fromkeys(attributes, 0)
    for row in rows:
        fired_rule = 0
        for number, rule in enumerate(rules):
            if rule.parent == fired_rule and all(evaluate_condition(item, cases[row]) for item in rule.conditions):
                fired_rule = number
        if rules[fired_rule].conclusion == labels[row] or row in (0, len(cases) - 1):
            continue
        conditions = []
        for attribute in sorted(attributes, key=lambda index: (index != pinned_attribute, -scores[index])):
            previous_direction = directions[row - 1, attribute]
            if previous_direction == directions[row, attribute]:
                continue
            scores[attribute] += 1
            condition = (attribute, ">=" if previous_direction > 0 else "<=", cases[row, attribute])
            excludes_cornerstone = not evaluate_condition(condition, rules[fired_rule].cornerstone)
            if previous_direction and len(conditions) < max_conditions and excludes_cornerstone:
                conditions.append(condition)
        if conditions:
            rules.append(ReferenceRule(fired_rule, conditions, labels[row], cases[row]))
    return rules, scores


@pytest.mark.parametrize("stage_index", [0, 1])
@pytest.mark.parametrize(("max_conditions", "first"), [(3, []), (1, []), (2, ["noise"])])
def test_ldrdr_matches_reference(oven_schema, empty_oven_rules, generate_oven_log, max_conditions, first, stage_index):
    log = generate_oven_log(0, 2000)
    names = oven_schema.attribute_names
    learner = Learner(method="ldrdr", tests=max_conditions, first=first, attributes={"gas": names[:3]})
    rule_base = learn(empty_oven_rules, [log], learner).rules
    rows = range(1000 * stage_index, 1000 * (stage_index + 1))
    expected_rules, expected_scores = run_reference_ldrdr(
        log.cases, log.actions[:, 0], rows, [0, 1, 2], max_conditions, 2 if first else None
    )

    rules = rule_base.list_rules((stage_index, 0))
    assert len(rules) > 20
    for rule, expected in zip(rules, expected_rules, strict=True):
        assert rule.parent == expected.parent
        assert list(rule.conditions) == [(names[column], *comparison) for column, *comparison in expected.conditions]
        assert rule.conclusion == oven_schema.controls[0].labels[expected.conclusion]
        assert list(rule.cornerstone.values()) == expected.cornerstone.tolist()
    priorities = rule_base.knowledge_bases[stage_index, 0].priorities
    assert dict(zip(priorities.attributes, priorities.scores, strict=True)) == expected_scores
