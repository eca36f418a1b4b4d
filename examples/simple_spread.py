"""A function as the policy of mpe2's simple_spread. Run this file, or from its directory:

cavok explain simple_spread:nearest_landmark --env mpe2:mpe/simple_spread-v4
"""

import numpy as np

ENV = "mpe2:mpe/simple_spread-v4"


def nearest_landmark(observations: np.ndarray) -> np.ndarray:
    """Accelerate toward the nearest landmark, with damping of the velocity.

    Args:
        observations: The agents' observations, `[n, 18]`.

    Returns:
        The scores for no action, left, right, down and up, `[n, 5]`.
    """
    velocities = observations[:, :2]
    landmark_offsets = observations[:, 4:10].reshape(-1, 3, 2)
    nearest_indices = np.linalg.norm(landmark_offsets, axis=2).argmin(1)
    nearest_offsets = landmark_offsets[np.arange(len(observations)), nearest_indices]
    x, y = (nearest_offsets - 0.4 * velocities).T
    return 10 * np.column_stack([np.full(len(x), 0.05), -x, x, -y, y])


if __name__ == "__main__":
    import cavok
    from explainers.soft_tree import distil

    policy = cavok.load_policy(nearest_landmark, ENV)
    result = distil(policy, aim="fly", depth=4, rounds=0, episodes=60, test_episodes=200)
    print(result.fidelity.sentence())
    random_evaluation = cavok.evaluate(cavok.load_policy("random", ENV), episodes=200)
    for name, evaluation in {"function": result.teacher, "tree": result.flown, "random": random_evaluation}.items():
        print(f"{name}: return {evaluation.metrics['return']}")
