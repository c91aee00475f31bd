"""Bounds the time that one pattern may take, since a regex can backtrack without end."""

import json
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from freezelint.names.dialects import Options, matcher

MOST_SECONDS = 3
# A repeated group, or so many wildcards that their product is large.
_MAY_BACKTRACK = re.compile(r"\)[*+{]|[*+]\(|^(?:[^*+?]*[*+?]){6}")
_IN_A_CHILD = """import json, sys
sys.path[:], dialect, pattern, options, subjects = json.load(sys.stdin)
from freezelint.names.dialects import matcher
list(filter(matcher(dialect, pattern, options), subjects))
"""


class MatchTimeoutError(Exception):
    pass


def matching(
    dialect: str, pattern: str, options: Options, subjects: Sequence[Any], given_up: set[str] | None = None
) -> list[bool]:
    """Whether the pattern matches each subject. Raises BadPatternError and MatchTimeoutError.

    `given_up` remembers what has timed out, for a caller that would otherwise wait for it again.
    """
    matches = matcher(dialect, pattern, options)
    attempt = (dialect, pattern, options, subjects)
    if given_up and repr(attempt) in given_up:
        _expire()
    try:
        if not _has_timer() and _MAY_BACKTRACK.search(pattern):
            _try_in_a_child(*attempt)
        with time_limit():
            return [bool(matches(subject)) for subject in subjects]
    except MatchTimeoutError:
        if given_up is not None:
            given_up.add(repr(attempt))
        raise


def _has_timer() -> bool:
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


def _try_in_a_child(*attempt: object) -> None:
    """Without a timer, as on Windows, nothing in this process can interrupt a regex."""
    import subprocess

    try:
        subprocess.run(
            [sys.executable, "-I", "-B", "-c", _IN_A_CHILD],
            input=json.dumps([list(map(str, sys.path)), *attempt]).encode(),
            capture_output=True,
            timeout=MOST_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        _expire()


def _expire(*_: Any) -> None:
    raise MatchTimeoutError(f"matching it takes more than {MOST_SECONDS} s: the pattern backtracks")


@contextmanager
def time_limit() -> Iterator[None]:
    """Counts processor time, so that a busy machine does not trip it, and leaves a program's own alarm alone."""
    if not _has_timer():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, _expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
