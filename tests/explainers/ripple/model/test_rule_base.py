from dataclasses import replace

import numpy as np
import pytest

from cavok import CavokError
from explainers.ripple import Condition, Learner, learn

NEW_CASE = [3.7, 1, -0.42, 0, 0]


def test_decide_matches_paper_example(paper_rules):
    cases = np.indices([2] * 5).reshape(5, -1).T
    expected = [(2 if d else 1) if a and b else 3 if f and g else 0 for a, b, d, f, g in cases]
    assert paper_rules.decide(cases)[:, 0].tolist() == expected


def test_str_nests_exceptions(paper_rules):
    assert str(paper_rules).splitlines() == [
        "do",
        "  if true then nothing  [0]",
        "    except if a >= 1 and b >= 1 then c  [1]",
        "      except if d > 0 then e  [2]",
        "    else if f >= 1 and g >= 1 then h  [3]",
    ]


def test_to_text_flat_includes_ancestor_conditions(paper_rules):
    assert paper_rules.to_text(flat=True).splitlines()[1] == "  if a >= 1 and b >= 1 and d > 0 then e  [2]"


def test_to_text_handles_deep_tree(deep_rules):
    assert len(deep_rules.to_text().splitlines()) == 1 + 1200


def test_trace_lists_evaluated_rules(paper_rules):
    trace = paper_rules.trace([0, 1, 1, 1, 1])
    assert [(rule.number, held) for rule, held in trace.tried] == [(0, True), (1, False), (3, True)]


def test_trace_sentence_states_all_premises(paper_rules):
    assert paper_rules.trace([1, 1, 1, 1, 1]).sentence() == "do: e, by rule 2, because a >= 1 and b >= 1 and d > 0."


def test_trace_handles_deep_tree(deep_rules):
    assert len(deep_rules.trace([1200]).tried) == 1200


def test_differences_suggest_round_thresholds(paper_rules):
    conditions = {name: difference.condition for name, difference in paper_rules.differences(NEW_CASE).items()}
    assert conditions == {"a": ("a", ">=", 3), "d": Condition("d", "<=", -0.3)}


@pytest.mark.parametrize(
    ("conditions", "conclusion", "message"),
    [
        ([("b", ">=", 1)], "h", "would change the cornerstone of rule 1, where b is 1.0"),
        ([("a", ">=", 4)], "h", "a >= 4 is false for this case"),
        ([("a", ">=", 3)], "c", "already concludes c"),
        ([], "h", "at least one condition"),
        ([("a", "==", 3)], "h", "Unknown operator"),
        ([("a", ">=", float("nan"))], "h", "finite number"),
        ([("a", ">=", 3)], None, "Unknown do value"),
    ],
)
def test_add_rejects_invalid_rule(paper_rules, conditions, conclusion, message):
    with pytest.raises(CavokError, match=message):
        paper_rules.add(NEW_CASE, conditions, conclusion)
    assert len(paper_rules) == 4


def test_add_accepts_suggested_condition(paper_rules):
    rules = paper_rules.add(NEW_CASE, [paper_rules.differences(NEW_CASE)["d"].condition], "h")
    assert rules.decide([NEW_CASE, [1, 1, 0, 0, 0]])[:, 0].tolist() == [3, 1]


def test_add_leaves_original_unchanged(paper_rules):
    paper_rules.add(NEW_CASE, [("d", "<", 0)], "h")
    assert len(paper_rules) == 4


def test_add_never_changes_earlier_cases(oven_schema, empty_oven_rules):
    rng = np.random.default_rng(0)
    rules = empty_oven_rules
    accepted_cases = []
    expected_actions = []
    conflict_count = 0
    for _ in range(300):
        case = [*rng.integers(0, 30, 3), rng.integers(1, 3)]
        action = int(rng.integers(3))
        column = rng.integers(3)
        condition = oven_schema.attribute_names[column], str(rng.choice([">=", "<="])), case[column]
        try:
            rules = rules.add(case, [condition], oven_schema.controls[0].labels[action], "gas")
        except CavokError as error:
            conflict_count += "cornerstone" in str(error)
        else:
            accepted_cases.append(case)
            expected_actions.append(action)
    assert rules.decide(accepted_cases)[:, 0].tolist() == expected_actions
    assert len(accepted_cases) > 50
    assert conflict_count > 50


@pytest.fixture(scope="module")
def first_stage_log(generate_oven_log):
    log = generate_oven_log(0)
    return replace(log, cases=log.cases[:300], actions=log.actions[:300], times_s=None)


@pytest.fixture(scope="module")
def first_stage_rules(empty_oven_rules, first_stage_log):
    return learn(empty_oven_rules, [first_stage_log], Learner(method="ldrdr")).rules


def test_copy_stage_copies_selected_control(first_stage_rules, first_stage_log):
    rules = first_stage_rules.copy_stage("warm", "2", "gas")
    second_stage_cases = first_stage_log.cases + np.array([0, 0, 0, 1])
    expected = first_stage_rules.decide(first_stage_log.cases)[:, 0]
    np.testing.assert_array_equal(rules.decide(second_stage_cases)[:, 0], expected)
    assert len(rules.knowledge_bases[1, 1]) == 1


def test_copy_stage_without_rules_copies_priorities(first_stage_rules):
    rules = first_stage_rules.copy_stage("warm", "bake", include_rules=False)
    assert len(rules) == len(first_stage_rules)
    assert rules.knowledge_bases[1, 1].priorities == first_stage_rules.knowledge_bases[0, 1].priorities


def test_copy_stage_rejects_overwriting_rules(first_stage_rules):
    with pytest.raises(CavokError, match="would be lost"):
        first_stage_rules.copy_stage("bake", "warm")
