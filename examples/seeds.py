"""Train a recipe once for each of several seeds, and print the distribution of its metrics on held-out episodes.

python examples/seeds.py shepherd-c --seeds 10
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer

import cavok
from cavok.commands.output import print_table
from rllib_configs.recipe.loading import load_recipe
from rllib_configs.training.run import train


def main(recipe: str, seeds: int = typer.Option(10, min=2), episodes: int = 1000) -> None:
    """Train RECIPE without its callbacks and report, and print one row for each seed, then summary statistics."""
    name, full_recipe = load_recipe(recipe)
    training_recipe = full_recipe.model_copy(
        update={"config": full_recipe.config | {"callbacks": []}, "report_episodes": 0}
    )
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        recipe_path = Path(directory, "recipe.yaml")
        recipe_path.write_text(training_recipe.to_yaml(name), encoding="utf-8")
        for seed in range(seeds):
            start_time = time.process_time()
            run_directory, _ = train(str(recipe_path), Path(directory, str(seed)), seed)
            cpu_s = time.process_time() - start_time
            metrics = cavok.evaluate(cavok.load_policy(run_directory), episodes=episodes).metrics
            rows.append([cpu_s, *(estimate.mean for estimate in metrics.values())])
    table = np.array(rows, float)
    summary = {"mean": table.mean(0), "sd": table.std(0, ddof=1), "min": table.min(0), "max": table.max(0)}
    labeled_rows = [*enumerate(table), *summary.items()]
    cells = [[label, *(f"{value:.4g}" for value in row)] for label, row in labeled_rows]
    print_table(["seed", "CPU s", *metrics], cells)


if __name__ == "__main__":
    typer.run(main)
