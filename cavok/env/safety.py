"""The prediction of constraint violations, on which a shield is built."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np


class SafetyPrediction(NamedTuple):
    """The predicted results of `k` candidate actions for each of `n` agents. Every array is `[n, k]`.

    Attributes:
        is_allowed: Whether the agent may take the candidate. If it may take none, a shield selects the candidate
            with the largest clearance.
        clearances: The predicted minimum of `BatchEnv.hazard.clearance`, or infinity if nothing comes near.
        times_s: The time until that minimum.
        threat_ids: The object at that minimum, for `SafetyModel.get_threat_name`, or -1 if there is none.
    """

    is_allowed: np.ndarray
    clearances: np.ndarray
    times_s: np.ndarray
    threat_ids: np.ndarray


class SafetyModel(ABC):
    """Predicts from the current state of a batch which actions keep its `hazard` constraint.

    A model reads the batch at every call, changes nothing, and keeps no state between calls, so that a shielded
    episode can be replayed from any snapshot. A subclass implements `predict`.

    Args:
        env: The batch, which must have a `hazard`.

    Attributes:
        env: The batch.
        depends_on_actions: Whether a prediction depends on the other agents' actions. If so, a shield corrects the
            agents of a sub-environment one at a time in slot order, each given the corrections before it. If not,
            every combination of allowed actions must be safe.
        required_clearance: The predicted clearance below which an action is not allowed, if there is one such value.
            Explanations quote it.
    """

    depends_on_actions: ClassVar[bool] = True
    required_clearance: float | None = None

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def predict(
        self, env_indices: np.ndarray, slots: np.ndarray, candidates: np.ndarray, actions: np.ndarray | None
    ) -> SafetyPrediction:
        """Predict the result of each candidate action of some active agents.

        Args:
            env_indices: The sub-environment of each agent, int64 `[n]`, in ascending order.
            slots: The slot of each agent, int64 `[n]`.
            candidates: Contiguous valid actions `[n, k, *action_space.shape]` of dtype `env.action_dtype`.
            actions: The actions that the other agents take, of shape `env.action_shape`. None for an action mask,
                for which the model makes its own assumption, such as that the others hold their course.

        Returns:
            The predictions, `[n, k]`.
        """

    def get_threat_name(self, threat_id: int) -> str:
        """Name an entry of `SafetyPrediction.threat_ids`, whatever the current state.

        Args:
            threat_id: By default an index into `possible_agents`. A subclass may give higher IDs to other objects.
        """
        return str(self.env.possible_agents[threat_id])

    def count_guaranteed_steps(self) -> np.ndarray:
        """Return `[envs]`: for how many steps no agent can violate the constraint if all take allowed actions.

        The default is 0: the predictions are a heuristic that guarantees nothing.
        """
        return np.zeros(self.env.num_envs, np.int64)
