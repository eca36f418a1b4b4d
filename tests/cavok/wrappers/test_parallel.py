import numpy as np

from sepenv import sector_v0


def test_parallel_wrapper_matches_first_sub_environment():
    batch = sector_v0.batch_env(4)
    env = sector_v0.parallel_env()
    step = batch.reset(seed=9)
    observations, _ = env.reset(seed=9)
    while env.agents:
        assert np.array_equal(step.observations[0][step.active[0]], [observations[agent] for agent in env.agents])
        step = batch.step(np.full((4, 30), 2))
        observations, *_ = env.step(dict.fromkeys(env.agents, 2))
    assert step.episode_done[0]
    assert step.episode_metrics[0].tolist() == list(env.episode_metrics.values())
