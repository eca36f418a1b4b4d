"""The sensitivity of a decision to physical quantities: LEG saliency and counterfactuals."""

from explainers.saliency.counterfactuals import Counterfactual, find_counterfactual
from explainers.saliency.gradient import leg
from explainers.saliency.result import Saliency
from explainers.saliency.survey import compute_mean_fractions

__all__ = ["Counterfactual", "Saliency", "compute_mean_fractions", "find_counterfactual", "leg"]
