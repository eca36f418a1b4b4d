"""The BlueSky simulator of this process.

BlueSky keeps its state in module globals, so a process has one instance. The flight backends and the `.scn` reader,
which needs the navigation data, share it. It holds the aircraft of all sub-environments of one batch at once, and they
do not interact.
"""

import contextlib
import io
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cavok.errors import CavokError
from cavok.utils.validation import require_extra

_SIMULATOR_LOCK = threading.Lock()


class Simulator:
    """A detached BlueSky instance without plugins. Use `get_simulator` to obtain it.

    Attributes:
        bluesky: The initialized `bluesky` module.
        owner: A weak reference to the `BatchTraffic` whose aircraft BlueSky currently holds.

    Raises:
        MissingExtraError: If BlueSky is not installed.
        CavokError: If other code has already initialized BlueSky in this process.
    """

    def __init__(self) -> None:
        require_extra("bluesky")
        import bluesky

        if bluesky.traf is not None:
            raise CavokError("BlueSky is already running in this process, and cavok would modify its traffic.")
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="cavok-bluesky-")
        working_directory = Path(self._temporary_directory.name)
        # BlueSky's default plugins include a network feed, so all plugins are disabled.
        default_config = (Path(bluesky.__file__).parent / "resources" / "default.cfg").read_text()
        config = f"{default_config}\nperformance_model = 'legacy'\nenabled_plugins = []\n"
        (working_directory / "settings.cfg").write_text(config)
        with contextlib.redirect_stdout(io.StringIO()):
            bluesky.init(mode="sim", detached=True, workdir=working_directory)
        self.bluesky: Any = bluesky
        self.owner: Callable[[], object] = lambda: None


@cache
def get_simulator() -> Simulator:
    """Return this process's simulator, which the first call starts."""
    return Simulator()


class BatchTraffic:
    """The correspondence between the slots of one batch and BlueSky's aircraft.

    Args:
        performance_model: The name of a BlueSky performance class: "legacy" or "openap".
        dt_s: The duration of one BlueSky step.

    Attributes:
        flat_slots: For each of BlueSky's aircraft, its index among the slots of all sub-environments.

    Raises:
        MissingExtraError: If BlueSky is not installed.
    """

    def __init__(self, performance_model: str, dt_s: float) -> None:
        get_simulator()
        self._performance_model = performance_model
        self._dt_s = dt_s
        self.flat_slots = np.empty(0, np.int64)

    @contextlib.contextmanager
    def acquire(self, active_slots: np.ndarray, changed_slots: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
        """Lock the simulator, and delete the aircraft that are outdated or belong to another batch.

        Args:
            active_slots: The flat indices of the slots that hold an aircraft.
            changed_slots: Those of `active_slots` whose aircraft is not as BlueSky left it.

        Yields:
            The `bluesky` module, and the slots whose aircraft the caller must now create, in that order.
        """
        with _SIMULATOR_LOCK:
            simulator = get_simulator()
            bluesky = simulator.bluesky
            if simulator.owner() is not self:
                bluesky.traf.delete(np.arange(bluesky.traf.ntraf))
                bluesky.traffic.performance.PerfBase.derived()[self._performance_model.upper()].select()
                bluesky.core.simtime.setdt(self._dt_s)
                simulator.owner = weakref.ref(self)
                self.flat_slots = active_slots[:0]
            is_retained = np.isin(self.flat_slots, active_slots) & ~np.isin(self.flat_slots, changed_slots)
            if not is_retained.all():
                bluesky.traf.delete(np.flatnonzero(~is_retained))
            missing_slots = np.setdiff1d(active_slots, self.flat_slots[is_retained])
            self.flat_slots = np.append(self.flat_slots[is_retained], missing_slots)
            yield bluesky, missing_slots
