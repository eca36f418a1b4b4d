"""Any CSV log or rule file must give either a result or a CavokError."""

import copy
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import cavok
from cavok import CavokError, Task
from explainers.ripple import Learner, RipplePolicy, RuleBase, learn, read_logs
from explainers.ripple.export import generate_c, generate_python
from explainers.ripple.logs.csv_logs import infer_schema

HEADERS = ["heat (deg)", "Heat", "damp", "noise [°]", "time", "time (s)", "log", "flown by", "", "(", "'x"]
NUMBERS = ["0", "1", "2", "0.5", "-3", "", "1e299", "-1e299", "5e-324", "1e-320", "1e999", "nan", "9" * 400]
TEXTS = ["1,5", "1.200", "12°", "3 kt", "shut", "policy", '"', "\0", "٣", "1_0", "1e", "'", "inf", "-"]
CELLS = st.sampled_from(NUMBERS + TEXTS) | st.text(max_size=4)
EXTREME_VALUES = [10**400, -(10**400), 2**63, 2**31, -1, 0, 1, 1e308, 5e-324, float("nan"), float("inf"), True, None]
JSON_VALUES = st.recursive(
    st.sampled_from([*EXTREME_VALUES, "", "\ud800", "\0", "height", "heat", ">=", "flight", "ripple", "pilot"]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["then", "if", "kind", "baseline", "env", "heat"]), children, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def generate_csv(draw):
    """Generate a mostly valid log, so that examples reach the learners as well as the parser."""
    header = ["gas", "vent", "phase", *draw(st.lists(st.sampled_from(HEADERS), min_size=1, max_size=3, unique=True))]
    row = st.tuples(*map(st.sampled_from, ["01", "01", "12", *[NUMBERS] * (len(header) - 3)])).map(list)
    rows = [header, *draw(st.lists(row, max_size=10))]
    for _ in range(draw(st.integers(0, 2))):
        rows[draw(st.integers(0, len(rows) - 1))][draw(st.integers(0, len(header) - 1))] = draw(CELLS)
    delimiter = draw(st.sampled_from(",;\t|"))
    return "\n".join(map(delimiter.join, rows)).encode()


def list_key_paths(content, prefix=()):
    if not isinstance(content, dict | list):
        return []
    children = content.items() if isinstance(content, dict) else enumerate(content)
    return [path for key, child in children for path in [(*prefix, key), *list_key_paths(child, (*prefix, key))]]


def write_with_value(path, document, key_path, value):
    document = copy.deepcopy(document)
    parent = document
    for key in key_path[:-1]:
        parent = parent[key]
    parent[key_path[-1]] = value
    path.write_text(json.dumps(document))


def exercise_rule_file(path):
    with suppress(CavokError):
        policy = cavok.load_policy(path)
        policy.act(np.zeros((1, len(policy.rules.schema.attribute_names) if policy.task is None else 15), np.float32))
        for convert in (str, generate_python, generate_c):
            convert(policy.rules).encode()
        policy.save(path.with_name("saved.json"))
    with suppress(CavokError):
        RipplePolicy.load_over(path, lambda observations: np.zeros((len(observations), 23)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing")


@pytest.fixture(scope="module", params=["vocabulary", "task", "patch"])
def document(request, oven_schema, directory):
    """The JSON of a small valid rule file."""
    if request.param == "vocabulary":
        policy = RipplePolicy(
            RuleBase.create_empty(oven_schema).add([30, 0.5, 1000, 1], [("heat", "<", 50)], "0.5", "gas")
        )
    else:
        policy = RipplePolicy.create_empty(
            Task("flight", {"max_cycles": 9, "time_limit_s": 9, "scenario": {"wind_kt": 1}})
        )
        if request.param == "patch":
            policy = RipplePolicy.create_patch(cavok.load_policy("pilot"))
        policy = policy.with_rules(policy.rules.add({"height": 4, "stage": 1}, [("height", "<", 9)], 0.35, "elevator"))
    policy.save(directory / "valid.json")
    content = json.loads((directory / "valid.json").read_text())
    del content["description"]["knowledge_bases"][1:]
    content["description"]["knowledge_bases"][0]["priorities"] = {policy.rules.schema.attribute_names[0]: 1}
    return content


@pytest.mark.slow
@settings(max_examples=250)
@given(content=generate_csv() | st.binary(max_size=30), method=st.sampled_from(["gain", "ldrdr"]))
@example(content=b"gas,vent,phase,time,heat\n0,0,1,1e299,1\n1,0,1,1e299,2", method="gain")
def test_csv_log_gives_rules_or_cavok_error(oven_schema, directory, content, method):
    path = directory / "log.csv"
    path.write_bytes(content)
    learner = Learner(method=method, least_gain=1)
    with suppress(CavokError):
        learn(RuleBase.create_empty(oven_schema), read_logs([path], oven_schema), learner).sentence()
    with suppress(CavokError):
        schema = infer_schema([path], ["gas", "vent"], "phase")
        rules = learn(RuleBase.create_empty(schema), read_logs([path], schema), learner).rules
        RipplePolicy(rules).save(directory / "learned.json")


@pytest.mark.slow
@settings(max_examples=100)
@given(data=st.data(), value=JSON_VALUES)
def test_rule_file_gives_policy_or_cavok_error(document, directory, data, value):
    write_with_value(directory / "rules.json", document, data.draw(st.sampled_from(list_key_paths(document))), value)
    exercise_rule_file(directory / "rules.json")


@pytest.mark.slow
def test_rule_file_with_huge_integer_gives_policy_or_cavok_error(document, directory):
    for key_path in list_key_paths(document):
        write_with_value(directory / "rules.json", document, key_path, 10**400)
        exercise_rule_file(directory / "rules.json")
