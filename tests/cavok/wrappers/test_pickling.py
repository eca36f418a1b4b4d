"""Every wrapper of every environment, pickled in the middle of an episode."""

import pickle

import numpy as np
import pytest

import cavok
from cavok.sb3 import sb3_env
from cavok.utils import plugins
from cavok.wrappers.aec import AECWrapper
from cavok.wrappers.parallel import ParallelWrapper

ENV_NAMES = [*sorted(plugins.get_entry_points("environments")), "MountainCar-v0"]


def create_action(space):
    return np.ones(space.shape, int)


def step_parallel_env(env):
    observations, *_ = env.step({agent: create_action(env.action_space(agent)) for agent in env.agents})
    return np.array(list(observations.values()))


def step_aec_env(env):
    env.step(create_action(env.action_space(env.agent_selection)))
    return env.last()[0]


def step_vector_env(env):
    return env.step(create_action(env.action_space))[0]


def step_sb3_env(env):
    return env.step(np.array([create_action(env.action_space)] * env.num_envs))[0]


WRAPPERS = {
    "parallel": (ParallelWrapper, step_parallel_env),
    "aec": (lambda env_name: AECWrapper(ParallelWrapper(env_name)), step_aec_env),
    "fixed agents": (cavok.roster_env, step_parallel_env),
    "vector": (lambda env_name: cavok.vector_env(env_name, 2), step_vector_env),
    "sb3": (lambda env_name: sb3_env(env_name, 2), step_sb3_env),
}


@pytest.mark.parametrize("wrapper_name", WRAPPERS)
@pytest.mark.parametrize("env_name", ENV_NAMES)
def test_unpickled_wrapper_continues_identically(env_name, wrapper_name):
    create_env, step_env = WRAPPERS[wrapper_name]
    env = create_env(env_name)
    if wrapper_name == "sb3":
        env.seed(1)
        env.reset()
    else:
        env.reset(seed=1)
    for _ in range(7):
        step_env(env)
    unpickled_env = pickle.loads(pickle.dumps(env))
    for _ in range(7):
        np.testing.assert_array_equal(step_env(unpickled_env), step_env(env))
