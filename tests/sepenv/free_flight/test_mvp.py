"""The baseline `mvp`."""

from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import cavok
from sepenv import free_flight_v0
from sepenv.bluesky_process import get_simulator

HEAD_ON = {
    "scenarios": [
        {
            "sector": [[51, 3], [51, 5], [53, 5], [53, 3]],
            "aircraft": [{"start": [51.5, 4], "goal": [52.5, 4]}, {"start": [52.5, 4], "goal": [51.5, 4]}],
        }
    ]
}


def resolve_with_bluesky(bluesky):
    """Run BlueSky's detection and resolution on its traffic, without selecting them for the shared simulator.

    Returns:
        Whether each pair has a conflict, `[n, n]`; and each aircraft's turn in degrees and speed change in kt.
    """
    from bluesky.traffic.asas.mvp import MVP
    from bluesky.traffic.asas.statebased import StateBased

    traffic = bluesky.traf
    settings = bluesky.settings
    ones = np.ones(traffic.ntraf)
    limits = {
        "rpz": settings.asas_pzr * 1852 * ones,
        "hpz": 300 * ones,
        "dtlookahead": settings.asas_dtlookahead * ones,
    }
    pairs, _, _, _, bearings, distances, _, approach_times, entry_times = StateBased.detect(
        None, traffic, traffic, **limits
    )
    conflicts = SimpleNamespace(
        confpairs=pairs, qdr=bearings, dist=distances, tcpa=approach_times, tLOS=entry_times, **limits
    )
    resolver = SimpleNamespace(
        **dict.fromkeys(["swprio", "swresospd", "swresohdg"], False),
        **dict.fromkeys(["noresoac", "resooffac"], 0 * ones),
        **dict.fromkeys(["resofach", "resofacv"], settings.asas_marh),
        swresohoriz=True,
    )
    resolver.MVP = partial(MVP.MVP, resolver)
    tracks_deg, speeds_m_s, _, _ = MVP.resolve(resolver, conflicts, traffic, traffic)
    has_conflict = np.array([[(ownship, intruder) in pairs for intruder in traffic.id] for ownship in traffic.id])
    return has_conflict, (tracks_deg - traffic.trk + 180) % 360 - 180, (speeds_m_s - traffic.gs) * 3600 / 1852


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_mvp_matches_bluesky_resolver(monkeypatch):
    env = free_flight_v0.batch_env(1, backend="bluesky", aircraft=20, sector_scale=1, obstacles=0, intruders=19)
    policy = cavok.load_policy("mvp", intruders=19)
    # The compiled version in BlueSky 1.1.1 gives both aircraft of a pair the same bearing, and so misses conflicts.
    geo = get_simulator().bluesky.tools.geo
    monkeypatch.setattr(geo, "kwikqdrdist_matrix", import_module("bluesky.tools.geo._geo").kwikqdrdist_matrix)
    env.reset(0)
    rows = []
    # Without resolutions, conflicts accumulate and become intrusions.
    for _ in range(20):
        step = env.step(np.zeros(env.action_shape))
        has_conflict, *resolutions = resolve_with_bluesky(get_simulator().bluesky)
        [observed_slots] = env.observer.write_observations(np.arange(1), step.active, env.arrays, step.observations)
        is_observed = (observed_slots[..., None] == np.arange(20)).any(1)
        columns = (
            has_conflict.sum(1),
            (is_observed >= has_conflict).all(1),
            *resolutions,
            policy(step.observations[0]),
        )
        rows.append(np.column_stack(columns))
    conflict_counts, sees_all, turns_deg, speed_changes_kt, turn_commands, speed_commands = np.vstack(rows).T
    # An observation omits distant traffic, which BlueSky's resolver would use.
    is_compared = (conflict_counts > 0) & (sees_all == 1)
    assert is_compared.sum() > 0.9 * np.count_nonzero(conflict_counts)
    assert (conflict_counts[is_compared] > 1).sum() > 10
    assert 45 * turn_commands[is_compared] == pytest.approx(turns_deg[is_compared], rel=0.01, abs=0.02)
    assert speed_commands[is_compared] == pytest.approx((speed_changes_kt[is_compared] * 3 / 20).clip(-1, 1), abs=0.02)


@pytest.mark.parametrize("action_type", ["continuous", "discrete"])
def test_mvp_resolves_head_on_conflict(action_type):
    settings = {"scenario": HEAD_ON, "action_type": action_type}
    assert cavok.evaluate(cavok.load_policy("direct", **settings)).metrics["clean"].mean == 0
    assert cavok.evaluate(cavok.load_policy("mvp", **settings)).metrics["clean"].mean == 1
