import numpy as np
import pytest

import cavok
from cavok.env.features import Feature, Features
from cavok.syllabus import Choice
from explainers.ripple import RipplePolicy, RuleBase, Schema, record_logs
from explainers.ripple.logs.recording import Log


@pytest.fixture(scope="session")
def oven_schema():
    """A schema with two controls and two stages, which belongs to no environment."""
    attributes = Features([Feature("heat", unit="deg"), Feature("damp"), Feature("noise"), Feature("phase")])
    controls = Choice.from_values("gas", (0, 0.5, 1)), Choice.from_labels("vent", ("shut", "open"))
    return Schema(attributes, controls, Choice.from_labels("phase", ("warm", "bake"), 1))


@pytest.fixture(scope="session")
def empty_oven_rules(oven_schema):
    return RuleBase.create_empty(oven_schema)


@pytest.fixture(scope="session")
def generate_oven_log():
    """A function that generates a log of noisy sinusoids for `oven_schema`, labeled by known rules."""

    def generate_log(seed, record_count=600):
        rng = np.random.default_rng(seed)
        steps = np.arange(record_count)
        angles = steps[:, None] / rng.uniform(3, 9, 3) + rng.normal(0, 0.15, (record_count, 3)).cumsum(0)
        heat, damp, noise = ((np.sin(angles) + 1) * (100, 0.5, 1000)).round(2).T
        phase = 1.0 + (steps >= record_count / 2)
        gas = np.where(heat < 60 * phase, 2, np.where((heat < 170) & (damp >= 0.6), 1, 0))
        return Log(np.column_stack([heat, damp, noise, phase]), np.column_stack([gas, damp >= 0.8]), steps * 0.25)

    return generate_log


@pytest.fixture
def paper_rules():
    """The paper's example: if a and b then c, except if d then e; else if f and g then h."""
    schema = Schema(Features(map(Feature, "abdfg")), (Choice.from_labels("do", ("nothing", "c", "e", "h")),))
    rules = RuleBase.create_empty(schema)
    rules = rules.add([1, 1, 0, 0, 0], [("a", ">=", 1), ("b", ">=", 1)], "c")
    rules = rules.add([1, 1, 1, 0, 0], [("d", ">", 0)], "e")
    return rules.add([0, 0, 0, 1, 1], [("f", ">=", 1), ("g", ">=", 1)], "h")


@pytest.fixture(scope="session")
def deep_rules():
    """A chain of 1,200 exceptions, which exceeds Python's recursion limit. It concludes the parity of `x`."""
    schema = Schema(Features([Feature("x")]), (Choice.from_values("y", (0, 1)),))
    exceptions = [{"except": number - 1, "if": [["x", ">=", number]], "then": number % 2} for number in range(1, 1200)]
    description, _ = RipplePolicy(RuleBase.create_empty(schema)).to_parts()
    description["knowledge_bases"] = [{"rules": [{"then": 0}, *exceptions]}]
    return RipplePolicy.from_parts(description, {}, None).rules


@pytest.fixture(scope="session")
def empty_flight_policy():
    return RipplePolicy.create_empty(cavok.load_policy("pilot").task)


@pytest.fixture(scope="session")
def pilot_logs():
    return record_logs(cavok.load_policy("pilot"), episodes=3, seed=11)


@pytest.fixture
def write_csv(tmp_path):
    """A function that writes a header and rows to a file in `tmp_path`, and returns its path."""

    def write_file(header, rows, name="log.csv"):
        path = tmp_path / name
        path.write_text("\n".join([header, *rows]), encoding="utf-8")
        return path

    return write_file
