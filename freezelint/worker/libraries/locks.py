"""Locks between processes are files in /dev/shm, which a confined worker cannot make. Its one process needs none."""

import functools
import threading
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.stage import Stage


def install(stage: Stage) -> None:
    after_import("multiprocessing.synchronize", _use_thread_locks)


def _use_thread_locks(module: Any) -> None:
    for name in ("Lock", "RLock", "Semaphore", "BoundedSemaphore", "Condition", "Event"):
        setattr(module, name, functools.partial(_make, getattr(threading, name)))


def _make(kind: Any, *args: Any, ctx: Any = None) -> Any:
    return kind(*args)
