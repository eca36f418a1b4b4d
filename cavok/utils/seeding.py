"""Derivation of seeds for training and fitting.

The `purpose` strings are hashed into seeds, so they are part of every seeded result. Rewording one silently changes
trained policies, trees or benchmark scores. These are in use and must never change:

| Purpose | Seeds |
|---|---|
| `"training"` | An RLlib algorithm's environments |
| `"check {n}"`, `"final"` | The budget callback's periodic evaluations, and its final model selection |
| `"report"` | The evaluation at the end of a training run |
| `"saliency"` | The decisions that the LEG callback explains |
| `"comparison"` | The test episodes of a transfer comparison |
| `"distilling"`, `"distilling {n}"`, `"choosing"` | A tree's first data set, DAgger round n, and model selection |
| `"assessment"`, `"trial"` | Fusion's evaluation of the senders, and its data collection |
| `"audit"`, `"shrinking"` | An audit's episodes, and the subsets with which it shrinks a counterexample |
| `"clone"`, `"teach"` | Ripple-down rules' training logs, and a teaching session |
| `"bench experience"`, `"bench fidelity"`, `"bench flights"` | A surrogate's training, test and closed-loop episodes |
| `"bench states"` | The episodes of the benchmark's other tracks, in `core-2` |
"""

import zlib

from cavok.utils.validation import validate_int


def derive_seed(seed: int, purpose: str) -> int:
    """Derive a seed whose episodes are disjoint from the evaluation episodes of every seed below 2**64.

    Args:
        seed: The user's seed, at least 0.
        purpose: What the derived seed is for. Different purposes give independent seeds.

    Returns:
        An integer of at least 2**64.

    Raises:
        CavokError: If `seed` is not a non-negative integer.
    """
    return validate_int("seed", seed, 0) + (1 + zlib.crc32(purpose.encode())) * 2**64
