"""Conformance with PettingZoo and Gymnasium, and the isolation of JSBSim."""

import sys

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as pettingzoo_tests
from pettingzoo.test.state_test import state_test

from flight_env import flight_v0

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Unknown reset option", "ignore:There is no display")]


def test_env_passes_pettingzoo_api_tests():
    pettingzoo_tests.api_test(flight_v0.env(), num_cycles=300)
    pettingzoo_tests.parallel_api_test(flight_v0.parallel_env(), num_cycles=300)
    pettingzoo_tests.parallel_seed_test(flight_v0.parallel_env)
    pettingzoo_tests.seed_test(flight_v0.env)
    state_test(flight_v0.env(), flight_v0.parallel_env(), num_cycles=50)


def test_single_env_passes_gymnasium_checker():
    check_env(gymnasium.make("flight_env/flight-v0").unwrapped)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_jsbsim_produces_no_output_or_file_descriptors(run_python, tmp_path):
    code = """
import os
from flight_env import flight_v0
os.dup2(1, 2)
env = flight_v0.batch_env(2)
initial_descriptors = set(os.listdir("/proc/self/fd"))
env.reset(0)
episode_count = sum(env.step([[[0, 4, 4, 2]], [[9, 0, 4, 0]]]).episode_done.sum() for _ in range(400))
print(episode_count > 1, set(os.listdir("/proc/self/fd")) - initial_descriptors)
"""
    assert run_python(code) == "True set()\n"
    assert not list(tmp_path.iterdir())


def test_jsbsim_is_not_required_before_reset(run_python):
    code = """
import contextlib, sys
sys.modules["jsbsim"] = None
import cavok
from cavok.commands.app import main
sys.argv = ["cavok", "list"]
with contextlib.suppress(SystemExit):
    main()
env = cavok.load_policy("flight-clone").task.batch()
print(sorted({"torch", "matplotlib", "ray"} & set(sys.modules)))
try:
    env.reset(0)
except cavok.CavokError as error:
    print(error)
"""
    *listing, heavy_modules, error_message = run_python(code).splitlines()
    assert "flight: calm, light, moderate, strong" in "\n".join(listing)
    assert heavy_modules == "[]"
    assert 'pip install ".[flight]"' in error_message
