import re

import pytest

import cavok
from cavok import CavokError
from explainers.soft_tree import Tree


def compile_tree_text(tree):
    """Translate the printed tree to a Python function of its inputs in physical units."""
    source = re.sub(r"(?<=\d) \(", " * (", str(tree))
    for column, feature in enumerate(tree.inputs.features):
        unit = f" [{feature.unit}]" if feature.unit else ""
        source = source.replace(f"({feature.label}{unit})", f"x[{column}]")
    for action, name in enumerate(tree.action_names):
        source = source.replace(f"{name}  #", f"return {action}  #")
    namespace = {}
    exec("def select_action(x):\n" + "".join(f" {line}\n" for line in source.splitlines()), namespace)
    return namespace["select_action"]


@pytest.mark.slow
def test_tree_text_reproduces_actions(tree, sector_observations):
    select_action = compile_tree_text(tree)
    input_values = tree.inputs.features.to_units(tree.inputs.transform(sector_observations))
    assert [select_action(values) for values in input_values] == tree.act(sector_observations).tolist()


@pytest.mark.parametrize("child", [0, 1, 10**6])
def test_tree_file_rejects_invalid_child(tree, tmp_path, child):
    children = tree.nodes.children.copy()
    children[1, 1] = child
    Tree(tree.nodes._replace(children=children), tree.inputs).save(tmp_path / "invalid.safetensors")
    with pytest.raises(CavokError, match="do not form a tree"):
        cavok.load_policy(tmp_path / "invalid.safetensors")
