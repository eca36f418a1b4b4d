"""The schema of a recipe, and its conversion to an `AlgorithmConfig`."""

import json
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.utils.settings import Settings
from cavok.utils.validation import validate_int
from cavok.utils.yaml_io import format_yaml
from rllib_configs.algorithms.setting_checks import ALLOWS_IGNORED_SETTINGS, find_ignored_settings
from rllib_configs.environment.configuration import use_environment
from rllib_configs.recipe.algorithm_config import apply_recipe_config, create_default_config
from rllib_configs.recipe.grid_search import apply_grid_point, find_grid_axes
from rllib_configs.recipe.legacy_keys import divide_total_batch_size, validate_mapping
from rllib_configs.recipe.python_file import load_script_config
from rllib_configs.repair.counterexamples import find_scenario_files, list_sources, load_counterexamples

MAX_TRIALS = 1000
_MAX_SEED = 2**31 - 1
_DEFAULT_CHECKPOINT_COUNT = 2
_ALWAYS_RECORDED_KEYS = (
    "lr",
    "gamma",
    "train_batch_size_per_learner",
    "minibatch_size",
    "num_epochs",
    "num_env_runners",
    "num_envs_per_env_runner",
    "num_learners",
)
_RECORDED_PACKAGES = ("cavok", "ray", "torch", "numpy", "numba")


class Recipe(Settings):
    """One experiment: an environment, an algorithm, their settings, and when to stop."""

    env: str
    """A name that `use_environment` accepts."""
    run: str
    """The name of the algorithm."""
    script: str | None = None
    """A Python file whose `AlgorithmConfig` replaces the algorithm's default one as the base of `config`."""
    stop: dict[str, float] = Field(min_length=1)
    """Training ends when any of these result metrics reaches its value."""
    config: dict[str, Any] = Field(default_factory=dict)
    """The settings of the `AlgorithmConfig`. Any value may be a `grid_search`."""
    report_episodes: int = Field(default=1000, ge=0)
    """The number of held-out episodes for the report's scores; 0 disables the report."""
    num_samples: int = Field(default=1, ge=1, le=MAX_TRIALS)
    """The number of seeds for each grid point."""
    checkpoint_freq: int = Field(default=0, ge=0)
    """The number of iterations between checkpoints; 0 saves them by elapsed time."""
    keep_checkpoints_num: int | None = Field(default=None, ge=1)
    """The maximum number of checkpoints to retain."""
    versions: dict[str, str] = Field(default_factory=dict)
    """The versions of the packages that created a run. They are recorded but not checked."""
    _is_resuming: bool = PrivateAttr(default=False)

    @property
    def notes(self) -> tuple[str, ...]:
        """For a stored run, one sentence for each of its settings that a new recipe may not have."""
        if not self._is_resuming:
            return ()
        names = dict.fromkeys(name for config in self.build_trial_configs() for name in find_ignored_settings(config))
        return tuple(f"{name.strip('_')} never applied to this run, and still has no effect." for name in names)

    @property
    def task(self) -> Task:
        """The training environment with its settings."""
        return Task(self.env, self.config.get("env_config", {}))

    @property
    def max_checkpoint_count(self) -> int | None:
        """The number of checkpoints to retain. With `checkpoint_freq` and no explicit limit it is None: all."""
        return self.keep_checkpoints_num or (None if self.checkpoint_freq else _DEFAULT_CHECKPOINT_COUNT)

    @property
    def is_sweep(self) -> bool:
        """Whether the recipe describes several trials."""
        return self.num_samples > 1 or bool(find_grid_axes(self.config))

    def resolve(self, *, is_resuming: bool = False) -> Recipe:
        """Validate every trial, and convert the batch size to one per learner.

        Args:
            is_resuming: Whether to list settings with no effect in `notes` instead of rejecting them.

        Returns:
            A copy. Unless it is a sweep, its `env_config` has all the settings of a cavok environment.

        Raises:
            CavokError: If a trial is invalid.
        """
        recipe = self.model_copy()
        recipe._is_resuming = is_resuming
        if not recipe.is_sweep:
            return recipe._resolve_trial()
        recipe = recipe.model_copy(update={"config": recipe._divide_batch_size()})
        recipe.expand_trials()
        return recipe

    def expand_trials(self) -> list[tuple[dict[str, Any], Recipe]]:
        """Expand a sweep into `num_samples` trials per grid point, which differ in their seed.

        Returns:
            For each trial, its seed and grid values by dotted key path, and its validated recipe.

        Raises:
            CavokError: If a trial is invalid, or there are more than `MAX_TRIALS`.
        """
        axes = find_grid_axes(self.config)
        # The seeds of a grid are often consecutive, and further samples must not repeat them.
        seed_stride = MAX_TRIALS if ("seed",) in axes else 1
        expanded_trials = []
        for *values, sample_index in product(*axes.values(), range(self.num_samples)):
            grid_point = dict(zip(axes, values, strict=True))
            config = apply_grid_point(self.config, grid_point)
            config["seed"] = validate_int("seed", config["seed"], 0, _MAX_SEED) + sample_index * seed_stride
            parameters = {".".join(key_path): value for key_path, value in grid_point.items()}
            trial = self.model_copy(update={"config": config, "num_samples": 1})._resolve_trial()
            expanded_trials.append((parameters | {"seed": config["seed"]}, trial))
            if len(expanded_trials) > MAX_TRIALS:
                raise CavokError(f"A sweep may have at most {MAX_TRIALS:,} trials.")
        return expanded_trials

    def with_defaults(self) -> Recipe:
        """Return a copy whose `config` states the main hyperparameters even if they are defaults, except in a sweep."""
        if self.is_sweep:
            return self
        config = self.to_algorithm_config()
        defaults = {key: getattr(config, key) for key in _ALWAYS_RECORDED_KEYS if key not in self.config}
        return self.model_copy(update={"config": self.config | json.loads(json.dumps(defaults))})

    def to_yaml(self, name: str) -> str:
        """Serialize the recipe, with the installed package versions.

        Args:
            name: The experiment's name, which is the top-level key.

        Returns:
            The text of a recipe file.
        """
        versions = {package: metadata.version(package) for package in _RECORDED_PACKAGES}
        experiment = {key: value for key, value in self.model_dump().items() if value is not None}
        return format_yaml({name: experiment | {"versions": versions}})

    def to_algorithm_config(self) -> AlgorithmConfig:
        """Return a new, validated `AlgorithmConfig` for a recipe that has no grid."""
        if self.script is not None:
            config = load_script_config(Path(self.script), self.env)
        else:
            config = use_environment(create_default_config(self.run), self.env, **self.task.settings)
        if self._is_resuming:
            setattr(config, ALLOWS_IGNORED_SETTINGS, True)
        return apply_recipe_config(config, self.config, self.task)

    def build_trial_configs(self) -> list[AlgorithmConfig]:
        """Return the `AlgorithmConfig` of each trial. A recipe that is not a sweep has one."""
        recipes = [trial for _, trial in self.expand_trials()] if self.is_sweep else [self]
        return [recipe.to_algorithm_config() for recipe in recipes]

    def _divide_batch_size(self) -> dict[str, Any]:
        """Return a copy of `config` with the batch size per learner."""
        learner_count = 0 if self.script is None else load_script_config(Path(self.script)).num_learners
        return divide_total_batch_size(dict(self.config), learner_count)

    def _resolve_trial(self) -> Recipe:
        """Return a validated copy, with all the settings of a cavok environment filled in."""
        config = self._divide_batch_size()
        validate_int("seed", config["seed"], 0, _MAX_SEED)
        if self.script is None:
            env_config = _complete_env_config(self.env, validate_mapping("env_config", config.get("env_config")))
            config["env_config"] = env_config
            evaluation_config = validate_mapping("evaluation_config", config.get("evaluation_config"))
            if "env_config" in evaluation_config:
                env_overrides = validate_mapping("env_config", evaluation_config["env_config"])
                evaluation_config["env_config"] = _complete_env_config(self.env, env_config | env_overrides)
                config["evaluation_config"] = evaluation_config
        if config.get("counterexamples") is not None:
            # The stored recipe must resume from any working directory.
            config["counterexamples"] = [str(path) for path in list_sources(config["counterexamples"])]
        recipe = self.model_copy(update={"config": config})
        # Building the `AlgorithmConfig` validates it.
        recipe.to_algorithm_config()
        if config.get("counterexamples") is not None and not self._is_resuming:
            # A runner reads all the files. Reading one here reports a wrong path before a run directory is created.
            load_counterexamples(recipe.task, find_scenario_files(config["counterexamples"])[:1])
        return recipe


def _complete_env_config(env: str, env_config: dict[str, Any]) -> dict[str, Any]:
    if Task(env).is_external:
        return env_config
    return Task(env).env_class.settings_class.parse(env_config, "env_config").model_dump(mode="json")
