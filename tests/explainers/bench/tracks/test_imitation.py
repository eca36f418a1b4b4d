"""The surrogates' track: the macro F1 score, the marks and the count of queries."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

import cavok
from explainers.bench.instrumentation import measure_cost
from explainers.bench.rows import create_rows

pytestmark = pytest.mark.slow


def get_marks(measurements):
    return create_rows("mine", "small", measurements)[0].marks


def test_macro_f1_matches_scikit_learn(get_task, score_registered):
    experience = get_task("sector-imitation").test_experience
    student_actions = cavok.load_policy("right-of-way").act(experience.observations)
    expected = f1_score(experience.actions, student_actions, average="macro")
    assert score_registered("sector-imitation", "scripted-baseline")["macro_f1"].estimate.mean == pytest.approx(
        expected
    )


@pytest.mark.parametrize("tree_name", ["sector-a-explaining-tree", "sector-a-tree"])
def test_scripted_baseline_loses_to_builtin_tree(get_task, score_registered, tree_name):
    tree_measurements = get_task("sector-imitation").score(lambda teacher, _: cavok.load_policy(tree_name), 0)
    measurements = score_registered("sector-imitation", "scripted-baseline")
    assert np.all(np.greater(tree_measurements["macro_f1"].values, measurements["macro_f1"].values))
    assert get_marks(measurements) == ["no_queries"]


def test_viper_beats_scripted_baseline_without_mark(score_registered):
    measurements = score_registered("shepherd-imitation", "viper")
    baseline_estimate = score_registered("shepherd-imitation", "scripted-baseline")["macro_f1"].estimate
    assert measurements["macro_f1"].estimate.low > baseline_estimate.high
    assert not get_marks(measurements)


def load_teacher(teacher, experience):
    return cavok.load_policy("sector-a")


def load_teacher_after_query(teacher, experience):
    teacher(experience.observations[:1])
    return cavok.load_policy("sector-a").act


def wrap_teacher_with_errors(teacher, experience):
    return lambda observations: np.where(np.arange(len(observations)) % 50, teacher.act(observations), 0)


@pytest.mark.parametrize(
    ("surrogate", "expected"),
    [
        (load_teacher, ["teacher_copy", "no_queries"]),
        (load_teacher_after_query, ["teacher_copy"]),
        (wrap_teacher_with_errors, ["teacher_copy"]),
    ],
)
def test_teacher_in_another_form_is_marked(get_task, surrogate, expected):
    assert get_marks(get_task("sector-imitation").score(surrogate, 0)) == expected


@pytest.mark.parametrize("source", ["sector-a", "right-of-way"])
@pytest.mark.parametrize("method_name", ["act", "approximate_scores"])
def test_measure_cost_counts_each_row_once(get_task, source, method_name):
    policy = cavok.load_policy(source)
    with measure_cost(policy) as cost:
        getattr(policy, method_name)(get_task("sector-imitation").test_experience.observations[:5000])
    assert cost.query_count == 5000
