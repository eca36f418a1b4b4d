"""The tasks of each track: how they are sampled, their ground truth, and how an explainer is scored on them."""
