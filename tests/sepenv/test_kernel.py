"""The kernel against a slow reference implementation in latitudes and longitudes, which shares no code with it."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest

from sepenv import sector_v0
from sepenv.geometry.random_routes import generate_routes

RADIUS_NM = 6371 / 1.852
MIN_KT = 230.44
ENTRY_KT = 364.80
MAX_KT = 492.55
ACCELERATION_KT_S = 0.5 * 3600 / 1852
SAMPLE_TIMES_S = np.linspace(0, 12, 241)

ZIGZAG_ROUTES = [[[40, -95], [41.2, -94], [40, -93], [41.2, -92]], [[40.6, -95.2], [40.6, -91.8]]]
TWICE_SHARED_ROUTES = [
    [[1, 0], [0, 0.8], [0, 1.6], [0.5, 2], [0, 2.4], [0, 3.2]],
    [[-1, 0], [0, 0.8], [0, 1.6], [-0.5, 2], [0, 2.4], [0, 3.2]],
]
SCENARIOS = ["A", "B", "cross", "ladder", "merge", {"routes": ZIGZAG_ROUTES}, {"routes": TWICE_SHARED_ROUTES}]


def compute_distance_nm(first_point, second_point):
    lat1, lon1 = np.radians(first_point)
    lat2, lon2 = np.radians(second_point)
    haversine = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * RADIUS_NM * np.arcsin(np.sqrt(haversine))


def compute_coordinates(route, flown_nm):
    """Return latitudes and longitudes `[2, n]`, by the formulas for a destination from a bearing and a distance."""
    coordinates = np.zeros((2, len(flown_nm)))
    start_nm = 0.0
    for start, end in pairwise(route):
        lat1, lon1 = np.radians(start)
        lat2, lon2 = np.radians(end)
        bearing = np.arctan2(
            np.sin(lon2 - lon1) * np.cos(lat2),
            np.cos(lat1) * np.sin(lat2) - np.sin(lat1) * np.cos(lat2) * np.cos(lon2 - lon1),
        )
        arc = (flown_nm - start_nm) / RADIUS_NM
        lat = np.arcsin(np.sin(lat1) * np.cos(arc) + np.cos(lat1) * np.sin(arc) * np.cos(bearing))
        lon = lon1 + np.arctan2(np.sin(bearing) * np.sin(arc) * np.cos(lat1), np.cos(arc) - np.sin(lat1) * np.sin(lat))
        coordinates = np.where(arc >= 0, np.degrees([lat, lon]), coordinates)
        start_nm += compute_distance_nm(start, end)
    return coordinates


def compute_length_nm(route):
    return sum(compute_distance_nm(*leg) for leg in pairwise(route))


def find_junctions(first_route, second_route):
    """Return each junction's distance along the first route, distance along the second, and shared length.

    Shared legs must have equal waypoints. Crossings are found by a grid search that is refined 12 times.
    """
    first_waypoints_nm, second_waypoints_nm = (
        [compute_length_nm(route[: index + 1]) for index in range(len(route))] for route in (first_route, second_route)
    )
    second_legs = list(pairwise(second_route))
    junctions = [
        (first_waypoints_nm[index], second_waypoints_nm[second_legs.index(leg)], compute_distance_nm(*leg))
        for index, leg in enumerate(pairwise(first_route))
        if leg in second_legs
    ]
    if junctions:
        return junctions
    for first_range, second_range in product(pairwise(first_waypoints_nm), pairwise(second_waypoints_nm)):
        for _ in range(12):
            first_grid = np.linspace(*first_range, 41)
            second_grid = np.linspace(*second_range, 41)
            gaps_nm = compute_distance_nm(
                compute_coordinates(first_route, first_grid)[:, :, None],
                compute_coordinates(second_route, second_grid)[:, None, :],
            )
            row, column = np.unravel_index(gaps_nm.argmin(), gaps_nm.shape)
            first_range = (first_grid[max(row - 6, 0)], first_grid[min(row + 6, 40)])
            second_range = (second_grid[max(column - 6, 0)], second_grid[min(column + 6, 40)])
        if gaps_nm.min() < 1e-3:
            junctions.append((first_grid[row], second_grid[column], 0.0))
    return sorted(junctions)


def compute_expected_intruders(ownship, other_aircraft, junctions_by_pair):
    """Return the intruders, nearest first: the agent, its distance, and the two distances to the crossing.

    The last is None where the specification does not determine it.
    """
    intruders = {}
    in_trail = []
    for agent, aircraft in other_aircraft.items():
        distance_nm = compute_distance_nm((ownship.lat, ownship.lon), (aircraft.lat, aircraft.lon))
        # Each junction is the two aircraft's remaining distances to its start, and its shared length.
        junctions = [
            ((first_nm - ownship.flown_nm, second_nm - aircraft.flown_nm), shared_nm)
            for first_nm, second_nm, shared_nm in junctions_by_pair[ownship.route, aircraft.route]
        ]
        ahead = [remaining_nm for remaining_nm, shared_nm in junctions if min(remaining_nm) + shared_nm >= 0]
        next_shared = next(
            (remaining_nm for remaining_nm, shared_nm in junctions if shared_nm and remaining_nm[0] + shared_nm >= 0),
            None,
        )
        is_in_trail = bool(ahead) and ahead[0] == next_shared and min(ahead[0]) <= 0
        crossing_nm = None
        if ahead:
            crossing_nm = tuple(np.array(ahead[0]) - min(*ahead[0], 0))
        elif len(junctions) == 1 and not junctions[0][1]:
            crossing_nm = junctions[0][0]
        if is_in_trail:
            in_trail.append((ahead[0][0] - ahead[0][1], agent, (distance_nm, crossing_nm)))
        if distance_nm < 10 or len(ahead) > int(is_in_trail):
            intruders[agent] = (distance_nm, crossing_nm)
    for sign in (1, -1):
        neighbors = [(gap_nm * sign, agent, row) for gap_nm, agent, row in in_trail if gap_nm * sign > 0]
        if neighbors:
            _, agent, row = min(neighbors)
            intruders[agent] = row
    return sorted(((agent, *row) for agent, row in intruders.items()), key=lambda intruder: intruder[1])


def compute_expected_reward(closest_nm, action):
    reward = 0.0 if action == 1 else -0.001
    if closest_nm < 3:
        return reward - 1
    if closest_nm < 10:
        return reward - 0.1 + 0.005 * closest_nm
    return reward


def create_sticky_policy(seed):
    """Return a random policy that repeats each agent's action for several steps, so that speeds diverge."""
    rng = np.random.default_rng(seed)
    last_actions = {}

    def select_actions(agents):
        for agent in agents:
            if agent not in last_actions or rng.random() < 0.15:
                last_actions[agent] = int(rng.integers(3))
        return {agent: last_actions[agent] for agent in agents}

    return select_actions


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_rewards_and_outcomes_match_reference(scenario):
    env = sector_v0.parallel_env(scenario=scenario, aircraft=16)
    routes = env.batch.settings.scenario.routes
    select_actions = create_sticky_policy(1)
    warning_count = 0
    env.reset(seed=1)
    while env.agents:
        actions = select_actions(env.agents)
        trajectories = {}
        to_exit_nm = {}
        for agent, aircraft in env.aircraft().items():
            speeds_kt = aircraft.tas_kt + (actions[agent] - 1) * ACCELERATION_KT_S * SAMPLE_TIMES_S
            speeds_kt = np.clip(speeds_kt, MIN_KT, MAX_KT)
            progress_nm = np.cumsum(speeds_kt[1:] + speeds_kt[:-1]) / 2 * SAMPLE_TIMES_S[1] / 3600
            flown_nm = aircraft.flown_nm + np.append(0, progress_nm)
            trajectories[agent] = compute_coordinates(routes[aircraft.route], flown_nm)
            to_exit_nm[agent] = compute_length_nm(routes[aircraft.route]) - flown_nm[-1]
        closest_by_agent = dict.fromkeys(trajectories, np.inf)
        for first, second in combinations(trajectories, 2):
            if compute_distance_nm(trajectories[first][:, 0], trajectories[second][:, 0]) < 20:
                closest_nm = compute_distance_nm(trajectories[first], trajectories[second]).min()
                closest_by_agent[first] = min(closest_by_agent[first], closest_nm)
                closest_by_agent[second] = min(closest_by_agent[second], closest_nm)
        _, rewards, terminations, _, infos = env.step(actions)
        for agent, closest_nm in closest_by_agent.items():
            expected_outcome = None
            if closest_nm < 3:
                expected_outcome = "conflict"
            elif to_exit_nm[agent] <= 5:
                expected_outcome = "exited"
            assert rewards[agent] == pytest.approx(compute_expected_reward(closest_nm, actions[agent]), abs=5e-5)
            assert infos[agent].get("outcome") == expected_outcome
            assert terminations[agent] == (expected_outcome is not None)
            warning_count += closest_nm < 10
    assert warning_count > 20


def check_observation(env, agent, observation, aircraft_by_agent, junctions_by_pair):
    """Compare one observation with the reference, and return its number of intruders."""
    routes = env.batch.settings.scenario.routes
    ownship = aircraft_by_agent[agent]
    assert env.observation_space(agent).contains(observation)
    quantities = env.batch.features.to_units(observation)
    to_exit_nm = compute_length_nm(routes[ownship.route]) - ownship.flown_nm
    assert quantities[:3] == pytest.approx([to_exit_nm, ownship.tas_kt, ownship.route], abs=1e-3)
    other_aircraft = {name: aircraft for name, aircraft in aircraft_by_agent.items() if name != agent}
    expected = compute_expected_intruders(ownship, other_aircraft, junctions_by_pair)[: env.batch.settings.intruders]
    assert not observation[4 + 8 * len(expected) :].any()
    for row, (name, distance_nm, crossing_nm) in zip(quantities[4:].reshape(-1, 8), expected, strict=False):
        intruder = aircraft_by_agent[name]
        to_exit_nm = compute_length_nm(routes[intruder.route]) - intruder.flown_nm
        expected_row = [to_exit_nm, intruder.tas_kt, intruder.route, distance_nm, 1]
        assert row[[0, 1, 2, 4, 7]] == pytest.approx(expected_row, abs=1e-3)
        if crossing_nm is not None:
            assert row[5:7] == pytest.approx(crossing_nm, abs=5e-3)
    return len(expected)


@pytest.mark.slow
@pytest.mark.parametrize("intruder_count", [2, 5, 12])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_observations_match_reference(scenario, intruder_count):
    env = sector_v0.parallel_env(
        scenario=scenario, intruders=intruder_count, entry_gaps=[11, 14, 19], separation_nm=0.5
    )
    routes = env.batch.settings.scenario.routes
    junctions_by_pair = {
        (first, second): [(0, 0, np.inf)] if first == second else find_junctions(routes[first], routes[second])
        for first, second in product(range(len(routes)), repeat=2)
    }
    select_actions = create_sticky_policy(2)
    step_count = 0
    checked_row_count = 0
    observations, _ = env.reset(seed=2)
    while env.agents:
        step_count += 1
        if step_count % 13 == 0:
            aircraft_by_agent = env.aircraft()
            for agent in aircraft_by_agent:
                checked_row_count += check_observation(
                    env, agent, observations[agent], aircraft_by_agent, junctions_by_pair
                )
        observations = env.step(select_actions(env.agents))[0]
    assert checked_row_count > 200


def test_kernel_detects_conflict_within_step():
    """Two aircraft pass head-on and 2.9 NM abeam, but are more than 3 NM apart at the end of every step."""
    length_deg = 2 * 20.5 * ENTRY_KT * 12 / 3600 / 60.04
    offset_deg = 2.9 / 60.04
    routes = [[[0, 0], [0, length_deg]], [[offset_deg, length_deg], [offset_deg, 0]]]
    env = sector_v0.parallel_env(scenario={"routes": routes})
    env.reset(options={"arrivals": [[0, 0], [1, 0]]})
    while env.agents:
        assert compute_distance_nm(*((aircraft.lat, aircraft.lon) for aircraft in env.aircraft().values())) > 3
        observations, rewards, *_, infos = env.step(dict.fromkeys(env.agents, 1))
    assert env.batch.features.to_units(observations["aircraft_0"])[8] > 3
    assert [info["outcome"] for info in infos.values()] == ["conflict"] * 2
    assert list(rewards.values()) == [-1, -1]


@pytest.mark.slow
@pytest.mark.parametrize("intruder_count", [1, 5, 20])
def test_dense_traffic_matches_single_lane_computation(collect_observations, intruder_count):
    """Dense traffic takes many SIMD blocks. The factors' observations take one lane, as the reference tests do."""
    routes = [route for seed in range(8) for route in generate_routes(seed)]
    settings = {"aircraft": 2000, "separation_nm": 0.3, "entry_gaps": [9, 14], "intruders": intruder_count}
    batch = sector_v0.batch_env(1, scenario={"routes": routes}, **settings)
    batch.reset(0)
    collect_observations(batch, 90)
    for _ in range(3):
        collect_observations(batch, 20)
        previous_agents = batch.aircraft().keys()
        step = batch.step(np.ones(batch.action_shape, int))
        slots = np.flatnonzero(step.active[0])
        assert len(slots) > 150
        for slot in slots:
            factors = batch.factors(0, slot)
            assert np.array_equal(step.observations[0, slot], factors.observe(factors.values[None])[0])

        moved_aircraft = {agent: aircraft for agent, aircraft in batch.aircraft().items() if agent in previous_agents}
        lat, lon = np.radians([(aircraft.lat, aircraft.lon) for aircraft in moved_aircraft.values()]).T
        gaps_nm = 3440 * np.hypot(lat[:, None] - lat, (lon[:, None] - lon) * np.cos(lat))
        np.fill_diagonal(gaps_nm, np.inf)
        clearances_nm = batch.get_clearances()[0]
        clearance_by_agent = {batch.get_agent_name(0, slot): clearances_nm[slot] for slot in slots}
        for agent, gap_nm in zip(moved_aircraft, gaps_nm.min(1), strict=True):
            if gap_nm <= 9.9:
                assert clearance_by_agent[agent] < gap_nm + 0.05
