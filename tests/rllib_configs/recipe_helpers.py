"""Tiny experiments for the tests of recipes."""

from pathlib import Path

STOP = {"training_iteration": 1}
TINY_MODEL = {"fcnet_hiddens": [4]}
TINY_PPO = {"train_batch_size": 40, "minibatch_size": 40, "num_epochs": 1}
TINY_DQN = {"learning_starts": 4, "min_sample_timesteps_per_iteration": 8, "model": TINY_MODEL}


def create_experiment(run, config, env="CartPole-v1"):
    return {"env": env, "run": run, "stop": STOP, "config": config}


def write_script(calls, algorithm="PPO"):
    """Write a Python recipe to the working directory. `calls` is appended to the expression of its config."""
    path = Path("script.py")
    path.write_text(
        f"from ray.rllib.algorithms.{algorithm.lower()} import {algorithm}Config\n"
        "from ray import tune\n"
        f"config = {algorithm}Config().environment('CartPole-v1').env_runners(num_env_runners=0){calls}\n"
        f"stop = {STOP}\n"
    )
    return path
