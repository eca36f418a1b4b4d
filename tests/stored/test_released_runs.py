"""Run directories and checkpoints of release 0.1.0, and the names that checkpoints of this release pickle."""

import csv
import io
import json
import pickle
import shutil

import numpy as np
import pytest
from ray.rllib.algorithms.algorithm import Algorithm

import cavok
from cavok import CavokError
from rllib_configs import export_policy
from rllib_configs.commands.rllib import main as rllib_main
from rllib_configs.training.migration import migrate_state
from rllib_configs.training.run_recipe import load_run_recipe
from rllib_configs.training.state import resume_from_checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_cluster")]

SINGLE_POLICY_RUNS = ["array-ppo", "array-dqn", "fusion", "stock-dqn", "stock-ppo-sector", "stock-ppo-function"]
RUNS = [*SINGLE_POLICY_RUNS, "stock-ppo-two-policies"]
POLICY_FILES_BY_CHECKPOINT = {
    **{f"runs/{name}/checkpoint": f"runs/{name}/policy.safetensors" for name in SINGLE_POLICY_RUNS},
    "checkpoints/a2t": "policies/a2t.safetensors",
    "checkpoints/multipolar": "policies/multipolar.safetensors",
}
PACKAGES = ("cavok", "explainers", "flight_env", "rllib_configs", "sepenv", "shepherd_env")
STABLE_NAMES = {
    "cavok.env.registry": "make_external_env register_env_factory",
    "explainers.rules.layers": "Layer Layers",
    "rllib_configs.algorithms.dqn.algorithm": "ArrayDQN ArrayDQNConfig ArrayDQNRunner",
    "rllib_configs.algorithms.dqn.learner": "ArrayDQNLearner",
    "rllib_configs.algorithms.env_runner": "ArrayEnvRunner",
    "rllib_configs.algorithms.ppo.algorithm": "ArrayPPO ArrayPPOConfig",
    "rllib_configs.algorithms.ppo.learner": "ArrayPPOLearner",
    "rllib_configs.callbacks.budget": "BudgetCallback BudgetOptions",
    "rllib_configs.callbacks.fusion": "FusionCallback FusionCallbackOptions",
    "rllib_configs.callbacks.leg": "LEGCallback LEGOptions",
    "rllib_configs.callbacks.soft_tree": "SoftTreeCallback SoftTreeOptions",
    "rllib_configs.environment.configuration": "map_to_agent_policy map_to_shared_policy",
    "rllib_configs.environment.metrics": "log_finished_episode",
    "rllib_configs.environment.multi_agent_env": "MultiAgentView",
    "rllib_configs.environment.replay_setup": "prepare_replay_buffer",
    "rllib_configs.environment.runner_hooks": "install_runner_hooks",
    "rllib_configs.modules.actor_critic": "NetworkModule",
    "rllib_configs.modules.q_module": "QModule",
    "rllib_configs.modules.transfer": "A2TModule MultipolarModule",
    "rllib_configs.powsa": "PoWSAModule",
}
"""The only names of ours that RLlib may pickle. Never edit or remove one: if it moves, add it to `ALIASES` too."""
STABLE_REFERENCES = {(module_name, name) for module_name, names in STABLE_NAMES.items() for name in names.split()}


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, path):
        super().__init__(io.BytesIO(path.read_bytes()))
        self.references = set()

    def find_class(self, module_name, name):
        self.references.add((module_name, name))
        return super().find_class(module_name, name)


def list_references(paths, packages=PACKAGES):
    references = set()
    for path in paths:
        unpickler = RecordingUnpickler(path)
        unpickler.load()
        references |= unpickler.references
    return {reference for reference in references if reference[0].partition(".")[0] in packages}


def create_probe(feature_count):
    return np.random.default_rng(0).uniform(0, 1, (5, feature_count)).astype(np.float32)


def read_progress(run_directory):
    with (run_directory / "progress.csv").open() as file:
        return list(csv.DictReader(file))


def build_algorithm(run_directory):
    return load_run_recipe(run_directory).to_algorithm_config().build_algo()


def assert_same_scores(policy, expected_policy):
    observations = create_probe(policy.num_features)
    np.testing.assert_allclose(policy(observations), expected_policy(observations), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", RUNS)
def test_released_run_resumes_into_version_2(release_directory, run_cli, tmp_path, name):
    run_directory = shutil.copytree(release_directory / "runs" / name, tmp_path / name)
    stored_rows = read_progress(run_directory)
    result = run_cli("train", run_directory, "--resume", "--stop", "{training_iteration: 3}")
    assert "Resuming after iteration 2" in result.stderr
    rows = read_progress(run_directory)
    assert [row["training_iteration"] for row in rows] == ["1", "2", "3"]
    assert all(stored.items() <= row.items() for stored, row in zip(stored_rows, rows, strict=False))
    checkpoint = run_directory / "checkpoint"
    assert json.loads((checkpoint / "manifest.json").read_text())["version"] == 2
    assert list_references([checkpoint / "cavok_state.pkl"], (*PACKAGES, "ray", "torch")) == set()
    assert list_references([checkpoint / "algorithm_state.pkl"]) == set()
    assert list_references(checkpoint.rglob("*.pkl")) - STABLE_REFERENCES == set()


@pytest.mark.parametrize("method", ["a2t", "multipolar"])
def test_transfer_checkpoint_pickles_only_stable_names(release_directory, tmp_path, method):
    algorithm = Algorithm.from_checkpoint(str(release_directory / "checkpoints" / method))
    algorithm.save_to_path(tmp_path)
    algorithm.stop()
    assert list_references(tmp_path.rglob("*.pkl")) - STABLE_REFERENCES == set()


def test_stable_names_resolve():
    for module_name, name in STABLE_REFERENCES:
        assert callable(pickle.loads(f"c{module_name}\n{name}\n.".encode())), (module_name, name)


@pytest.mark.parametrize("name", ["array-ppo", "array-dqn", "fusion", "stock-dqn"])
def test_released_run_restores_buffer_and_callback_state(release_directory, expected, name):
    run_directory = release_directory / "runs" / name
    algorithm = build_algorithm(run_directory)
    resume_from_checkpoint(algorithm, run_directory / "checkpoint")
    restored = {}
    if "dqn" in name or name == "fusion":
        restored["buffer_size"] = algorithm.local_replay_buffer.get_num_timesteps()
    for callback in algorithm.callbacks:
        if getattr(callback, "tree", None) is not None:
            restored["tree_scores"] = callback.tree(create_probe(callback.tree.num_features))
            # Two iterations of five updates. A new fitter would have none.
            assert callback.get_state()["fitter"]["model"]["batch_count"] == 10
        if hasattr(callback, "checks"):
            restored["check_scores"] = [record.score for record in callback.checks]
    algorithm.stop()
    assert restored.keys() == expected["runs"][name].keys()
    for key, value in restored.items():
        np.testing.assert_allclose(value, expected["runs"][name][key], rtol=1e-5)


def test_resume_rejects_released_state_without_callback(release_directory):
    run_directory = release_directory / "runs/array-dqn"
    algorithm = load_run_recipe(run_directory).to_algorithm_config().callbacks([]).build_algo()
    with pytest.raises(CavokError, match="state of the callback '0 BudgetCallback'"):
        resume_from_checkpoint(algorithm, run_directory / "checkpoint")
    algorithm.stop()


def test_migrate_state_gives_user_callback_a_working_tree(release_directory, expected):
    class SoftTreeCallback:
        """A user's class, unrelated to ours, whose state has a tree."""

        get_state = set_state = None

    pickled_state = (release_directory / "runs/array-ppo/checkpoint/cavok_state.pkl").read_bytes()
    tree = migrate_state(pickled_state, [SoftTreeCallback()])["callbacks"]["SoftTreeCallback"]["tree"]
    scores = tree(create_probe(tree.num_features))
    np.testing.assert_allclose(scores, expected["runs"]["array-ppo"]["tree_scores"], rtol=1e-5)


def test_restore_starts_new_run_from_released_checkpoint(release_directory, run_cli, tmp_path):
    run_directory = release_directory / "runs/array-dqn"
    flags = ["--restore", run_directory / "checkpoint", "--stop", "{training_iteration: 3}", "--out", "run"]
    result = run_cli("train", "file", run_directory / "recipe.yaml", *flags, entry_point=rllib_main)
    assert "is not used" not in result.stderr
    assert [row["training_iteration"] for row in read_progress(tmp_path / "run")] == ["3"]


@pytest.mark.parametrize("checkpoint", POLICY_FILES_BY_CHECKPOINT)
def test_released_checkpoint_opens_with_from_checkpoint(release_directory, checkpoint):
    algorithm = Algorithm.from_checkpoint(str(release_directory / checkpoint))
    policy = export_policy(algorithm)
    algorithm.stop()
    assert_same_scores(policy, cavok.load_policy(release_directory / POLICY_FILES_BY_CHECKPOINT[checkpoint]))


@pytest.mark.parametrize("checkpoint", POLICY_FILES_BY_CHECKPOINT)
def test_released_checkpoint_opens_with_pickle_prefix(release_directory, checkpoint):
    expected_policy = cavok.load_policy(release_directory / POLICY_FILES_BY_CHECKPOINT[checkpoint])
    assert_same_scores(cavok.load_policy(f"pickle:{release_directory / checkpoint}"), expected_policy)


def test_released_checkpoint_opens_in_fresh_process(release_directory, expected, run_python, tmp_path):
    """The checkpoint must install the aliases itself. `no_cluster` is entered only after it has been unpickled."""
    code = """
import pickle, sys
from pathlib import Path
import ray
from ray.rllib.algorithms.algorithm import Algorithm
ray.init = None
assert "cavok" not in sys.modules
for path in sorted(Path(sys.argv[1]).glob("runs/*/checkpoint/class_and_ctor_args.pkl")):
    pickle.loads(path.read_bytes())
from rllib_configs import no_cluster
with no_cluster("results"):
    algorithm = Algorithm.from_checkpoint(f"{sys.argv[1]}/runs/stock-dqn/checkpoint")
    print(algorithm.local_replay_buffer.get_num_timesteps())
"""
    assert int(run_python(code, release_directory).split()[-1]) == expected["runs"]["stock-dqn"]["buffer_size"]
