"""Write the stored-format fixtures of a release, and what that release reads from them.

Run it with the released code on the path, in an empty directory, and commit the archive:

    PYTHONPATH=RELEASE_CHECKOUT python generate.py tests/stored/data/0.1.0.tar.xz

It imports the modules of release 0.1.0, so it does not run on later code.
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

import cavok
from cavok.trace import record
from explainers.fusion import fuse
from explainers.ripple.policy import RipplePolicy
from rllib_configs import ArrayDQNConfig, export_policy, no_cluster, use_environment, use_transfer
from rllib_configs.recipe import load_recipe
from rllib_configs.run_state import resume_from
from rllib_configs.training import train

TREE = {"soft-tree": {"every": 1, "updates_in_training": 5, "rounds": 0, "episodes": 1, "updates": 5}}
LEG = {"leg": {"decisions": 1, "samples": 64}}
BUDGET = {"checks": 2, "check_episodes": 4, "finalists": 1, "final_episodes": 4, "budget": 400}
FUSION = {"receiver": "shepherd-a", "senders": ["shepherd-b"], "episodes": 80, **BUDGET}
ARRAY_DQN = {"min_sample_timesteps_per_iteration": 600, "num_envs_per_env_runner": 8}
STOCK_PPO = {"train_batch_size_per_learner": 64, "minibatch_size": 32, "num_epochs": 1}
SMALL_MODEL = {"model_config": {"fcnet_hiddens": [4]}}
RUNS = {
    "array-ppo": (
        "sector",
        "ArrayPPO",
        {
            "env_config": {"aircraft": 6},
            "model_config": {"network": "pairwise"},
            "minibatch_size": 256,
            "num_envs_per_env_runner": 4,
            "train_batch_size_per_learner": 512,
            "callbacks": [TREE, LEG],
        },
    ),
    "array-dqn": (
        "shepherd",
        "ArrayDQN",
        {
            "model_config": {"network": {"type": "mlp", "hidden": [10]}},
            "replay_buffer_config": {"capacity": 2000},
            "callbacks": [{"budget": BUDGET}, TREE],
            **ARRAY_DQN,
        },
    ),
    "fusion": (
        "shepherd",
        "ArrayDQN",
        {
            "env_config": {"scenario": "C"},
            "replay_buffer_config": {"type": "rllib_configs.powsa.PoWSABuffer", "capacity": 2000},
            "callbacks": [{"fusion": FUSION}],
            **ARRAY_DQN,
        },
    ),
    "stock-dqn": (
        "CartPole-v1",
        "DQN",
        {
            "min_sample_timesteps_per_iteration": 30,
            "min_time_s_per_iteration": 0,
            "replay_buffer_config": {"capacity": 500},
            **SMALL_MODEL,
        },
    ),
    "stock-ppo-sector": ("sector", "PPO", {"env_config": {"aircraft": 2}, **STOCK_PPO, **SMALL_MODEL}),
    "stock-ppo-function": ("gymnasium.envs.classic_control:CartPoleEnv", "PPO", {**STOCK_PPO, **SMALL_MODEL}),
    "stock-ppo-two-policies": ("mpe2:mpe/simple_speaker_listener-v4", "PPO", {**STOCK_PPO, **SMALL_MODEL}),
}
TRACES = {
    "sector": ("sector-a", {"aircraft": 3}),
    "shepherd": ("shepherd-c", {}),
    "flight": ("flight-clone", {"scenario": "moderate"}),
}


def write_run(name):
    env, algorithm_name, config = RUNS[name]
    body = {"env": env, "run": algorithm_name, "stop": {"training_iteration": 2}, "report_episodes": 0}
    Path("recipe.yaml").write_text(json.dumps({name: body | {"config": config}}))
    directory, _ = train("recipe.yaml", Path("runs", name), 0)
    Path("recipe.yaml").unlink()
    with no_cluster("../results"):
        algorithm = load_recipe(str(directory / "recipe.yaml"))[1].algorithm_config().build_algo()
        resume_from(algorithm, (directory / "checkpoint").resolve())
        expected = {}
        if "DQN" in algorithm_name:
            expected["buffer_size"] = algorithm.local_replay_buffer.get_num_timesteps()
        for callback in algorithm.callbacks:
            if getattr(callback, "tree", None) is not None:
                expected["tree_scores"] = callback.tree(create_probe(callback.tree)).tolist()
            if hasattr(callback, "checks"):
                expected["check_scores"] = [check.score for check in callback.checks]
        algorithm.stop()
    return expected


def create_probe(policy):
    return np.random.default_rng(0).uniform(0, 1, (5, policy.num_features)).astype(np.float32)


def write_policies():
    sources = [cavok.load_policy(name) for name in ("shepherd-a", "shepherd-b")]
    fusion = fuse(sources[0], sources[1:], cavok.Task("shepherd", {"scenario": "C"}), episodes=80)
    fusion.save(Path("fusion"))
    fusion.gated.save("policies/gated.safetensors")
    fusion.rules.save("policies/rules.json")
    cavok.load_policy("sector-a-tree").save("policies/tree.json")
    cavok.load_policy("flight-clone").save("policies/ripple.json")
    patch = RipplePolicy.patch(sources[0])
    case = patch.cases(create_probe(sources[0]))[0]
    attribute = patch.rules.schema.names[0]
    rules = patch.rules.add(case, [(attribute, ">", float(case[0]) - 0.01)], patch.action_names[1])
    patch.with_rules(rules).save("policies/patch.json")
    for method in ("a2t", "multipolar"):
        config = use_environment(ArrayDQNConfig(), "shepherd").training(replay_buffer_config={"capacity": 100})
        with no_cluster("../results"):
            algorithm = use_transfer(config, method, sources).build_algo()
            algorithm.save_to_path(Path("checkpoints", method).resolve())
            export_policy(algorithm).save(f"policies/{method}.safetensors")
            algorithm.stop()
    policies = {path.name: cavok.load_policy(path) for path in sorted(Path("policies").iterdir())}
    return {name: policy(create_probe(policy)).tolist() for name, policy in policies.items()}


def write_trace(name):
    source, settings = TRACES[name]
    episode = record(cavok.load_policy(source, **settings), f"traces/{name}.parquet", seed=3).episode(0)
    return {"step_count": len(episode), "last_agent": str(episode.agents[-1])}


def main():
    expected = {"policies": write_policies()}
    expected["traces"] = {name: write_trace(name) for name in TRACES}
    expected["runs"] = {name: write_run(name) for name in RUNS}
    tasks = ["--task", "shepherd-relu", "--task", "flight-relu"]
    subprocess.run(
        [sys.executable, "-m", "cavok", "bench", "--explainer", "random", *tasks, "--out", "bench"], check=True
    )
    Path("bench/leaderboard.html").unlink()
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)


if __name__ == "__main__":
    main()
