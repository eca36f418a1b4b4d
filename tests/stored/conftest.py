import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    """The files that release 0.1.0 wrote with `generate.py`. Copy one before changing it."""
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).parent / "data/0.1.0.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(scope="session")
def expected(release_directory):
    """What release 0.1.0 read from those files."""
    return json.loads((release_directory / "expected.json").read_text())


@pytest.fixture(scope="module")
def without_cluster(tmp_path_factory):
    """Run a module's tests and fixtures inside `no_cluster`, and make any attempt to start Ray fail."""
    import ray

    from rllib_configs import no_cluster

    with pytest.MonkeyPatch.context() as monkeypatch, no_cluster(tmp_path_factory.mktemp("results")):
        monkeypatch.setattr(ray, "init", None)
        yield
