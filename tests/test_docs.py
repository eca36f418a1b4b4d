"""The manual's code runs, its commands exist, and its links resolve."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from cavok.commands.app import build_app as build_cavok_app
from explainers.report.page import Report
from rllib_configs.commands.rllib import build_app as build_rllib_app

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs/tutorial.md"
GENERATED_PAGE = ROOT / "docs/reference/cli.md"
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")} - {GENERATED_PAGE})
APP_BUILDERS = {"cavok": build_cavok_app, "rllib": build_rllib_app}
# Appended to the tutorial's commands, so that they take seconds.
SHORTENING_ARGUMENTS = {
    "evaluate": ["--episodes", "5"],
    "train": [
        *("--stop", "{training_iteration: 1}"),
        *("--config", "{callbacks: [{soft-tree: {rounds: 0, episodes: 2, updates: 20}}]}"),
    ],
    "distil": ["--rounds", "0", "--episodes", "2", "--test-episodes", "2"],
}


def get_page_id(path):
    return path.relative_to(ROOT).as_posix()


def read_code_blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def read_anchors(path):
    text = re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", [path for path in PAGES if read_code_blocks(path, "python") and path != TUTORIAL], ids=get_page_id
)
def test_page_python_blocks_run_in_order(path, run_python):
    code = "\n".join(read_code_blocks(path, "python"))
    ray_guard = "import ray\nray.init = None\n" if "rllib_configs" in code else ""
    assert run_python(f"{ray_guard}{code}\nprint('finished')").endswith("finished\n")


@pytest.mark.slow
def test_tutorial_python_blocks_give_the_described_results(run_python, tmp_path):
    output = run_python("\n".join(read_code_blocks(TUTORIAL, "python")))
    exited = {name: float(mean) for name, mean in re.findall(r"^(hold|sector-a) (\S+) \[", output, re.MULTILINE)}
    assert exited["hold"] < 20
    assert exited["sector-a"] > 29.9
    assert (tmp_path / "saliency.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_tutorial_commands_run_in_order(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.init", None)
    add_scores = Report.add_scores
    monkeypatch.setattr(Report, "add_scores", lambda report, episode_count: add_scores(report, 5))
    for line in "".join(read_code_blocks(TUTORIAL, "sh")).splitlines():
        program, subcommand, *arguments = shlex.split(line, comments=True)
        if program == "cavok":
            run_cli(subcommand, *arguments, *SHORTENING_ARGUMENTS.get(subcommand, ()))
    assert (tmp_path / "runs/first/report.html").is_file()
    assert (tmp_path / "tree.safetensors").is_file()


@pytest.mark.parametrize("path", [path for path in PAGES if path.name != "CHANGELOG.md"], ids=get_page_id)
def test_page_commands_have_the_flags_shown(path):
    text = path.read_text(encoding="utf-8").replace("\\\n", " ")
    code = "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    root_commands = {program: typer.main.get_command(build_app()) for program, build_app in APP_BUILDERS.items()}
    for program, line in re.findall(r"(?:^|`)(cavok|rllib) ([a-z][^`\n#|]*)", code, re.MULTILINE):
        arguments = shlex.split(line)
        command = root_commands[program]
        while arguments and hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        valid_flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        flags = {argument.partition("=")[0] for argument in arguments if argument.startswith("--")}
        assert flags <= {*valid_flags, "--help"}, line


@pytest.mark.parametrize("path", PAGES, ids=get_page_id)
def test_page_links_resolve(path):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", path.read_text(encoding="utf-8")):
        file_name, _, anchor = link.partition("#")
        target = path.parent / file_name if file_name else path
        assert target.exists(), link
        assert not anchor or anchor in read_anchors(target), link


def test_site_navigation_lists_every_page():
    listed_pages = set(re.findall(r"- (\S+\.md)", (ROOT / "mkdocs.yml").read_text()))
    pages = {*ROOT.glob("docs/**/*.md"), GENERATED_PAGE}
    assert listed_pages == {path.relative_to(ROOT / "docs").as_posix() for path in pages}
