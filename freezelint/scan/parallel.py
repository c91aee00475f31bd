"""Runs a function on shares of a list in forked processes."""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

_T = TypeVar("_T")
_MOST_PROCESSES = 4
"""Each holds its own libcst trees, so more would cost more memory than they save time."""


def in_parallel(function: Callable[[list[str]], _T], items: list[str]) -> list[_T]:
    """The results of the shares that succeeded. Where forking is unsafe or useless, there are none."""
    if sys.platform != "linux" or (count := min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)) < 2:
        return []
    children: list[tuple[int, int]] = []
    try:
        with suppress(OSError):
            children.extend(_start(function, items[share::count]) for share in range(1, count))
        results = [function(items[::count])]
        for _, pipe in children:
            with open(pipe, "rb", closefd=False) as file, suppress(EOFError, pickle.UnpicklingError):
                results.append(pickle.load(file))
        return results
    finally:
        for pid, pipe in children:
            os.close(pipe)
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _start(function: Callable[[list[str]], object], items: list[str]) -> tuple[int, int]:
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(reading)
            with open(writing, "wb") as file:
                pickle.dump(function(items), file)
        finally:
            os._exit(0)
    os.close(writing)
    return pid, reading
