"""A thread that prefetches data may end early in a rehearsal, and must not leave its reader waiting for ever."""

import queue
import sys
import threading
import traceback
from typing import Any

from freezelint.worker.rehearsal import Rehearsal

_PAUSE_SECONDS = 0.05


def install(rehearsal: Rehearsal) -> None:
    wait = queue.Queue.get

    def get(self: Any, block: Any = True, timeout: Any = None) -> Any:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__", "").startswith("freezelint."):
            caller = caller.f_back
        is_own = caller.f_code.co_filename in rehearsal.program.files
        if not is_own or not block or timeout is not None or threading.current_thread() is not threading.main_thread():
            return wait(self, block, timeout)
        while True:
            try:
                return wait(self, True, _PAUSE_SECONDS)
            except queue.Empty:
                if not _has_project_thread(rehearsal) and self.empty():
                    return rehearsal.left_out("the data of another thread")

    queue.Queue.get = get  # type: ignore[method-assign]


def _has_project_thread(rehearsal: Rehearsal) -> bool:
    """Whether another thread is running the project's code. Those of libraries may idle for good."""
    tops = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    frames = (frame for top in tops for frame, _ in traceback.walk_stack(top))
    return any(frame.f_code.co_filename in rehearsal.program.files for frame in frames)
