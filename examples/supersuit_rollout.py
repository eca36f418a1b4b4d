"""A rollout of the sector in SuperSuit, which requires a fixed set of agents."""

import numpy as np
import supersuit

import cavok

env = supersuit.pettingzoo_env_to_vec_env_v1(cavok.roster_env("sector", scenario="A"))
policy = cavok.load_policy("sector-a")
observations, _ = env.reset(seed=0)
episode_return = 0.0
done = np.zeros(env.num_envs, bool)
while not done.all():
    observations, rewards, terminated, truncated, _ = env.step(policy.act(observations))
    episode_return += rewards.sum()
    done = terminated | truncated
print(f"{env.num_envs} slots, return {episode_return:.4f}")
