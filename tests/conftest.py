import gc
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import hypothesis
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
# Several workers share the cores, and torch's threads would wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as a failure.")
    parser.addoption("--only-optional-skips", action="store_true", help="The same, except for tests marked optional.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "cdd"} & set(item.fixturenames):
            item.add_marker("optional")


def pytest_collection_finish():
    # The imported libraries hold millions of objects, which every full garbage collection would otherwise scan.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_required = item.config.getoption("--only-optional-skips") and not item.get_closest_marker("optional")
    if report.skipped and (is_required or item.config.getoption("--no-skips")):
        report.outcome = "failed"
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster") and not os.environ.get("CAVOK_LOOPBACK"):
        pytest.skip("starts Ray, which contacts outside addresses: run it under .ci/loopback")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Run `cavok ...` in this process, in an empty directory. Any status but `expected_status` fails the test."""
    from cavok.commands.app import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_command(*arguments, expected_status=0, entry_point=main):
        monkeypatch.setattr(sys, "argv", ["cavok", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            entry_point()
        result = CommandResult(exit_info.value.code, *capsys.readouterr())
        assert result.status == expected_status, result.stderr
        return result

    return run_command


@pytest.fixture
def run_python(tmp_path):
    """Run code in a new interpreter, in an empty directory, and return its standard output."""

    def run_code(code, *arguments, **environment):
        process = subprocess.run(
            [sys.executable, "-c", code, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_code


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def cdd():
    pytest.importorskip("cdd.gmp", reason="needs the [exact] extra")
    return pytest.importorskip("cdd")


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """A tab in headless Chromium. A script's error, or a request that would leave this machine, fails the test."""
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    errors = []

    def check_request(request):
        address = urlsplit(request.url)
        if address.scheme not in ("file", "data", "blob") and address.hostname != "127.0.0.1":
            errors.append(request.url)

    tab.on("request", check_request)
    tab.on("pageerror", errors.append)
    tab.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield tab
    tab.close()
    assert not errors


@pytest.fixture
def serve_app():
    """Serve an app on a free port of 127.0.0.1 until the test ends, and return its URL."""
    import uvicorn

    from explainers.web.server import HOST, open_listener

    servers = []

    def start_server(app):
        listener = open_listener(0)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        servers.append((server, thread))
        address = f"http://{HOST}:{listener.getsockname()[1]}/"
        thread.start()
        return address

    yield start_server
    for server, thread in servers:
        server.should_exit = True
        thread.join()
