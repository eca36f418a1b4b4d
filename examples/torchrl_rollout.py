"""A rollout of the sector in TorchRL's PettingZoo wrapper. The agents `seat_N` form the one group `seat`."""

import torch
from tensordict.nn import TensorDictModule
from torchrl.envs.libs.pettingzoo import PettingZooWrapper

import cavok

env = PettingZooWrapper(cavok.roster_env("sector", scenario="A"), categorical_actions=True)
policy = cavok.load_policy("sector-a")
actor = TensorDictModule(
    lambda observations: torch.from_numpy(policy.act(observations.numpy())),
    [("seat", "observation")],
    [("seat", "action")],
)
rollout = env.rollout(10_000, actor, auto_reset=False, tensordict=env.reset(seed=0))
decision_count = rollout["seat", "info", "active"].sum()
print(f"{len(rollout)} steps, {decision_count:.0f} decisions, return {rollout['next', 'seat', 'reward'].sum():.4f}")
