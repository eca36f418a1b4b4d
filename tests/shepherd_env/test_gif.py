"""Recording of episodes as GIF files."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cavok
from cavok.drawing.gif import MAX_FRAMES, GifRecorder
from cavok.evaluation.episodes import run_episodes
from cavok.evaluation.metrics import summarize_episodes
from cavok.policy.basic import FunctionPolicy
from cavok.wrappers.parallel import ParallelWrapper


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "env_name"), [("southwest", "shepherd"), ("hold", "sector")])
def test_evaluate_gif_records_each_step_without_changing_metrics(run_cli, policy, env_name):
    arguments = ("evaluate", policy, "--env", env_name, "--episodes", 2, "--set", "max_cycles=6", "--json")
    result = run_cli(*arguments, "--gif", "episode.gif")
    assert json.loads(result.stdout) == json.loads(run_cli(*arguments).stdout)
    with Image.open("episode.gif") as gif:
        first_frame = np.array(gif.convert("RGB"), int)
        assert gif.n_frames == 7
    env = ParallelWrapper(cavok.Task(env_name).env_class, "rgb_array")
    env.reset(seed=0)
    assert np.abs(first_frame - env.render()).mean() < 1


@pytest.mark.parametrize(("path", "message"), [("existing.gif", "already exists"), ("new.mp4", "must end in .gif")])
def test_evaluate_gif_rejects_invalid_path(run_cli, path, message):
    Path("existing.gif").touch()
    result = run_cli("evaluate", "southwest", "--episodes", 2, "--gif", path, expected_status=2)
    assert message in result.stderr


def test_gif_recorder_subsamples_long_episode_evenly(tmp_path):
    north_policy = FunctionPolicy(lambda observations: np.eye(5)[[4] * len(observations)], [5])
    recorder = GifRecorder(tmp_path / "long.gif")
    task = cavok.Task("shepherd", {"skip_collecting": False, "max_ticks": 701})
    max_batch_size = 2
    summarize_episodes(recorder.capture_scenes(run_episodes(north_policy, task, 3, 0, max_batch_size)))
    ticks = [int(scene.caption.split()[1].strip(",")) for scene in recorder.scenes]
    assert ticks == [*range(0, 701, 4), 701]
    assert len(ticks) <= MAX_FRAMES
