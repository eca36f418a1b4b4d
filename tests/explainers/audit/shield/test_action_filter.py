"""`ActionFilter` on a toy environment that has nothing in common with the sector."""

import numpy as np
import pytest

from cavok import CavokError, Task
from cavok.env import BatchEnv, ContinuousActions, EnvSettings, Feature, Features, Hazard, SafetyModel, SafetyPrediction
from cavok.errors import ResetNeededError, UnsupportedEnvError
from explainers.audit.shield import ActionFilter


class GapSafety(SafetyModel):
    """Two beads on a line must end the next step at least 1 m apart."""

    def predict(self, env_indices, slots, candidates, actions):
        env = self.env
        moves = np.zeros(env.positions.shape) if actions is None else env.convert_to_moves(actions)
        other_positions = (env.positions + moves)[env_indices, 1 - slots]
        positions = env.positions[env_indices, slots, None] + env.convert_to_moves(candidates)
        gaps = (positions - other_positions[:, None]) * np.where(slots == 1, 1, -1)[:, None]
        return SafetyPrediction(gaps >= 1, gaps, np.ones(gaps.shape), np.broadcast_to(1 - slots[:, None], gaps.shape))


class Beads(BatchEnv):
    name = "beads"
    settings_class = EnvSettings
    agent_prefix = "bead"
    action_names = ("left", "stay", "right", "dark", "lit")
    action_sizes = (3, 2)
    outcome_names = ("", "collision")
    metric_names = ("return",)
    hazard = Hazard(Feature("gap", unit="m"), 2.0, "collision")
    safety_model = GapSafety

    def __init__(self, gaps, is_continuous=False):
        super().__init__(len(gaps), scenario={})
        if is_continuous:
            self.continuous_actions = ContinuousActions(Features([Feature("move"), Feature("light")]), (-1, 0), (1, 1))
        self._lay_out(slots=2, agents=2, features=Features([Feature("x")]), low=np.zeros(1), high=np.ones(1))
        self.positions = np.outer(gaps, [0, 1])
        self.reset(0)

    def convert_to_moves(self, actions):
        return actions[..., 0] - (self.continuous_actions is None)

    def _begin(self, options):
        self._state["agent_ids"][:] = (0, 1)

    def _observe(self, out):
        out.observations[:] = 0

    def _advance(self, actions, out):
        raise NotImplementedError


def test_correct_actions_changes_only_what_is_needed_in_slot_order():
    action_filter = ActionFilter(Beads([5.0, 2.5, 1.5]))
    actions = np.tile([[2, 1], [0, 1]], (3, 1, 1))
    corrected = action_filter.correct_actions(actions)
    assert corrected.tolist() == [[[2, 1], [0, 1]], [[1, 1], [0, 1]], [[0, 1], [0, 1]]]
    assert actions[1].tolist() == [[2, 1], [0, 1]]
    first, second = action_filter.explain_overrides()
    assert (first.env_index, first.agent, second.env_index) == (1, "bead_0", 2)
    assert first.sentence().endswith("Predicted gap: 1.50 m to bead_1 in 1 s, instead of 0.50 m to bead_1 in 1 s.")


def test_correct_actions_selects_the_allowed_action_with_the_highest_score():
    scores = np.array([[[1.0, 0, 2, 0, 1], [2, 0, 0, 0, 1]]])
    assert ActionFilter(Beads([2.5])).correct_actions([[[2, 1], [0, 1]]], scores)[0, 0].tolist() == [0, 1]


def test_correct_actions_maximizes_the_clearance_if_nothing_is_allowed():
    corrected = ActionFilter(Beads([-3.0])).correct_actions([[[1, 1], [2, 0]]])
    assert corrected.tolist() == [[[0, 1], [2, 0]]]


def test_correct_actions_moves_a_continuous_action_to_the_nearest_allowed_grid_point():
    action_filter = ActionFilter(Beads([3.0, 1.6], is_continuous=True))
    corrected = action_filter.correct_actions(np.tile([[0.9, 0.3], [-0.3, 0.3]], (2, 1, 1)))
    assert corrected.tolist() == [[[0.9, 0.3], [-0.3, 0.3]], [[0.25, 0.25], [-0.3, 0.3]]]
    with pytest.raises(UnsupportedEnvError, match="discrete"):
        action_filter.compute_masks()


def test_compute_masks_has_one_axis_for_each_control():
    masks = ActionFilter(Beads([1.5])).compute_masks()
    assert masks.shape == (1, 2, 3, 2)
    assert masks[0].all(-1).tolist() == masks[0].any(-1).tolist() == [[True, True, False], [False, True, True]]


def test_action_filter_rejects_invalid_use():
    with pytest.raises(CavokError, match="bead_1"):
        ActionFilter(Beads([5.0])).correct_actions([[[0, 0], [3, 0]]])
    with pytest.raises(ResetNeededError):
        ActionFilter(Task("sector").batch()).compute_masks()
    with pytest.raises(UnsupportedEnvError, match="safety_model"):
        ActionFilter(Task("CartPole-v1").batch())
