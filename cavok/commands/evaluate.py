"""`cavok evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from cavok.commands.options import (
    AsJson,
    EnvName,
    Episodes,
    PolicyName,
    ScenarioName,
    Seed,
    SettingOverrides,
    UseShield,
    load_policy_argument,
)
from cavok.commands.output import print_json, print_table


def evaluate(
    source: PolicyName,
    env: EnvName = None,
    scenario: ScenarioName = None,
    overrides: SettingOverrides = None,
    use_shield: UseShield = False,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    gif_path: Annotated[
        Path | None, typer.Option("--gif", metavar="FILE", help="Also save the first episode as a GIF.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a policy over complete episodes, with 95% confidence intervals."""
    from cavok.evaluation.episodes import run_episodes
    from cavok.evaluation.metrics import count_distinct_episodes, summarize_episodes
    from cavok.policy.conversion import get_task
    from cavok.utils.output_files import reserve_output_files

    with reserve_output_files(gif_path):
        policy = load_policy_argument(source, env, scenario, overrides, use_shield=use_shield)
        task = get_task(policy)
        episode_count = count_distinct_episodes(policy, task, episodes)
        episode_steps = run_episodes(policy, task, episode_count, seed)
        if gif_path is None:
            evaluation = summarize_episodes(episode_steps)
        else:
            from cavok.drawing.gif import GifRecorder

            recorder = GifRecorder(gif_path)
            evaluation = summarize_episodes(recorder.capture_scenes(episode_steps))
            recorder.save()
    if as_json:
        print_json(evaluation.to_dict() | {"source": policy.source})
        return
    print(f"{policy.source} in {task}, {evaluation.describe_sample(seed)}")
    if episode_count < episodes:
        repetition = "every episode is the same" if episode_count == 1 else "further episodes would repeat these"
        print(f"The task and the policy are deterministic: {repetition}.")
    print()
    print_table(["metric", "mean [95% interval]" if evaluation.has_intervals else "value"], evaluation.metrics.items())
