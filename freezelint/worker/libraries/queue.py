"""A thread that prefetches data may end early in a rehearsal, and must not leave its reader waiting for ever."""

import queue
import sys
import threading
import traceback
from typing import Any

from freezelint.worker.rehearsal import Rehearsal

_PAUSE_SECONDS = 0.05


def install(rehearsal: Rehearsal) -> None:
    def get(function: Any, block: Any = True, timeout: Any = None) -> Any:
        if not block or timeout is not None or threading.current_thread() is not threading.main_thread():
            return function(block, timeout)
        while True:
            try:
                return function(True, _PAUSE_SECONDS)
            except queue.Empty:
                if not _has_project_thread(rehearsal) and function.__self__.empty():
                    return rehearsal.left_out("the data of another thread")

    rehearsal.replace_calls("queue.Queue.get", get)


def _has_project_thread(rehearsal: Rehearsal) -> bool:
    """Whether another thread is running the project's code. Those of libraries may idle for good."""
    tops = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    frames = (frame for top in tops for frame, _ in traceback.walk_stack(top))
    return any(frame.f_code.co_filename in rehearsal.program.files for frame in frames)
