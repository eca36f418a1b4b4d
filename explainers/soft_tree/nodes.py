"""The arrays of a tree, the inputs that its splits test, and the kernel that routes samples through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from cavok.env.base import BatchEnv, EnvSpec, Task
from cavok.env.features import Features
from cavok.env.spaces import ContinuousActions, get_default_action_names
from cavok.errors import FileFormatError, UnsupportedEnvError
from cavok.jit.decorators import jit_kernel

# The branches of a split, as columns of `Nodes.children`.
NO = 0
YES = 1

type InputKind = Literal["readings", "extended", "features"]


@dataclass(frozen=True)
class Inputs:
    """The inputs of a tree: an observation's features, or the readings that the environment derives from them.

    Attributes:
        features: The description of each input.
        action_names: The name of each action.
        num_features: The length of an observation.
        task: The environment and its settings, if known.
        read: The function from observations to readings, or None if the inputs are the observation itself.
        control_sizes: The number of actions of each control. Empty if there is one discrete control.
        continuous_actions: The controls, if they are continuous. The leaves then hold their values.
    """

    features: Features
    action_names: tuple[str, ...]
    num_features: int
    task: Task | None = None
    read: Callable[[np.ndarray], np.ndarray] | None = None
    control_sizes: tuple[int, ...] = ()
    continuous_actions: ContinuousActions | None = None

    @property
    def action_sizes(self) -> tuple[int, ...]:
        """The number of scores of each control, as in `Policy`."""
        return self.control_sizes or (len(self.action_names),)

    @property
    def note(self) -> str:
        """The environment's note on its readings, if they are the inputs."""
        readings = self.task.get_spec().readings if self.read and self.task else None
        return readings.note if readings else ""

    @property
    def has_one_discrete_control(self) -> bool:
        """Whether an action is a single integer, which a soft tree requires."""
        return self.continuous_actions is None and len(self.action_sizes) == 1

    @property
    def kind(self) -> InputKind:
        """What the inputs are."""
        readings = self.task.get_spec().readings if self.read and self.task else None
        if readings and readings.extended and len(self.features) == len(readings.extended.features):
            return "extended"
        return "readings" if self.read else "features"

    @classmethod
    def from_env(cls, env: BatchEnv | EnvSpec, kind: InputKind | None = None) -> Inputs:
        """Create the inputs for an environment.

        Args:
            env: The environment, or its metadata.
            kind: What the inputs are. None selects the readings if the environment defines them.

        Returns:
            The inputs.

        Raises:
            UnsupportedEnvError: If `env` does not define the readings of `kind`.
        """
        raw_inputs = cls(
            env.features, env.action_names, len(env.features), env.task, None, env.action_sizes, env.continuous_actions
        )
        if kind == "features" or (kind is None and env.readings is None):
            return raw_inputs
        if env.readings is None:
            raise UnsupportedEnvError(f"The {env.name} environment has no readings. Use the inputs 'features'.")
        readings = env.readings.extended if kind == "extended" else env.readings
        if readings is None:
            raise UnsupportedEnvError(
                f"The {env.name} environment has no extended readings. Use the inputs 'readings'."
            )
        return replace(raw_inputs, features=readings.features, read=readings.compute)

    @classmethod
    def create_generic(
        cls, num_features: int, action_sizes: Sequence[int], continuous_actions: ContinuousActions | None = None
    ) -> Inputs:
        """Create inputs with default names, for an environment that does not describe its features.

        Args:
            num_features: The length of an observation.
            action_sizes: The number of actions of each control.
            continuous_actions: The controls, if they are continuous.

        Returns:
            The inputs.
        """
        features = Features.create_generic(num_features)
        action_names = get_default_action_names(sum(action_sizes))
        return cls(features, action_names, num_features, None, None, tuple(action_sizes), continuous_actions)

    def transform(self, observations: np.ndarray) -> np.ndarray:
        """Convert observations to the tree's inputs.

        Args:
            observations: The observations, `[n, num_features]`.

        Returns:
            A contiguous float32 array in the environment's scaling, `[n, num_inputs]`.
        """
        samples = self.read(observations) if self.read else observations
        return np.require(samples, np.float32, ["C", "W"])


class Nodes(NamedTuple):
    """The arrays of a tree. Node 0 is the root. A split tests `weights @ values > threshold`, in physical units.

    The field names are the tensor names in policy files.

    Attributes:
        children: The no and yes child of each node, or -1 at a leaf, `[num_nodes, 2]`. A child follows its parent.
        weights: The weights of each split, `[num_nodes, num_inputs]`.
        thresholds: The threshold of each split, `[num_nodes]`.
        scores: The action log-probabilities or continuous actions, used at the leaves, `[num_nodes, num_scores]`.
        shares: The fraction of the training samples that reached each node, `[num_nodes]`.
        mean: The mean of each input over the training samples, `[num_inputs]`.
        deviation: The standard deviation of each input over the training samples, `[num_inputs]`.
    """

    children: np.ndarray
    weights: np.ndarray
    thresholds: np.ndarray
    scores: np.ndarray
    shares: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray


@jit_kernel
def route_samples(
    children: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
    scales: np.ndarray,
    offsets: np.ndarray,
    samples: np.ndarray,
    root: int,
) -> np.ndarray:
    """Find the leaf that each sample reaches.

    Args:
        children: As in `Nodes`.
        weights: As in `Nodes`.
        thresholds: As in `Nodes`.
        scales: The factors that convert inputs to physical units, `[num_inputs]`.
        offsets: The offsets that are added after scaling, `[num_inputs]`.
        samples: The tree's inputs, `[n, num_inputs]`.
        root: The node at which the samples start.

    Returns:
        The leaf indices, `[n]`.
    """
    # Most weights are 0, so each node's other columns are listed first.
    term_counts = np.zeros(len(weights), np.int64)
    term_columns = np.empty(weights.shape, np.uint32)
    for node in range(len(weights)):
        if children[node, 0] >= 0:
            for column in range(len(scales)):
                term_columns[node, term_counts[node]] = column
                term_counts[node] += weights[node, column] != 0
    leaves = np.empty(len(samples), np.int64)
    for row in range(len(samples)):
        node = root
        while children[node, 0] >= 0:
            weighted_sum = 0.0
            for term in range(term_counts[node]):
                index = term_columns[node, term]
                weighted_sum += weights[node, index] * (samples[row, index] * scales[index] + offsets[index])
            node = children[node, YES if weighted_sum > thresholds[node] else NO]
        leaves[row] = node
    return leaves


def validate_nodes(nodes: Nodes, num_inputs: int, num_actions: int) -> None:
    """Validate arrays that were read from a file, because `route_samples` does no bounds checking."""
    for name, array in nodes._asdict().items():
        # A score is a log-probability, which may be -inf.
        if name != "children" and (array.dtype not in (np.float32, np.float64) or not (array < np.inf).all()):
            raise FileFormatError(f"its array {name!r} must hold finite float32 or float64 values.")
    num_nodes = len(nodes.children)
    expected_shapes = {
        "children": (num_nodes, 2),
        "weights": (num_nodes, num_inputs),
        "thresholds": (num_nodes,),
        "scores": (num_nodes, num_actions),
        "shares": (num_nodes,),
        "mean": (num_inputs,),
        "deviation": (num_inputs,),
    }
    shapes = {name: array.shape for name, array in nodes._asdict().items()}
    if not num_nodes or shapes != expected_shapes or nodes.children.dtype != np.int64 or not _is_tree(nodes.children):
        raise FileFormatError("its nodes do not form a tree.")


def _is_tree(children: np.ndarray) -> bool:
    """Return whether every node except the root has exactly one parent, which precedes it."""
    parents = np.flatnonzero(children[:, 0] >= 0)
    child_pairs = children[parents]
    return bool((child_pairs > parents[:, None]).all()) and sorted(child_pairs.ravel()) == list(range(1, len(children)))
