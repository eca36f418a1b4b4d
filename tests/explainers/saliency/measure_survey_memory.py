"""Print the peak memory in bytes of a survey of 1, 300 and 3 decisions. The first survey fills the caches."""

import tracemalloc

import numpy as np

from cavok.env.features import Factors
from explainers.saliency import leg
from explainers.saliency.survey import compute_mean_fractions

WEIGHTS = np.random.default_rng(0).normal(size=(40, 3))
FACTORS = Factors.from_observation(np.random.default_rng(1).normal(size=40))

for decision_count in (1, 300, 3):
    tracemalloc.start()
    compute_mean_fractions(
        leg(lambda inputs: inputs @ WEIGHTS + 7, FACTORS, samples=100) for _ in range(decision_count)
    )
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
