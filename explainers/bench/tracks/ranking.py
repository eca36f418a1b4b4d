"""The tracks of the critical step and of the agent that mattered. Both rank candidates by their loss in a branch."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cavok.errors import CavokError
from cavok.policy.action_change import measure_action_changes
from cavok.policy.base import Policy
from cavok.utils.statistics import FRACTION
from explainers.bench.instrumentation import call_explainer, summarize_costs
from explainers.bench.metrics import compute_top_weights
from explainers.bench.protocol import Teams, Trajectories, validate_output
from explainers.bench.rows import Measurement
from explainers.bench.tracks.branches import list_alternative_actions, measure_losses, run_branches
from explainers.bench.tracks.policy_views import select_actions
from explainers.bench.tracks.sampling import interleave_by_class
from explainers.bench.tracks.states import MIN_SAMPLE_SIZE, StateSample, require_sample_size

type Ranker = Callable[[Policy, Any], Any]

STEP_COUNT = 6
MAX_AGENT_COUNT = 4
_TESTED_STEP_COUNT = 14
_MAX_TESTED_AGENT_COUNT = 8
_MAX_RELATIVE_LOSS = 0.5
"""The loss of every other candidate is at most this fraction of the largest, so that the answer is clear."""
_MIN_LOSS = 1e-6
"""A smaller loss may be a rounding error."""


@dataclass(frozen=True)
class RankingTask:
    """Sets of steps or of agents, of which one matters most.

    Attributes:
        policy: The policy to explain.
        inputs: The `n` sets.
        episodes: The episode of each, `[n]`.
        losses: How much the return falls if the actions of each step or agent are replaced, `[n, candidates]`.
    """

    policy: Policy
    inputs: Trajectories | Teams
    episodes: np.ndarray
    losses: np.ndarray

    def score(self, ranker: Ranker, seed: int) -> dict[str, Measurement]:
        """Compute the metrics of a ranker.

        Args:
            ranker: The function to score.
            seed: The seed that it receives.

        Returns:
            The measurements, by metric name.

        Raises:
            CavokError: If the ranker modifies its inputs or returns invalid scores.
        """
        inputs = replace(self.inputs, seed=seed)
        # This call comes first, so that imports and compilation are not counted in the measured call's time.
        first_rows: dict[str, Any] = {name: array[:MIN_SAMPLE_SIZE] for name, array in self._get_arrays().items()}
        call_explainer(ranker, self.policy, replace(inputs, **first_rows))
        output, cost = call_explainer(ranker, self.policy, inputs)
        scores = validate_output(
            output, self.losses.shape, "n, agents" if isinstance(self.inputs, Teams) else "n, steps"
        )
        if not np.isfinite(scores).all():
            raise CavokError("The explainer returned scores that are NaN or infinite.")
        return self._measure_ranking(scores) | summarize_costs([cost], len(scores))

    def score_truth(self) -> dict[str, Measurement]:
        """Compute the metrics of the losses themselves."""
        return self._measure_ranking(self.losses)

    def _get_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of `inputs` that have one row for each set."""
        values = {field.name: getattr(self.inputs, field.name) for field in fields(self.inputs)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray) and name != "background"}

    def _measure_ranking(self, scores: np.ndarray) -> dict[str, Measurement]:
        is_answer = self.losses == self.losses.max(1, keepdims=True)
        orders = np.sign(scores[is_answer][:, None] - scores)[~is_answer].reshape(len(scores), -1)
        values = {"top_accuracy": compute_top_weights(scores)[is_answer], "pair_accuracy": (1 + orders.mean(1)) / 2}
        return {name: Measurement.from_episodes(value, self.episodes, FRACTION) for name, value in values.items()}

    def get_export_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of the exported table, each with one row for each set."""
        return {"episode": self.episodes, **self._get_arrays(), "losses": self.losses}

    def get_export_metadata(self) -> dict[str, Any]:
        """Return the JSON-compatible metadata of the exported table."""
        return {"features": self.inputs.features.to_list(), "baseline": self.inputs.background.mean(0).tolist()}


def _find_distractors(losses: np.ndarray) -> np.ndarray:
    """Return the indices of the candidates that clearly matter less than the one with the largest loss."""
    return np.flatnonzero((losses <= _MAX_RELATIVE_LOSS * losses.max()) & (losses.max() > _MIN_LOSS))


def _measure_mean_losses(
    states: StateSample,
    rows: np.ndarray,
    actions: np.ndarray,
    is_tested: np.ndarray,
    horizon_steps: int,
    hold_steps: int,
) -> np.ndarray:
    """Return `[rows]`: the mean loss if each row's agent takes those `actions` that `is_tested` `[rows, actions]`."""
    row_indices, action_indices = np.nonzero(is_tested)
    state_indices = states.state_indices[rows[row_indices]]
    agent_ids = states.state_agent_ids[state_indices, states.slots[rows[row_indices]]]
    losses = measure_losses(states, state_indices, horizon_steps, agent_ids, actions[action_indices], hold_steps)
    means: np.ndarray = np.bincount(row_indices, losses, len(rows)) / np.maximum(is_tested.sum(1), 1)
    return means


def _sample_trajectories(states: StateSample, count: int) -> list[np.ndarray]:
    """Return the rows of evenly spaced steps of up to `count` agents, which are spread over the episodes."""
    agent_ids = states.state_agent_ids[states.state_indices, states.slots]
    keys = states.episodes * len(states.env.possible_agents) + agent_ids
    order = np.argsort(keys, kind="stable")
    trajectories = [
        rows for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) >= STEP_COUNT
    ]
    episodes = states.episodes[[rows[0] for rows in trajectories]]
    indices = interleave_by_class(states.rng.permutation(len(trajectories)), episodes)[:count]
    return [
        rows[np.unique(np.linspace(0, len(rows) - 1, _TESTED_STEP_COUNT).round().astype(np.int64))]
        for rows in (trajectories[index] for index in indices)
    ]


def _select_steps(losses: list[np.ndarray], rng: np.random.Generator) -> dict[int, np.ndarray]:
    """Select the critical step and distractors, so that the critical step is equally often at each position.

    Returns:
        By the index in `losses` of each retained trajectory, `STEP_COUNT` ascending indices of its steps.
    """
    options = []
    for index, step_losses in enumerate(losses):
        distractors = _find_distractors(step_losses)
        earlier, later = np.split(distractors, [np.searchsorted(distractors, step_losses.argmax())])
        positions = range(max(STEP_COUNT - 1 - len(later), 0), min(len(earlier), STEP_COUNT - 1) + 1)
        if positions:
            options.append((positions, index, earlier, later))
    selections: list[list[tuple[int, np.ndarray]]] = [[] for _ in range(STEP_COUNT)]
    for positions, index, earlier, later in sorted(options, key=lambda option: len(option[0])):
        position = min(positions, key=lambda position: len(selections[position]))
        before = rng.choice(earlier, position, replace=False)
        after = rng.choice(later, STEP_COUNT - 1 - position, replace=False)
        selections[position].append((index, np.sort([*before, losses[index].argmax(), *after])))
    # If one position is nearly impossible, the others keep half of their share.
    quota = max(min(map(len, selections)), len(options) // (2 * STEP_COUNT))
    return dict(
        sorted((item for items in selections for item in items[len(items) - quota :]), key=lambda item: item[0])
    )


def build_step_task(
    states: StateSample, policy: Policy, count: int, horizon_steps: int, hold_steps: int
) -> RankingTask:
    """Find the critical step of some agents: the one from which other actions lower the return most.

    Args:
        states: The episodes.
        policy: The policy to explain, with one discrete control.
        count: The number of agents to test.
        horizon_steps: The number of steps over which rewards are summed.
        hold_steps: The number of steps for which another action is taken.

    Returns:
        The task.

    Raises:
        NotApplicable: If too few agents have a critical step.
    """
    trajectories = _sample_trajectories(states, count)
    require_sample_size(len(trajectories), f"agents that act for at least {STEP_COUNT} sampled steps")
    rows = np.concatenate(trajectories)
    alternatives = list_alternative_actions(states.env)
    is_tested = measure_action_changes(states.env, states.actions[rows, None], alternatives) > 1
    row_losses = _measure_mean_losses(states, rows, alternatives, is_tested, horizon_steps, hold_steps)
    losses = np.split(row_losses, np.cumsum([len(item) for item in trajectories])[:-1])
    selections = _select_steps(losses, states.rng)
    require_sample_size(len(selections), "agents with one step that clearly matters most")
    rows = np.array([trajectories[index][steps] for index, steps in selections.items()])
    inputs = Trajectories(
        observations=states.observations[rows],
        actions=select_actions(policy, states.observations[rows.ravel()]).reshape(rows.shape),
        step_indices=states.state_steps[states.state_indices[rows]],
        features=states.env.features,
        background=states.background,
    )
    selected_losses = np.array([losses[index][steps] for index, steps in selections.items()])
    return RankingTask(policy, inputs, states.episodes[rows[:, 0]], selected_losses)


def _record_teams(states: StateSample, policy: Policy, state_indices: np.ndarray, horizon_steps: int) -> Teams:
    """Record the agents that are active in some states. The axis of agents has one entry for each slot."""
    agent_ids = states.state_agent_ids[state_indices]
    shape = (*agent_ids.shape, horizon_steps)
    observations = np.zeros((*shape, len(states.env.features)), np.float32)
    rewards = np.zeros(shape)
    active = np.zeros(shape, np.bool_)
    for branches, index, step, _, step_rewards in run_branches(states, state_indices, horizon_steps):
        is_member = step.active & (step.agent_ids == agent_ids[branches])
        observations[branches, :, index] = step.observations * is_member[..., None]
        rewards[branches, :, index] = step_rewards * is_member
        active[branches, :, index] = is_member
    actions = np.zeros(shape, np.int64)
    actions[active] = select_actions(policy, observations[active])
    return Teams(observations, actions, rewards, active, states.env.features, states.background)


def _list_idle_actions(states: StateSample) -> np.ndarray:
    """Return the action that changes nothing if the environment has one, and otherwise the alternative actions."""
    create_model = type(states.env).entity_model
    neutral_action = None if create_model is None else create_model(states.restore(0)).neutral_action
    return list_alternative_actions(states.env) if neutral_action is None else np.array([neutral_action])


def build_agent_task(states: StateSample, policy: Policy, count: int, horizon_steps: int) -> RankingTask:
    """Find the agent that matters in some parts of episodes: the one whose replacement lowers the return most.

    Args:
        states: The episodes.
        policy: The policy to explain, with one discrete control.
        count: The number of parts to test.
        horizon_steps: The number of steps of each part.

    Returns:
        The task.

    Raises:
        NotApplicable: If too few parts have such an agent.
    """
    agent_counts = (states.state_agent_ids >= 0).sum(1)
    team_size = int(np.clip(np.median(agent_counts), 2, MAX_AGENT_COUNT))
    state_indices = states.rng.permutation(np.flatnonzero(agent_counts >= team_size))
    state_indices = interleave_by_class(state_indices, states.state_episodes)[:count]
    require_sample_size(len(state_indices), "sampled states with several agents")
    teams = _record_teams(states, policy, state_indices, horizon_steps)

    # The agents that least often take the most frequent action are tested, so that being active earns little.
    is_unusual = teams.active & (teams.actions != np.bincount(teams.actions[teams.active]).argmax())
    priorities = is_unusual.sum(2) + states.rng.random(is_unusual.shape[:2])
    rows_by_team = []
    for state_index, slot_priorities in zip(state_indices, priorities, strict=True):
        rows = np.flatnonzero(states.state_indices == state_index)
        rows_by_team.append(rows[np.argsort(-slot_priorities[states.slots[rows]])[:_MAX_TESTED_AGENT_COUNT]])
    rows = np.concatenate(rows_by_team)
    idle_actions = _list_idle_actions(states)
    is_tested = np.ones((len(rows), len(idle_actions)), np.bool_)
    row_losses = _measure_mean_losses(states, rows, idle_actions, is_tested, horizon_steps, horizon_steps)

    team_indices: list[int] = []
    members: list[np.ndarray] = []
    offsets = np.cumsum([0, *map(len, rows_by_team)])
    for team_index, losses in enumerate(np.split(row_losses, offsets[1:-1])):
        distractors = states.rng.permutation(_find_distractors(losses)[: team_size - 1])
        if len(distractors) == team_size - 1:
            # The position of the answer cycles, and the teams are shuffled below.
            members.append(offsets[team_index] + np.insert(distractors, len(members) % team_size, losses.argmax()))
            team_indices.append(team_index)
    require_sample_size(len(members), "sampled states in which one agent clearly matters most")
    order = states.rng.permutation(len(members))
    member_indices = np.array(members)[order]
    cells = (np.array(team_indices)[order, None], states.slots[rows[member_indices]])
    arrays = {name: getattr(teams, name)[cells] for name in ("observations", "actions", "rewards", "active")}
    episodes = states.episodes[rows[member_indices[:, 0]]]
    return RankingTask(policy, replace(teams, **arrays), episodes, row_losses[member_indices])
