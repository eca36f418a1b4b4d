"""The commands of a scenario in order of execution, with those of the files that it calls."""

import heapq
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from cavok.errors import CavokError
from cavok.utils.parsing import read_text
from sepenv.scenario.scn.diagnostics import Diagnostics
from sepenv.scenario.scn.syntax import Command, parse_commands, parse_time, pop_argument

MAX_COMMANDS = 300_000
_MAX_CALL_DEPTH = 20


class Script:
    """A queue of commands. Iteration yields them by time, and includes those that are added meanwhile.

    Args:
        path: The scenario file.
        diagnostics: Receives the lines that cannot be parsed.

    Raises:
        CavokError: If the file cannot be read.
    """

    def __init__(self, path: Path, diagnostics: Diagnostics) -> None:
        self._path = path
        self._diagnostics = diagnostics
        self._queue: list[tuple[float, int, int, Command]] = []
        self._counter = count()
        self._push_commands(list(parse_commands(read_text(path), path, diagnostics.add_error)), now_s=-1.0)

    def __iter__(self) -> Iterator[Command]:
        while self._queue:
            yield heapq.heappop(self._queue)[-1]

    def call_file(self, command: Command, arguments: list[str]) -> None:
        """Apply CALL: add the commands of another file, in which `%0`, `%1` and so on are the further arguments.

        Args:
            command: The CALL command.
            arguments: The file name, an optional REL or ABS, and the values.

        Raises:
            ValueError: If the file does not exist, or the calls are nested too deeply.
        """
        path = self._find_file(pop_argument(arguments, "CALL needs a file name"), command.path)
        if command.depth >= _MAX_CALL_DEPTH:
            raise ValueError(f"calls are nested more than {_MAX_CALL_DEPTH} deep. Does {path.name} call itself?")
        offset_s = command.time_s
        if arguments[:1] in (["ABS"], ["REL"]):
            offset_s = 0.0 if arguments.pop(0) == "ABS" else offset_s
            if command.time_s > 0:
                self._diagnostics.add_note("REL and ABS apply as documented, but BlueSky 1.1 swaps them", command)
        values = {f"%{index}": value for index, value in enumerate(arguments)}
        text = re.sub(r"%\d+", lambda match: values.get(match[0], match[0]), read_text(path))
        commands = [
            called._replace(time_s=max(called.time_s + offset_s, command.time_s), depth=command.depth + 1)
            for called in parse_commands(text, path, self._diagnostics.add_error)
        ]
        self._push_commands(commands, command.time_s)

    def postpone_command(self, command: Command, arguments: list[str], start_s: float) -> None:
        """Apply SCHEDULE or DELAY.

        Args:
            command: That command.
            arguments: A time, followed by the command to run then.
            start_s: The time from which it is counted.

        Raises:
            ValueError: If the time or the command is missing.
        """
        time_s = start_s + parse_time(pop_argument(arguments, f"{command.tokens[0]} needs a time"))
        if not arguments:
            raise ValueError(f"{command.tokens[0]} needs a command after its time.")
        self._push_commands([command._replace(time_s=max(time_s, command.time_s), tokens=arguments)], now_s=-1.0)

    def _push_commands(self, commands: list[Command], now_s: float) -> None:
        """Queue `commands`. Those that are due at `now_s` precede the queued commands of that time."""
        batch_index = next(self._counter)
        for command in commands:
            sequence_number = next(self._counter)
            if sequence_number > MAX_COMMANDS:
                raise CavokError(f"{self._path} has more than the limit of {MAX_COMMANDS:,} commands.")
            priority = -batch_index if command.time_s <= now_s else 0
            heapq.heappush(self._queue, (command.time_s, priority, sequence_number, command))

    def _find_file(self, name: str, calling_path: Path) -> Path:
        """Find a called file. BlueSky's names are relative to its scenario directory, which may be any ancestor."""
        relative_path = Path(name.replace("\\", "/").strip("\"'"))
        if not relative_path.name:
            raise ValueError(f"{name} is not a file name.")
        relative_path = relative_path.with_suffix(".scn")
        for directory in (calling_path.parent, *self._path.resolve().parents):
            if (path := _match_path(directory, relative_path.parts)) is not None:
                return path
        raise ValueError(f"CALL needs {relative_path}, which is not in the scenario's directory or one above it.")


def _match_path(directory: Path, parts: tuple[str, ...]) -> Path | None:
    """Return the file at `parts` below `directory`, ignoring letter case as the files of Windows users do."""
    path = directory
    for part in parts:
        try:
            matches = [child for child in path.iterdir() if child.name.casefold() == part.casefold()]
        except OSError:
            return None
        path = min(matches, default=path / part)
    return path if path.is_file() else None
