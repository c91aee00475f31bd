"""Bounds the time that one pattern may take, since a regex can backtrack without end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MOST_SECONDS = 3


class MatchTimeoutError(Exception):
    pass


def _expire(*_: Any) -> None:
    raise MatchTimeoutError(f"matching it takes more than {MOST_SECONDS} s: the pattern backtracks")


@contextmanager
def time_limit() -> Iterator[None]:
    """Counts processor time, so that a busy machine does not trip it, and leaves a program's own alarm alone."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, _expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
