"""Turns the first Ctrl-C or SIGTERM into a request to stop, so that a check can report what it has."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from freezelint.engine.interruption import Interruption


@contextmanager
def deferring_signals(interruption: Interruption) -> Iterator[list[int]]:
    """Gives a list that will hold the signal. A second one, or one that comes before any job, acts at once."""
    received: list[int] = []
    # One that the shell has set to be ignored stays so.
    earlier = {number: each for number in (signal.SIGINT, signal.SIGTERM) if callable(each := signal.getsignal(number))}

    def handle(number: int, frame: FrameType | None) -> None:
        if received or not interruption.has_something_to_report:
            earlier[signal.Signals(number)](number, frame)
        received.append(number)
        interruption.is_requested = True

    for number in earlier:
        signal.signal(number, handle)
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
