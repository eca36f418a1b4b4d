"""Torch networks as policies. Each network type is a `cavok.networks` entry point, built from its options."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from cavok.env.base import BatchEnv, Task
from cavok.env.spaces import ContinuousActions
from cavok.errors import CavokError, FileFormatError, UnknownNameError
from cavok.evaluation.determinism import check_deterministic_on
from cavok.policy.base import Policy
from cavok.policy.basic import MIN_PROBABILITY, is_probability_table
from cavok.utils import plugins
from cavok.utils.validation import validate_int

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU, "elu": nn.ELU, "linear": nn.Identity}
MAX_WIDTH = 16_384
_INFERENCE_BATCH_SIZE = 2048
_PROBE_ROW_COUNT = 16
_SCORE_TOLERANCE = 1e-4
"""A bound on the rounding error of `Network.approximate_scores`, relative to 1 plus the size of the best score."""


@contextmanager
def limit_torch_threads(thread_count: int) -> Iterator[None]:
    """Set torch's number of threads within the context.

    For small networks, threads cost more than they gain, especially on a busy machine.

    Args:
        thread_count: The number of threads.
    """
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def build_dense_layers(
    input_size: int, widths: Sequence[int], activation: str | Sequence[str] = "relu"
) -> nn.Sequential:
    """Build linear layers, each followed by an activation.

    Args:
        input_size: The input size of the first layer.
        widths: The output size of each layer.
        activation: A key of `ACTIVATIONS`, or one key for each layer.

    Returns:
        A module from `[n, input_size]` to `[n, widths[-1]]`.

    Raises:
        CavokError: If `widths` is not a list of integers from 1 to `MAX_WIDTH`, or an activation is unknown.
    """
    if not isinstance(widths, list | tuple):
        raise CavokError(f"Layer widths must be a list such as [64, 64], not {widths!r}.")
    sizes = [input_size, *(validate_int("A layer's width", width, 1, MAX_WIDTH) for width in widths)]
    activation_names = activation if isinstance(activation, list | tuple) else [activation] * len(widths)
    layers = nn.Sequential()
    for (in_features, out_features), name in zip(pairwise(sizes), activation_names, strict=True):
        if name not in ACTIVATIONS:
            raise UnknownNameError("activation", name, ACTIVATIONS)
        layers.append(nn.Linear(in_features, out_features))
        layers.append(nn.ReLU(inplace=True) if name == "relu" else ACTIVATIONS[name]())
    return layers


class Network(nn.Module):
    """The base class of registered networks: `embed` followed by the linear layer `head`.

    A subclass's constructor takes the number of features, the number of scores, and JSON-serializable options that
    have defaults. It sets `head` and implements `embed`.
    """

    head: nn.Linear

    def embed(self, observations: Tensor) -> Tensor:
        """Compute the input of `head`.

        Args:
            observations: `[n, features]`.

        Returns:
            `[n, head.in_features]`.
        """
        raise NotImplementedError

    def forward(self, observations: Tensor) -> Tensor:
        """Compute the action scores.

        Args:
            observations: `[n, features]`.

        Returns:
            `[n, scores]`.
        """
        scores: Tensor = self.head(self.embed(observations))
        return scores

    def approximate_scores(self, observations: np.ndarray) -> np.ndarray | None:
        """Compute the scores faster than `forward` does, and equal up to rounding. A subclass may implement this.

        Args:
            observations: Contiguous float32 `[n, features]`.

        Returns:
            `[n, scores]`, or None if the network has no faster implementation.
        """
        return None


class MLP(Network):
    """A multilayer perceptron.

    Args:
        features: The size of an observation.
        scores: The number of action scores.
        hidden: The width of each hidden layer.
        activation: A key of `ACTIVATIONS`, or one key for each hidden layer.
    """

    def __init__(
        self, features: int, scores: int, hidden: Sequence[int] = (64, 64), activation: str | Sequence[str] = "relu"
    ) -> None:
        super().__init__()
        self.body = build_dense_layers(features, hidden, activation)
        self.head = nn.Linear(hidden[-1] if hidden else features, scores)

    def embed(self, observations: Tensor) -> Tensor:
        embedding: Tensor = self.body(observations)
        return embedding


class TorchPolicy(Policy):
    """A policy that runs a torch module.

    Args:
        module: Maps float32 observations `[n, features]` on the CPU to scores `[n, sum(action_sizes)]`.
        action_sizes: The number of actions of each control.
        num_features: The size of an observation, or None to accept any size.
        task: The environment that the policy is for, if it is known.
        continuous_actions: The controls, if the actions are continuous. `module` then returns the mean actions.
    """

    is_deterministic = True

    def __init__(
        self,
        module: nn.Module,
        action_sizes: Sequence[int],
        num_features: int | None = None,
        task: Task | None = None,
        continuous_actions: ContinuousActions | None = None,
    ) -> None:
        super().__init__(action_sizes, num_features, task, continuous_actions)
        self.module = module

    def scores(self, observations: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(np.require(observations, np.float32, ["C", "W"]))
        with torch.inference_mode(), limit_torch_threads(1):
            # Small batches keep the hidden activations in the CPU cache.
            return np.concatenate([self.module(batch).numpy() for batch in inputs.split(_INFERENCE_BATCH_SIZE)])


class _Logarithm(nn.Module):
    """Converts probabilities to log-probabilities, which are scores."""

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp(min=MIN_PROBABILITY).log()


def _convert_to_scores(module: nn.Module) -> nn.Module:
    """Convert a module that returns probabilities to one that returns scores with the same softmax."""
    if type(module) is nn.Sequential and type(module[-1]) is nn.Softmax:
        return module[:-1]
    return nn.Sequential(module, _Logarithm())


def copy_for_inference(module: nn.Module) -> nn.Module:
    """Copy a module, so that an explainer neither changes the original nor sees its later updates.

    Args:
        module: The module.

    Returns:
        A float32 copy on the CPU, in evaluation mode.
    """
    return copy.deepcopy(module).to("cpu", torch.float32).eval()


def adapt_torch_module(module: nn.Module, env: BatchEnv) -> TorchPolicy:
    """Convert a copy of a torch module to a policy, after testing it on sample observations.

    Args:
        module: Maps observations `[n, features]` to scores or probabilities `[n, actions]`, or to continuous actions
            `[n, controls]`.
        env: The environment.

    Returns:
        The policy.

    Raises:
        CavokError: If the module fails on the observations, returns another shape, or has hidden state.
    """
    if not isinstance(module, nn.Module):
        raise CavokError(f"A policy is a torch module or a function, not a {type(module).__name__}.")
    policy = TorchPolicy(
        copy_for_inference(module), env.action_sizes, len(env.features), env.task, env.continuous_actions
    )
    requirement = (
        f"The module must take [n, {len(env.features)}] and return one tensor [n, {sum(env.action_sizes)}] "
        f"for {env.task}"
    )
    policy.is_deterministic = False
    space = env.observation_space
    samples = np.random.default_rng(0).normal(size=(_PROBE_ROW_COUNT, len(env.features)))
    observations = samples.clip(space.low, space.high)
    try:
        outputs = policy(observations)
    except (RuntimeError, AttributeError, TypeError, ValueError, IndexError) as error:
        raise CavokError(f"{requirement}: {error}") from error
    if outputs.shape != (len(observations), sum(env.action_sizes)):
        raise CavokError(f"{requirement}, and for n = {len(observations)} it returned {list(outputs.shape)}.")
    if any(isinstance(layer, nn.RNNBase | nn.RNNCellBase) for layer in module.modules()):
        # Hidden state would pass between agents and episodes, so even an evaluation would be wrong.
        check_deterministic_on(policy, observations, "cavok")
    if env.continuous_actions is None and is_probability_table(outputs, env.action_sizes):
        policy.module = _convert_to_scores(policy.module)
    return policy


def load_torch_pickle(path: Path) -> nn.Module:
    """Unpickle a module that `torch.save(module, path)` wrote.

    Args:
        path: The file.

    Returns:
        The module, on the CPU.

    Raises:
        FileFormatError: If the file holds something else, such as a state dict.
    """
    module = torch.load(path, "cpu", weights_only=False)
    if not isinstance(module, nn.Module):
        raise FileFormatError(
            f"{path} holds a {type(module).__name__}, not a torch module. "
            "Load the weights into your network in a Python file, and pass module:attribute."
        )
    return module


class NetworkPolicy(TorchPolicy):
    """A policy with a registered network, which can be saved as a policy file.

    Args:
        network: The network's entry-point name as `type`, and its options: `{"type": "mlp", "hidden": [32]}`.
        action_sizes: The number of actions of each control.
        num_features: The size of an observation.
        task: The environment that the policy is for, if it is known.
        continuous_actions: The controls, if the actions are continuous. The network then returns the mean actions.

    Raises:
        UnknownNameError: If the network type or one of the options is unknown.
    """

    kind = "network"
    module: Network

    def __init__(
        self,
        network: dict[str, Any],
        action_sizes: Sequence[int],
        num_features: int,
        task: Task | None = None,
        continuous_actions: ContinuousActions | None = None,
    ) -> None:
        options = dict(network)
        network_type = options.pop("type", None)
        network_class = plugins.load_entry_point("networks", network_type, "network type")
        parameters = inspect.signature(network_class).parameters.values()
        defaults = {
            parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
        }
        unknown_keys = [key for key in options if key not in defaults]
        if unknown_keys:
            raise UnknownNameError(f"option of network {network_type!r}:", unknown_keys[0], defaults)
        # The defaults are saved too, so that a file still loads after they change.
        options = defaults | options
        self.network = {"type": network_type} | options
        module = network_class(num_features, sum(action_sizes), **options)
        super().__init__(module, action_sizes, num_features, task, continuous_actions)

    def approximate_scores(self, observations: np.ndarray) -> np.ndarray:
        has_kernel = getattr(type(self.module), "approximate_scores", None) not in (None, Network.approximate_scores)
        if not has_kernel or self.continuous_actions is not None or len(self.action_sizes) > 1:
            return self(observations)
        observations = np.ascontiguousarray(self.validate_observations(observations), np.float32)
        scores = self.module.approximate_scores(observations)
        if scores is None:
            return self.scores(observations)
        best_scores = scores.max(1, keepdims=True)
        with np.errstate(invalid="ignore"):
            is_candidate = scores >= best_scores - _SCORE_TOLERANCE * (1 + np.abs(best_scores))
        # The torch module decides near ties, so that rounding changes no action. A row with NaN has no candidate.
        is_uncertain = is_candidate.sum(1) != 1
        if is_uncertain.any():
            scores[is_uncertain] = self.scores(observations[is_uncertain])
        return scores

    @classmethod
    def create_untrained(cls, *args: Any, **kwargs: Any) -> Self:
        """Create a policy whose weights will be overwritten, without advancing torch's random state.

        Args:
            *args: The constructor's positional arguments.
            **kwargs: The constructor's keyword arguments.

        Returns:
            The policy.
        """
        with torch.random.fork_rng(devices=[]):
            return cls(*args, **kwargs)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description = {"network": self.network, "action_sizes": self.action_sizes, "num_features": self.num_features}
        if self.continuous_actions is not None:
            description["continuous_actions"] = self.continuous_actions.to_dict()
        return description, {name: tensor.cpu().numpy() for name, tensor in self.module.state_dict().items()}

    @classmethod
    def from_parts(cls, description: dict[str, Any], arrays: dict[str, np.ndarray], task: Task | None) -> Self:
        # Layers of these sizes are allocated before `load_state_dict` compares them with the weights.
        max_size = max(MAX_WIDTH, sum(array.size for array in arrays.values()))
        validate_int("num_features", description["num_features"], 1, max_size)
        for size in description["action_sizes"]:
            validate_int("An action size", size, 1, max_size)
        if "continuous_actions" in description:
            continuous_actions = ContinuousActions.from_dict(description["continuous_actions"])
            description = description | {"continuous_actions": continuous_actions}
        policy = cls.create_untrained(**description, task=task)
        policy.module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return policy
