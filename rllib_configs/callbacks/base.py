"""The base classes of cavok's RLlib callbacks."""

from collections import defaultdict, deque
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.env_runner import EnvRunner

from cavok.utils.settings import Settings
from explainers.report.page import Section
from rllib_configs.algorithms.rollout import extract_observations
from rllib_configs.export.policy import ModulePolicy, resolve_module_id

_MAX_ROWS_PER_SAMPLE = 4096
_MAX_SAMPLE_COUNT = 16
_SAMPLES_ATTRIBUTE = "_cavok_observation_samples"


class StatefulCallback(RLlibCallback):
    """A callback with options, state that checkpoints store, and a final step after training."""

    name: ClassVar[str]
    """The key of the callback's state in checkpoints, and of its metrics under `explainers/` in results."""
    options: Any = Settings()
    output_directory: Path | None = None
    """Set by `cavok train`: the run directory, or its staging directory while a finished run trains further."""

    @classmethod
    def with_options(cls, **options: Any) -> type[Self]:
        """Create a subclass with other options. RLlib takes callbacks as classes, not instances.

        Args:
            **options: Values for the fields of `cls.options`. Omitted fields have their defaults.

        Returns:
            A class for `AlgorithmConfig.callbacks`.

        Raises:
            CavokError: If an option is unknown or invalid.
        """
        return type(cls.__name__, (cls,), {"options": type(cls.options).parse(options, f"callback {cls.name}")})

    def finish(self, algorithm: Algorithm) -> None:
        """Process the final policy. `cavok train` calls this; in your own loop, call it after the last iteration.

        Args:
            algorithm: The trained algorithm.
        """

    def get_output_directory(self, algorithm: Algorithm) -> Path:
        """Return the directory for this callback's files: `output_directory`, or else `algorithm.logdir`."""
        return self.output_directory or Path(algorithm.logdir)

    def get_report_sections(self) -> list[Section]:
        """Return the sections that this callback adds to the run's report. It is called after `finish`."""
        return []

    def get_state(self) -> dict[str, Any]:
        """Return what the callback needs to continue after `--resume`. It is pickled into each checkpoint."""
        return {}

    def set_state(self, algorithm: Algorithm, state: dict[str, Any]) -> None:
        """Restore the callback's state. By default, each entry becomes an attribute.

        Args:
            algorithm: The new algorithm. Its checkpoint has not been restored yet.
            state: The result of `get_state`.
        """
        self.__dict__.update(state)


class CallbackOptions(Settings):
    """The options of every `ExplainerCallback`."""

    every: int = Field(default=5, ge=1)
    """The number of iterations between explanations. The first is after iteration 1."""
    module_id: str | None = None
    """The policy to explain, if there are several."""


class ExplainerCallback(StatefulCallback):
    """A callback that periodically explains the policy of any algorithm. A subclass defines `name` and `explain`.

    The env runners only retain a sample of their observations. `explain` executes in the algorithm's process, and
    its metrics are added to the result under `explainers/<name>/`.
    """

    options: Any = CallbackOptions()

    def explain(
        self, policy: ModulePolicy, observations: np.ndarray, seed: int, output_directory: Path
    ) -> dict[str, float]:
        """Explain the current policy. The arguments are passed by position.

        Args:
            policy: The policy with the learner's current weights.
            observations: `[n, features]`, recent observations from training, with `n >= 2`.
            seed: A seed that depends on the run's seed and the iteration.
            output_directory: The directory for files.

        Returns:
            The metrics to log, by name.
        """
        raise NotImplementedError

    def finish(self, algorithm: Algorithm) -> None:
        self._explain_current_policy(algorithm)

    def on_algorithm_init(self, *, algorithm: Algorithm, **_: Any) -> None:
        # This raises before training starts if the module cannot be explained.
        ModulePolicy(algorithm, self.options.module_id)

    def on_sample_end(self, *, env_runner: EnvRunner, samples: Any, **_: Any) -> None:
        module_id = resolve_module_id(env_runner.config, self.options.module_id)
        chunks = list(extract_observations(samples, module_id))
        if chunks and not env_runner.config.in_evaluation:
            observations = np.concatenate(chunks) if len(chunks) > 1 else chunks[0]
            stride = 1 + len(observations) // _MAX_ROWS_PER_SAMPLE
            get_observation_samples(env_runner)[self.name].append(observations[::stride].copy())

    def on_train_result(self, *, algorithm: Algorithm, result: dict[str, Any], **_: Any) -> None:
        if (algorithm.iteration - 1) % self.options.every != 0:
            return
        metrics = self._explain_current_policy(algorithm)
        if metrics:
            result.setdefault("explainers", {})[self.name] = metrics

    def _explain_current_policy(self, algorithm: Algorithm) -> dict[str, float]:
        # The lambda is sent to remote runners, so it must not capture `self`.
        name = self.name
        samples_by_runner = algorithm.env_runner_group.foreach_env_runner(
            lambda runner: list(get_observation_samples(runner)[name])
        )
        samples = [sample for runner_samples in samples_by_runner for sample in runner_samples]
        if sum(map(len, samples)) < 2:
            return {}
        policy = ModulePolicy(algorithm, self.options.module_id)
        seed = (algorithm.config.seed or 0) + algorithm.iteration
        return self.explain(policy, np.concatenate(samples), seed, self.get_output_directory(algorithm))


def get_observation_samples(env_runner: EnvRunner) -> dict[str, deque[np.ndarray]]:
    """Return the observations that a runner retains for explainer callbacks.

    Args:
        env_runner: Any env runner.

    Returns:
        By callback name, a mutable queue of the most recent samples, each `[n, features]`.
    """
    samples: dict[str, deque[np.ndarray]] = vars(env_runner).setdefault(
        _SAMPLES_ATTRIBUTE, defaultdict(lambda: deque(maxlen=_MAX_SAMPLE_COUNT))
    )
    return samples
