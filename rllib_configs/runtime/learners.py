"""Calling a function on an algorithm's learners, local or remote."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm import Algorithm


def run_on_learners[T](algorithm: "Algorithm", function: Callable[[Any], T]) -> list[T]:
    """Call `function` on every learner and raise the first error.

    Use this instead of `LearnerGroup.foreach_learner`, which returns a remote learner's error as a value and
    omits an unhealthy learner.

    Args:
        algorithm: The algorithm.
        function: Takes one `Learner`.

    Returns:
        One return value per learner.

    Raises:
        RuntimeError: If a remote learner did not respond.
    """
    results = list(algorithm.learner_group.foreach_learner(function))
    for result in results:
        if not result.ok:
            raise result.get()
    learner_count = len(algorithm.learner_group)
    if len(results) < learner_count:
        raise RuntimeError(f"Only {len(results)} of {learner_count} remote learners responded.")
    return [result.get() for result in results]
