"""A callback that applies knowledge fusion before training, and updates the weak areas during it."""

from typing import Any

from pydantic import Field
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.networks import NetworkPolicy
from cavok.policy.loading import BUILTIN_PREFIX, load_policy
from explainers.fusion.figures import plot_weak_area_figures
from explainers.fusion.pipeline import Fusion, FusionOptions, fuse
from explainers.fusion.powsa import EXPLORATION_KAPPA, MAX_KAPPA, CenterMethod, Weighting
from explainers.fusion.rollouts import SimulationCost, Trajectories
from explainers.fusion.weak_areas import WeakAreas
from explainers.report.page import Section
from explainers.rules.extraction import extract_rules
from explainers.rules.geometry.partition import TooManyRegions
from rllib_configs.callbacks.budget import BudgetCallback, BudgetOptions
from rllib_configs.export.policy import export_policy
from rllib_configs.powsa import PoWSAModule, attend_to
from rllib_configs.runtime.learners import run_on_learners

RULES_FILE = "rules.json"
_MAX_SAVED_RULES = 20_000
_REPORT_EPISODE_COUNT = 300


class FusionCallbackOptions(BudgetOptions, FusionOptions):
    """The options of `FusionCallback`: those of the budget, those of the fusion, and the following."""

    receiver: str = ""
    """The policy to start from, as any string that `cavok.load_policy` takes."""
    senders: list[str] = Field(default_factory=list)
    """The policies whose rules may replace the receiver's, likewise."""
    powsa: bool = True
    """Whether replay and exploration favor the weak areas."""
    centres: CenterMethod = "visits"
    """How the center of a weak area is computed."""
    exploring_kappa: float = Field(default=EXPLORATION_KAPPA, ge=0, le=MAX_KAPPA)
    """How steeply exploration decreases with the distance from the nearest weak area."""

    def fuse(self, task: Task, seed: int) -> Fusion:
        """Load the receiver and the senders, and fuse them.

        Args:
            task: The target task.
            seed: The seed of the assessment.

        Returns:
            The fusion.

        Raises:
            CavokError: If `receiver` is not set, or a policy cannot be loaded.
        """
        if not self.receiver:
            raise CavokError("The fusion callback needs the option receiver: the policy to start from.")
        senders = {name.removeprefix(BUILTIN_PREFIX): load_policy(name) for name in self.senders}
        fusion_options = self.model_dump(include=set(FusionOptions.model_fields))
        receiver_name = self.receiver.removeprefix(BUILTIN_PREFIX)
        return fuse(load_policy(self.receiver), senders, task, receiver_name=receiver_name, seed=seed, **fusion_options)


class FusionCallback(BudgetCallback):
    """Initializes a DQN with the fusion of a receiver and its senders, and retrains it with PoWSA.

    The assessment counts against the budget. The weak areas are recomputed from the episodes of each evaluation.
    """

    name = "fusion"
    options = FusionCallbackOptions()
    fusion: Fusion
    weighting: Weighting | None = None
    """The weighting of the latest weak areas, or None without PoWSA."""
    _report_sections: list[Section]

    def initialize_policy(self, algorithm: Algorithm) -> SimulationCost:
        options = self.options
        self._report_sections = []
        self.fusion = options.fuse(self._task, algorithm.config.seed or 0)
        _replace_module(algorithm, self._module_id, self.fusion.policy, options.exploring_kappa)
        if options.powsa:
            self._set_weighting(algorithm, Weighting.from_weak_areas(self.fusion.weak_areas, options.centres))
        return self.fusion.cost

    def process_evaluation(self, algorithm: Algorithm, trajectories: Trajectories) -> None:
        if not self.options.powsa:
            return
        weak_areas = WeakAreas.from_trajectories(self.fusion.rules.partition, trajectories)
        # A few episodes without a failure do not show that the previous weak areas are fixed.
        if len(weak_areas):
            self._set_weighting(algorithm, Weighting.from_weak_areas(weak_areas, self.options.centres))

    def on_train_result(self, *, algorithm: Algorithm, result: dict[str, Any], **_: Any) -> None:
        super().on_train_result(algorithm=algorithm, result=result)
        if self.weighting is not None:
            result["explainers"][self.name]["weak_areas"] = len(self.weighting.centres)

    def get_state(self) -> dict[str, Any]:
        """Return the budget's state and the weak areas' centers. The fusion is recomputed from the seed."""
        centers = None if self.weighting is None else self.weighting.centres.tolist()
        return super().get_state() | {"centres": centers}

    def set_state(self, algorithm: Algorithm, state: dict[str, Any]) -> None:
        super().set_state(algorithm, state)
        initial = self.weighting
        if initial is not None:
            weighting = Weighting(initial.box.low, initial.box.high, state["centres"], initial.partition)
            self._set_weighting(algorithm, weighting)

    def finish(self, algorithm: Algorithm) -> None:
        """Save the fusion's record, and the rules of the retrained policy unless there are too many.

        Args:
            algorithm: The trained algorithm.
        """
        output_directory = self.get_output_directory(algorithm)
        policy = export_policy(algorithm, self._module_id)
        self.fusion.save(output_directory)
        try:
            rules = extract_rules(policy, by_action=True, max_regions=_MAX_SAVED_RULES)
            rules.save(output_directory / RULES_FILE)
            text = rules.sentence()
        except TooManyRegions:
            rules = self.fusion.rules
            text = f"The network has over {_MAX_SAVED_RULES:,} rules, so its weak areas are shown among the fused ones."
        trajectories = self._run_policy(algorithm, policy, _REPORT_EPISODE_COUNT, "report", save_snapshots=True)
        weak_areas = WeakAreas.from_trajectories(rules.partition, trajectories)
        text += f" It ran {_REPORT_EPISODE_COUNT} more episodes for these figures. {weak_areas.sentence()}"
        self._report_sections = [
            Section("Knowledge fusion", self.fusion.sentence(), self.fusion.figures()),
            Section("After retraining", text, plot_weak_area_figures(rules, weak_areas, trajectories)),
        ]

    def get_report_sections(self) -> list[Section]:
        return self._report_sections

    def _set_weighting(self, algorithm: Algorithm, weighting: Weighting) -> None:
        self.weighting = weighting
        attend_to(algorithm, weighting, self._module_id)


def _replace_module(algorithm: Algorithm, module_id: str, policy: NetworkPolicy, kappa: float) -> None:
    """Replace the config's module with one that holds `policy`, whose size is known only after the fusion."""
    original_module = algorithm.get_module(module_id)
    spec = RLModuleSpec(
        module_class=PoWSAModule,
        observation_space=original_module.observation_space,
        action_space=original_module.action_space,
        model_config={
            "network": policy.network,
            "weights": policy.to_parts()[1],
            "epsilon": algorithm.config.epsilon,
            "kappa": kappa,
        },
    )

    def update_learner(learner: Learner) -> None:
        learner.remove_module(module_id)
        learner.add_module(module_id=module_id, module_spec=spec)

    run_on_learners(algorithm, update_learner)
    for group in (algorithm.env_runner_group, algorithm.eval_env_runner_group):
        if group is not None:
            group.foreach_env_runner(lambda runner: runner.module.add_module(module_id, spec.build(), override=True))
