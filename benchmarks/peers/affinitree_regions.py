"""The peer of `benchmarks.explanation.rules`. It runs on Python 3.12, the last for which affinitree has wheels."""

import sys

import affinitree
import numpy as np

from benchmarks.timing import create_workload, measure_rates


def _build_tree(weights: list[np.ndarray], biases: list[np.ndarray]) -> "affinitree.AffTree":
    input_size = weights[0].shape[1]
    architecture = affinitree.Architecture(input_size)
    for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if index > 0:
            architecture.relu()
        architecture.linear(affinitree.AffFunc.from_mats(weight, bias))
    box = affinitree.Polytope.hyperrectangle(input_size, [(0.0, 1.0)] * input_size)
    precondition = affinitree.AffTree.from_poly(box, affinitree.AffFunc.identity(input_size), None)
    return affinitree.builder.from_layers(architecture, precondition, None)


def main(input_path: str, output_path: str) -> None:
    """Time affinitree on one network.

    Args:
        input_path: An `.npz` file with each layer's weight and bias, followed by the states to look up.
        output_path: The `.npz` file to write, with the number of regions, the outputs and the two rates.
    """
    *parameters, states = np.load(input_path).values()
    weights = parameters[::2]
    biases = parameters[1::2]
    tree = _build_tree(weights, biases)
    build_rate, lookup_rate = measure_rates(
        create_workload(lambda: _build_tree(weights, biases).size()),
        lambda: len([tree.evaluate(state) for state in states]),
        round_count=3,
    )
    outputs = [tree.evaluate(state) for state in states]
    np.savez(
        output_path, region_count=tree.num_terminals(), outputs=outputs, build_rate=build_rate, lookup_rate=lookup_rate
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
