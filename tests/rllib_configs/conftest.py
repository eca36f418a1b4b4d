import inspect
import traceback
from types import SimpleNamespace

import pytest
import ray

from rllib_configs import no_cluster

QUICK_RECIPE = """
quick:
  env: sector
  run: ArrayPPO
  stop: {training_iteration: 3}
  report_episodes: 0
  config:
    env_config: {aircraft: 6}
    model_config: {network: pairwise}
    num_envs_per_env_runner: 8
    train_batch_size_per_learner: 1024
"""


def forbid_ray_start(monkeypatch):
    def create_guard(action):
        def raise_error(*_args, **_kwargs):
            raise RuntimeError(f"Ray tried to {action}")

        return raise_error

    monkeypatch.setattr(ray, "init", create_guard("start"))
    monkeypatch.setattr(ray._private.services, "node_ip_address_from_perspective", create_guard("look up a route"))


@pytest.fixture(scope="module", autouse=True)
def guard_module_fixtures(request):
    """Apply `guard_test` to module-scoped fixtures too, in modules that have no cluster test."""
    module_items = [item for item in request.session.items if item.path == request.path]
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not any(item.get_closest_marker("cluster") for item in module_items):
            forbid_ray_start(monkeypatch)
        yield


@pytest.fixture(autouse=True)
def guard_test(request, monkeypatch):
    """Fail instead of starting Ray or looking up a route to a public address, except in cluster tests."""
    if not request.node.get_closest_marker("cluster"):
        forbid_ray_start(monkeypatch)


@pytest.fixture(scope="module", autouse=True)
def skip_source_lookups():
    """Every RLlib connector calls `inspect.stack` for its caller's frame. Finding the source files dominates a run."""

    def list_frames(context=1):
        frames = traceback.walk_stack(inspect.currentframe().f_back)
        return [SimpleNamespace(frame=frame) for frame, _ in frames]

    fast_inspect = SimpleNamespace(**vars(inspect) | {"stack": list_frames})
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("ray.rllib.connectors.connector_v2.inspect", fast_inspect)
        yield


@pytest.fixture
def no_cluster_context(tmp_path):
    """Run the test inside `no_cluster`."""
    with no_cluster(tmp_path / "results"):
        yield
    assert not ray.is_initialized()


@pytest.fixture(scope="session")
def format_recipe():
    """Return a function that gives the text of a quick recipe, with further config lines and text replacements."""

    def format_text(*config_lines, replacements=None):
        text = QUICK_RECIPE + "".join(f"    {line}\n" for line in config_lines)
        for old_text, new_text in (replacements or {}).items():
            assert old_text in text
            text = text.replace(old_text, new_text)
        return text

    return format_text


@pytest.fixture
def write_recipe(tmp_path, format_recipe):
    """Return a function that writes the result of `format_recipe` to a file, and returns its path."""

    def write_file(*config_lines, name="quick.yaml", replacements=None):
        (tmp_path / name).write_text(format_recipe(*config_lines, replacements=replacements))
        return tmp_path / name

    return write_file
