"""Stable-Baselines3's PPO with one policy for all agents, compared with a random policy on held-out episodes.

python examples/sb3_ppo.py --env shepherd --steps 400000
"""

from typing import Annotated

import torch
import typer
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import cavok
from cavok.sb3.vec_env import sb3_env


def main(
    env: str = "shepherd",
    num_envs: Annotated[int, typer.Option("--copies", help="The number of sub-environments.")] = 64,
    steps: int = 400_000,
    episodes: int = 1000,
    seed: int = 1,
) -> None:
    """Train PPO, and compare it with a random policy on held-out episodes."""
    torch.set_num_threads(1)
    vec_env = VecNormalize(sb3_env(env, num_envs), norm_obs=False)
    model = PPO("MlpPolicy", vec_env, n_steps=64, batch_size=1024, n_epochs=4, learning_rate=2e-3, seed=seed)
    model.learn(steps)
    for name, source in {"PPO": model, "random": "random"}.items():
        metrics = cavok.evaluate(cavok.load_policy(source, env), episodes=episodes, seed=10**6).metrics
        print(f"{name}: {', '.join(f'{metric} {value}' for metric, value in metrics.items())}")


if __name__ == "__main__":
    typer.run(main)
