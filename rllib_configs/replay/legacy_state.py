"""Migration of a replay buffer's state from version 1, which pickled `ArrayReplay` instances."""

from typing import Any

from rllib_configs.replay.array_buffer import build_replay_state


def migrate_buffer_state(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a buffer's state from version 1 to version 2.

    Args:
        state: The unpickled state, in which each `ArrayReplay` is an `InstanceRecord` with the old attributes.

    Returns:
        The state as `PrioritizedEpisodeReplayBuffer.get_state` returns it. Keys that a subclass added are retained.
    """
    remaining = dict(state)
    records = {module_id: vars(record) for module_id, record in remaining.pop("replays").items()}
    migrated = {
        "version": 2,
        "replays": {
            module_id: build_replay_state(record["added"], record["stored"], record["priorities"])
            for module_id, record in records.items()
        },
        "rng_state": remaining.pop("_generator").bit_generator.state,
        "agent_ids": remaining.pop("_agents"),
        "last_indices": remaining.pop("_unfinished"),
    }
    return remaining | migrated
