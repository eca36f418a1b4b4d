import numpy as np
import pytest

import cavok
from cavok import CavokError
from explainers.ripple import record_logs


@pytest.mark.slow
def test_record_logs_labels_states_of_behavior_policy():
    teacher = cavok.load_policy("right-of-way")
    logs = record_logs(teacher, episodes=1, behavior_policy=cavok.load_policy("hold", "sector"))
    speeds = np.concatenate([log.cases[:, 0] for log in logs])
    actions = np.concatenate([log.actions[:, 0] for log in logs])
    assert len(set(speeds)) == 1
    assert len(set(actions)) == 3


def test_record_logs_stops_at_size_limit(monkeypatch):
    monkeypatch.setattr("explainers.ripple.logs.recording.MAX_LOGGED_VALUES", 1000)
    with pytest.raises(CavokError, match="exceed the limit of 1,000 values"):
        record_logs(cavok.load_policy("right-of-way"), episodes=1)
