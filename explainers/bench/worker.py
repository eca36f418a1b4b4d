"""The process in which an explainer runs. It reads pickled jobs from standard input and writes a JSON line for each."""

import contextlib
import ctypes
import json
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, BinaryIO

_EXIT_TIMEOUT_S = 5
_PR_SET_PDEATHSIG = 1


def _run_job(
    pickled_explainer: bytes, explainer_name: str, task_name: str, pickled_task: bytes, seed: int
) -> list[dict[str, Any]]:
    """Score one explainer on one task, and return the result rows as dicts. An exception becomes a row."""
    # These imports need the parent's `sys.path`, which arrives as the first request.
    from cavok import CavokError, Task
    from cavok.errors import UnsupportedEnvError
    from cavok.utils import plugins
    from explainers.bench.instrumentation import seed_global_generators
    from explainers.bench.protocol import NotApplicable
    from explainers.bench.registry import TRUTH
    from explainers.bench.rows import FAILED, NOT_APPLICABLE, Row, create_rows

    try:
        task = pickle.loads(pickled_task)
        if task.policy.task is not None:
            # This imports an environment that is named `module:function`. Only an explainer that runs it needs it.
            with contextlib.suppress(CavokError):
                Task.of(task.policy.task.env)
        if explainer_name == TRUTH and hasattr(task, "score_truth"):
            measurements = task.score_truth()
        else:
            source = pickle.loads(pickled_explainer)
            explainer = plugins.import_object(source) if isinstance(source, str) else source
            seed_global_generators(seed)
            measurements = task.score(explainer, seed)
        return [row.model_dump() for row in create_rows(explainer_name, task_name, measurements)]
    except (NotApplicable, UnsupportedEnvError) as error:
        status = NOT_APPLICABLE
        message = str(error)
    except CavokError as error:
        status = FAILED
        message = str(error)
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        status = FAILED
        message = f"The explainer raised {error!r} at {Path(frame.filename).name}:{frame.lineno}."
    return [Row(explainer=explainer_name, task=task_name, metric=status, message=message).model_dump()]


def _read_requests(pipe: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """Queue each request, then None. The pipe closes when the parent finishes or dies, and this process then exits."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(pipe))
    requests.put(None)
    time.sleep(_EXIT_TIMEOUT_S)
    os._exit(1)


def main() -> None:
    """Serve requests until standard input closes. The first request is the parent's `sys.path`."""
    if sys.platform == "linux":
        # Unlike `_read_requests`, this also ends an explainer that never releases the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # The standard streams are redirected, so that the explainer's input and output cannot corrupt the two pipes.
    request_pipe = os.fdopen(os.dup(0), "rb")
    response_pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(request_pipe, requests), daemon=True).start()
    module_search_path = requests.get()
    if module_search_path is None:
        return
    sys.path[:] = module_search_path
    import explainers.bench.suite  # noqa: F401

    # The empty response reports that the imports are complete, so that they do not count toward the time limit.
    print(file=response_pipe)
    while (job := requests.get()) is not None:
        print(json.dumps(_run_job(*job)), file=response_pipe)


if __name__ == "__main__":
    main()
