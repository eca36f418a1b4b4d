"""The sentences and figures that explain one decision."""

import json
from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Annotation

import cavok
from cavok import CavokError
from cavok.decision import Decision
from cavok.drawing.export import save_figure
from cavok.evaluation.episodes import run_episodes
from explainers.advisory import FIGURE_NAMES, explain
from explainers.audit.shield import Shield


@pytest.fixture(scope="module")
def disagreeing_explanation(policy, tree, decisions):
    explanations = (explain(policy, tree, decision) for decision in decisions)
    return next(explanation for explanation in explanations if not explanation.tree_agrees)


@pytest.fixture(scope="module")
def crowded_explanation(policy, tree):
    """The explanation of the depth-5 tree by itself, with 28 active aircraft."""
    episode_steps = run_episodes(policy, policy.task.with_settings(entry_gaps=[20]), 1, 0)
    env = next(episode_step.env for episode_step in episode_steps if episode_step.step.active.sum() >= 28)
    return explain(tree, tree, Decision.of(env, "aircraft_20"))


@pytest.fixture(scope="module", params=FIGURE_NAMES)
def figure(request, crowded_explanation):
    return crowded_explanation.figure(request.param)


def test_explanation_has_same_advisory_with_any_tree(policy, tree, decisions):
    other_tree = cavok.load_policy("sector-any-tree")
    for decision in decisions[:6]:
        results = [explain(policy, candidate, decision).to_dict() for candidate in (None, tree, other_tree)]
        assert results[0]["sentences"] == results[1]["sentences"] == results[2]["sentences"]
        assert [encounter["agent"] for encounter in results[0]["encounters"]] == results[0]["causes"]
        assert "gap" not in f"{results[1]['sentences']} {results[1]['tree_sentence']}"
        json.dumps(results, allow_nan=False)


def test_explanation_omits_path_of_other_policys_tree(policy, decisions):
    other_tree = cavok.load_policy("sector-any-tree")
    explanations = (explain(policy, other_tree, decision) for decision in decisions)
    explanation = next(explanation for explanation in explanations if explanation.tree_agrees)
    assert explanation.path is None
    assert "another policy" in explanation.tree_sentence


def test_explanation_without_tree_has_policy_figures(policy, decisions):
    explanation = explain(policy, None, decisions[0])
    assert explanation.figure_names == ("saliency-map", "position-map")
    assert explanation.tree_sentence is None


def test_explain_accepts_shield(policy, decisions):
    sentences = explain(Shield(policy), None, decisions[0]).sentences()
    assert sentences["saliency"] == f"Before the shield: {explain(policy, None, decisions[0]).saliency.sentence()}"


def test_explain_accepts_random_policy(decisions):
    explanation = explain(cavok.load_policy("random", "sector", scenario="B"), None, decisions[0])
    assert explanation.sentence().endswith("The policy chooses at random.")


def test_explanation_omits_path_if_tree_disagrees(disagreeing_explanation):
    assert disagreeing_explanation.to_dict()["path"] is None
    with pytest.raises(CavokError, match="Valid choices: saliency-map, position-map"):
        disagreeing_explanation.figure("tree-plot")


def test_explain_rejects_decision_recorded_by_other_policy(policy, tree, decisions):
    decision = decisions[0]
    other_actions = (policy.select_actions(decision.step) + 1) % 3
    with pytest.raises(CavokError, match="did not make the recorded decision"):
        explain(policy, tree, Decision(decision.snapshot, decision.slot, other_actions))


def test_explain_accepts_baseline(tree, decisions):
    sentences = explain(cavok.load_policy("hold", scenario="B"), tree, decisions[0]).sentences()
    assert sentences["counterfactual"].startswith("No change")


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "signature"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_save_figure_selects_format_by_suffix(figure, suffix, signature, tmp_path):
    path = tmp_path / f"figure.{suffix}"
    save_figure(figure, path)
    assert path.read_bytes().startswith(signature)


@pytest.mark.slow
def test_figure_clips_no_text(figure):
    bounds = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    assert min(bounds.x0, bounds.y0, figure.get_figwidth() - bounds.x1, figure.get_figheight() - bounds.y1) > -0.01


def test_position_map_labels_all_agents_without_overlap(crowded_explanation):
    figure = crowded_explanation.figure("position-map")
    FigureCanvasAgg(figure).draw()
    labels = [text for text in figure.findobj(Annotation) if "(" in text.get_text()]
    agent_actions = zip(crowded_explanation.decision.step.agent_ids[0], crowded_explanation.actions[0], strict=True)
    expected_texts = [f"{agent_id} ({'DHA'[action]})" for agent_id, action in agent_actions if agent_id >= 0]
    assert sorted(label.get_text() for label in labels) == sorted(expected_texts)
    boxes = [label.get_window_extent().padded(-1) for label in labels]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
