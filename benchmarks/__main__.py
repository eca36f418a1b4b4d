"""The command `python -m benchmarks [NAME ...]`."""

import multiprocessing
import os
import sys

from benchmarks.timing import print_rows

BENCHMARK_MODULES = {
    "sector": "benchmarks.environments.sector",
    "free-flight": "benchmarks.environments.free_flight",
    "shepherd": "benchmarks.environments.shepherd",
    "herding": "benchmarks.environments.herding",
    "flight": "benchmarks.environments.flight",
    "threads": "benchmarks.environments.threads",
    "views": "benchmarks.environments.wrappers",
    "rendering": "benchmarks.environments.rendering",
    "ppo": "benchmarks.training.ppo",
    "dqn": "benchmarks.training.dqn",
    "powsa": "benchmarks.training.powsa",
    "learning": "benchmarks.training.learning",
    "explaining": "benchmarks.explanation.explaining",
    "causes": "benchmarks.explanation.causes",
    "shield": "benchmarks.explanation.shield",
    "rules": "benchmarks.explanation.rules",
    "ripple": "benchmarks.explanation.ripple",
    "metrics": "benchmarks.explanation.metrics",
    "commands": "benchmarks.commands",
    "memory": "benchmarks.environments.memory",
}


def main() -> None:
    """Run the benchmarks that the command line names, or all of them, and print a Markdown table."""
    # Results are per core. The child processes' libraries read these variables when they are imported.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))
    names = sys.argv[1:] or list(BENCHMARK_MODULES)
    unknown_names = [name for name in names if name not in BENCHMARK_MODULES]
    if unknown_names:
        sys.exit(f"Unknown benchmark {', '.join(unknown_names)}. Valid choices: {', '.join(BENCHMARK_MODULES)}.")
    print("| What | cavok | Peer | Ratio |\n|---|---|---|---|", flush=True)
    for name in names:
        # A separate process keeps the garbage collection of earlier benchmarks' objects out of the measurement.
        process = multiprocessing.get_context("spawn").Process(target=print_rows, args=(BENCHMARK_MODULES[name],))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"The benchmark {name} failed with exit status {process.exitcode}.")


if __name__ == "__main__":
    main()
