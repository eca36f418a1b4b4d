"""The PPO update on array rollouts."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from torch import Tensor

from cavok.env.spaces import get_action_sizes
from rllib_configs.algorithms.learner_update import log_update
from rllib_configs.algorithms.optimizer import apply_gradient_step, register_fused_adam
from rllib_configs.algorithms.ppo.distributions import CategoricalUpdate, GaussianUpdate, encode_categorical_batch
from rllib_configs.algorithms.rollout import Rollout, compute_advantages
from rllib_configs.environment.configuration import SHARED_POLICY
from rllib_configs.modules.actor_critic import compute_logits_and_values
from rllib_configs.runtime.ray_internals import increment_weights_seq_no

_MIN_ADVANTAGE_STD = 1e-4


class TrainBatch(NamedTuple):
    """The arguments of `ArrayPPOLearner.compute_minibatch_losses`, which documents their shapes."""

    observations: Tensor
    actions: Tensor
    old_distributions: Tensor
    advantages: Tensor
    value_targets: Tensor


class ArrayPPOLearner(PPOTorchLearner):
    """RLlib's PPO loss and optimizer on rollouts, without its metrics and batch conversions for every minibatch."""

    def configure_optimizers_for_module(self, module_id: str, config: AlgorithmConfig) -> None:
        register_fused_adam(self, module_id, config)

    def learn(self, rollouts: list[Rollout], timesteps: dict[str, int]) -> Any:
        """Run `num_epochs` epochs of minibatch gradient descent.

        Args:
            rollouts: The on-policy experience.
            timesteps: RLlib's lifetime step counters, which drive the schedules.

        Returns:
            The learner's reduced metrics. The losses are those of the last minibatch.

        Raises:
            TrainingDivergedError: If the loss is not finite.
        """
        config = self.config
        optimizer = self.get_optimizer(SHARED_POLICY)
        increment_weights_seq_no(self)
        self.before_gradient_based_update(timesteps=timesteps)
        batch = self.build_train_batch(rollouts)
        row_count = len(batch.observations)
        # `minibatch_size` is approximate, so that every row is used and the last minibatch is not much smaller.
        minibatch_count = max(1, round(row_count / (config.minibatch_size or row_count)))
        for _ in range(config.num_epochs):
            permutation = torch.randperm(row_count, device=self.device)
            split_columns = [column.index_select(0, permutation).tensor_split(minibatch_count) for column in batch]
            for minibatch in zip(*split_columns, strict=True):
                losses = self.compute_minibatch_losses(*minibatch)
                apply_gradient_step(optimizer, losses["total_loss"], config)
        log_update(
            self,
            {name: loss.item() for name, loss in losses.items()},
            module_step_count=row_count * config.num_epochs,
            env_step_count=sum(rollout.env_steps() for rollout in rollouts),
        )
        self.after_gradient_based_update(timesteps=timesteps)
        return self.metrics.reduce()

    @torch.no_grad()
    def build_train_batch(self, rollouts: list[Rollout]) -> TrainBatch:
        """Concatenate rollouts, and compute their standardized advantages and value targets.

        Args:
            rollouts: The on-policy experience.

        Returns:
            Tensors on the learner's device, with one row per agent step.
        """
        rollout_columns = []
        for rollout in rollouts:
            row_count = len(rollout)
            values = self._compute_values(rollout)
            rollout_advantages = compute_advantages(
                rollout.rewards,
                values,
                rollout.next_observation_indices,
                float(self.config.gamma),
                float(self.config.lambda_),
            )
            rollout_columns.append(
                (
                    rollout.observations[:row_count],
                    rollout.actions.reshape(row_count, -1),
                    rollout.extra_model_outputs[Columns.ACTION_DIST_INPUTS],
                    rollout_advantages,
                    rollout_advantages + values[:row_count],
                )
            )
        observations, actions, old_distributions, advantages, value_targets = (
            torch.from_numpy(np.concatenate(column)).to(self.device) for column in zip(*rollout_columns, strict=True)
        )
        action_space = self.module[SHARED_POLICY].unwrapped().action_space
        if not isinstance(action_space, spaces.Box):
            action_sizes = get_action_sizes(action_space)
            actions, old_distributions = encode_categorical_batch(actions, old_distributions, action_sizes)
        return TrainBatch(
            observations=observations,
            actions=actions,
            old_distributions=old_distributions,
            advantages=(advantages - advantages.mean()) / advantages.std(correction=0).clamp(min=_MIN_ADVANTAGE_STD),
            value_targets=value_targets,
        )

    def _compute_values(self, rollout: Rollout) -> np.ndarray:
        """Return the value of every row of `rollout.observations`, reusing those that the runner computed."""
        runner_values = rollout.extra_model_outputs.get(Columns.VF_PREDS, np.empty(0, np.float32))
        remaining_observations = torch.from_numpy(rollout.observations[len(runner_values) :].copy()).to(self.device)
        module = self.module[SHARED_POLICY].unwrapped()
        return np.append(runner_values, module.compute_values({Columns.OBS: remaining_observations}).cpu().numpy())

    def compute_minibatch_losses(
        self,
        observations: Tensor,
        actions: Tensor,
        old_distributions: Tensor,
        advantages: Tensor,
        value_targets: Tensor,
    ) -> dict[str, Tensor]:
        """Compute the PPO loss of a minibatch. A subclass may override this.

        Args:
            observations: Shape `(n, features)`.
            actions: Shape `(n, controls)`. For each control, the logit column of the action taken; or, for continuous
                actions, the sampled value before scaling and clipping.
            old_distributions: The behavior policy's log-probabilities of all actions, `(n, actions)`; or its means and
                then its log standard deviations, `(n, 2 * controls)`.
            advantages: Shape `(n,)`, standardized.
            value_targets: Shape `(n,)`.

        Returns:
            Scalars by RLlib's metric names. `total_loss` is minimized.
        """
        config = self.config
        module = self.module[SHARED_POLICY].unwrapped()
        logits, values = compute_logits_and_values(module, observations)
        update: GaussianUpdate | CategoricalUpdate = (
            GaussianUpdate(logits, old_distributions, learns_std=config.action_std is None)
            if isinstance(module.action_space, spaces.Box)
            else CategoricalUpdate(logits, old_distributions, get_action_sizes(module.action_space))
        )
        ratios = update.compute_log_ratios(actions).exp()
        clipped_ratios = ratios.clamp(1 - config.clip_param, 1 + config.clip_param)
        losses = {
            "policy_loss": -torch.minimum(advantages * ratios, advantages * clipped_ratios).mean(),
            "entropy": update.compute_mean_entropy(),
        }
        entropy_coeff = self.entropy_coeff_schedulers_per_module[SHARED_POLICY].get_current_value()
        total_loss = losses["policy_loss"] - entropy_coeff * losses["entropy"]
        if config.use_critic:
            losses["vf_loss"] = (values - value_targets).square().clamp(max=config.vf_clip_param).mean()
            total_loss = total_loss + config.vf_loss_coeff * losses["vf_loss"]
        if config.use_kl_loss:
            losses["mean_kl_loss"] = update.compute_mean_kl()
            total_loss = total_loss + self.curr_kl_coeffs_per_module[SHARED_POLICY] * losses["mean_kl_loss"]
        return losses | {"total_loss": total_loss}
