"""An agent's action in one or two sentences, with its causes and their consequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv
from cavok.env.entities import Encounter, Entity
from cavok.env.scene import Shape
from cavok.policy.action_change import CONTINUOUS_TOLERANCE, measure_action_changes
from cavok.policy.base import Policy
from explainers.causal.feature_groups import FeatureGroups, get_entity_model
from explainers.causal.search import CausalSet, find_causes, list_active_slots


@dataclass(frozen=True)
class Advisory:
    """An agent's action, with causes that were tested by removing them.

    Attributes:
        agent: The agent's name.
        action: The action: an integer, or a list with one value for each control.
        action_text: The action in words, such as "slow down".
        sentence: The action, its causes and their consequences, or a statement that it has no cause.
        causes: The smallest set of entities whose removal changes the action. It may be empty.
        encounters: The predicted consequences, one for each cause.
        alternative: The action without the causes, or None if there are none.
        is_smallest: False if the search reached its limit. No single cause can then be omitted, but a smaller set
            may exist.
    """

    agent: str
    action: Any
    action_text: str
    sentence: str
    causes: tuple[Entity, ...] = ()
    encounters: tuple[Encounter, ...] = ()
    alternative: Any = None
    is_smallest: bool = True

    def build_shapes(self) -> list[Shape]:
        """Return the shapes that show the causes and the predictions, as `Encounter.build_shapes` defines them."""
        return [shape for encounter in self.encounters for shape in encounter.build_shapes()]

    def to_dict(self) -> dict[str, Any]:
        """Return the advisory as JSON-serializable values."""
        return {
            "agent": self.agent,
            "action": self.action,
            "action_text": self.action_text,
            "sentence": self.sentence,
            "causes": [cause.name for cause in self.causes],
            "encounters": [
                {"agent": cause.name, **encounter.values}
                for cause, encounter in zip(self.causes, self.encounters, strict=True)
            ],
            "alternative": self.alternative,
            "is_smallest": self.is_smallest,
        }


def find_maneuvers(env: BatchEnv, actions: np.ndarray) -> np.ndarray:
    """Find the actions that differ from the environment's neutral action, without calling a policy.

    Args:
        env: A batch of the environment.
        actions: `[..., *action_space.shape]`.

    Returns:
        bool `[...]`, which is all False if the environment has no `EntityModel.neutral_action`.
    """
    neutral_action = get_entity_model(env).neutral_action
    return measure_action_changes(env, actions, actions if neutral_action is None else neutral_action) > 1


def compute_advisories(
    policy: Policy,
    env: BatchEnv,
    actions: np.ndarray | None = None,
    env_index: int = 0,
    slots: Sequence[int] | None = None,
) -> dict[int, Advisory]:
    """Compute the advisories of the agents of one sub-environment, in one batch.

    Args:
        policy: A policy that is deterministic or declares `is_random`, or a shield around one.
        env: The batch, in the state of the decisions.
        actions: The actions that were taken, of shape `env.action_shape`. By default, the policy's. An action that
            the policy would not take gets no cause.
        env_index: The sub-environment.
        slots: The agents. By default, all active ones.

    Returns:
        The advisories by slot.
    """
    if slots is None:
        slots = list_active_slots(env, env_index)
    writer = _AdvisoryWriter(env, env_index)
    if policy.unshielded.is_random:
        actions = policy.bind(env).select_actions(env.observe()) if actions is None else actions
        return {slot: writer.write(slot, actions[env_index, slot], ". The policy chooses at random.") for slot in slots}
    advisories = {}
    for slot, causal_set in zip(slots, find_causes(policy, env, slots, env_index), strict=True):
        if actions is not None and measure_action_changes(env, actions[env_index, slot], causal_set.action) > 1:
            reason = f". The policy would choose “{env.describe_action(causal_set.action)}”, so it cannot say why."
            advisories[slot] = writer.write(slot, actions[env_index, slot], reason)
        else:
            advisories[slot] = writer.write_causes(slot, causal_set)
    return advisories


def _join_phrases(phrases: Sequence[str]) -> str:
    return phrases[0] if len(phrases) == 1 else f"{', '.join(phrases[:-1])} and {phrases[-1]}"


class _AdvisoryWriter:
    """Builds the advisories of one sub-environment."""

    def __init__(self, env: BatchEnv, env_index: int) -> None:
        self._env = env
        self._env_index = env_index
        self._model = get_entity_model(env)
        self._agent_ids = env.get_state_arrays()["agent_ids"][env_index].tolist()

    def write(self, slot: int, action: np.ndarray, reason: str, **fields: Any) -> Advisory:
        """Return an advisory whose sentence is the action followed by `reason`, with other `fields`."""
        text = self._env.describe_action(action)
        agent = self._env.possible_agents[self._agent_ids[slot]]
        return Advisory(agent, action.tolist(), text, f"{text[:1].upper()}{text[1:]}{reason}", **fields)

    def write_causes(self, slot: int, causal_set: CausalSet) -> Advisory:
        """Return the advisory that names the entities of `causal_set`, or says that there are none."""
        override = ""
        if causal_set.proposed_action is not None:
            override = f" The shield replaced the policy's “{self._env.describe_action(causal_set.proposed_action)}”."
        if not causal_set.entities:
            reason = f".{override} No other agent is the cause." if override else self._describe_no_cause()
            return self.write(slot, causal_set.action, reason)
        encounters = self._model.predict_encounters(
            self._env_index, slot, causal_set.entity_indices, causal_set.action, causal_set.alternative
        )
        return self.write(
            slot,
            causal_set.action,
            self._describe_causes(slot, causal_set, encounters) + override,
            causes=causal_set.entities,
            encounters=tuple(encounters),
            alternative=causal_set.alternative.tolist(),
            is_smallest=causal_set.is_smallest,
        )

    def _describe_no_cause(self) -> str:
        outcome = "the same"
        if self._env.continuous_actions is not None:
            outcome = f"the same, to within {CONTINUOUS_TOLERANCE:.0%} of its range"
        if isinstance(self._model, FeatureGroups):
            return f". No feature is the cause: with all at their neutral values, the action would be {outcome}."
        return f". Nothing in view is the cause: with an empty view, the action would be {outcome}."

    def _describe_causes(self, slot: int, causal_set: CausalSet, encounters: Sequence[Encounter]) -> str:
        alternative = f"the action would be “{self._env.describe_action(causal_set.alternative)}”."
        if isinstance(self._model, FeatureGroups):
            titles, settings = self._model.describe_removal(self._env_index, slot, causal_set.entity_indices)
            return f" because of {_join_phrases(titles)}. With {_join_phrases(settings)}, {alternative}"
        titles = [entity.title for entity in causal_set.entities]
        sentences = [encounter.sentence for encounter in encounters if encounter.sentence]
        # A consequence already compares the action with the neutral one.
        if not sentences or not np.array_equal(causal_set.alternative, self._model.neutral_action):
            sentences.append(f"Without {'it' if len(titles) == 1 else 'them'}, {alternative}")
        return f" for {_join_phrases(titles)}. {' '.join(sentences)}"
