"""The syntax of BlueSky `.scn` files: lines, timestamps and arguments.

The argument parsers raise ValueError, to which the interpreter adds the file and the line number.
"""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from sepenv.geometry.atmosphere import MAX_ALTITUDE_FT, compute_speed_of_sound, convert_tas_to_cas

ANGLE_PATTERN = re.compile(r"([-+NSEW]?)(\d+\.?\d*|\.\d+)(?:['\"°](\d+\.?\d*)?(?:['\"](\d+\.?\d*)?['\"]*)?)?")
# BlueSky ignores a fourth field of the time, in which old files have the hundredths of a second.
_LINE_PATTERN = re.compile(r"(\d{1,6}:\d{1,6}:\d{1,9}\.?\d*)(?::\d+)?\s*>(.*)", re.DOTALL)
_SEPARATOR_PATTERN = re.compile(r"\s*,\s*|\s+")
_SWITCH_VALUES = {
    **dict.fromkeys(("ON", "TRUE", "YES", "Y", "1"), True),
    **dict.fromkeys(("OFF", "FALSE", "NO", "N", "0"), False),
}
"""The values of BlueSky's `txt2bool`."""


class Command(NamedTuple):
    """One command of a scenario file.

    Attributes:
        time_s: Its timestamp.
        path: Its file.
        line_number: The line on which it starts, from 1.
        tokens: Its name and arguments, in upper case.
        depth: The number of CALL commands through which its file was reached.
    """

    time_s: float
    path: Path
    line_number: int
    tokens: list[str]
    depth: int = 0


def _join_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each line, without comments and with continuations joined."""
    first_line_number = 0
    fragments: list[str] = []
    for line_number, raw_line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = raw_line.partition("#")[0].strip(" \t\xa0\ufeff\x1a")
        if not line:
            continue
        if not fragments:
            first_line_number = line_number
        fragments.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield first_line_number, " ".join(fragments)
            fragments = []
    if fragments:
        yield first_line_number, " ".join(fragments)


def parse_commands(text: str, path: Path, report_error: Callable[[Command, str], None]) -> Iterator[Command]:
    """Split a scenario file into commands. A semicolon separates commands on one line.

    Args:
        text: The content of the file.
        path: The file.
        report_error: Called with each line that has no timestamp, and the reason.

    Yields:
        The commands in file order.
    """
    for line_number, line in _join_lines(text):
        match = _LINE_PATTERN.fullmatch(line)
        if match is None:
            reason = f"{line!r:.50} does not start with a time, as in 00:00:00.00>CRE."
            report_error(Command(0.0, path, line_number, []), reason)
            continue
        time_s = parse_time(match[1])
        for command in filter(None, (part.strip().rstrip(", \t") for part in match[2].upper().split(";"))):
            yield Command(time_s, path, line_number, _SEPARATOR_PATTERN.split(command))


def pop_argument(arguments: list[str], error_message: str) -> str:
    """Remove the first argument.

    Args:
        arguments: The remaining arguments.
        error_message: The message if there is none, without its period.

    Returns:
        The argument.

    Raises:
        ValueError: If the argument is missing or empty.
    """
    if not arguments or not arguments[0]:
        raise ValueError(f"{error_message}.")
    return arguments.pop(0)


def parse_switch(command_name: str, arguments: list[str]) -> bool:
    """Parse the argument of a command that takes ON or OFF.

    Args:
        command_name: The command, for the error message.
        arguments: The remaining arguments.

    Returns:
        True for ON and its synonyms.

    Raises:
        ValueError: If `arguments` is not exactly one switch value.
    """
    if len(arguments) != 1 or arguments[0] not in _SWITCH_VALUES:
        raise ValueError(f"{command_name} takes ON or OFF, not {' '.join(arguments)}.")
    return _SWITCH_VALUES[arguments[0]]


def parse_number(token: str, quantity_name: str) -> float:
    """Parse a finite number.

    Args:
        token: The text.
        quantity_name: What the number measures, for the error message.

    Returns:
        The number.

    Raises:
        ValueError: If `token` is not a finite number.
    """
    try:
        number = float(token)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the {quantity_name} {token!r} is not a number.")
    return number


def parse_degrees(token: str, axis: Literal["latitude", "longitude"]) -> float:
    """Parse a coordinate such as 52.3, N52.3 or N52'18'00.

    Args:
        token: The text.
        axis: The coordinate, which determines the valid hemisphere letters.

    Returns:
        The signed angle in degrees.

    Raises:
        ValueError: If `token` is not a coordinate on `axis`.
    """
    match = ANGLE_PATTERN.fullmatch(token)
    hemispheres = "NS" if axis == "latitude" else "EW"
    if match is None or match[1] not in ("", "+", "-", *hemispheres):
        return parse_number(token, axis)
    magnitude = sum(float(part or 0) / 60**index for index, part in enumerate(match.groups()[1:]))
    return -magnitude if match[1] in ("-", "S", "W") else magnitude


def parse_time(token: str) -> float:
    """Parse a time such as 90, 01:30 or 00:01:30.00.

    Args:
        token: The text.

    Returns:
        The time in seconds.

    Raises:
        ValueError: If `token` is not a time.
    """
    return sum(parse_number(part or "0", "time") * 60**index for index, part in enumerate(token.split(":")[:-4:-1]))


def parse_altitude(token: str) -> float:
    """Parse an altitude such as 30000 or FL300.

    Args:
        token: The text.

    Returns:
        The altitude in feet.

    Raises:
        ValueError: If `token` is not an altitude from 0 to `MAX_ALTITUDE_FT`.
    """
    if token.startswith("FL"):
        altitude_ft = 100 * parse_number(token[2:], "flight level")
    else:
        altitude_ft = parse_number(token, "altitude")
    if not 0 <= altitude_ft <= MAX_ALTITUDE_FT:
        raise ValueError(f"the level {token} is not between 0 and {MAX_ALTITUDE_FT:,} ft.")
    return altitude_ft


def parse_heading(token: str) -> float:
    """Parse a heading such as 090, 090T or M090.

    Args:
        token: The text.

    Returns:
        The heading in degrees. A magnetic heading is not converted.

    Raises:
        ValueError: If `token` is not a number.
    """
    return parse_number(token.strip("TM") or "0", "heading")


def parse_cas(token: str, altitude_ft: float) -> float:
    """Parse a speed in kt or a Mach number, such as 250, .78, M.78 or M78.

    Args:
        token: The text.
        altitude_ft: The altitude at which a Mach number applies.

    Returns:
        The calibrated airspeed in kt.

    Raises:
        ValueError: If `token` is not a speed, or is negative.
    """
    speed = parse_number(token.removeprefix("M"), "speed")
    if speed < 0:
        raise ValueError(f"the speed {token} is not positive.")
    if not (token.startswith("M") or 0.1 < speed < 1):
        return speed
    mach = speed if speed < 5 else parse_number(f".{token[1:]}", "Mach number")
    return convert_tas_to_cas(mach * compute_speed_of_sound(altitude_ft), altitude_ft)
