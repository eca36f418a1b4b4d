"""Train a Stable-Baselines3 model on CartPole, then distil it, explain a decision, and print its exact rule."""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import cavok
from cavok.decision import sample_decisions
from explainers.advisory import explain
from explainers.rules.extraction import rule_around
from explainers.soft_tree import distil

torch.set_num_threads(1)
policy_kwargs = {"net_arch": {"pi": [8], "vf": [64]}, "activation_fn": torch.nn.ReLU}
hyperparameters = {"n_steps": 64, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "learning_rate": 5e-3}
model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), policy_kwargs=policy_kwargs, seed=0, **hyperparameters)
model.learn(20_000)

names = {
    "features": [
        {"name": "cart position", "unit": "m"},
        {"name": "cart velocity", "unit": "m/s"},
        {"name": "pole angle", "unit": "rad"},
        {"name": "pole rate", "unit": "rad/s"},
    ],
    "actions": ["push left", "push right"],
}
policy = cavok.load_policy(model, "CartPole-v1", names=names)
result = distil(policy, aim="fly", depth=2, rounds=0, episodes=10, test_episodes=50)
print(result.tree, result.fidelity.sentence(), sep="\n")
random_evaluation = cavok.evaluate(cavok.load_policy("random", "CartPole-v1"), episodes=50)
for name, evaluation in {"model": result.teacher, "tree": result.flown, "random": random_evaluation}.items():
    print(f"{name}: return {evaluation.metrics['return']}")

[decision] = sample_decisions(policy, count=1, episodes=1)
print(*explain(policy, result.tree, decision).sentences().values(), sep="\n")
print(rule_around(policy, decision.observation, -5, 5))
