import runpy
import shutil
import subprocess

import numpy as np
import pytest

from cavok.env.features import Feature, Features
from cavok.syllabus import Choice
from explainers.ripple import Learner, RuleBase, Schema, learn
from explainers.ripple.export import generate_c, generate_python

C_DRIVER = """
#include <stdio.h>
#include "rules.c"
int main(void) {
    double x[ATTRIBUTE_COUNT];
    int actions[CONTROL_COUNT];
    for (int index = 0; index < ATTRIBUTE_COUNT; index++) fprintf(stderr, "%s%c", ATTRIBUTES[index], 0);
    while (fread(x, sizeof x, 1, stdin)) { decide(x, actions); fwrite(actions, sizeof actions, 1, stdout); }
    return 0;
}
"""
C_FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
INJECTION_NAMES = [
    '"); exit(3); //',
    "*/\n#error injected\n/*",
    "'''\"\"\"\nraise SystemExit(3)\n#",
    "??/\\",
    "höhe \u2028\x1b[2J",
    "decide",
    "a b",
    "a-b",
]
INJECTION_CASES = np.eye(len(INJECTION_NAMES))[::-1].copy()


def run_python_export(rules, cases, directory):
    (directory / "rules.py").write_text(generate_python(rules), encoding="ascii")
    module = runpy.run_path(str(directory / "rules.py"))
    return module["ATTRIBUTES"], [module["decide"](case) for case in cases]


def run_c_export(rules, cases, directory):
    if shutil.which("cc") is None:
        pytest.skip("needs a C compiler")
    (directory / "rules.c").write_text(generate_c(rules), encoding="ascii")
    (directory / "main.c").write_text(C_DRIVER)
    subprocess.run(["cc", *C_FLAGS, "main.c", "-o", "main"], cwd=directory, check=True)
    process = subprocess.run([directory / "main"], input=cases.tobytes(), capture_output=True, check=True)
    actions = np.frombuffer(process.stdout, np.intc).reshape(len(cases), -1)
    return process.stderr.decode().split("\0")[:-1], actions.tolist()


@pytest.fixture(params=[run_python_export, pytest.param(run_c_export, marks=pytest.mark.slow)], ids=["python", "c"])
def run_export(request, tmp_path):
    """A function that exports rules, checks the exported attribute names, and returns the actions for some cases."""

    def run_code(rules, cases):
        attribute_names, actions = request.param(rules, cases, tmp_path)
        assert attribute_names == rules.schema.attribute_names
        return actions

    return run_code


@pytest.fixture(scope="module")
def injection_rules():
    controls = tuple(Choice.from_labels(name, INJECTION_NAMES) for name in INJECTION_NAMES[:3])
    stages = Choice.from_labels(INJECTION_NAMES[3], INJECTION_NAMES[:2])
    rules = RuleBase.create_empty(Schema(Features(map(Feature, INJECTION_NAMES)), controls, stages))
    for index, name in enumerate(INJECTION_NAMES[1:], 1):
        rules = rules.add(INJECTION_CASES[-1 - index], [(name, ">", 0.5)], name, INJECTION_NAMES[index % 3])
    return rules


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gain", "ldrdr"])
def test_export_matches_rules_on_logged_cases(run_export, empty_flight_policy, pilot_logs, method):
    rules = learn(empty_flight_policy.rules, pilot_logs[:1], Learner(method=method)).rules
    incomplete_cases = np.where(np.eye(18), np.nan, pilot_logs[0].cases[::140][:18])
    cases = np.concatenate([*(log.cases for log in pilot_logs), incomplete_cases])
    assert run_export(rules, cases) == rules.decide(cases).tolist()


def test_export_escapes_names(run_export, injection_rules):
    assert run_export(injection_rules, INJECTION_CASES) == injection_rules.decide(INJECTION_CASES).tolist()


def test_to_text_escapes_line_breaks_in_names(injection_rules):
    expected_line_count = len(injection_rules) + 2 * len(injection_rules.knowledge_bases) - 1
    assert len(injection_rules.to_text().splitlines()) == expected_line_count


def test_export_handles_deep_tree(run_export, deep_rules):
    cases = np.arange(0.0, 1200, 7)[:, None]
    assert run_export(deep_rules, cases) == (cases % 2).tolist()
