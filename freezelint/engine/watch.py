"""For `check --watch` and the server: notices when something that the last check depended on has changed.

It polls, since file events do not cross the network file systems and container mounts on which people train.
"""

import os
import time
from collections.abc import Callable, Iterable
from itertools import filterfalse

from freezelint.engine.check import Check
from freezelint.files.source import CONFIG_SUFFIXES, PYTHON_SUFFIXES, has_suffix
from freezelint.launches import is_launch_file
from freezelint.lock import NAME
from freezelint.lock.entries import is_inside
from freezelint.project.settings import ancestors

_SHORTEST_PAUSE = 0.03
_BUSY_SHARE = 0.05
"""Of one processor, however large the project."""
_CLOCK_SLACK_NS = 10**7
_SOURCE_SUFFIXES = (*PYTHON_SUFFIXES, *CONFIG_SUFFIXES, NAME)
_NEVER_INPUTS = ("/proc/", "/sys/", "/dev/")


class _Inputs:
    def __init__(self, checking: Check, baseline: str | None) -> None:
        root, reads = checking.settings.root, checking.reads
        self.folders = {
            folder
            for holder in {path if os.path.isdir(path) else os.path.dirname(path) for path in checking.inputs}
            for folder in ancestors(holder)
            if is_inside(folder, root)
        }
        """Where a new script or subfolder matters."""
        self.files = {path for path in checking.inputs if not os.path.isdir(path)}
        self.files |= {os.path.join(root, "pyproject.toml"), *checking.locks, *filter(None, [baseline])}
        self.files |= {path for read in reads for path in (*read.contents, *read.sizes, *read.times)}
        self.files = set(filterfalse(_is_own_output, self.files))
        self.entries = {path for read in reads for path in read.presence}
        self.listings = {path for read in reads for path in read.listings}
        self.libraries = {path for read in reads for path in read.libraries}
        self.folders |= {path for read in reads for path in read.import_folders}


def _is_own_output(path: str) -> bool:
    """With `> report.json`, each check would otherwise set off the next."""
    try:
        return any(os.path.samestat(os.stat(path), os.fstat(stream)) for stream in (1, 2))
    except (OSError, ValueError):
        return False


def _stamp(path: str) -> object:
    status = os.stat(path)
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def _listing(folder: str) -> object:
    return {name for name in os.listdir(folder) if not name.startswith(".") and not name.endswith("~")}


def _sources(folder: str) -> object:
    """An editor's swap files and a job's logs are left out."""
    with os.scandir(folder) as found:
        return {
            entry.name
            for entry in found
            if not entry.name.startswith((".", "__pycache__"))
            and (has_suffix(entry.name, _SOURCE_SUFFIXES) or entry.is_dir() or is_launch_file(entry.path))
        }


def _look(paths: Iterable[str], read: Callable[[str], object]) -> dict[str, object]:
    found = {}
    for path in paths:
        try:
            found[path] = None if path.startswith(_NEVER_INPUTS) else read(path)
        except (OSError, ValueError):
            found[path] = None
    return found


class Watch:
    def __init__(self) -> None:
        self._began = 0
        self._libraries: dict[str, object] = {}
        self._inputs: _Inputs | None = None
        self._seen: list[dict[str, object]] = []
        self._is_late = False
        """A file was saved while it was being checked."""
        self.pause = _SHORTEST_PAUSE
        """How many seconds to leave between two looks."""

    def begin_check(self) -> bool:
        """Returns whether a library has changed, so that a preloaded worker is out of date."""
        self._began, self._inputs, self._seen, self._is_late = time.time_ns(), None, [], False
        before, self._libraries = self._libraries, _look(self._libraries, _stamp)
        return before != self._libraries

    def end_check(self, checking: Check, baseline: str | None) -> None:
        """From here on, `has_changed` misses no save since `begin_check`."""
        self._inputs = inputs = _Inputs(checking, baseline)
        self._libraries = {**_look(inputs.libraries, _stamp), **self._libraries}
        self._seen = self._look()
        self._is_late = self._was_saved_meanwhile(inputs.files)

    def has_changed(self) -> bool:
        began = time.thread_time()
        has_changed = self._is_late or self._look() != self._seen
        self.pause = max(_SHORTEST_PAUSE, (time.thread_time() - began) / _BUSY_SHARE)
        return has_changed

    def wait(self, checking: Check, baseline: str | None, ready: Callable[[], None]) -> None:
        """Calls `ready` once a save can no longer be missed."""
        self.end_check(checking, baseline)
        if self._is_late:
            return
        ready()
        while not self.has_changed():
            time.sleep(self.pause)
        # An editor may save in several steps. A file that never rests must not hold up the check.
        now = self._look()
        for _ in range(20):
            time.sleep(_SHORTEST_PAUSE)
            before, now = now, self._look()
            if now == before:
                break

    def _look(self) -> list[dict[str, object]]:
        if self._inputs is None:
            return []
        return [
            _look(self._inputs.files | self._inputs.libraries, _stamp),
            _look(self._inputs.folders, _sources),
            _look(self._inputs.entries, os.path.exists),
            _look(self._inputs.listings, _listing),
        ]

    def _was_saved_meanwhile(self, files: set[str]) -> bool:
        now = time.time_ns()
        times = _look(files, lambda path: os.stat(path).st_ctime_ns).values()
        return any(isinstance(saved, int) and self._began - _CLOCK_SLACK_NS <= saved <= now for saved in times)
