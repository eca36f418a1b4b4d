import json

import numpy as np
import pytest
import torch
from torch import nn

import cavok
from cavok import CavokError
from cavok.env.features import Feature, Features
from explainers.rules import extract_rules
from explainers.rules.geometry.box import Box
from explainers.rules.labels import NetworkLabels


def create_setter(*key_path, value):
    """Return a function that sets the entry of a description at `key_path` to `value`."""

    def set_entry(description):
        container = description
        for key in key_path[:-1]:
            container = container[key]
        container[key_path[-1]] = value

    return set_entry


@pytest.mark.parametrize(
    ("states", "message"), [([[0, 0, 1.1]], "input 2 is 1.1"), ([[0, np.nan, 0]], "input 1 is nan"), ([[0]], "n, 3")]
)
def test_ruleset_rejects_invalid_states(create_network, states, message):
    rules = extract_rules(create_network(), 0, 1)
    with pytest.raises(CavokError, match=message):
        rules(states)


def test_rule_file_is_usable_as_plain_json(small_network, rule_file):
    rules = json.loads(rule_file.read_text(encoding="utf-8"))["description"]["rules"]
    for state in np.random.default_rng(0).uniform(-3, 3, (50, 2)):
        [rule] = [rule for rule in rules if (np.array(rule["A"]) @ state <= rule["b"]).all()]
        expected = small_network(torch.tensor(state, dtype=torch.float32)).detach().numpy()
        assert np.allclose(np.array(rule["weight"]) @ state + rule["bias"], expected, atol=1e-5)
        assert rule["text"].endswith(f"THEN action {expected.argmax()}")


@pytest.mark.parametrize("file_name", ["rules.json", "rules.safetensors"])
@pytest.mark.parametrize("sizes", [(2, 5, 3), (2, 1)])
@pytest.mark.parametrize("max_explicit_values", [10**6, 0])
def test_rule_file_round_trips(create_network, tmp_path, monkeypatch, file_name, sizes, max_explicit_values):
    monkeypatch.setattr("explainers.rules.ruleset._MAX_EXPLICIT_VALUES", max_explicit_values)
    rules = extract_rules(create_network(sizes), -3, 3)
    rules.save(tmp_path / file_name)
    loaded_rules = cavok.load_policy(tmp_path / file_name)
    states = rules.box.sample(100)
    assert (loaded_rules(states) == rules(states)).all()
    assert loaded_rules.to_dict() == rules.to_dict()


@pytest.mark.parametrize(
    ("modify_description", "message"),
    [
        (create_setter("children", 0, 0, value=10**6), "each later node exactly once"),
        (create_setter("children", 1, 0, value=0), "each later node exactly once"),
        (create_setter("children", 0, 0, value=1.5), "each later node exactly once"),
        (create_setter("planes", 0, 0, value=float("nan")), "NaN is not a finite number"),
        (create_setter("rules", 0, "b", 0, value=0.123), "rule 0 has an inequality that is neither"),
        (create_setter("rules", 0, "actions", value=[3]), r"below \[3\]"),
        (create_setter("rules", 0, "bias", value=[0.0]), "cannot be loaded"),
        (lambda description: description["rules"].pop(), "it needs"),
        (lambda description: description.pop("low"), "has no 'low'"),
    ],
)
def test_rule_file_rejects_corrupt_description(load_modified_rules, modify_description, message):
    with pytest.raises(CavokError, match=message):
        load_modified_rules(modify_description)


def test_format_inequality_uses_physical_units():
    features = Features([Feature("gap", unit="m", scale=100), Feature("heat", unit="°C", scale=10, offset=20)])
    labels = NetworkLabels(features, action_names=(), action_sizes=())
    # This is 2 (gap / 100) - (heat - 20) / 10 + 1 <= 0, whose second term varies more in the box.
    text = labels.format_inequality(np.array([2.0, -1.0, 1.0]), Box.from_bounds(0, [1, 5], 2))
    assert text == "heat [°C] - 0.2 * gap [m] >= 30"


def test_tree_text_lists_every_rule():
    network = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 2))
    network[0].weight.data[:] = 2.0
    network[0].bias.data[:] = -1.0
    network[2].weight.data = torch.tensor([[0.0], [1.0]])
    network[2].bias.data = torch.tensor([0.5, 0.0])
    assert extract_rules(network, 0, 1, by_action=True).tree_text().splitlines() == [
        "if x0 <= 0.5:",
        "  rule 0: action 0",
        "else:",
        "  if x0 <= 0.75:",
        "    rule 1: action 0",
        "  else:",
        "    rule 2: action 1",
    ]
