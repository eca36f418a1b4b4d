"""`ArrayReplay` behind RLlib's replay buffer interface, for DQN and SAC with one agent or many.

RLlib's own multi-agent buffers fail on agents that enter late, and count their capacity in environment steps
although they store agent steps. Select these classes by their dotted path in `replay_buffer_config["type"]`.
"""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list, replay_buffers
from ray.rllib.utils.metrics import NUM_MODULE_STEPS_STORED
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from cavok.errors import CavokError, FileFormatError, UnknownNameError
from cavok.utils import plugins
from cavok.utils.validation import validate_int
from rllib_configs.replay.array_buffer import NO_NEXT_INDEX, ArrayReplay, SampledBatch, Transitions
from rllib_configs.replay.legacy_state import migrate_buffer_state
from rllib_configs.runtime.ray_internals import add_state_entry

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm import Algorithm
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

_STATE_VERSION = 2
_ALGORITHM_STATE_KEY = "local_replay_buffer"
_IGNORED_RLLIB_OPTIONS = ("batch_size_B", "batch_length_T", "metrics_num_episodes_for_smoothing")


class PrioritizedEpisodeReplayBuffer(replay_buffers.PrioritizedEpisodeReplayBuffer):
    """A buffer for each policy, sampled in proportion to `(priority factor * |TD error|) ** alpha`.

    A subclass may override `priority_factors`. The class inherits from RLlib's buffer only because RLlib reports
    TD errors to no other class.

    Args:
        capacity: The maximum number of transitions for each policy.
        alpha: The exponent of the priorities, from 0 to 1.
        beta: The exponent of the importance weights, from 0 to 1.
        **rllib_options: The options that RLlib passes to every buffer, which are ignored.

    Raises:
        CavokError: If an option is unknown or out of range.
    """

    def __init__(
        self, capacity: float = 50_000, *, alpha: float = 0.6, beta: float = 0.4, **rllib_options: Any
    ) -> None:
        unknown_keys = [key for key in rllib_options if key not in _IGNORED_RLLIB_OPTIONS]
        if unknown_keys:
            valid_keys = ["type", "capacity", "alpha", "beta"]
            raise UnknownNameError("key of replay_buffer_config:", unknown_keys[0], valid_keys)
        for name, value in (("alpha", alpha), ("beta", beta)):
            if not isinstance(value, int | float) or not 0 <= value <= 1:
                raise CavokError(f"The replay buffer's {name} must be a number from 0 to 1, not {value!r}.")
        if isinstance(capacity, float) and capacity.is_integer():
            capacity = int(capacity)
        self.capacity = validate_int("The replay buffer's capacity", capacity, 1)
        self.alpha = alpha
        self.beta = beta
        self.replays: dict[str, ArrayReplay] = {}
        """The buffers by module id."""
        self.metrics = MetricsLogger(root=False)
        # RLlib seeds NumPy's global generator from `config.seed`, and passes no seed to a buffer.
        self._rng = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002
        self._agent_ids_by_module: dict[str, np.ndarray] = {}
        self._last_index_by_episode: dict[str, int] = {}
        self._sampled_rows_by_module: dict[str, np.ndarray] = {}

    def priority_factors(self, observations: np.ndarray, module_id: str) -> Any:
        """Return the factors that scale transitions' priorities, at insertion and at every update.

        Args:
            observations: `[n, ...]`, the transitions' observations.
            module_id: The policy that they belong to.

        Returns:
            A positive number, or `[n]` of them.
        """
        return 1.0

    def refresh_factors(self) -> None:
        """Call `priority_factors` again for all stored transitions. Call this when its results have changed."""
        for module_id, replay in self.replays.items():
            replay.set_priority_scales(self.priority_factors(replay.transitions.observations[: len(replay)], module_id))

    def add_transitions(self, transitions: Transitions, module_id: str) -> np.ndarray:
        """Store transitions that are already in arrays.

        Args:
            transitions: The transitions.
            module_id: The policy that they belong to.

        Returns:
            Their rows in `replays[module_id]`.
        """
        if module_id not in self.replays:
            seed = int(self._rng.integers(2**62))
            self.replays[module_id] = ArrayReplay(transitions, self.capacity, self.alpha, seed)
        return self.replays[module_id].add(transitions, self.priority_factors(transitions.observations, module_id))

    def add(self, episodes: Any) -> None:
        """Store the transitions of episodes.

        Args:
            episodes: One single-agent or multi-agent episode, or a list. Each may be a chunk of a longer episode.
        """
        for chunk in _iterate_agent_chunks(episodes):
            module_id = chunk.module_id or DEFAULT_MODULE_ID
            rows = self.add_transitions(_convert_to_transitions(chunk), module_id)
            replay = self.replays[module_id]
            if module_id not in self._agent_ids_by_module:
                self._agent_ids_by_module[module_id] = np.empty(self.capacity, object)
            for row in rows:
                self._agent_ids_by_module[module_id][row] = chunk.agent_id
            previous_index = self._last_index_by_episode.pop(chunk.id_, None)
            if previous_index is not None:
                replay.link_transitions(previous_index, replay.added_count - len(chunk))
            if not chunk.is_done:
                self._last_index_by_episode[chunk.id_] = replay.added_count - 1

    def sample(
        self,
        num_items: int,
        *,
        n_step: int | tuple[int, int] | None = 1,
        gamma: float = 0.99,
        beta: float | None = None,
        batch_length_T: int | None = None,
        **_: Any,
    ) -> list[SingleAgentEpisode]:
        """Sample a minibatch for each policy.

        Args:
            num_items: The number of samples for each policy.
            n_step: The maximum number of transitions that a sample spans, or a range from which to sample it.
            gamma: The discount factor.
            beta: The exponent of the importance weights, or None for the buffer's own.
            batch_length_T: The sequence length for recurrent models. It must be 0 or None.
            **_: RLlib's other options, which are ignored.

        Returns:
            An episode of one step for each sample.

        Raises:
            CavokError: If sequences are requested.
        """
        if batch_length_T:
            raise CavokError("This replay buffer samples transitions, not sequences, so it cannot train an LSTM.")
        step_count = int(self._rng.integers(*n_step)) if isinstance(n_step, tuple | list) else n_step or 1
        episodes: list[SingleAgentEpisode] = []
        for module_id, replay in self.replays.items():
            batch = replay.sample(num_items, self.beta if beta is None else beta, step_count, gamma)
            self._sampled_rows_by_module[module_id] = batch.first_indices
            episodes += self._convert_to_episodes(module_id, batch)
        return episodes

    def update_priorities(self, priorities: np.ndarray, module_id: str | None = None) -> None:
        """Store the TD errors of the last minibatch.

        Args:
            priorities: `[num_items]`, the TD errors in the order of the samples.
            module_id: The policy, or None for RLlib's default one.
        """
        module_id = module_id or DEFAULT_MODULE_ID
        self.replays[module_id].set_errors(self._sampled_rows_by_module.pop(module_id), priorities)

    def get_num_timesteps(self, module_id: str | None = None) -> int:
        """Return the number of stored transitions of the policy `module_id`, or of all policies if it is None."""
        return sum(len(replay) for name, replay in self.replays.items() if module_id in (None, name))

    def get_added_timesteps(self, module_id: str | None = None) -> int:
        """Return the number of transitions ever added for the policy `module_id`, or for all if it is None."""
        return sum(replay.added_count for name, replay in self.replays.items() if module_id in (None, name))

    def get_metrics(self) -> dict[str, Any]:
        """Return the number of stored transitions of each policy, as RLlib's metrics."""
        for module_id, replay in self.replays.items():
            self.metrics.log_value((NUM_MODULE_STEPS_STORED, module_id), len(replay), window=1)
        return dict(self.metrics.reduce())

    def get_state(self) -> dict[str, Any]:
        """Return a copy of the contents, as dicts of arrays and numbers."""
        state = {
            "version": _STATE_VERSION,
            "replays": {module_id: replay.get_state() for module_id, replay in self.replays.items()},
            "rng_state": self._rng.bit_generator.state,
            "agent_ids": self._agent_ids_by_module,
            "last_indices": self._last_index_by_episode,
        }
        return copy.deepcopy(state)

    def set_state(self, state: dict[str, Any]) -> None:
        """Replace the contents.

        Args:
            state: The result of `get_state`, of this or an earlier release. Keys that a subclass's `get_state`
                added become attributes.

        Raises:
            FileFormatError: If a later release wrote `state`.
            CavokError: If the saved buffer has another capacity.
        """
        if "version" not in state:
            state = migrate_buffer_state(state)
        state = copy.deepcopy(state)
        version = state.pop("version")
        if version > _STATE_VERSION:
            raise FileFormatError(f"The saved replay buffer has version {version}. Upgrade cavok to read it.")
        replays = {module_id: ArrayReplay.from_state(saved) for module_id, saved in state.pop("replays").items()}
        other_capacities = {replay.capacity for replay in replays.values()} - {self.capacity}
        if other_capacities:
            raise CavokError(
                f"The saved replay buffer has a capacity of {other_capacities.pop():,}, not {self.capacity:,}."
            )
        self.replays = replays
        self._rng.bit_generator.state = state.pop("rng_state")
        self._agent_ids_by_module = state.pop("agent_ids")
        self._last_index_by_episode = state.pop("last_indices")
        self.__dict__.update(state)

    def _convert_to_episodes(self, module_id: str, batch: SampledBatch) -> Iterator[SingleAgentEpisode]:
        transitions = self.replays[module_id].transitions
        observations = transitions.observations[batch.first_indices]
        actions = transitions.actions[batch.first_indices]
        next_observations = transitions.next_observations[batch.last_indices]
        for item, agent_id in enumerate(self._agent_ids_by_module[module_id][batch.first_indices]):
            # RLlib groups a batch by episode id. With duplicate ids, the TD errors would return in another order.
            episode_id = f"{module_id}-{item:09}"
            yield SingleAgentEpisode(
                episode_id,
                agent_id=agent_id,
                module_id=None if agent_id is None else module_id,
                multi_agent_episode_id=None if agent_id is None else episode_id,
                observations=[observations[item], next_observations[item]],
                actions=[actions[item]],
                rewards=[batch.rewards[item]],
                terminated=bool(transitions.terminated[batch.last_indices[item]]),
                extra_model_outputs={"weights": [batch.weights[item]], "n_step": [batch.step_counts[item]]},
                len_lookback_buffer=0,
            )


class EpisodeReplayBuffer(PrioritizedEpisodeReplayBuffer):
    """A buffer that samples uniformly.

    Args:
        capacity: The maximum number of transitions for each policy.
        **options: As for `PrioritizedEpisodeReplayBuffer`. `alpha` is always 0.
    """

    def __init__(self, capacity: float = 50_000, **options: Any) -> None:
        super().__init__(capacity, **options | {"alpha": 0.0})


def resolve_buffer_type(buffer_type: Any) -> Any:
    """Replace the type of one of RLlib's episode buffers with its counterpart in this module.

    Args:
        buffer_type: The value of `replay_buffer_config["type"]`: a name, a dotted path or a class.

    Returns:
        The counterpart's dotted path. Any other class is returned as its name, and any other value unchanged.
    """
    if isinstance(buffer_type, type):
        # RLlib converts a recipe's dotted path to a class, which it then cannot instantiate.
        is_rllib_class = buffer_type.__module__.startswith("ray.")
        buffer_type = buffer_type.__name__ if is_rllib_class else f"{buffer_type.__module__}.{buffer_type.__name__}"
    name = str(buffer_type).removeprefix("MultiAgent")
    return f"{__name__}.{name}" if name in ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer") else buffer_type


def create_buffer(config: "AlgorithmConfig") -> Any:
    """Create the buffer that a config describes.

    Args:
        config: A config with a `replay_buffer_config`.

    Returns:
        An empty buffer.

    Raises:
        CavokError: If the buffer's type or options are invalid.
    """
    options = dict(config.replay_buffer_config)
    buffer_type = resolve_buffer_type(options.pop("type", None))
    if not isinstance(buffer_type, str) or "." not in buffer_type:
        raise CavokError(
            "The replay buffer's type must be PrioritizedEpisodeReplayBuffer, EpisodeReplayBuffer "
            f"or the dotted name of a class, not {buffer_type!r}."
        )
    return plugins.import_object(buffer_type)(**options)


def check_buffer_config(config: "AlgorithmConfig") -> None:
    """Check the `replay_buffer_config` of DQN or SAC before the algorithm is built.

    Args:
        config: The config of any algorithm. Only those that train online with transitions are checked.

    Raises:
        CavokError: If the buffer's type or options are invalid, or if it cannot train the configured model.
    """
    if not hasattr(config, "n_step") or config.is_offline:
        return
    buffer_type = resolve_buffer_type(config.replay_buffer_config.get("type"))
    if isinstance(buffer_type, str) and "." in buffer_type and not buffer_type.startswith("rllib_configs."):
        plugins.import_object(buffer_type)
        return
    create_buffer(config)
    if config.model_config.get("use_lstm"):
        raise CavokError("use_lstm needs a replay buffer that samples sequences, and this one samples transitions.")


def include_buffer_in_checkpoints(algorithm: "Algorithm") -> None:
    """Add the replay buffer to an algorithm's state. RLlib's new API stack ignores `store_buffer_in_checkpoints`.

    Args:
        algorithm: An algorithm with a `local_replay_buffer`.
    """
    add_state_entry(
        algorithm,
        _ALGORITHM_STATE_KEY,
        lambda: algorithm.local_replay_buffer.get_state(),
        lambda state: algorithm.local_replay_buffer.set_state(state),
    )


def _iterate_agent_chunks(episodes: Any) -> Iterator[SingleAgentEpisode]:
    for episode in force_list(episodes):
        chunks = episode.agent_episodes.values() if hasattr(episode, "agent_episodes") else [episode]
        yield from (chunk for chunk in chunks if len(chunk))


def _convert_to_transitions(chunk: SingleAgentEpisode) -> Transitions:
    observations = np.asarray(chunk.get_observations())
    actions = np.asarray(chunk.get_actions())
    if observations.dtype == object or actions.dtype == object:
        raise CavokError("This replay buffer stores arrays. Flatten Dict and Tuple spaces first.")
    is_last = np.arange(len(chunk)) == len(chunk) - 1
    return Transitions(
        observations[:-1],
        actions,
        np.asarray(chunk.get_rewards(), np.float64),
        observations[1:],
        is_last & chunk.is_terminated,
        np.where(is_last, NO_NEXT_INDEX, np.arange(1, len(chunk) + 1)),
    )
