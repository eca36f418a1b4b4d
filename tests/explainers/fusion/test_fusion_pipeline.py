import json

import numpy as np
import pytest

import cavok
from cavok import CavokError
from explainers.fusion import Weighting, fuse, pipeline
from explainers.fusion.assessment import assess_policies

STATES = np.random.default_rng(0).random((5000, 2))
OPTIMAL_ACTIONS = np.floor(3 * STATES[:, 0])


@pytest.fixture
def fusion(create_constant_policy):
    return fuse(create_constant_policy(0, 1 / 3), [create_constant_policy(2, 2 / 3)], episodes=600)


@pytest.mark.slow
def test_fuse_assigns_each_cell_to_best_sender(create_constant_policy):
    senders = {"middle": create_constant_policy(1, 2 / 3), "right": create_constant_policy(2)}
    fusion = fuse(create_constant_policy(0, 1 / 3), senders, episodes=1500)
    assert (fusion.policy.act(STATES) == OPTIMAL_ACTIONS).all()
    assert [result.cells for result in fusion.sender_results] == [2, 2]
    assert all(result.gain.low > 0 for result in fusion.sender_results)
    assert cavok.evaluate(fusion.policy, episodes=50).metrics["return"].mean == 8
    assert fusion.cost.episodes <= 1500


def test_fuse_retains_remainder_of_receiver_region(create_constant_policy):
    """The paper's Algorithm 3 drops the rest of a receiver's region once a better sender overlaps a part of it."""
    fusion = fuse(create_constant_policy(0), [create_constant_policy(2, 2 / 3)], episodes=600)
    assert (fusion.rules.act(STATES) == np.where(OPTIMAL_ACTIONS == 2, 2, 0)).all()
    assert sum(region.volume for region in fusion.rules.regions) == pytest.approx(1)


def test_fuse_declines_equivalent_sender(create_constant_policy):
    senders = {"equivalent": create_constant_policy(0, 0.5), "better": create_constant_policy(2, 2 / 3)}
    fusion = fuse(create_constant_policy(0, 1 / 3), senders, episodes=900)
    assert [result.cells for result in fusion.sender_results] == [0, 2]
    assert "Declined equivalent" in fusion.sentence()


def test_fuse_returns_receiver_if_all_senders_are_declined(create_constant_policy):
    receiver = create_constant_policy(0, 1 / 3)
    fusion = fuse(receiver, [create_constant_policy(0, 0.5)])
    assert fusion.policy.network["type"] == "mlp"
    assert (fusion.policy(STATES) == receiver(STATES)).all()


def test_fuse_declines_sender_that_fails_validation(create_constant_policy, monkeypatch):
    def assess_with_swapped_returns(*arguments):
        assessment = assess_policies(*arguments)
        assessment.returns[:] = assessment.returns[:, ::-1]
        return assessment

    monkeypatch.setattr(pipeline, "assess_policies", assess_with_swapped_returns)
    [result] = fuse(create_constant_policy(0, 1 / 3), [create_constant_policy(2, 2 / 3)], episodes=600).sender_results
    assert result.cells == 0
    assert result.gain.high < 0


def test_fusion_save_writes_rules_and_record(fusion, tmp_path):
    fusion.save(tmp_path)
    assert (cavok.load_policy(tmp_path / "fused-rules.json").act(STATES) == fusion.policy.act(STATES)).all()
    assert json.loads((tmp_path / "fusion.json").read_text())["senders"][0]["cells"] == 2
    assert Weighting.from_file(tmp_path / "fusion.json").centres == pytest.approx(np.array([[0.5, 0.9]]), abs=0.1)


@pytest.mark.slow
def test_fusion_figures_omit_map_without_scene(fusion):
    assert [len(figure.axes) for figure in fusion.figures().values()] == [3, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 50}, "at least 80 episodes"),
        ({"conversion": "type-3"}, "conversion"),
        ({"episode": 50}, "Did you mean 'episodes'"),
    ],
)
def test_fuse_rejects_invalid_options(create_constant_policy, options, message):
    with pytest.raises(CavokError, match=message):
        fuse(create_constant_policy(0), [create_constant_policy(1)], **options)


def test_fuse_rejects_function_sender(create_constant_policy):
    with pytest.raises(CavokError, match="FunctionPolicy is not one"):
        fuse(create_constant_policy(0), [lambda observations: observations @ np.ones((2, 3))])


def test_fuse_rejects_sender_of_other_environment(create_constant_policy):
    with pytest.raises(CavokError, match="but strips strips has 2"):
        fuse(create_constant_policy(0), [cavok.load_policy("sector-a")])
