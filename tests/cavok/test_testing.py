"""`check_batch_env`, on every registered environment and on environments with one defect each."""

import numpy as np
import pytest

from cavok import BatchEnv, Task
from cavok.env import ContinuousActions, EnvSettings, Factors, Feature, Features, Hazard, Readings, Scenario
from cavok.jit import sample_uniform_array
from cavok.testing import EnvContractError, check_batch_env
from cavok.utils import plugins


class GuessSettings(EnvSettings):
    scenario: Scenario = Scenario()


class GuessBatch(BatchEnv):
    """Two agents observe a random number at each step, and are rewarded for action 1. Action 2 terminates one."""

    name = "guess"
    settings_class = GuessSettings
    agent_prefix = "agent"
    action_names = ("wait", "collect", "quit")
    action_sizes = (3,)
    outcome_names = ("", "quit", "timeout")
    metric_names = ("return",)

    def __init__(self, num_envs=1, **options):
        super().__init__(num_envs, **options)
        self._lay_out(slots=2, agents=2, features=Features.create_generic(1), low=np.zeros(1), high=np.ones(1))
        self._state |= {"values": np.zeros((num_envs, 2)), "steps": np.zeros(num_envs), "returns": np.zeros(num_envs)}

    def _sample_values(self):
        self._state["values"][:] = sample_uniform_array(self._state["streams"], np.arange(self.num_envs), 2)

    def _reset_envs(self, mask):
        self._state["agent_ids"][mask] = [0, 1]
        self._state["steps"][mask] = 0
        self._state["returns"][mask] = 0

    def _begin(self, options):
        self._reset_envs(np.ones(self.num_envs, bool))
        self._sample_values()

    def _observe(self, out):
        out.observations[..., 0] = self._state["values"] * (self._state["agent_ids"] >= 0)

    def _get_time_limit(self):
        return self.settings.max_cycles or np.inf

    def _advance(self, actions, out):
        state = self._state
        is_active = state["agent_ids"] >= 0
        state["steps"] += 1
        self._sample_values()
        out.rewards[:] = is_active & (actions == 1)
        out.terminated[:] = is_active & (actions == 2)
        out.truncated[:] = is_active & ~out.terminated & (state["steps"][:, None] >= self._get_time_limit())
        out.outcomes[:] = out.terminated + 2 * out.truncated
        out.final_rows[..., 0] = state["values"]
        state["agent_ids"][out.outcomes != 0] = -1
        state["returns"] += out.rewards.sum(1)
        out.episode_done[:] = is_active.any(1) & (state["agent_ids"] < 0).all(1)
        out.episode_metrics[:, 0] = state["returns"]
        if self.restart:
            self._reset_envs(out.episode_done)
        GuessBatch._observe(self, out)


class SwitchableSettings(GuessSettings):
    action_type: str = "discrete"


class SwitchableBatch(GuessBatch):
    """With continuous actions, the nearest integer is the discrete action."""

    settings_class = SwitchableSettings

    def _lay_out(self, **arguments):
        if self.settings.action_type == "continuous":
            self.continuous_actions = ContinuousActions(Features([Feature("choice")]), low=(0,), high=(2,))
        super()._lay_out(**arguments)

    def _advance(self, actions, out):
        super()._advance(actions[..., 0].round() if self.continuous_actions else actions, out)


@pytest.mark.parametrize("action_type", ["discrete", "continuous"])
def test_check_batch_env_accepts_action_space_from_setting(action_type):
    check_batch_env(SwitchableBatch, {"action_type": action_type}, num_steps=20)


class SetsControlsLate(GuessBatch):
    def __init__(self, num_envs=1, **options):
        super().__init__(num_envs, **options)
        self.continuous_actions = ContinuousActions(Features([Feature("choice")]), low=(0,), high=(2,))


def test_check_batch_env_rejects_controls_set_after_lay_out():
    with pytest.raises(EnvContractError, match="before _lay_out"):
        check_batch_env(SetsControlsLate)


class SkipsLayOut(GuessBatch):
    def __init__(self, num_envs=1, **options):
        BatchEnv.__init__(self, num_envs, **options)


class DropsOptions(GuessBatch):
    def __init__(self, num_envs=1, **options):
        super().__init__(num_envs)


class HasUnbatchedState(GuessBatch):
    def __init__(self, num_envs=1, **options):
        super().__init__(num_envs, **options)
        self._state["counter"] = np.zeros(())


class StartsEmpty(GuessBatch):
    def _begin(self, options):
        pass


class SkipsObservations(GuessBatch):
    def _observe(self, out):
        out.observations[:, 0, 0] = self._state["values"][:, 0]


class ChangesStateInObserve(GuessBatch):
    def _observe(self, out):
        super()._observe(out)
        self._state["steps"] += 1


class IgnoresTimeLimit(GuessBatch):
    def _get_time_limit(self):
        return np.inf


class NeverRestarts(GuessBatch):
    def _reset_envs(self, mask):
        if not self._started:
            super()._reset_envs(mask)


class AlwaysRestarts(GuessBatch):
    def _advance(self, actions, out):
        super()._advance(actions, out)
        self._reset_envs(out.episode_done)
        self._observe(out)


class UsesUnseededGenerator(GuessBatch):
    def _sample_values(self):
        self._state["values"][:] = np.random.default_rng().random((self.num_envs, 2))


class SharesOneStream(GuessBatch):
    def _sample_values(self):
        self._state["values"][:] = sample_uniform_array(self._state["streams"], np.zeros(self.num_envs, int), 2)


class ReadsEmptySlots(GuessBatch):
    def _advance(self, actions, out):
        self._state["streams"] += (actions < 0).any(1)
        super()._advance(actions, out)


class HasHiddenState(GuessBatch):
    step_count = 0

    def _begin(self, options):
        self.step_count = 0
        super()._begin(options)

    def _sample_values(self):
        self.step_count += 1
        self._state["values"][:] = 1 / self.step_count


class HoldsLambda(GuessBatch):
    def __init__(self, num_envs=1, **options):
        super().__init__(num_envs, **options)
        self.callback = lambda: None


class HasWrongFactors(GuessBatch):
    def factors(self, env_index, slot):
        return Factors.from_observation(np.array([2.0]))


def create_subclass(**attributes):
    return type("DefectiveBatch", (GuessBatch,), {"__module__": __name__, **attributes})


@pytest.mark.slow
@pytest.mark.parametrize("env_name", sorted(plugins.get_entry_points("environments")))
def test_check_accepts_registered_env(env_name):
    check_batch_env(Task(env_name).env_class, num_steps=60)


@pytest.mark.slow
def test_check_accepts_env_with_reused_slots():
    check_batch_env(Task("sector").env_class, {"aircraft": 100, "entry_gaps": [20]}, num_steps=700)


def test_check_accepts_minimal_env():
    check_batch_env(GuessBatch, num_steps=20)


def test_check_lists_missing_members():
    with pytest.raises(EnvContractError, match=r"Empty must define name, .*metric_names, _advance, _begin, _observe"):
        check_batch_env(type("Empty", (BatchEnv,), {}))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"settings_class": Scenario}, "subclass of EnvSettings"),
        ({"action_names": ("wait",)}, "action_names has 1 entries"),
        ({"outcome_names": ("quit", "timeout")}, "outcome_names must start"),
        ({"outcome_names": ("", "quit")}, "index into outcome_names"),
        ({"metric_names": ("score",)}, "metric_names must start"),
        ({"score_name": "score"}, "'score' is in score_name"),
        ({"rate_names": ("return",)}, "must be 0 or 1"),
        ({"sparse_state_keys": ("history",)}, "_state has no 'history'"),
        ({"is_deterministic": True}, "depend on the seed"),
        ({"_is_valid": lambda self, arrays: False}, "rejected a genuine snapshot"),
        ({"scene": lambda self, env_index, slot: None}, "must return a Scene"),
        ({"state": lambda self: None}, "must set state_space"),
        ({"hazard": Hazard(Feature("gap"), 1, "crash")}, "hazard.outcome"),
        ({"readings": Readings(Features.create_generic(2), np.negative)}, "readings.compute returned shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_rejects_invalid_class_member(monkeypatch, attributes, message):
    env_class = create_subclass(**attributes)
    # pickle looks the class up by name.
    monkeypatch.setitem(globals(), env_class.__name__, env_class)
    with pytest.raises(EnvContractError, match=message):
        check_batch_env(env_class, num_steps=20)


@pytest.mark.parametrize(
    ("corrupt_step", "message"),
    [
        (lambda out: out.observations.fill(0.5), "zeros as an empty slot's observation"),
        (lambda out: np.negative(out.observations, out.observations), "outside the bounds"),
        (lambda out: out.observations.fill(0), "observations of the new state"),
        (lambda out: out.rewards.fill(np.inf), "not finite"),
        (lambda out: np.copyto(out.truncated, out.terminated), "both out.terminated and out.truncated"),
        (lambda out: out.outcomes.fill(0), "out.outcomes must be nonzero"),
        (lambda out: out.final_rows.fill(np.nan), "out.final_rows"),
        (lambda out: out.episode_done.fill(True), "out.episode_done is set, but"),
        (lambda out: out.episode_metrics.fill(-1), "sum of all rewards"),
        (lambda out: setattr(out, "rewards", out.rewards.copy()), "must write into out.rewards"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_rejects_invalid_step(corrupt_step, message):
    def advance(self, actions, out):
        GuessBatch._advance(self, actions, out)
        corrupt_step(out)

    with pytest.raises(EnvContractError, match=message):
        check_batch_env(create_subclass(_advance=advance), num_steps=20)


@pytest.mark.parametrize(
    ("env_class", "message"),
    [
        (SkipsLayOut, "must call self._lay_out"),
        (DropsOptions, r"must pass \*\*options"),
        (HasUnbatchedState, r"_state\['counter'\] must be a NumPy array"),
        (StartsEmpty, "_begin must put at least one agent"),
        (SkipsObservations, "_observe must write all of out.observations.*sub-environment 0, slot 1"),
        (ChangesStateInObserve, r"_observe must not change _state\['steps'\]"),
        (IgnoresTimeLimit, "after settings.max_cycles"),
        (NeverRestarts, "must start the next episode"),
        (AlwaysRestarts, "must be removed from"),
        (UsesUnseededGenerator, "same seed and actions"),
        (SharesOneStream, "depend on the rest of the batch"),
        (ReadsEmptySlots, "ignore the actions of empty slots"),
        (HasHiddenState, "must be in _state"),
        (HoldsLambda, "must support pickle"),
        (HasWrongFactors, r"factors\(\).observe"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_check_rejects_defective_env(env_class, message):
    with pytest.raises(EnvContractError, match=message):
        check_batch_env(env_class, num_steps=20)
