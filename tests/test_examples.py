"""The example programs. The example recipes are tested in tests/rllib_configs."""

import re
import runpy

import pytest
import torch

import cavok

pytestmark = pytest.mark.slow


@pytest.fixture
def run_example(repository, capsys):
    def run_file(name, **options):
        path = str(repository / "examples" / name)
        if options:
            runpy.run_path(path)["main"](**options)
        else:
            runpy.run_path(path, run_name="__main__")
        return capsys.readouterr().out

    thread_count = torch.get_num_threads()
    yield run_file
    torch.set_num_threads(thread_count)


def parse_interval(output, policy_name, metric="return"):
    line = next(line for line in output.splitlines() if line.startswith(f"{policy_name}:"))
    return [float(end) for end in re.search(rf"{metric} \S+ \[(\S+), (\S+)\]", line).groups()]


@pytest.mark.parametrize("name", ["supersuit_rollout.py", "torchrl_rollout.py"])
def test_rollout_example_matches_evaluate(run_example, name):
    expected = cavok.evaluate(cavok.load_policy("sector-a"), episodes=1, seed=0).metrics["return"].mean
    assert float(run_example(name).split()[-1]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("name", "options"), [("sb3_ppo.py", {"steps": 100_000}), ("batch_ppo.py", {"updates": 60})])
def test_training_example_beats_random_policy(run_example, name, options):
    output = run_example(name, env="shepherd", episodes=200, **options)
    assert parse_interval(output, "PPO")[0] > parse_interval(output, "random")[1]


@pytest.mark.parametrize("name", ["explain_cartpole.py", "simple_spread.py"])
def test_distillation_example_beats_random_policy(run_example, name):
    output = run_example(name)
    assert parse_interval(output, "tree")[0] > parse_interval(output, "random")[1]
