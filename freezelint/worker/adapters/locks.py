"""Locks between processes are files in /dev/shm, which a confined worker cannot make. Its one process needs none."""

import threading
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.stage import Stage


def install(stage: Stage) -> None:
    after_import("multiprocessing.synchronize", _use_thread_locks)


def _use_thread_locks(module: Any) -> None:
    for name in ("Lock", "RLock", "Semaphore", "BoundedSemaphore", "Condition", "Event"):
        setattr(module, name, lambda *args, ctx=None, kind=getattr(threading, name): kind(*args))
