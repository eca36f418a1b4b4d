import pytest

from sepenv import sector_v0


@pytest.fixture
def local_scenario(tmp_path, monkeypatch):
    """A file in the working directory with one route and the name of the default scenario."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "A").write_text("routes: [[[0, 0], [0, 1]]]")
    return "A"


def test_scenario_file_overrides_builtin_name(local_scenario):
    assert len(sector_v0.batch_env(1, scenario=local_scenario).settings.scenario.routes) == 1


def test_scenario_file_does_not_override_default(local_scenario):
    assert len(sector_v0.batch_env(1).settings.scenario.routes) > 1
