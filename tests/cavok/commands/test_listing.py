"""`cavok list`."""

import json

import pytest


def test_list_shows_builtin_scenarios(run_cli):
    scenarios = json.loads(run_cli("list", "--json").stdout)["scenarios"]
    assert scenarios["sector"] == ["A", "B", "cross", "joliet", "ladder", "merge", "random"]


@pytest.mark.parametrize("category", ["recipes", "policies"])
def test_list_shows_builtin_files(run_cli, category):
    assert {"sector-a", "sector-b"} <= set(json.loads(run_cli("list", "--json").stdout)[category])
