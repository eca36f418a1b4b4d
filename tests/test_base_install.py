"""The base install, imitated by hiding every package that is not among its dependencies."""

import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(name for name in sys.argv[1:] if name not in sys.modules))
import cavok
from cavok.commands.app import build_app
from sepenv import sector_v0
for name in ("right-of-way", "west-then-south"):
    print(cavok.evaluate(cavok.load_policy(name), episodes=2).episodes)
cavok.vector_env("shepherd", 2).reset(seed=0)
env = sector_v0.env(render_mode="rgb_array")
env.reset()
print(env.render().ndim, len(build_app().registered_commands) > 10)
try:
    cavok.load_policy("sector-a")
except cavok.CavokError as error:
    print(error)
"""


def collect_dependencies(requirements, distribution_names):
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name not in distribution_names and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            distribution_names.add(name)
            collect_dependencies(metadata.requires(name) or (), distribution_names)
    return distribution_names


@pytest.mark.slow
def test_base_install_runs_baselines_and_names_the_missing_extra(run_python, repository):
    requirements = tomllib.loads((repository / "pyproject.toml").read_text())["project"]["dependencies"]
    base_distributions = collect_dependencies(requirements, {"cavok"})
    project_packages = {path.parent.name for path in repository.glob("*/py.typed")}
    hidden_packages = [
        package
        for package, distributions in metadata.packages_distributions().items()
        if package not in project_packages and base_distributions.isdisjoint(map(canonicalize_name, distributions))
    ]
    assert {"torch", "ray", "scipy"} <= set(hidden_packages)
    *results, message = run_python(PROGRAM, *hidden_packages).splitlines()
    assert results == ["2", "2", "3 True"]
    assert "pip install" in message
    assert "[explain]" in message
