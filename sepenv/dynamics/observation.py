"""The layout of an observation, and the compiled functions that compute it from the tracks alone."""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import WIDTH
from sepenv.dynamics.intruders import Workspace, create_workspace, get_intruder_index, select_intruders
from sepenv.dynamics.motion import Record, compute_squared_distance, update_position
from sepenv.geometry.airspace import Airspace

# Columns of each intruder row. The ownship has the first four.
TO_EXIT, SPEED, ROUTE, ACCELERATION, DISTANCE, OWNSHIP_TO_CROSSING, INTRUDER_TO_CROSSING, PRESENT = range(8)
OWNSHIP_SIZE = 4
INTRUDER_SIZE = 8

# The scales are constants, so that an observation has the same meaning under any settings.
ALONG_SCALE_NM = 100.0
DISTANCE_SCALE_NM = 50.0
SPEED_OFFSET_KT = 360.0
SPEED_SCALE_KT = 130.0
ROUTE_SCALE = 4.0


@jit_inline
def _is_junction_ahead(junction: Record, ownship: Record, intruder: Record) -> bool:
    return bool((ownship.flown_nm <= junction.ownship_end_nm) & (intruder.flown_nm <= junction.intruder_end_nm))


@jit_inline
def _select_junction(pair: Record, junctions: np.ndarray, ownship: Record, intruder: Record) -> int:
    """Return the index of the first junction that neither aircraft has passed, or else the nearest to the ownship."""
    nearest_index = pair.start
    min_distance_nm = math.inf
    for index in range(pair.start, pair.stop):
        if _is_junction_ahead(junctions[index], ownship, intruder):
            return index
        distance_nm = abs(junctions[index].ownship_end_nm - ownship.flown_nm)
        if distance_nm < min_distance_nm:
            nearest_index = index
            min_distance_nm = distance_nm
    return int(nearest_index)


@jit_inline
def _compute_crossing_distances(
    pair: Record, junctions: np.ndarray, ownship: Record, intruder: Record
) -> tuple[float, float]:
    """Return the ownship's and the intruder's distance in NM to their crossing.

    For aircraft in trail the crossing is the leader's position, until their routes diverge.
    """
    index = pair.start if pair.stop == pair.start + 1 else _select_junction(pair, junctions, ownship, intruder)
    junction = junctions[np.uint64(index)]
    ownship_nm = junction.ownship_nm - ownship.flown_nm
    intruder_nm = junction.intruder_nm - intruder.flown_nm
    if junction.is_shared & (not _is_junction_ahead(junction, ownship, intruder)):
        return junction.ownship_end_nm - ownship.flown_nm, junction.intruder_end_nm - intruder.flown_nm
    leader_nm = min(ownship_nm, intruder_nm, 0.0) * junction.is_shared
    return ownship_nm - leader_nm, intruder_nm - leader_nm


@jit_inline
def _write_aircraft_features(routes: np.ndarray, track: Record, observation: np.ndarray, offset: int) -> None:
    observation[offset + TO_EXIT] = (routes[track.route].length_nm - track.flown_nm) * (1 / ALONG_SCALE_NM)
    observation[offset + SPEED] = (track.tas_kt + track.wind_kt - SPEED_OFFSET_KT) * (1 / SPEED_SCALE_KT)
    observation[offset + ROUTE] = track.route * (1 / ROUTE_SCALE)
    observation[offset + ACCELERATION] = track.acceleration_kt_s


@jit_inline
def _write_observation(
    params: Record,
    airspace: Airspace,
    tracks: np.ndarray,
    workspace: Workspace,
    ownship: Record,
    lane: int,
    observation: np.ndarray,
) -> None:
    _write_aircraft_features(airspace.routes, ownship, observation, 0)
    # A chord of length c spans an arc of approximately c * (1 + c² * arc_coefficient).
    arc_coefficient = 1 / (24 * params.radius_nm**2)
    pairs = airspace.pairs[ownship.route]
    for row in range(params.intruders):
        track_index = get_intruder_index(workspace, row, lane)
        if track_index < 0:
            break
        intruder = tracks[np.uint64(track_index)]
        offset = OWNSHIP_SIZE + row * INTRUDER_SIZE
        _write_aircraft_features(airspace.routes, intruder, observation, offset)
        squared_chord = compute_squared_distance(ownship, intruder)
        arc_nm = math.sqrt(squared_chord) * (1 + squared_chord * arc_coefficient)
        observation[offset + DISTANCE] = arc_nm * (1 / DISTANCE_SCALE_NM)
        pair = pairs[intruder.route]
        ownship_nm, intruder_nm = _compute_crossing_distances(pair, airspace.junctions, ownship, intruder)
        observation[offset + OWNSHIP_TO_CROSSING] = ownship_nm * (1 / ALONG_SCALE_NM)
        observation[offset + INTRUDER_TO_CROSSING] = intruder_nm * (1 / ALONG_SCALE_NM)
        observation[offset + PRESENT] = 1.0


@jit_inline
def write_observations(
    params: Record,
    airspace: Airspace,
    tracks: np.ndarray,
    ownship_indices: np.ndarray,
    workspace: Workspace,
    observations: np.ndarray,
) -> None:
    """Write the observations of some aircraft of one sub-environment.

    Args:
        params: The kernel parameters.
        airspace: The sub-environment's airspace.
        tracks: All tracks of the sub-environment, `[n]`.
        ownship_indices: The indices of the tracks that observe, sorted by route.
        workspace: The scratch arrays.
        observations: The output, `[slots, features]`. The rows of the ownships' slots must hold zeros.
    """
    for start in range(0, len(ownship_indices), WIDTH):
        lane_indices = ownship_indices[start : start + WIDTH]
        select_intruders(params, airspace, tracks, lane_indices, workspace)
        for lane in range(len(lane_indices)):
            ownship = tracks[lane_indices[lane]]
            _write_observation(params, airspace, tracks, workspace, ownship, lane, observations[ownship.slot])


@jit_kernel
def compute_perturbed_observations(
    params: np.ndarray,
    airspace: Airspace,
    tracks: np.ndarray,
    ownship_index: int,
    perturbed_indices: np.ndarray,
    samples: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute what one aircraft would observe if some aircraft had other positions and speeds.

    Args:
        params: The kernel parameters, `[1]`.
        airspace: The sub-environment's airspace.
        tracks: All tracks of the sub-environment. They are not modified.
        ownship_index: The index of the track that observes.
        perturbed_indices: The indices of the tracks to change, `[perturbed]`.
        samples: The `flown_nm` and `tas_kt` of those tracks, `[n, perturbed, 2]`.

    Returns:
        The observations `[n, features]`, and the track index in each intruder row of the last observation
        `[intruders]`, with -1 for an empty row.
    """
    tracks = tracks.copy()
    workspace = create_workspace(params, airspace.routes, 0)
    ownship_indices = np.full(1, ownship_index, np.uint32)
    observations = np.zeros((len(samples), OWNSHIP_SIZE + INTRUDER_SIZE * params[0].intruders), np.float32)
    for sample_index in range(len(samples)):
        for column in range(len(perturbed_indices)):
            track = tracks[perturbed_indices[column]]
            track.flown_nm = samples[sample_index, column, 0]
            track.tas_kt = samples[sample_index, column, 1]
            update_position(params[0], airspace.routes, airspace.legs, track)
        # The ownship's slot selects the output row.
        tracks[ownship_index].slot = sample_index
        write_observations(params[0], airspace, tracks, ownship_indices, workspace, observations)
    return observations, np.array([get_intruder_index(workspace, row, 0) for row in range(params[0].intruders)])
