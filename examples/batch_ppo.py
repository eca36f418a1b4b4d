"""PPO in one file, directly on the batch interface: it needs no wrapper and skips empty slots.

python examples/batch_ppo.py --env shepherd --updates 200
"""

from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from torch import nn
from torch.distributions import Categorical

import cavok

ROLLOUT_LENGTH = 32
MINIBATCH_SIZE = 2048
GAMMA = 0.99
GAE_LAMBDA = 0.95
CLIP_RANGE = 0.2
ENTROPY_COEFFICIENT = 0.003


class Rollout(NamedTuple):
    """Training data, with one row for each decision."""

    observations: torch.Tensor
    actions: torch.Tensor
    log_probs: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor


def build_mlp(input_size: int, output_size: int) -> nn.Sequential:
    """Build a ReLU network from `[n, input_size]` to `[n, output_size]`."""
    return nn.Sequential(nn.Linear(input_size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, output_size))


def compute_values(critic: nn.Module, observations: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Evaluate `critic` on `observations` `[num_envs, slots, features]`. Slots outside `mask` have the value 0."""
    values = np.zeros(mask.shape, np.float32)
    values[mask] = critic(torch.from_numpy(observations[mask]))[:, 0].numpy()
    return values


@torch.no_grad()
def collect_rollout(
    batch: cavok.BatchEnv, step: cavok.Step, actor: nn.Module, critic: nn.Module
) -> tuple[Rollout, cavok.Step]:
    """Run `ROLLOUT_LENGTH` steps of `batch` from `step`. Returns the training data and the last step."""
    transitions = []
    values = compute_values(critic, step.observations, step.active)
    for _ in range(ROLLOUT_LENGTH):
        is_active = step.active
        observations = torch.from_numpy(step.observations[is_active])
        distribution = Categorical(logits=actor(observations), validate_args=False)
        actions = distribution.sample()
        batch_actions = np.zeros(batch.action_shape, np.int64)
        batch_actions[is_active] = actions.numpy()
        step = batch.step(batch_actions)

        # A finished agent's slot may already hold another agent, whose value must not be used for bootstrapping.
        is_continuing = is_active & ~(step.terminated | step.truncated)
        next_values = compute_values(critic, step.observations, step.active)
        bootstrap_values = next_values * is_continuing
        if step.truncated.any():
            bootstrap_values += compute_values(critic, step.final_observations, step.truncated)
        td_errors = step.rewards + GAMMA * bootstrap_values - values
        log_probs = distribution.log_prob(actions)
        transitions.append((observations, actions, log_probs, is_active, is_continuing, td_errors, values))
        values = next_values

    step_rollouts = []
    advantages = 0.0
    for observations, actions, log_probs, is_active, is_continuing, td_errors, values in reversed(transitions):
        advantages = td_errors + GAMMA * GAE_LAMBDA * is_continuing * advantages
        active_advantages = torch.from_numpy(advantages[is_active]).float()
        active_returns = torch.from_numpy((advantages + values)[is_active]).float()
        step_rollouts.append(Rollout(observations, actions, log_probs, active_advantages, active_returns))
    return Rollout(*map(torch.cat, zip(*step_rollouts, strict=True))), step


def train_epoch(rollout: Rollout, actor: nn.Module, critic: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Take one gradient step on each minibatch of `rollout`."""
    row_count = len(rollout.actions)
    for indices in torch.randperm(row_count).tensor_split(max(1, row_count // MINIBATCH_SIZE)):
        observations, actions, old_log_probs, advantages, returns = (column[indices] for column in rollout)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        distribution = Categorical(logits=actor(observations), validate_args=False)
        ratios = (distribution.log_prob(actions) - old_log_probs).exp()
        objective = torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages).mean()
        value_loss = nn.functional.huber_loss(critic(observations)[:, 0], returns)
        loss = value_loss - objective - ENTROPY_COEFFICIENT * distribution.entropy().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main(
    env: str = "shepherd",
    num_envs: Annotated[int, typer.Option("--copies", help="The number of sub-environments.")] = 64,
    updates: int = 200,
    episodes: int = 1000,
    seed: int = 1,
) -> None:
    """Train PPO, and compare it with a random policy on held-out episodes."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    batch = cavok.Task.of(env).batch(num_envs)
    actor = build_mlp(len(batch.features), batch.action_sizes[0])
    critic = build_mlp(len(batch.features), 1)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 3e-3, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, updates)
    step = batch.reset(seed)
    for _ in range(updates):
        rollout, step = collect_rollout(batch, step, actor, critic)
        train_epoch(rollout, actor, critic, optimizer)
        scheduler.step()
    for name, source in {"PPO": actor, "random": "random"}.items():
        metrics = cavok.evaluate(cavok.load_policy(source, env), episodes=episodes, seed=10**6).metrics
        print(f"{name}: {', '.join(f'{metric} {value}' for metric, value in metrics.items())}")


if __name__ == "__main__":
    typer.run(main)
