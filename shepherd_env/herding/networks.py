"""The network of the built-in herding policy."""

import torch
from torch import Tensor, nn

from cavok.errors import CavokError
from cavok.networks import MAX_WIDTH, Network
from cavok.utils.validation import validate_int
from shepherd_env.herding import tables

_EMPTY_BLOCK_SCORE = -1e4


class GroupAttention(Network):
    """A perceptron with two hidden layers, which also receives the group that an attention layer selects.

    All groups share one encoder, so what it learns about one block of the observation applies to the others.

    Args:
        features: The size of an observation.
        scores: The number of action scores.
        width: The width of the hidden layers.
        group_width: The width of a group's encoding.

    Raises:
        CavokError: If the observations are not those of the herding environment.
    """

    def __init__(self, features: int, scores: int, width: int = 64, group_width: int = 24) -> None:
        super().__init__()
        if features != tables.FEATURE_COUNT:
            raise CavokError(
                f"The network group-attention needs the {tables.FEATURE_COUNT} features of herding, not {features}."
            )
        validate_int("width", width, 1, MAX_WIDTH)
        validate_int("group_width", group_width, 1, MAX_WIDTH)
        self.encoder = nn.Linear(tables.GROUP_WIDTH, group_width)
        self.attention = nn.Linear(group_width, 1, bias=False)
        self.input = nn.Linear(features + group_width + tables.GROUP_WIDTH, width)
        self.hidden = nn.Linear(width, width)
        self.head = nn.Linear(width, scores)

    def embed(self, observations: Tensor) -> Tensor:
        columns = observations[:, tables.GROUPS_START : tables.DIRECTIONS_START]
        # With the groups on the first axis, the softmax and the sums vectorize over the batch.
        groups = columns.unflatten(1, (tables.OBSERVED_GROUP_COUNT, tables.GROUP_WIDTH)).transpose(0, 1).contiguous()
        encodings = self.encoder(groups).relu()
        scores = 4 * self.attention(encodings).squeeze(2) + _EMPTY_BLOCK_SCORE * (groups[..., tables.GROUP_SIZE] <= 0)
        weights = scores.softmax(0).unsqueeze(2)
        inputs = torch.cat([observations, (weights * encodings).sum(0), (weights * groups).sum(0)], 1)
        embeddings: Tensor = self.hidden(self.input(inputs).relu_()).relu_()
        return embeddings
