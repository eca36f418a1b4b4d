"""Networks for the sector's observation, which holds the ownship and one row for each intruder.

The names of constructor parameters and of submodules are stored in policy files.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cavok.errors import UnsupportedEnvError
from cavok.networks import Network, build_dense_layers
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
from sepenv.pairwise_kernel import OUTPUT_BLOCK_SIZE, PAIR_FEATURE_COUNT, compute_pairwise_scores


def _count_intruder_rows(feature_count: int) -> int:
    """Return the number of intruder rows, or raise if no sector observation has `feature_count` features."""
    row_count, remainder = divmod(feature_count - OWNSHIP_SIZE, INTRUDER_SIZE)
    if remainder or row_count < 1:
        raise UnsupportedEnvError(
            f"This network needs sector observations of {OWNSHIP_SIZE} + {INTRUDER_SIZE} × intruders features, "
            f"not {feature_count}."
        )
    return row_count


def _split_observations(observations: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ownship `[n, 4]` and the intruders `[n, rows, 8]`."""
    return observations[:, :OWNSHIP_SIZE], observations[:, OWNSHIP_SIZE:].unflatten(1, (-1, INTRUDER_SIZE))


def _softsign(values: Tensor) -> Tensor:
    return values / (1 + values.abs())


class Pairwise(Network):
    """Encode each ownship-intruder pair with one shared MLP, sum the encodings, and apply a second MLP.

    The encoder's inputs are differences of the observation's columns, scaled to the few NM that decide separation, and
    only the order of the two route indices. A network that has to learn these differences trains far more slowly.

    Args:
        features: The size of an observation.
        scores: The number of outputs.
        encoder: The layer sizes of the pair encoder.
        hidden: The layer sizes after the sum.
        routes: If False, the encoder gets the predicted order at the crossing instead of the order of the route
            indices, which then have no effect.

    Raises:
        UnsupportedEnvError: If `features` is not the size of a sector observation.
    """

    def __init__(
        self,
        features: int,
        scores: int,
        encoder: Sequence[int] = (32, 32),
        hidden: Sequence[int] = (64,),
        routes: bool = True,
    ) -> None:
        super().__init__()
        self.routes = routes
        _count_intruder_rows(features)
        self.encoder = build_dense_layers(PAIR_FEATURE_COUNT, encoder)
        # The body also gets the ownship's features, except for its route.
        body_input_size = [PAIR_FEATURE_COUNT, *encoder][-1] + OWNSHIP_SIZE - 1
        self.body = build_dense_layers(body_input_size, hidden)
        self.head = nn.Linear([body_input_size, *hidden][-1], scores)

    def approximate_scores(self, observations: np.ndarray) -> np.ndarray | None:
        # The kernel repeats `embed`, which a subclass may have changed.
        if type(self) is not Pairwise or (len(self.encoder), len(self.body)) != (4, 2):
            return None
        parameters = [parameter.detach().numpy() for parameter in self.parameters()]
        if any(len(biases) % OUTPUT_BLOCK_SIZE for biases in parameters[1:-1:2]):
            return None
        return compute_pairwise_scores(observations, bool(self.routes), *parameters)

    def embed(self, observations: Tensor) -> Tensor:
        # With the feature axis first, each operation below runs over long contiguous rows.
        columns = observations.T.contiguous()
        ownship = columns[:OWNSHIP_SIZE]
        intruders = columns[OWNSHIP_SIZE:].unflatten(0, (-1, INTRUDER_SIZE)).transpose(0, 1)
        # Distances and speeds are in the observation's scaled units, and leads in units of 10 NM.
        ownship_distance = intruders[OWNSHIP_TO_CROSSING]
        intruder_distance = intruders[INTRUDER_TO_CROSSING]
        ownship_speed = ownship[SPEED] + SPEED_OFFSET_KT / SPEED_SCALE_KT
        intruder_speed = intruders[SPEED] + SPEED_OFFSET_KT / SPEED_SCALE_KT
        speed_advantage = ownship_speed - intruder_speed
        time_to_go = torch.minimum(ownship_distance / ownship_speed, intruder_distance / intruder_speed).clamp(min=0)
        lead = (intruder_distance - ownship_distance) * (ALONG_SCALE_NM / 10)
        predicted_lead = _softsign(lead + speed_advantage * time_to_go * (ALONG_SCALE_NM / 10))
        pair_features = torch.stack(
            [
                predicted_lead * 2,
                2 - predicted_lead.abs() * 3,
                _softsign(lead),
                _softsign(ownship_distance * 4),
                _softsign(intruder_distance * 4),
                1 / (0.4 + intruders[DISTANCE] * 3),
                (ownship_distance * intruder_distance == 0).to(lead.dtype),
                (intruders[ROUTE] - ownship[ROUTE] if self.routes else predicted_lead).sign() * 0.5,
                speed_advantage * 2,
                ownship[SPEED].expand_as(lead),
                intruders[ACCELERATION] * 0.5,
                intruders[TO_EXIT] * 0.5,
            ]
        )
        encodings = self.encoder(pair_features.flatten(1).T).unflatten(0, lead.shape)
        pooled = (encodings * intruders[PRESENT, ..., None]).sum(0)
        embedding: Tensor = self.body(torch.cat([pooled, ownship[[TO_EXIT, SPEED, ACCELERATION]].T], 1))
        return embedding


class D2MAVNC(Network):
    """Encode all intruder rows with one layer, concatenate the ownship's features, and apply an MLP.

    Args:
        features: The size of an observation.
        scores: The number of outputs.
        encoder: The size of the intruders' encoding.
        hidden: The layer sizes of the MLP.

    Raises:
        UnsupportedEnvError: If `features` is not the size of a sector observation.
    """

    def __init__(self, features: int, scores: int, encoder: int = 32, hidden: Sequence[int] = (256, 256)) -> None:
        super().__init__()
        self.encoder = build_dense_layers(_count_intruder_rows(features) * INTRUDER_SIZE, [encoder])
        self.body = build_dense_layers(OWNSHIP_SIZE + encoder, hidden)
        self.head = nn.Linear([OWNSHIP_SIZE + encoder, *hidden][-1], scores)

    def embed(self, observations: Tensor) -> Tensor:
        ownship, intruders = _split_observations(observations)
        embedding: Tensor = self.body(torch.cat([ownship, self.encoder(intruders.flatten(1))], 1))
        return embedding


class D2MAVA(Network):
    """Apply multiplicative attention from the encoded ownship over the encoded intruders, and then an MLP.

    Args:
        features: The size of an observation.
        scores: The number of outputs.
        encoder: The size of each aircraft's encoding.
        hidden: The layer sizes of the MLP.

    Raises:
        UnsupportedEnvError: If `features` is not the size of a sector observation.
    """

    def __init__(self, features: int, scores: int, encoder: int = 128, hidden: Sequence[int] = (256, 256)) -> None:
        super().__init__()
        _count_intruder_rows(features)
        self.own_encoder = build_dense_layers(OWNSHIP_SIZE, [encoder])
        self.intruder_encoder = build_dense_layers(INTRUDER_SIZE, [encoder])
        self.query = nn.Linear(encoder, encoder, bias=False)
        self.body = build_dense_layers(2 * encoder, hidden)
        self.head = nn.Linear([2 * encoder, *hidden][-1], scores)

    def embed(self, observations: Tensor) -> Tensor:
        ownship, intruders = _split_observations(observations)
        is_present = intruders[..., PRESENT]
        ownship_encoding = self.own_encoder(ownship)
        intruder_encodings = self.intruder_encoder(intruders)
        attention_logits = (intruder_encodings * self.query(ownship_encoding)[:, None]).sum(2)
        attention_weights = attention_logits.masked_fill(is_present == 0, -1e9).softmax(1) * is_present
        context = (attention_weights[..., None] * intruder_encodings).sum(1)
        embedding: Tensor = self.body(torch.cat([ownship_encoding, context], 1))
        return embedding
