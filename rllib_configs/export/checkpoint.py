"""Loading of RLlib's algorithms and checkpoints as policies."""

from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModule

from cavok.env.base import BatchEnv, Task
from cavok.errors import CavokError, ExportError, FileFormatError
from cavok.policy.base import Policy
from cavok.policy.pickles import RLLIB_MARKER_FILE
from rllib_configs.environment.configuration import SHARED_POLICY, find_task, get_evaluation_config, use_shared_policy
from rllib_configs.export.policy import ModulePolicy, export_policy, find_custom_connector
from rllib_configs.runtime.log_filter import suppress_rllib_logs

_MODULES_DIRECTORY = Path("learner_group", "learner", "rl_module")


class SavedAlgorithm:
    """A checkpoint's config and modules, unpickled without building the algorithm or starting Ray.

    Args:
        checkpoint: The directory of an algorithm's checkpoint.

    Raises:
        FileFormatError: If the directory holds no learner's modules.
    """

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint = checkpoint.resolve()
        if not (self.checkpoint / _MODULES_DIRECTORY).is_dir():
            raise FileFormatError(
                f"{checkpoint} has no {_MODULES_DIRECTORY}. Give the top directory of an algorithm's checkpoint."
            )
        with suppress_rllib_logs():
            constructor = cloudpickle.loads((self.checkpoint / RLLIB_MARKER_FILE).read_bytes())
            self.config = AlgorithmConfig.from_state(constructor["ctor_args_and_kwargs"][0][0])
        self.algorithm_class = constructor["class"]

    @property
    def task(self) -> Task | None:
        """The evaluation environment, or None if cavok cannot run it."""
        return find_task(get_evaluation_config(self.config))

    def get_module(self, module_id: str) -> RLModule:
        """Load and return the learner's module with the id `module_id`."""
        with suppress_rllib_logs():
            return RLModule.from_checkpoint(self.checkpoint / _MODULES_DIRECTORY / module_id)


def match_checkpoint_policies(config: AlgorithmConfig, checkpoint: Path | None) -> list[str]:
    """Let a run resume whose Python recipe names policies that it never trained.

    Such a checkpoint holds the one module `SHARED_POLICY`, because `use_environment` replaced the recipe's policies.

    Args:
        config: The recipe's config. It is modified to share one policy if the checkpoint does.
        checkpoint: The checkpoint to resume from, or None for a new run.

    Returns:
        Notes for the user, empty if `config` is unchanged.
    """
    if checkpoint is None or not config.is_multi_agent or SHARED_POLICY in config.policies:
        return []
    if [path.name for path in (checkpoint / _MODULES_DIRECTORY).glob("*/")] != [SHARED_POLICY]:
        return []
    policy_names = ", ".join(sorted(config.policies))
    use_shared_policy(config)
    return [
        f"The recipe's policies ({policy_names}) never applied to this run, which continues with its one policy "
        f"{SHARED_POLICY!r}. Start a new run to train them."
    ]


def adapt_algorithm(algorithm: Any, env: BatchEnv) -> Policy:
    """Convert an algorithm to a policy. This is the policy adapter for RLlib's objects.

    Args:
        algorithm: An `Algorithm` or a `SavedAlgorithm`.
        env: The environment in which the policy will act.

    Returns:
        A `NetworkPolicy` if the module can be exported, which allows exact rules; otherwise a `ModulePolicy`.

    Raises:
        CavokError: If `algorithm` is another RLlib object, or its module needs a connector or cannot be a policy.
    """
    if not hasattr(algorithm, "get_module"):
        raise CavokError(f"Expected an RLlib Algorithm, not a {type(algorithm).__name__}.")
    connector = find_custom_connector(algorithm.config)
    if connector:
        raise ExportError(
            f"This module was trained with a custom {connector} connector, and acts differently without it. "
            "Score it with `rllib evaluate pickle:CHECKPOINT`, and explain it with the callbacks during training."
        )
    try:
        policy: Policy = export_policy(algorithm)
    except ExportError:
        policy = ModulePolicy(algorithm)
    policy.task = env.task
    return policy
