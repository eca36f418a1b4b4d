"""The sector's entities, disturbances and safety predictions, for explainers."""
