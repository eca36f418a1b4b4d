import shutil

import pytest

import cavok
from cavok.policy.loading import list_builtin_policies
from explainers.soft_tree import Provenance, distil, get_explaining_tree, get_provenance, resolution


@pytest.fixture(scope="module")
def script_tree():
    return distil(cavok.load_policy("right-of-way"), depth=2, rounds=0, episodes=1, test_episodes=1).tree


@pytest.mark.parametrize(
    ("tree_name", "policy_name", "expected"),
    [
        ("sector-a-explaining-tree", "sector-a", Provenance.THIS_POLICY),
        ("sector-a-explaining-tree", "sector-b", Provenance.OTHER_POLICY),
        ("sector-a-explaining-tree", "sector-a-tree", Provenance.OTHER_POLICY),
        ("sector-a-explaining-tree", "shepherd-a", Provenance.OTHER_POLICY),
        ("sector-a-tree", "sector-a", Provenance.THIS_POLICY),
        ("sector-a-tree", "sector-any", Provenance.OTHER_POLICY),
        ("sector-a-tree", "sector-a-tree", Provenance.THIS_POLICY),
    ],
)
def test_get_provenance_of_builtin_trees(tree_name, policy_name, expected):
    assert get_provenance(cavok.load_policy(tree_name), cavok.load_policy(policy_name)) is expected


def test_get_provenance_is_unknown_for_file_without_record(tmp_path):
    path = shutil.copy(list_builtin_policies()["sector-a-tree"], tmp_path)
    assert get_provenance(cavok.load_policy(path), cavok.load_policy("sector-a")) is Provenance.UNKNOWN


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
def test_saved_tree_tells_its_script_from_another(script_tree, tmp_path, suffix):
    script_tree.save(tmp_path / f"tree{suffix}")
    tree = cavok.load_policy(tmp_path / f"tree{suffix}", scenario="B")
    assert get_provenance(tree, cavok.load_policy("right-of-way")) is Provenance.THIS_POLICY
    assert get_provenance(tree, cavok.load_policy("hold", "sector")) is Provenance.OTHER_POLICY


def test_get_explaining_tree_uses_run_tree_only_for_its_teacher(script_tree, tmp_path):
    script_tree.save(tmp_path / "tree.safetensors")
    assert get_explaining_tree(cavok.load_policy("right-of-way"), str(tmp_path)).has_same_nodes(script_tree)
    tree = get_explaining_tree(cavok.load_policy("sector-b"), str(tmp_path))
    assert tree.source == "built-in policy sector-b-explaining-tree"


def test_get_explaining_tree_distils_without_stored_tree(script_tree, monkeypatch):
    monkeypatch.setattr(resolution, "fit_tree_dagger", lambda policy, seed: script_tree)
    assert get_explaining_tree(cavok.load_policy("right-of-way")) is script_tree
