"""Print the manual's command reference, in Markdown, from the help of the installed commands."""

from collections.abc import Iterator
from typing import Any

import typer

from cavok.commands.app import build_app as build_cavok_app
from rllib_configs.commands.rllib import build_app as build_rllib_app


def format_sections(command: Any, name: str) -> Iterator[str]:
    """Yield a section with the help text of `command`, and one for each of its subcommands."""
    help_text = command.get_help(typer.Context(command, info_name=name, terminal_width=88, max_content_width=88))
    heading_marks = "###" if " " in name else "##"
    yield f"{heading_marks} `{name}`\n\n```text\n{help_text}\n```"
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from format_sections(subcommand, f"{name} {subcommand_name}")


def main() -> None:
    """Print the page."""
    print("# Commands\n\nThe exit status is 1 if a check fails, 2 for invalid input, and 130 after Ctrl-C.\n")
    for name, app in (("cavok", build_cavok_app()), ("rllib", build_rllib_app())):
        print(*format_sections(typer.main.get_command(app), name), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main()
