"""Rejection of ignored settings and hooks in configs that are built in Python."""

import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback

from cavok import CavokError
from rllib_configs import ArrayPPO, ArrayPPOConfig, use_environment
from rllib_configs.algorithms.ppo.learner import ArrayPPOLearner
from rllib_configs.algorithms.setting_checks import ALLOWS_IGNORED_SETTINGS, check_settings


def test_check_settings_accepts_algorithm_setting_with_custom_learner():
    class CustomLearner(PPOTorchLearner):
        pass

    config = PPOConfig().training(use_gae=False).learners(learner_class=CustomLearner, learner_config_dict={"a": 1})
    check_settings(config)


class CustomLossLearner(ArrayPPOLearner):
    def compute_loss_for_module(self, **_):
        return torch.zeros(())


class EpisodeCallback(RLlibCallback):
    def on_episode_end(self, **_):
        pass


@pytest.mark.parametrize(
    ("name", "value", "reported_name"),
    [
        ("algorithm_config_overrides_per_module", {"shared": {"clip_param": 0.1}}, "shared.clip_param"),
        ("policies_to_train", [], "policies_to_train"),
        ("_learner_class", CustomLossLearner, "CustomLossLearner.compute_loss_for_module"),
        ("_learner_class", PPOTorchLearner, "learner_class"),
        ("_torch_lr_scheduler_classes", [torch.optim.lr_scheduler.ConstantLR], "torch_lr_scheduler_classes"),
        ("shuffle_batch_per_epoch", False, "shuffle_batch_per_epoch"),
        ("log_gradients", True, "log_gradients"),
        ("callbacks_class", EpisodeCallback, "EpisodeCallback.on_episode_end"),
        ("callbacks_on_episode_step", print, "callbacks_on_episode_step"),
    ],
)
def test_array_algorithm_rejects_ignored_setting_by_name(name, value, reported_name, no_cluster_context):
    config = use_environment(ArrayPPOConfig(), "CartPole-v1")
    setattr(config, name, value)
    with pytest.raises(CavokError, match=f"does not support .*{reported_name}"):
        config.build_algo()


def test_array_checkpoint_of_release_loads_with_ignored_setting(no_cluster_context):
    state = use_environment(ArrayPPOConfig(), "CartPole-v1").env_runners(num_envs_per_env_runner=1).get_state()
    del state[ALLOWS_IGNORED_SETTINGS]
    assert ArrayPPO(config=state | {"log_gradients": True}).config.log_gradients
