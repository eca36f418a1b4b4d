"""A callback that fits a decision tree during training."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from ray.rllib.algorithms.algorithm import Algorithm

from cavok.env.base import Task
from cavok.policy.file_format import TREE_FILE_NAME
from explainers.soft_tree.distillation import DEFAULT_EPISODES, DEFAULT_ROUNDS, create_tree_inputs, fit_tree_dagger
from explainers.soft_tree.fidelity import measure_fidelity
from explainers.soft_tree.fitting import TreeFitter, TreeOptions
from explainers.soft_tree.nodes import Inputs
from explainers.soft_tree.teacher import TeacherRecord
from explainers.soft_tree.tree import Tree
from rllib_configs.callbacks.base import CallbackOptions, ExplainerCallback
from rllib_configs.export.policy import ModulePolicy

_MAX_ROWS_IN_TRAINING = 12_000
"""The time to fit an explaining tree grows with its rows, unlike a soft tree's."""


class SoftTreeOptions(CallbackOptions, TreeOptions):
    """The options of `SoftTreeCallback`: those of a tree, and the following."""

    updates_in_training: int = Field(default=200, ge=1)
    """The number of gradient steps of each fit of a soft tree during training."""
    rounds: int = Field(default=DEFAULT_ROUNDS, ge=0, le=100)
    """The maximum number of DAgger rounds of the final distillation, as in `cavok distil`."""
    episodes: int = Field(default=DEFAULT_EPISODES, ge=1)
    """The number of episodes of the final distillation, as in `cavok distil`."""


class SoftTreeCallback(ExplainerCallback):
    """Refits a decision tree to the policy periodically, logs its fidelity, and saves `tree.safetensors`."""

    name = "soft-tree"
    options = SoftTreeOptions()
    tree: Tree | None = None
    """The most recently fitted tree."""
    _fitter: TreeFitter | None = None

    def explain(
        self, policy: ModulePolicy, observations: np.ndarray, seed: int, output_directory: Path
    ) -> dict[str, float]:
        if self._fitter is None:
            if policy.task is None:
                inputs = Inputs.create_generic(observations.shape[1], policy.action_sizes, policy.continuous_actions)
            else:
                inputs = create_tree_inputs(policy.task, self.options)
            self._fitter = self._create_fitter(inputs, seed)
        if self.options.aim == "explain":
            observations = observations[:: 1 + len(observations) // _MAX_ROWS_IN_TRAINING]
        actions = policy.act(observations)
        train_count = len(observations) * 4 // 5
        self.tree = self._fitter.fit(observations[:train_count], actions[:train_count])
        self.tree.teacher = TeacherRecord.from_policy(policy, observations)
        self.tree.save(output_directory / TREE_FILE_NAME)
        return measure_fidelity(self.tree, observations[train_count:], actions[train_count:]).get_metrics()

    def finish(self, algorithm: Algorithm) -> None:
        """Distil the final tree with DAgger if cavok can run the environment, and otherwise refit it once more.

        Args:
            algorithm: The trained algorithm.
        """
        options = self.options
        policy = ModulePolicy(algorithm, options.module_id)
        if policy.task is None:
            super().finish(algorithm)
            return
        self.tree = fit_tree_dagger(
            policy, None, options, episodes=options.episodes, rounds=options.rounds, seed=algorithm.config.seed or 0
        )
        self.tree.save(self.get_output_directory(algorithm) / TREE_FILE_NAME)

    def get_state(self) -> dict[str, Any]:
        """Return the tree and the fitter's state, as dicts of arrays. Each is None before the first fit."""
        return {
            "tree": None if self.tree is None else serialize_tree(self.tree),
            "fitter": None if self._fitter is None else self._fitter.get_state(),
        }

    def set_state(self, algorithm: Algorithm, state: dict[str, Any]) -> None:
        subclass_state = dict(state)
        tree_state = subclass_state.pop("tree", None)
        fitter_state = subclass_state.pop("fitter", None)
        self.tree = None
        self._fitter = None
        if tree_state is not None:
            task = None if tree_state["task"] is None else Task(**tree_state["task"])
            self.tree = Tree.from_parts(tree_state["description"], tree_state["arrays"], task)
            if fitter_state is not None:
                if fitter_state["model"] is not None and "aim" not in self.options.model_fields_set:
                    # The run began when "fly" was the default aim, and continues with it.
                    self.options = self.options.model_copy(update={"aim": "fly"})
                self._fitter = self._create_fitter(self.tree.inputs, seed=0)
                self._fitter.set_state(fitter_state)
        super().set_state(algorithm, subclass_state)

    def _create_fitter(self, inputs: Inputs, seed: int) -> TreeFitter:
        return TreeFitter(inputs, self.options.model_copy(update={"updates": self.options.updates_in_training}), seed)


def serialize_tree(tree: Tree) -> dict[str, Any]:
    """Return the contents of the policy file of `tree`, under the keys `description`, `arrays` and `task`."""
    description, arrays = tree.to_parts()
    return {"description": description, "arrays": arrays, "task": None if tree.task is None else asdict(tree.task)}
