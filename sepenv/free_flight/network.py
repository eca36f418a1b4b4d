"""The network for free flight's default observation and discrete actions.

The names of constructor parameters and of submodules are stored in policy files.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cavok.errors import UnsupportedEnvError
from cavok.networks import MAX_WIDTH, Network, build_dense_layers
from cavok.utils.validation import validate_int
from sepenv.free_flight.dynamics.observation import (
    CANDIDATE_SIZE,
    FIRST_INTRUDER_COLUMN,
    INTRUDER_SIZE,
    OWNSHIP_SIZE,
    PRESENT,
    ROUTE_TURN,
)
from sepenv.free_flight.tables import CANDIDATE_COUNT, CANDIDATE_OFFSETS_DEG, HOLD_CANDIDATE

_SCORE_COUNT = 2 * CANDIDATE_COUNT
_CONTEXT_CANDIDATE_COUNT = HOLD_CANDIDATE + 1
"""The context gets the quantities of the route and of the present heading."""
_PRIOR_DEG = 10.0
"""An offset from the route of this angle has a prior score of -1. The prior grows as the square root of the angle."""
_HOLD_PRIOR = -1.0
_HOLD_PRIOR_PER_TURN = -0.75
"""What holding the heading loses for each unit of the column `ROUTE_TURN`, before `_SCORER_GAIN`."""
# The gains make the shared scorer learn faster than the weights of single actions, whose gradients are mostly noise.
_SCORER_GAIN = 2.0
_HEAD_GAIN = 0.1


class _ResidualHead(nn.Linear):
    """A linear layer that adds its output to its last inputs, which are the candidates' scores.

    A fixed prior makes an untrained policy prefer small deviations from the route, at full speed.
    """

    def __init__(self, in_features: int) -> None:
        super().__init__(in_features, _SCORE_COUNT)
        prior = -np.sqrt(np.abs(CANDIDATE_OFFSETS_DEG) / _PRIOR_DEG)
        prior[HOLD_CANDIDATE] = _HOLD_PRIOR
        self.prior = nn.Buffer(torch.tensor([*prior, *(prior - 1)], dtype=torch.float32))

    def forward(self, embeddings: Tensor) -> Tensor:
        return _HEAD_GAIN * super().forward(embeddings) + _SCORER_GAIN * embeddings[:, -_SCORE_COUNT:] + self.prior


class CandidateScorer(Network):
    """Score every candidate heading with one shared layer, given a context of the ownship and its intruders.

    What is learned about one candidate, such as that a small miss distance is bad, then applies to all of them.

    Args:
        features: The size of an observation.
        scores: The number of outputs.
        encoder: The layer sizes of the encoder of each intruder. The encodings are summed.
        hidden: The layer sizes of the context.
        scorer: The size of each candidate's hidden layer.

    Raises:
        UnsupportedEnvError: If the sizes are not those of free flight's default observation and discrete actions.
    """

    def __init__(
        self,
        features: int,
        scores: int,
        encoder: Sequence[int] = (32, 32),
        hidden: Sequence[int] = (64, 64),
        scorer: int = 16,
    ) -> None:
        super().__init__()
        row_count, remainder = divmod(features - FIRST_INTRUDER_COLUMN, INTRUDER_SIZE)
        if remainder or row_count < 1 or scores != _SCORE_COUNT:
            raise UnsupportedEnvError(
                "This network needs free flight with observation='default' and action_type='discrete', not "
                f"{features} features and {scores} scores."
            )
        validate_int("scorer", scorer, 1, MAX_WIDTH)
        self.encoder = build_dense_layers(INTRUDER_SIZE, encoder)
        input_size = OWNSHIP_SIZE + CANDIDATE_SIZE * _CONTEXT_CANDIDATE_COUNT + [INTRUDER_SIZE, *encoder][-1]
        self.body = build_dense_layers(input_size, hidden)
        context_size = [input_size, *hidden][-1]
        self.candidate_input = nn.Linear(CANDIDATE_SIZE, scorer, bias=False)
        self.context_input = nn.Linear(context_size, scorer)
        self.candidate_bias = nn.Parameter(torch.zeros(scorer, CANDIDATE_COUNT, 1))
        self.candidate_output = nn.Linear(scorer, 2, bias=False)
        is_hold = torch.arange(_SCORE_COUNT)[:, None] % CANDIDATE_COUNT == HOLD_CANDIDATE
        self.hold_weights = nn.Buffer(is_hold * _HOLD_PRIOR_PER_TURN)
        self.head = _ResidualHead(context_size + _SCORE_COUNT)

    def embed(self, observations: Tensor) -> Tensor:
        # With the batch axis last, each operation on the candidates runs over long contiguous rows.
        candidates = (
            observations[:, OWNSHIP_SIZE:FIRST_INTRUDER_COLUMN].T.unflatten(0, (CANDIDATE_SIZE, -1)).contiguous()
        )
        intruders = observations[:, FIRST_INTRUDER_COLUMN:].unflatten(1, (-1, INTRUDER_SIZE))
        pooled = (self.encoder(intruders.contiguous()) * intruders[..., PRESENT, None]).sum(1)
        present_course = candidates[:, :_CONTEXT_CANDIDATE_COUNT].flatten(0, 1).T
        context = self.body(torch.cat([observations[:, :OWNSHIP_SIZE], present_course, pooled], 1))
        hidden = (self.candidate_input.weight @ candidates.flatten(1)).unflatten(1, (CANDIDATE_COUNT, -1))
        hidden = (hidden + self.context_input(context).T.contiguous()[:, None]).add_(self.candidate_bias).relu_()
        scores = (self.candidate_output.weight @ hidden.flatten(1)).view(_SCORE_COUNT, len(observations))
        scores = scores + self.hold_weights * observations[:, ROUTE_TURN].abs()
        return torch.cat([context, scores.T], 1)
