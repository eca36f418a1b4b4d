"""A callback that trains a DQN within a budget of episodes, and ends with the best policy that it evaluated."""

from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_EPISODES, NUM_EPISODES_LIFETIME

from cavok.errors import CavokError
from cavok.networks import NetworkPolicy
from cavok.policy.basic import FunctionPolicy
from cavok.utils.seeding import derive_seed
from cavok.utils.settings import Settings
from explainers.fusion.rollouts import SimulationCost, Trajectories, collect_trajectories
from rllib_configs.algorithms.dqn.compiled.layout import compile_score_function
from rllib_configs.callbacks.base import StatefulCallback
from rllib_configs.environment.configuration import require_task
from rllib_configs.export.policy import export_policy, resolve_module_id
from rllib_configs.modules.q_module import QModule
from rllib_configs.runtime.learners import run_on_learners


class BudgetOptions(Settings):
    """The options of `BudgetCallback`."""

    budget: int = Field(default=3000, ge=1)
    """The total number of episodes: those that training starts, and those that the callback runs."""
    checks: int = Field(default=10, ge=2, le=1000)
    """The number of evaluations without exploration, evenly spaced from the start of training to its end."""
    check_episodes: int = Field(default=30, ge=2, le=10_000)
    """The number of episodes in each evaluation."""
    finalists: int = Field(default=3, ge=0, le=100)
    """The number of best policies that are evaluated again at the end. With 0, the last policy is retained."""
    final_episodes: int = Field(default=100, ge=2, le=10_000)
    """The number of further episodes for each finalist."""
    anneal: bool = True
    """Whether the learning rate falls linearly to zero over the budget."""
    gamma: float = Field(default=0.997, gt=0, le=1)
    """The discount factor of the returns by which policies are compared."""
    module_id: str | None = None
    """The policy to evaluate, if there are several."""


class EvaluationRecord(NamedTuple):
    """One evaluation of the policy during training."""

    episodes: int
    """The number of episodes of the budget that were used before it."""
    policy: NetworkPolicy
    returns: np.ndarray
    """`[check_episodes]`, the discounted returns."""
    score: float
    """The mean of the environment's main metric."""


class BudgetCallback(StatefulCallback):
    """Evaluates a DQN's policy periodically, and loads the best one when the episode budget is used up.

    The performance of a small Q-network fluctuates during training, so its last policy is often not its best.
    The callback logs `episodes`, `checked_score` and `spent`. The last is the used fraction of the budget, and is 1
    once the best policy is loaded: stop on `explainers/<name>/spent: 1`.
    """

    name = "budget"
    options: Any = BudgetOptions()
    cost: SimulationCost
    """The episodes and steps of all simulation except training."""
    checks: list[EvaluationRecord]
    """The evaluations so far, in order."""

    def on_algorithm_init(self, *, algorithm: Algorithm, **_: Any) -> None:
        config = algorithm.config
        options = self.options
        if not isinstance(config, DQNConfig):
            raise CavokError(f"The {self.name} callback is for DQN.")
        if options.anneal and not isinstance(config.lr, int | float):
            raise CavokError(f"The {self.name} callback anneals lr. Set lr to one number, or set anneal: false.")
        self._module_id = resolve_module_id(config, options.module_id)
        self._task = require_task(config)
        self.checks = []
        self.cost = self.initialize_policy(algorithm)
        self._started_episode_count = 0
        self._is_finished = False
        if not isinstance(algorithm.get_module(self._module_id), QModule):
            raise CavokError(f"The {self.name} callback needs one of cavok's networks: set model_config.network.")
        reserved_episode_count = (
            self.cost.episodes + options.checks * options.check_episodes + options.finalists * options.final_episodes
        )
        self._training_budget = options.budget - reserved_episode_count
        if self._training_budget <= 0:
            raise CavokError(
                f"A budget of {options.budget:,} episodes leaves none to train on: "
                f"evaluation takes {reserved_episode_count:,}."
            )
        self._record_evaluation(algorithm)

    def initialize_policy(self, algorithm: Algorithm) -> SimulationCost:
        """Prepare the policy before its first evaluation. A subclass may override this.

        Args:
            algorithm: The new algorithm.

        Returns:
            The simulation that this used, which counts against the budget.
        """
        return SimulationCost()

    def process_evaluation(self, algorithm: Algorithm, trajectories: Trajectories) -> None:
        """Use the episodes of a periodic evaluation. A subclass may override this.

        Args:
            algorithm: The algorithm.
            trajectories: The evaluation's episodes.
        """

    def on_train_result(self, *, algorithm: Algorithm, result: dict[str, Any], **_: Any) -> None:
        config = algorithm.config
        runner_results = result[ENV_RUNNER_RESULTS]
        ongoing_episode_count = config.num_envs_per_env_runner * max(1, config.num_env_runners)
        self._started_episode_count = int(runner_results.get(NUM_EPISODES_LIFETIME, 0)) + ongoing_episode_count
        budget_fraction = self._started_episode_count / self._training_budget
        # An iteration cannot be interrupted, so training ends when two more like this one would use up the budget.
        is_last = self._started_episode_count + 2 * runner_results.get(NUM_EPISODES, 0) >= self._training_budget
        if not self._is_finished:
            if is_last or budget_fraction >= len(self.checks) / (self.options.checks - 1):
                self._record_evaluation(algorithm)
            if self.options.anneal:
                self._set_learning_rate(algorithm, config.lr * (0.0 if is_last else 1 - budget_fraction))
            if is_last:
                self._load_best_policy(algorithm)
                self._is_finished = True
        result.setdefault("explainers", {})[self.name] = {
            "episodes": self._count_used_episodes(),
            "spent": 1.0 if self._is_finished else budget_fraction,
            "checked_score": self.checks[-1].score,
        }

    def get_state(self) -> dict[str, Any]:
        """Return the evaluations and the counters, as values that JSON can represent."""
        records = []
        for record in self.checks:
            weights = torch.nn.utils.parameters_to_vector(record.policy.module.parameters())
            records.append([record.episodes, weights.tolist(), record.returns.tolist(), record.score])
        # These keys are stored in checkpoints.
        return {
            "checks": records,
            "cost": list(self.cost),
            "begun": self._started_episode_count,
            "is_over": self._is_finished,
        }

    def set_state(self, algorithm: Algorithm, state: dict[str, Any]) -> None:
        self.cost = SimulationCost(*state["cost"])
        self._started_episode_count = state["begun"]
        self._is_finished = state["is_over"]
        self.checks = []
        for episode_count, weights, returns, score in state["checks"]:
            policy = export_policy(algorithm, self._module_id)
            torch.nn.utils.vector_to_parameters(torch.tensor(weights), policy.module.parameters())
            self.checks.append(EvaluationRecord(episode_count, policy, np.array(returns), score))

    def _run_policy(
        self,
        algorithm: Algorithm,
        policy: NetworkPolicy,
        episode_count: int,
        seed_purpose: str,
        save_snapshots: bool = False,
    ) -> Trajectories:
        """Run `policy` without exploration, on episodes that depend on the run's seed and `seed_purpose`."""
        score_function = compile_score_function(policy.module)
        fastest_policy = FunctionPolicy(score_function, policy.action_sizes) if score_function else policy
        seed = derive_seed(algorithm.config.seed or 0, seed_purpose)
        return collect_trajectories(fastest_policy, self._task, episode_count, seed, self.options.gamma, save_snapshots)

    def _count_used_episodes(self) -> int:
        return self._started_episode_count + self.cost.episodes

    def _record_evaluation(self, algorithm: Algorithm) -> None:
        policy = export_policy(algorithm, self._module_id)
        trajectories = self._run_policy(algorithm, policy, self.options.check_episodes, f"check {len(self.checks)}")
        score = float(trajectories.metrics[self._task.env_class.score_name].mean())
        self.checks.append(EvaluationRecord(self._count_used_episodes(), policy, trajectories.episode_returns, score))
        self.cost = self.cost.add(trajectories.cost)
        self.process_evaluation(algorithm, trajectories)

    def _load_best_policy(self, algorithm: Algorithm) -> None:
        candidates = sorted(self.checks, key=lambda record: -record.returns.mean())[: self.options.finalists]
        if not candidates:
            return
        # If the last iteration overran, reduce the episodes per finalist to stay within `options.budget`.
        affordable_count = (self.options.budget - self._count_used_episodes()) // len(candidates)
        episode_count = min(max(1, affordable_count), self.options.final_episodes)
        mean_returns = []
        for record in candidates:
            trajectories = self._run_policy(algorithm, record.policy, episode_count, "final")
            self.cost = self.cost.add(trajectories.cost)
            mean_returns.append(np.concatenate([record.returns, trajectories.episode_returns]).mean())
        best_policy = candidates[int(np.argmax(mean_returns))].policy
        _load_weights(algorithm, self._module_id, best_policy.module.state_dict())

    def _set_learning_rate(self, algorithm: Algorithm, learning_rate: float) -> None:
        module_id = self._module_id

        def update_optimizer(learner: Learner) -> None:
            learner.get_optimizer(module_id).param_groups[0]["lr"] = learning_rate

        run_on_learners(algorithm, update_optimizer)


def _load_weights(algorithm: Algorithm, module_id: str, weights: dict[str, torch.Tensor]) -> None:
    """Load `weights` into the learners' online and target networks, and into the runners' networks."""

    def update_learner(learner: Learner) -> None:
        for network in learner.module[module_id].unwrapped().get_target_network_pairs()[0]:
            network.load_state_dict(weights)

    run_on_learners(algorithm, update_learner)
    algorithm.env_runner_group.foreach_env_runner(
        lambda runner: runner.module[module_id].network.load_state_dict(weights)
    )
