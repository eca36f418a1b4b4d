"""A callback that computes LEG saliency during training."""

import json
from pathlib import Path

import numpy as np
from pydantic import Field

from cavok.decision import sample_decisions
from cavok.env.features import Factors
from cavok.utils.output_files import write_text_atomically
from cavok.utils.seeding import derive_seed
from explainers.saliency import leg
from explainers.saliency.survey import compute_mean_fractions
from rllib_configs.callbacks.base import CallbackOptions, ExplainerCallback
from rllib_configs.export.policy import ModulePolicy

SALIENCY_FILE = "saliency.json"
_RADIUS_IN_STANDARD_DEVIATIONS = 0.1


class LEGOptions(CallbackOptions):
    """The options of `LEGCallback`."""

    decisions: int = Field(default=24, ge=1)
    """The number of decisions to explain each time."""
    samples: int = Field(default=1000, ge=4)
    """The number of perturbations for each decision."""


class LEGCallback(ExplainerCallback):
    """Computes the LEG saliency of sampled decisions.

    It logs the fraction of the saliency on each kind of factor as `<kind>_share`, and saves `saliency.json`.
    """

    name = "leg"
    options = LEGOptions()

    def explain(
        self, policy: ModulePolicy, observations: np.ndarray, seed: int, output_directory: Path
    ) -> dict[str, float]:
        saliencies = [
            leg(policy, factors, samples=self.options.samples)
            for factors in self._sample_factors(policy, observations, seed)
        ]
        content = {
            "format": "cavok-saliency",
            "version": 1,
            "decisions": [saliency.to_dict() for saliency in saliencies],
        }
        write_text_atomically(output_directory / SALIENCY_FILE, json.dumps(content))
        return {f"{name}_share": fraction for name, fraction in compute_mean_fractions(saliencies).items()}

    def _sample_factors(self, policy: ModulePolicy, observations: np.ndarray, seed: int) -> list[Factors]:
        """Sample decisions from new episodes, or from `observations` if cavok cannot run the environment."""
        count = self.options.decisions
        if policy.task is not None:
            decisions = sample_decisions(policy, count=count, seed=derive_seed(seed, "saliency"))
            return [decision.factors for decision in decisions]
        rows = np.random.default_rng(seed).permutation(len(observations))[:count]
        radius = _RADIUS_IN_STANDARD_DEVIATIONS * observations.std(0)
        return [Factors.from_observation(observation, radius=radius) for observation in observations[rows]]
