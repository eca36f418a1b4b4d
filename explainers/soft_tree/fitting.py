"""Supervised fitting of a tree to labeled observations."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from threadpoolctl import threadpool_limits

from cavok.errors import CavokError, UnsupportedEnvError
from cavok.utils.settings import Settings
from explainers.soft_tree.adam import apply_adam_step
from explainers.soft_tree.model import SoftTree, Splits
from explainers.soft_tree.nodes import InputKind, Inputs
from explainers.soft_tree.oblique.model import ObliqueTree, TrainingSet
from explainers.soft_tree.simplification import simplify_tree
from explainers.soft_tree.tree import Tree

MAX_DEPTH = 10
BATCH_SIZE = 1280
WEIGHT_EXPONENTS = {"explain": 0.3, "fly": 0.5, "match": 0.0}
"""By aim: an action is weighted by its frequency to the power of minus this."""

_SOFT_KINDS = ("soft", "soft-plain")
_LEARNING_RATE = 0.03
_FINAL_INVERSE_TEMPERATURE = 3.0
_MAX_RESAMPLED_ROWS = 2**20
# A hard tree is refitted from scratch in every DAgger round, and more rows do not improve it.
_MAX_HARD_TREE_ROWS = 50_000
# Weights are pruned gradually over this interval, in fractions of the gradient steps.
_PRUNING_START = 0.2
_PRUNING_DURATION = 0.4


class TreeOptions(Settings):
    """The hyperparameters of a tree."""

    depth: int | None = Field(default=None, ge=1, le=MAX_DEPTH)
    """The maximum number of splits on a path. The default is 7 with the aim "explain", and otherwise 3."""
    kind: Literal["oblique", "soft", "soft-plain", "hard"] | None = None
    """How the splits are learned: linear ones node by node, linear ones as a soft tree with or without batch
    normalization, or axis-aligned ones. The default is "soft" if the aim and the actions allow it, else "oblique"."""
    inputs: InputKind | None = None
    """What the splits test. The default is the readings (derived features) if the environment defines them, and
    with the aim "explain" their extended set."""
    aim: Literal["explain", "fly", "match"] = "explain"
    """The objective: "explain" is agreement on the rare actions with the teacher's closed-loop score, "fly" is the
    closed-loop score alone, and "match" is fidelity. With a soft `kind`, the default is "fly"."""
    terms: int | None = Field(default=4, ge=1)
    """The maximum number of inputs in one linear split, or None for no limit."""
    updates: int = Field(default=1500, ge=1)
    """The number of gradient steps in one fit of a soft tree."""

    @model_validator(mode="before")
    @classmethod
    def _set_default_aim(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("kind") in _SOFT_KINDS:
            return {"aim": "fly"} | values
        return values

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.aim == "explain" and self.kind in _SOFT_KINDS:
            raise ValueError(f"The aim 'explain' needs the kind 'oblique' or 'hard', not {self.kind!r}.")
        return self

    @property
    def max_depth(self) -> int:
        """`depth`, or its default for the aim."""
        return self.depth or (7 if self.aim == "explain" else 3)

    @property
    def max_terms(self) -> int | None:
        """`terms`, or 1 for a hard tree."""
        return 1 if self.kind == "hard" else self.terms


def validate_training_data(inputs: Inputs, samples: np.ndarray, actions: np.ndarray) -> None:
    """Check labeled data before a fit.

    Args:
        inputs: The inputs and actions of the tree.
        samples: The tree's inputs, `[n, num_inputs]`.
        actions: The target actions, `[n]` for one discrete control and otherwise `[n, controls]`.

    Raises:
        CavokError: If the data is empty, the shapes differ, a value is not finite or an action is out of range.
    """
    num_inputs = len(inputs.features)
    action_shape = () if inputs.has_one_discrete_control else (len(inputs.action_sizes),)
    if not len(actions) or samples.shape != (len(actions), num_inputs) or actions.shape[1:] != action_shape:
        expected_shape = f"(n, {action_shape[0]})" if action_shape else "(n,)"
        raise CavokError(
            f"A tree needs inputs of shape (n, {num_inputs}) and actions of shape {expected_shape} with n > 0, "
            f"but got {samples.shape} and {actions.shape}."
        )
    if not np.isfinite(samples).all() or not np.isfinite(actions).all():
        raise CavokError("A tree needs finite observations and actions.")
    if inputs.continuous_actions is None and ((actions < 0) | (actions >= inputs.action_sizes)).any():
        max_actions = ", ".join(str(size - 1) for size in inputs.action_sizes)
        raise CavokError(f"A tree needs actions from 0 to {max_actions}.")


class TreeFitter:
    """Fits trees to labeled data. Each fit of a soft tree starts from the last, so it can track changing data.

    Args:
        inputs: The inputs and actions of the tree.
        options: The hyperparameters. None selects the defaults.
        seed: The seed of the initialization and of the minibatch sampling.

    Raises:
        UnsupportedEnvError: If a soft tree is requested for several controls or for continuous actions.
    """

    def __init__(self, inputs: Inputs, options: TreeOptions | None = None, seed: int = 0) -> None:
        self.inputs = inputs
        self.options = options or TreeOptions()
        self._rng = np.random.default_rng(seed)
        self._hard_tree_seed = int(self._rng.integers(2**31))
        kind = self.options.kind
        if kind in _SOFT_KINDS and not inputs.has_one_discrete_control:
            raise UnsupportedEnvError(f"The kind {kind!r} needs one discrete control. Use 'oblique' or 'hard'.")
        self._model: SoftTree | None = None
        if kind != "oblique" and self.options.aim != "explain" and inputs.has_one_discrete_control:
            self._model = SoftTree(
                num_inputs=len(inputs.features),
                num_actions=len(inputs.action_names),
                depth=self.options.max_depth,
                batch_norm=kind in (None, "soft"),
                rng=self._rng,
            )

    def fit(self, observations: np.ndarray, actions: np.ndarray) -> Tree:
        """Fit a tree to observations.

        Args:
            observations: The observations, `[n, num_features]`.
            actions: The target actions, `[n]` or `[n, controls]`.

        Returns:
            The fitted tree.

        Raises:
            CavokError: As for `validate_training_data`.
        """
        return self.fit_samples(self.inputs.transform(observations), actions)

    def fit_samples(self, samples: np.ndarray, actions: np.ndarray) -> Tree:
        """Fit a tree to observations that `Inputs.transform` has already converted.

        Args:
            samples: The tree's inputs, `[n, num_inputs]`.
            actions: The target actions, `[n]` or `[n, controls]`.

        Returns:
            The fitted tree.

        Raises:
            CavokError: As for `validate_training_data`.
        """
        validate_training_data(self.inputs, samples, actions)
        weight_exponent = WEIGHT_EXPONENTS[self.options.aim]
        if self._model is None:
            data = TrainingSet.from_samples(self.inputs, samples, actions, weight_exponent, self._rng)
            model = ObliqueTree.create_leaf(samples.shape[1], self.options.max_depth, self.options.max_terms)
            with threadpool_limits(1, "blas"):
                model.fit(data)
            return model.export(data, self.inputs)
        action_counts = np.bincount(actions, minlength=len(self.inputs.action_names))
        action_weights = (len(actions) / np.maximum(action_counts, 1)) ** weight_exponent
        if self.options.kind == "hard":
            splits = self._fit_hard_splits(samples, actions, action_weights)
        else:
            splits = self._fit_soft_splits(self._model, samples, actions, action_weights)
        return simplify_tree(splits, self.inputs, samples, actions, action_weights)

    def get_state(self) -> dict[str, Any]:
        """Return what the next fit depends on, besides `inputs` and `options`, as dicts, numbers and arrays."""
        return {
            "rng_state": self._rng.bit_generator.state,
            "hard_tree_seed": self._hard_tree_seed,
            "model": None if self._model is None else self._model.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the state of a fitter that had the same `inputs` and `options`.

        Args:
            state: The result of `get_state`.

        Raises:
            CavokError: If `state` is of a tree with another depth, number of inputs or number of actions.
        """
        if self._model is not None and state["model"] is not None:
            self._model.set_state(state["model"])
        self._rng.bit_generator.state = state["rng_state"]
        self._hard_tree_seed = int(state["hard_tree_seed"])

    def _resample_rows(self, actions: np.ndarray, action_weights: np.ndarray, row_count: int) -> np.ndarray:
        """Sample `row_count` row indices with replacement, in proportion to the weights of their actions."""
        # Oversampling rare actions, unlike weighting the loss, puts enough of them in a small batch.
        cumulative_weights = np.cumsum(action_weights[actions])
        uniform_samples = np.sort(self._rng.random(row_count))
        return np.searchsorted(cumulative_weights, uniform_samples * cumulative_weights[-1])

    def _fit_hard_splits(self, samples: np.ndarray, actions: np.ndarray, action_weights: np.ndarray) -> Splits:
        from sklearn.tree import DecisionTreeClassifier

        classifier = DecisionTreeClassifier(max_depth=self.options.max_depth, random_state=self._hard_tree_seed)
        if self.options.aim == "fly" and len(actions) > _MAX_HARD_TREE_ROWS:
            rows = self._resample_rows(actions, action_weights, _MAX_HARD_TREE_ROWS)
            samples = samples[rows]
            actions = actions[rows]
            action_weights = np.ones(len(action_weights))
        structure = classifier.fit(samples, actions, sample_weight=action_weights[actions]).tree_
        children = np.column_stack([structure.children_left, structure.children_right])
        weights = np.eye(samples.shape[1])[structure.feature.clip(0)]
        return Splits(children, weights, structure.threshold)

    def _fit_soft_splits(
        self, model: SoftTree, samples: np.ndarray, actions: np.ndarray, action_weights: np.ndarray
    ) -> Splits:
        num_updates = self.options.updates
        moments = np.zeros((2, len(model.parameters)), np.float32)
        resampled_rows = self._resample_rows(actions, action_weights, min(len(actions) * 4, _MAX_RESAMPLED_ROWS))
        input_stds = np.ones(1) if model.batch_norm else samples.std(0)
        with threadpool_limits(1, "blas"):
            for update in range(num_updates):
                progress = update / num_updates
                rows = resampled_rows.take(self._rng.integers(len(resampled_rows), size=BATCH_SIZE))
                inverse_temperature = 1 + (_FINAL_INVERSE_TEMPERATURE - 1) * progress
                learning_rate = _LEARNING_RATE * min(1.0, 2.5 * (1 - progress))
                gradient = model.compute_gradient(samples.take(rows, 0), actions.take(rows), inverse_temperature)
                apply_adam_step(model.parameters, gradient, moments, update + 1, learning_rate)
                self._prune_weights(model, input_stds, 1.0 if update == num_updates - 1 else progress)
        return model.get_splits()

    def _prune_weights(self, model: SoftTree, input_stds: np.ndarray, progress: float) -> None:
        """Zero each split's smallest standardized weights, more as `progress` grows, until `options.terms` remain."""
        if self.options.terms is None:
            return
        weights = model.split_parameters[:, :-1]
        pruning_progress = min(max(progress - _PRUNING_START, 0) / _PRUNING_DURATION, 1)
        pruned_count = round((weights.shape[1] - self.options.terms) * pruning_progress)
        if pruned_count > 0:
            smallest_columns = np.abs(weights * input_stds).argsort(1)[:, :pruned_count]
            np.put_along_axis(weights, smallest_columns, 0.0, 1)
