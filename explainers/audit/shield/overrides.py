"""The explanation of one action that a shield replaced."""

import math
from dataclasses import dataclass
from typing import Any

from cavok.env.features import Feature


@dataclass(frozen=True)
class PredictedAction:
    """An action and its predicted result.

    Attributes:
        action: The action: an integer, or a list with one value for each control.
        text: The action in words.
        clearance: The predicted minimum clearance, or infinity if nothing comes near.
        time_s: The time until that minimum.
        threat: The name of the object at that minimum, or None.
    """

    action: Any
    text: str
    clearance: float
    time_s: float
    threat: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-serializable values. `clearance` and `time_s` are None if nothing comes near."""
        is_near = math.isfinite(self.clearance)
        return {
            "action": self.action,
            "text": self.text,
            "clearance": self.clearance if is_near else None,
            "time_s": self.time_s if is_near else None,
            "threat": self.threat,
        }


@dataclass(frozen=True)
class Override:
    """One action that a shield replaced, and why.

    Attributes:
        env_index: The sub-environment.
        slot: The agent's slot.
        agent: The agent's name.
        proposed: The policy's action.
        applied: The action that replaced it.
        clearance_feature: The name and unit of the clearances.
        required_clearance: `SafetyModel.required_clearance`.
    """

    env_index: int
    slot: int
    agent: str
    proposed: PredictedAction
    applied: PredictedAction
    clearance_feature: Feature
    required_clearance: float | None

    def sentence(self) -> str:
        """Explain the override in two sentences, with the predicted results of both actions."""
        purpose = ""
        if self.required_clearance is not None:
            purpose = f", to keep {self.clearance_feature.format(self.required_clearance)} if possible"
        return (
            f"The shield replaced “{self.proposed.text}” with “{self.applied.text}”{purpose}. "
            f"Predicted {self.clearance_feature.name}: {self._describe_result(self.applied)}, "
            f"instead of {self._describe_result(self.proposed)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the agent, both actions and the sentence as JSON-serializable values."""
        return {
            "agent": self.agent,
            "proposed": self.proposed.to_dict(),
            "applied": self.applied.to_dict(),
            "unit": self.clearance_feature.unit,
            "sentence": self.sentence(),
        }

    def _describe_result(self, result: PredictedAction) -> str:
        if not math.isfinite(result.clearance):
            return "nothing near"
        # Rounding up could show a clearance that is too small as the required one.
        quantity = f"{math.floor(result.clearance * 100) / 100:.2f} {self.clearance_feature.unit}".strip()
        threat = "" if result.threat is None else f" to {result.threat}"
        return f"{quantity}{threat} in {result.time_s:.0f} s"
