"""Adapters between `BatchEnv` and the PettingZoo and Gymnasium APIs.

`parallel`, `aec`, `single_agent`, `fixed_agents` and `vector` present a batch through those APIs. `external` does the
reverse, and presents a Gymnasium or PettingZoo environment as a batch.
"""
