"""A DQN learner that takes many gradient steps per call, directly from the array replay buffer."""

from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn.dqn_learner import (
    QF_LOSS_KEY,
    QF_NEXT_PREDS,
    QF_PREDS,
    QF_TARGET_NEXT_PREDS,
    DQNLearner,
)
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor, nn

from cavok.jit.records import create_record_array
from cavok.jit.simd import round_up_to_width
from explainers.fusion.networks import A2T
from rllib_configs.algorithms.dqn.compiled.layout import build_layout
from rllib_configs.algorithms.dqn.compiled.update import OPTIONS_DTYPE, FlatParameters, run_updates
from rllib_configs.algorithms.learner_update import log_update
from rllib_configs.algorithms.optimizer import apply_gradient_step, register_fused_adam
from rllib_configs.environment.configuration import SHARED_POLICY
from rllib_configs.modules.q_module import QModule
from rllib_configs.modules.transfer import QF_BASE_PREDS, A2TModule
from rllib_configs.replay.array_buffer import ArrayReplay, SampledBatch
from rllib_configs.runtime.ray_internals import increment_weights_seq_no, run_forward_train


class ArrayDQNLearner(DQNTorchLearner):
    """Updates small ReLU networks on the CPU with a compiled kernel, and any other module with torch.

    Both update the module's weights and the optimizer's state, so checkpoints have RLlib's format.
    A subclass that overrides `compute_minibatch_losses`, or registers another optimizer, always uses torch.
    """

    def configure_optimizers_for_module(self, module_id: str, config: AlgorithmConfig) -> None:
        register_fused_adam(self, module_id, config, eps=config.adam_epsilon)

    def learn(self, replay: ArrayReplay, beta: float, update_timesteps: np.ndarray) -> Any:
        """Take one gradient step for each of `update_timesteps`, and update the priorities.

        Args:
            replay: The transitions of the shared policy.
            beta: The exponent of the importance-sampling weights.
            update_timesteps: Shape `(updates,)`. The number of sampled environment steps at which each was due.

        Returns:
            The learner's reduced metrics, with the mean loss.

        Raises:
            TrainingDivergedError: If the loss is not finite.
        """
        timesteps = {NUM_ENV_STEPS_SAMPLED_LIFETIME: int(update_timesteps[-1])}
        increment_weights_seq_no(self)
        self.before_gradient_based_update(timesteps=timesteps)
        run_gradient_steps = self._run_compiled_updates if self.uses_compiled_update() else self._run_torch_updates
        loss = run_gradient_steps(replay, beta, self._schedule_target_updates(update_timesteps))
        transition_count = len(update_timesteps) * self.config.total_train_batch_size
        log_update(self, {QF_LOSS_KEY: loss}, module_step_count=transition_count, env_step_count=transition_count)
        # This advances the learning-rate schedule. The override in `DQNLearner` would update the target network again.
        super(DQNLearner, self).after_gradient_based_update(timesteps=timesteps)
        return self.metrics.reduce()

    def uses_compiled_update(self) -> bool:
        """Return whether the compiled kernel is enabled and supports the module, the loss and the optimizer."""
        config = self.config
        module = self.module[SHARED_POLICY].unwrapped()
        return bool(
            config.compiled_update
            and self.device.type == "cpu"
            and type(self).compute_minibatch_losses is ArrayDQNLearner.compute_minibatch_losses
            and _is_standard_adam(self.get_optimizer(SHARED_POLICY), module)
            and isinstance(module, QModule)
            and module.supports_compiled_update()
            and isinstance(module, A2TModule) == isinstance(module.network, A2T)
            and build_layout(module.network) is not None
            and (config.grad_clip is None or config.grad_clip_by == "global_norm")
        )

    def compute_minibatch_losses(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Compute the importance-weighted TD loss of a minibatch. A subclass may override this.

        Args:
            batch: RLlib's columns `obs`, `actions`, `new_obs` and `rewards` (the n-step return), with `discounts`
                (0 after a termination) and importance `weights`. Each has `n` rows.

        Returns:
            The scalar loss, and the TD errors, of shape `(n,)`.
        """
        config = self.config
        outputs = run_forward_train(self.module[SHARED_POLICY].unwrapped(), batch)
        with torch.no_grad():
            next_actions = outputs[QF_NEXT_PREDS if config.double_q else QF_TARGET_NEXT_PREDS].argmax(1, keepdim=True)
            next_q_values = outputs[QF_TARGET_NEXT_PREDS].gather(1, next_actions)[:, 0]
            td_targets = batch[Columns.REWARDS] + batch["discounts"] * next_q_values
        # Shape (heads, n, actions). A2T has a second head, its base network, with the same targets.
        q_values = torch.stack([outputs[key] for key in (QF_PREDS, QF_BASE_PREDS) if key in outputs])
        selected_q_values = q_values[:, torch.arange(len(td_targets)), batch[Columns.ACTIONS]]
        loss_function = nn.functional.huber_loss if config.td_error_loss_fn == "huber" else nn.functional.mse_loss
        head_losses = loss_function(selected_q_values, td_targets.expand_as(selected_q_values), reduction="none")
        loss = (batch["weights"] * head_losses.sum(0)).mean()
        return loss, selected_q_values[0].detach() - td_targets

    def _schedule_target_updates(self, update_timesteps: np.ndarray) -> np.ndarray:
        """Return a mask of the first gradient step in each period of `target_network_update_freq` timesteps."""
        period = self.config.target_network_update_freq
        previous_timestep = self.last_update_ts_by_mid[SHARED_POLICY]
        self.last_update_ts_by_mid[SHARED_POLICY] = int(update_timesteps[-1])
        if not period:
            return np.ones(len(update_timesteps), np.bool_)
        return np.diff(update_timesteps // period, prepend=previous_timestep // period) > 0

    def _run_torch_updates(self, replay: ArrayReplay, beta: float, update_target_mask: np.ndarray) -> float:
        config = self.config
        transitions = replay.transitions
        optimizer = self.get_optimizer(SHARED_POLICY)
        network_pairs = self.module[SHARED_POLICY].unwrapped().get_target_network_pairs()
        online_parameters = [parameter for online, _ in network_pairs for parameter in online.parameters()]
        target_parameters = [parameter for _, target in network_pairs for parameter in target.parameters()]
        mean_loss = 0.0
        for updates_target in update_target_mask:
            batch = replay.sample(config.total_train_batch_size, beta, config.n_step, config.gamma)
            columns = {
                Columns.OBS: transitions.observations[batch.first_indices],
                Columns.ACTIONS: transitions.actions[batch.first_indices],
                Columns.NEXT_OBS: transitions.next_observations[batch.last_indices],
                Columns.REWARDS: batch.rewards.astype(np.float32),
                "discounts": (config.gamma**batch.step_counts * ~transitions.terminated[batch.last_indices]).astype(
                    np.float32
                ),
                "weights": batch.weights.astype(np.float32),
            }
            tensors = {name: torch.from_numpy(column).to(self.device) for name, column in columns.items()}
            loss, td_errors = self.compute_minibatch_losses(tensors)
            apply_gradient_step(optimizer, loss, config)
            replay.set_errors(batch.first_indices, td_errors.cpu().numpy())
            if updates_target:
                _polyak_update(online_parameters, target_parameters, config.tau)
            mean_loss += loss.item() / len(update_target_mask)
        return mean_loss

    def _run_compiled_updates(self, replay: ArrayReplay, beta: float, update_target_mask: np.ndarray) -> float:
        """Copy the weights and Adam's state to flat arrays, run the kernel, and copy them back."""
        module = self.module[SHARED_POLICY].unwrapped()
        optimizer = self.get_optimizer(SHARED_POLICY)
        parameters = list(module.network.parameters())
        adam_states = [_get_adam_state(optimizer, parameter) for parameter in parameters]
        # In the order of the fields of `FlatParameters`.
        tensor_groups = (
            parameters,
            module.target.parameters(),
            [state["exp_avg"] for state in adam_states],
            [state["exp_avg_sq"] for state in adam_states],
        )
        view_groups = [[tensor.detach().numpy().reshape(-1) for tensor in group] for group in tensor_groups]
        end_offsets = np.cumsum([len(view) for view in view_groups[0]])
        flat_arrays = np.zeros((len(view_groups), round_up_to_width(end_offsets[-1])), np.float32)
        for flat_array, views in zip(flat_arrays, view_groups, strict=True):
            np.concatenate(views, out=flat_array[: end_offsets[-1]])

        options = self._build_kernel_options(beta, adam_step=int(adam_states[0]["step"]))
        layout = build_layout(module.network)
        assert layout is not None
        loss = run_updates(
            options,
            layout.layers,
            layout.mixture,
            FlatParameters(*flat_arrays),
            replay.transitions,
            replay.priorities,
            SampledBatch.create_empty(self.config.total_train_batch_size),
            update_target_mask,
        )

        for flat_array, views in zip(flat_arrays, view_groups, strict=True):
            for view, end in zip(views, end_offsets, strict=True):
                view[:] = flat_array[end - len(view) : end]
        for state in adam_states:
            state["step"].fill_(int(options["adam_step"][0]))
        return loss

    def _build_kernel_options(self, beta: float, adam_step: int) -> np.ndarray:
        config = self.config
        adam_options = self.get_optimizer(SHARED_POLICY).param_groups[0]
        values = {
            "gamma": config.gamma,
            "tau": config.tau,
            "n_step": config.n_step,
            "double_q": config.double_q,
            "priority_beta": beta,
            "lr": adam_options["lr"],
            "beta_1": adam_options["betas"][0],
            "beta_2": adam_options["betas"][1],
            "eps": adam_options["eps"],
            "grad_clip": config.grad_clip or np.inf,
            "use_huber_loss": config.td_error_loss_fn == "huber",
            "adam_step": adam_step,
        }
        return create_record_array(OPTIONS_DTYPE, values)


@torch.no_grad()
def _polyak_update(online_parameters: list[Tensor], target_parameters: list[Tensor], tau: float) -> None:
    torch._foreach_lerp_(target_parameters, online_parameters, tau)


def _is_standard_adam(optimizer: torch.optim.Optimizer, module: nn.Module) -> bool:
    """Return whether `optimizer` is the Adam that the compiled update implements: one group of all parameters."""
    group = optimizer.param_groups[0]
    return (
        type(optimizer) is torch.optim.Adam
        and not any(group[option] for option in ("weight_decay", "amsgrad", "maximize"))
        and {parameter for parameter in module.parameters() if parameter.requires_grad} <= set(group["params"])
    )


def _get_adam_state(optimizer: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    """Return Adam's state for `parameter`, initializing it if necessary: torch does so only in its first step."""
    state: dict[str, Tensor] = optimizer.state[parameter]
    if not state:
        state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
    return state
