"""A config in Python, with an explainer attached: rllib train file examples/cartpole_dqn.py"""

from ray.rllib.algorithms.dqn import DQNConfig

from rllib_configs import LEGCallback

config = (
    DQNConfig()
    .environment("CartPole-v1")
    .env_runners(num_env_runners=0, rollout_fragment_length=16)
    .training(lr=2e-3, n_step=3, train_batch_size_per_learner=64, target_network_update_freq=200)
    .rl_module(model_config={"fcnet_hiddens": [64], "head_fcnet_hiddens": []})
    .callbacks(LEGCallback)
)
stop = {"env_runners/episode_return_mean": 100, "num_env_steps_sampled_lifetime": 50_000}
