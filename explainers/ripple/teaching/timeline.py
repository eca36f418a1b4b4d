"""An episode that can be rewound to any earlier step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cavok.env.base import BatchEnv, Snapshot
from cavok.env.step import Step
from cavok.errors import CavokError, UnknownNameError

MAX_FRAMES = 30_000


@dataclass(frozen=True)
class Frame:
    """The state of an episode at one step.

    Attributes:
        snapshot: The environment's state.
        agent_slots: The slot of each active agent, by name. The arrays have a row for each agent, in this order.
        observations: Shape `(agents, features)`.
        cases: Shape `(agents, attributes)`.
        outcomes: The outcome of each agent that finished in the preceding step, by name.
        final_cases: The last case of each of those agents, of shape `(attributes,)`.
    """

    snapshot: Snapshot
    agent_slots: dict[str, int]
    observations: np.ndarray
    cases: np.ndarray
    outcomes: dict[str, str]
    final_cases: dict[str, np.ndarray]

    def get_row(self, agent: str) -> int:
        """Look up an agent.

        Args:
            agent: The name of an active agent.

        Returns:
            Its row in `observations` and `cases`.

        Raises:
            UnknownNameError: If the agent is not active.
        """
        if agent not in self.agent_slots:
            raise UnknownNameError("active agent", agent, self.agent_slots)
        return list(self.agent_slots).index(agent)

    def get_case(self, agent: str) -> np.ndarray:
        """Get an agent's case.

        Args:
            agent: The name of an active agent.

        Returns:
            Shape `(attributes,)`.
        """
        case: np.ndarray = self.cases[self.get_row(agent)]
        return case


class EpisodeTimeline:
    """The frames of the current episode, and a cursor into them.

    Args:
        env: A batch of one sub-environment that does not restart automatically.
        encode_cases: Converts observations to cases.

    Attributes:
        episode_index: The index of the current episode, or -1 before the first.
        step_index: The index of the current frame, which is the state of `env`.
        frames: A frame for each step so far, including those after `step_index`.
    """

    def __init__(self, env: BatchEnv, encode_cases: Callable[[np.ndarray], np.ndarray]) -> None:
        self.env = env
        self.episode_index = -1
        self.step_index = 0
        self.frames: list[Frame] = []
        self._encode_cases = encode_cases

    @property
    def current_frame(self) -> Frame:
        """The frame at `step_index`."""
        return self.frames[self.step_index]

    def collect_cases(self) -> np.ndarray:
        """Return the cases of all agents in all frames, of shape `(decisions, attributes)`."""
        return np.concatenate([frame.cases for frame in self.frames])

    def start_next_episode(self, seed: int) -> None:
        """Discard all frames, and reset the environment to the next episode.

        Args:
            seed: The seed of the sequence of episodes.
        """
        self.episode_index += 1
        self.frames = []
        self._append_frame(self.env.reset(seed, first=self.episode_index), {})

    def discard_later_frames(self) -> None:
        """Discard the frames after `step_index`."""
        del self.frames[self.step_index + 1 :]

    def step(self, agent_actions: np.ndarray) -> None:
        """Step the environment from the current frame, and replace any later frames with the new one.

        Args:
            agent_actions: Shape `(agents,)` or `(agents, controls)`, in the order of the current frame's agents.

        Raises:
            CavokError: If the timeline already has `MAX_FRAMES` frames.
        """
        self.discard_later_frames()
        if len(self.frames) >= MAX_FRAMES:
            raise CavokError(f"An episode is limited to {MAX_FRAMES:,} steps. Rewind, or start the next episode.")
        agent_slots = self.current_frame.agent_slots
        actions = np.zeros(self.env.action_shape, np.int64)
        actions[0, list(agent_slots.values())] = agent_actions
        self._append_frame(self.env.step(actions), agent_slots)

    def seek(self, step_index: int) -> None:
        """Restore the environment to a frame. Later frames remain until the next `step`.

        Args:
            step_index: An index into `frames`.
        """
        if step_index != self.step_index:
            self.env.restore(self.frames[step_index].snapshot)
            self.step_index = step_index

    def _append_frame(self, step: Step, previous_slots: dict[str, int]) -> None:
        slots = np.flatnonzero(step.active[0]).tolist()
        observations = step.observations[0, slots]
        agent_slots = {self.env.get_agent_name(0, slot): slot for slot in slots}
        done_slots = {agent: slot for agent, slot in previous_slots.items() if agent not in agent_slots}
        outcomes = {agent: self.env.outcome_names[step.outcomes[0, slot]] for agent, slot in done_slots.items()}
        final_cases = {
            agent: self._encode_cases(step.final_observations[0, [slot]])[0] for agent, slot in done_slots.items()
        }
        cases = self._encode_cases(observations)
        self.frames.append(Frame(self.env.snapshot(), agent_slots, observations, cases, outcomes, final_cases))
        self.step_index = len(self.frames) - 1
