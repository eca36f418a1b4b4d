"""The forward pass of the default `Pairwise` network as one kernel, which is about three times as fast as torch's.

Each SIMD lane holds one observation, so all activations stay in the first-level cache.
"""

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.simd import WIDTH, SimdVector, any_set, broadcast, load, maximum, minimum, store, where
from sepenv.dynamics.observation import (
    ACCELERATION,
    ALONG_SCALE_NM,
    DISTANCE,
    INTRUDER_SIZE,
    INTRUDER_TO_CROSSING,
    OWNSHIP_SIZE,
    OWNSHIP_TO_CROSSING,
    PRESENT,
    ROUTE,
    SPEED,
    SPEED_OFFSET_KT,
    SPEED_SCALE_KT,
    TO_EXIT,
)

PAIR_FEATURE_COUNT = 12
OUTPUT_BLOCK_SIZE = 4
"""The width of every hidden layer must be a multiple of this."""


@jit_inline
def _compute_magnitude(values: SimdVector) -> SimdVector:
    return maximum(values, 0.0 - values)


@jit_inline
def _softsign(values: SimdVector) -> SimdVector:
    return values / (1.0 + _compute_magnitude(values))


@jit_inline
def _write_pair_features(ownship: np.ndarray, intruder: np.ndarray, uses_routes: bool, out: np.ndarray) -> None:
    """Write the inputs of the encoder, as `Pairwise.embed` computes them. Each array is `[columns, WIDTH]`."""
    ownship_distance = load(intruder[OWNSHIP_TO_CROSSING], 0)
    intruder_distance = load(intruder[INTRUDER_TO_CROSSING], 0)
    ownship_speed = load(ownship[SPEED], 0) + SPEED_OFFSET_KT / SPEED_SCALE_KT
    intruder_speed = load(intruder[SPEED], 0) + SPEED_OFFSET_KT / SPEED_SCALE_KT
    speed_advantage = ownship_speed - intruder_speed
    time_to_go = maximum(broadcast(0.0), minimum(ownship_distance / ownship_speed, intruder_distance / intruder_speed))
    lead = (intruder_distance - ownship_distance) * (ALONG_SCALE_NM / 10)
    predicted_lead = _softsign(lead + speed_advantage * time_to_go * (ALONG_SCALE_NM / 10))
    order = load(intruder[ROUTE], 0) - load(ownship[ROUTE], 0) if uses_routes else predicted_lead
    store(out[0], 0, predicted_lead * 2.0)
    store(out[1], 0, 2.0 - _compute_magnitude(predicted_lead) * 3.0)
    store(out[2], 0, _softsign(lead))
    store(out[3], 0, _softsign(ownship_distance * 4.0))
    store(out[4], 0, _softsign(intruder_distance * 4.0))
    store(out[5], 0, 1.0 / (0.4 + load(intruder[DISTANCE], 0) * 3.0))
    store(out[6], 0, where(ownship_distance * intruder_distance == 0.0, broadcast(1.0), broadcast(0.0)))
    store(out[7], 0, where(order > 0.0, broadcast(0.5), where(order < 0.0, broadcast(-0.5), broadcast(0.0))))
    store(out[8], 0, speed_advantage * 2.0)
    store(out[9], 0, load(ownship[SPEED], 0))
    store(out[10], 0, load(intruder[ACCELERATION], 0) * 0.5)
    store(out[11], 0, load(intruder[TO_EXIT], 0) * 0.5)


@jit_inline
def _apply_relu_layer(weights: np.ndarray, biases: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(biases), OUTPUT_BLOCK_SIZE):
        block = weights[start : start + OUTPUT_BLOCK_SIZE]
        sum_0 = broadcast(biases[start])
        sum_1 = broadcast(biases[start + 1])
        sum_2 = broadcast(biases[start + 2])
        sum_3 = broadcast(biases[start + 3])
        for index in range(weights.shape[1]):
            values = load(inputs[index], 0)
            sum_0 = sum_0 + values * block[0, index]
            sum_1 = sum_1 + values * block[1, index]
            sum_2 = sum_2 + values * block[2, index]
            sum_3 = sum_3 + values * block[3, index]
        store(out[start], 0, maximum(broadcast(0.0), sum_0))
        store(out[start + 1], 0, maximum(broadcast(0.0), sum_1))
        store(out[start + 2], 0, maximum(broadcast(0.0), sum_2))
        store(out[start + 3], 0, maximum(broadcast(0.0), sum_3))


@jit_kernel
def compute_pairwise_scores(observations: np.ndarray, uses_routes: bool, *parameters: np.ndarray) -> np.ndarray:
    """Compute the scores of a `Pairwise` network with two encoder layers and one hidden layer.

    Args:
        observations: Finite float32 `[n, features]`.
        uses_routes: The network's option `routes`.
        *parameters: The float32 weights `[outputs, inputs]` and biases `[outputs]` of each of the four layers.

    Returns:
        float32 `[n, scores]`, equal to the torch module's up to rounding.
    """
    weights_1, biases_1, weights_2, biases_2, body_weights, body_biases, head_weights, head_biases = parameters
    row_count, feature_count = observations.shape
    encoding_size = len(biases_2)
    columns = np.zeros((feature_count, WIDTH), np.float32)
    pair_features = np.empty((PAIR_FEATURE_COUNT, WIDTH), np.float32)
    hidden = np.empty((max(len(biases_1), len(body_biases)), WIDTH), np.float32)
    encodings = np.empty((encoding_size, WIDTH), np.float32)
    pooled = np.empty((body_weights.shape[1], WIDTH), np.float32)
    scores = np.empty((len(head_biases), row_count + WIDTH), np.float32)
    for start in range(0, row_count, WIDTH):
        for lane in range(min(WIDTH, row_count - start)):
            observation = observations[start + lane]
            for column in range(feature_count):
                columns[column, lane] = observation[column]
        for index in range(encoding_size):
            store(pooled[index], 0, broadcast(0.0))
        for first_column in range(OWNSHIP_SIZE, feature_count, INTRUDER_SIZE):
            intruder = columns[first_column:]
            presence = load(intruder[PRESENT], 0)
            if any_set(presence != 0.0):
                _write_pair_features(columns, intruder, uses_routes, pair_features)
                _apply_relu_layer(weights_1, biases_1, pair_features, hidden)
                _apply_relu_layer(weights_2, biases_2, hidden, encodings)
                for index in range(encoding_size):
                    store(pooled[index], 0, load(pooled[index], 0) + load(encodings[index], 0) * presence)
        store(pooled[encoding_size], 0, load(columns[TO_EXIT], 0))
        store(pooled[encoding_size + 1], 0, load(columns[SPEED], 0))
        store(pooled[encoding_size + 2], 0, load(columns[ACCELERATION], 0))
        _apply_relu_layer(body_weights, body_biases, pooled, hidden)
        for score_index in range(len(head_biases)):
            total = broadcast(head_biases[score_index])
            for index in range(len(body_biases)):
                total = total + load(hidden[index], 0) * head_weights[score_index, index]
            store(scores[score_index], start, total)
    return scores[:, :row_count].T
