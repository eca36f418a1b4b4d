import numpy as np
import pytest

from cavok import Task

TIMETABLE = {
    "routes": [[[40, -95], [41, -95]], [[40, -94], [41, -94]]],
    "arrivals": [{"route": 0, "time_s": 0}, {"route": 1, "time_s": 60}, {"route": 0, "time_s": 300}],
}


@pytest.mark.parametrize(
    "task",
    [
        Task("sector"),
        Task("sector", {"scenario": TIMETABLE}),
        Task("sector", {"scenario": TIMETABLE, "timetable": False}),
        Task("sector", {"entry_gaps": [20, 20]}),
        Task("sector", {"aircraft": 3}),
        Task("sector", {"aircraft": 4}),
        Task("sector", {"scenario": "random", "entry_gaps": [20]}),
        Task("shepherd", {"noise": 0}),
    ],
)
def test_is_deterministic_matches_the_episodes_of_different_seeds(task):
    env = task.batch(8, restart=False)
    env.reset(seed=0)
    observations = np.stack([env.step(np.ones(env.action_shape, np.int64)).observations for _ in range(40)], 1)
    assert env.is_deterministic == (observations == observations[0]).all()
