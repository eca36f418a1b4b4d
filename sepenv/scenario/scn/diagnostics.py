"""The errors and notes that reading a scenario produces."""

from pathlib import Path

from cavok.errors import FileFormatError
from sepenv.scenario.scn.syntax import Command

_MAX_DESCRIBED_ERRORS = 50
_MAX_NOTE_ITEMS = 40


class Diagnostics:
    """Collects all errors, so that they are reported at once, and one note for each difference from BlueSky.

    Args:
        path: The scenario file. A line of a file that it calls is reported with that file's name.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._errors: dict[tuple[Path, int, str], None] = {}
        self._locations_by_note: dict[str, dict[str, str]] = {}

    def add_error(self, command: Command, reason: str) -> None:
        """Record that a command is invalid or cannot be modeled.

        Args:
            command: The command.
            reason: A sentence that follows its location.
        """
        self._errors[command.path, command.line_number, reason] = None

    def add_note(self, note: str, command: Command, subject: str = "") -> None:
        """Record that a command is skipped or approximated.

        Args:
            note: A sentence without its period, which the list of subjects follows.
            command: The command. Only the first of each subject is listed.
            subject: A command name, a callsign or a type. By default, the command's name.
        """
        locations = self._locations_by_note.setdefault(note, {})
        locations.setdefault(subject or command.tokens[0], self.format_location(command))

    def format_location(self, command: Command) -> str:
        """Return a command's line, such as "line 3", and its file if that is a called one.

        Args:
            command: The command.
        """
        return f"line {command.line_number}" + ("" if command.path == self._path else f" of {command.path.name}")

    def format_notes(self) -> list[str]:
        """Return one sentence for each note, with its subjects and their lines."""
        sentences = []
        for note, locations in self._locations_by_note.items():
            items = [f"{subject} ({location})" for subject, location in locations.items()]
            if len(items) > _MAX_NOTE_ITEMS:
                items[_MAX_NOTE_ITEMS:] = [f"and {len(items) - _MAX_NOTE_ITEMS:,} more"]
            sentences.append(f"{note}: {', '.join(items)}.")
        return sentences

    def raise_errors(self) -> None:
        """Raise a FileFormatError that lists the recorded errors in file order, if there are any."""
        errors = sorted(self._errors, key=lambda error: (error[0] != self._path, *error[:2]))
        lines = [f"{path}, line {number}: {reason}" for path, number, reason in errors[:_MAX_DESCRIBED_ERRORS]]
        numbers_by_path: dict[Path, dict[str, None]] = {}
        for path, number, _ in errors[_MAX_DESCRIBED_ERRORS:]:
            numbers_by_path.setdefault(path, {})[str(number)] = None
        lines += [f"{path} has more errors in lines {', '.join(numbers)}." for path, numbers in numbers_by_path.items()]
        if lines:
            raise FileFormatError("\n".join(lines))
