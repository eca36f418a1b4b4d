"""`cavok scenario show`."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from cavok.env.scene import Scene
from cavok.env.settings import EnvSettings, Scenario
from cavok.utils import plugins
from cavok.utils.output_files import reserve_output_files
from sepenv.batch import SectorBatch

GEOJSON_PATH = Path(__file__).parent.parent / "data" / "two-routes.geojson"


class ThirdPartySettings(EnvSettings):
    scenario: Scenario = Scenario()


class ThirdPartyBatch(SectorBatch):
    """The part of an environment that the command uses, with the base scenario class."""

    name = "third-party"
    settings_class = ThirdPartySettings

    def __init__(self, num_envs, **settings):
        self.settings = self.settings_class.parse(settings)

    def reset(self, seed):
        pass

    def scene(self):
        return Scene((0, 0, 1, 1), "m", (), ())

    def get_scenario_diagnostics(self):
        return []


@pytest.fixture
def third_party_env(monkeypatch):
    get_entry_points = plugins.get_entry_points
    environments = {**get_entry_points("environments"), "third-party": SimpleNamespace(load=lambda: ThirdPartyBatch)}
    monkeypatch.setattr(
        plugins, "get_entry_points", lambda group: environments if group == "environments" else get_entry_points(group)
    )


def test_scenario_show_prints_diagnostics_and_saves_figure(run_cli, tmp_path):
    # The first route name is invalid as matplotlib's mathtext.
    scenario = {"routes": [[[0, -8 / 60], [0, 1]], [[-8 / 60, 0], [1, 0]]], "route_names": ["$\\x$", "north"]}
    (tmp_path / "crossing.yaml").write_text(json.dumps(scenario))
    output = run_cli("scenario", "show", "crossing.yaml").stdout
    assert "An aircraft that enters north can meet one on $\\x$ within" in output
    assert Path(output.splitlines()[-1]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("source", "expected_env"), [("field.yaml", "shepherd"), (GEOJSON_PATH, "sector"), ("gate", "shepherd")]
)
def test_scenario_show_infers_env(run_cli, tmp_path, source, expected_env):
    (tmp_path / "field.yaml").write_text("obstacles: [[30, 30]]")
    assert json.loads(run_cli("scenario", "show", source, "--json").stdout)["env"] == expected_env


def test_scenario_show_rejects_ambiguous_name(run_cli):
    assert "with --env" in run_cli("scenario", "show", "A", expected_status=2).stderr


def test_scenario_show_rejects_existing_output(run_cli, tmp_path):
    (tmp_path / "existing.yaml").write_text("content")
    assert "already exists" in run_cli("scenario", "show", "merge", "--out", "existing.yaml", expected_status=2).stderr


def test_scenario_show_rejects_reserved_output(run_cli, tmp_path):
    with reserve_output_files(tmp_path / "figure.png"):
        run_cli("scenario", "show", "cross", "--out", "figure.png", expected_status=2)
    assert not list(tmp_path.iterdir())


def test_scenario_show_names_builtin_source(run_cli):
    assert run_cli("scenario", "show", "cross").stdout.startswith("Loaded the built-in scenario cross.")


def test_scenario_show_names_file_that_shadows_builtin(run_cli, tmp_path, create_lattice):
    (tmp_path / "cross").write_text(json.dumps(create_lattice(3)))
    result = json.loads(run_cli("scenario", "show", "cross", "--json").stdout)
    assert result["source"] == f"file {tmp_path / 'cross'}"
    assert len(result["scenario"]["routes"]) == 3


@pytest.mark.usefixtures("third_party_env")
def test_scenario_show_ignores_unrelated_third_party_env(run_cli):
    assert json.loads(run_cli("scenario", "show", "cross", "--json").stdout)["env"] == "sector"


@pytest.mark.usefixtures("third_party_env")
def test_scenario_show_reads_file_for_base_scenario_class(run_cli, tmp_path):
    (tmp_path / "grid.yaml").write_text("description: An empty grid.")
    output = run_cli("scenario", "show", "grid.yaml", "--env", "third-party").stdout
    assert "third-party grid. An empty grid." in output
