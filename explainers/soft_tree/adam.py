"""A compiled Adam step, for models so small that torch's overhead would dominate an update."""

import math

import numpy as np

from cavok.jit.decorators import jit_kernel


@jit_kernel
def apply_adam_step(
    parameters: np.ndarray, gradient: np.ndarray, moments: np.ndarray, step: int, learning_rate: float
) -> None:
    """Apply one Adam update in place, with torch's default betas (0.9, 0.999) and epsilon (1e-8).

    Args:
        parameters: The flat parameters, `[num_parameters]`. Updated in place.
        gradient: The gradient of the loss, `[num_parameters]`.
        moments: The first and second moment estimates, `[2, num_parameters]`. Updated in place.
        step: The number of this update, starting at 1.
        learning_rate: The learning rate.
    """
    step_size = learning_rate / (1 - 0.9**step)
    bias_correction = 1 / math.sqrt(1 - 0.999**step)
    first_moment = moments[0]
    second_moment = moments[1]
    for index in range(len(parameters)):
        first_moment[index] += 0.1 * (gradient[index] - first_moment[index])
        second_moment[index] += 0.001 * (gradient[index] * gradient[index] - second_moment[index])
        denominator = math.sqrt(second_moment[index]) * bias_correction + 1e-8
        parameters[index] -= step_size * first_moment[index] / denominator
