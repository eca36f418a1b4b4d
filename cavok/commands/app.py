"""The `cavok` command. Its subcommands are the `cavok.commands` entry points."""

import sys
import warnings
from typing import Annotated

import typer

import cavok
from cavok.commands.log_handler import log_to_stderr
from cavok.errors import CavokError
from cavok.utils import plugins

_LEADING_COMMANDS = ["list", "train", "evaluate", "distil", "explain", "watch"]
"""`--help` lists these first, in this order, and then the others alphabetically."""
_ERROR_EXIT_STATUS = 2


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"cavok {cavok.__version__}")
        raise typer.Exit


def create_app(summary: str) -> typer.Typer:
    """Create a command-line application that has `--version` and no subcommands yet.

    Args:
        summary: The first line of `--help`.

    Returns:
        The application.
    """
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback(help=summary)
    def parse_global_options(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
        ] = False,
    ) -> None:
        pass

    return app


def run_app(app: typer.Typer) -> None:
    """Run an application with log records and warnings on standard error.

    A `CavokError` or `OSError` is printed as one line, without a traceback, and the exit status is 2.

    Args:
        app: The application.
    """
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        with log_to_stderr():
            app()
    except (CavokError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_ERROR_EXIT_STATUS)


def build_app() -> typer.Typer:
    """Return the `cavok` application, with every registered subcommand."""
    app = create_app("Multi-agent RL environments, and explainers whose claims can be checked.")
    entry_points = plugins.get_entry_points("commands")
    names = [name for name in _LEADING_COMMANDS if name in entry_points]
    names += sorted(entry_points.keys() - _LEADING_COMMANDS)
    for name in names:
        command = entry_points[name].load()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    """Run the `cavok` command."""
    run_app(build_app())
