"""Sources and scans, read at most once per check and kept between checks."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from freezelint.files.catalogue import Catalogue
from freezelint.files.reader import Reader
from freezelint.files.source import PYTHON_SUFFIXES, FaultError, Source, UnreadableError, has_suffix
from freezelint.files.store import Store, digest
from freezelint.files.syntax_tree import syntax_error
from freezelint.locations import Location
from freezelint.records.sites import FileScan
from freezelint.scan import libcst_parses, scan_source
from freezelint.scan.triggers import Triggers, has_comment_trigger

_MANY_FILES = 32
_SHARES = 256
_MOST_PROCESSES = 4
"""Each holds its own libcst trees, so more would cost more memory than they save time."""


class Scans:
    def __init__(self, catalogue: Catalogue, cache: bool = True, unsaved: dict[str, bytes] | None = None) -> None:
        self.catalogue, self.triggers = catalogue, Triggers(catalogue)
        self.reader = Reader(dict(unsaved or {}), libcst_parses)
        # What comes of unsaved text must not displace the entries of the saved files.
        self.store = Store(cache, catalogue.declared, kinds=("hub",) if unsaved else None)
        self._scans: dict[str, FileScan] = {}
        self._sources: dict[str, Source] = {}
        self.unreadable: dict[str, UnreadableError] = {}

    def source(self, path: str) -> Source:
        if path not in self._sources:
            try:
                self._sources[path] = self.reader.source(path)
            except UnreadableError:
                self._sources[path] = Source(path, "")
        return self._sources[path]

    def text(self, location: Location) -> str:
        return self.source(location.path).segment(location.span)

    def is_ready(self, path: str) -> bool:
        """Whether `of` would answer without parsing."""
        return self._load(path, parse=False) is not None

    def of(self, path: str) -> FileScan:
        return self._load(path, parse=True) or FileScan()

    def load_all(self, paths: list[str]) -> None:
        """Shares a large amount of scanning among the cores."""
        count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if sys.platform == "linux" else 1
        if count < 2 or len(paths) < _MANY_FILES:
            return
        import multiprocessing

        # Not a pool: those hang when a process crashes, or at a second signal. What is not sent, `of` scans later.
        forking = multiprocessing.get_context("fork")
        with suppress(OSError, EOFError), ExitStack() as stack:
            # Each process draws its next share from a pipe, so all end together. The largest files come first.
            by_size = sorted(paths, key=_size_of, reverse=True)
            tickets, dispenser = os.pipe()
            stack.callback(os.close, tickets)
            with open(dispenser, "wb") as file:
                file.write(bytes(range(_SHARES)))
            pipes = []
            for _ in range(1, count):
                reading, writing = map(stack.enter_context, forking.Pipe(duplex=False))
                child = forking.Process(
                    target=self._send, args=(_drawn(by_size, tickets), reading, writing), daemon=True
                )
                child.start()
                stack.callback(child.kill)
                writing.close()
                pipes.append(reading)
            for path in _drawn(by_size, tickets):
                self.of(path)
            for pipe in pipes:
                self._scans.update(pipe.recv())

    def _send(self, paths: Iterator[str], reading: Any, writing: Any) -> None:
        """In a child. A file that cannot be read is left for the parent, who reports it."""
        with suppress(KeyboardInterrupt, OSError):
            reading.close()
            writing.send({path: scan for path in paths if (scan := self.of(path)) and path not in self.unreadable})

    def require_readable(self, path: str) -> None:
        """A file that the user names is parsed even without a trigger, so that a broken one does not pass."""
        if has_suffix(path, PYTHON_SUFFIXES) and not self.of(path).sites and path not in self.unreadable:
            try:
                if syntax_error((source := self.reader.source(path)).text):
                    scan_source(source, self.triggers, whole=True)
            except Exception as error:
                self._refuse(path, error)

    def _refuse(self, path: str, error: Exception) -> None:
        """A fault of the scanner's own costs only this file."""
        self.unreadable[path] = error if isinstance(error, UnreadableError) else FaultError(error)

    def _load(self, path: str, parse: bool) -> FileScan | None:
        if path not in self._scans:
            try:
                data = self.reader.data(path)
                secret = digest(data) if self._may_hold_anything(path, data) else ""
                scan = self.store.load("scans", path, secret) if secret else FileScan()
                if scan is None:
                    if not parse:
                        return None
                    scan = scan_source(self.reader.source(path, data), self.triggers)
                    self.store.save("scans", path, scan, secret)
                self._scans[path] = scan
            except Exception as error:
                self._refuse(path, error)
                self._scans[path] = FileScan()
        return self._scans[path]

    def _may_hold_anything(self, path: str, data: bytes) -> bool:
        is_opaque = (has_suffix(path, ".ipynb") and not _holds_no_notebook(data)) or b"\0" in data[:4]
        return is_opaque or self.triggers.are_in(data) or has_comment_trigger(data)


def _size_of(path: str) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return 0


def _drawn(paths: list[str], tickets: int) -> Iterator[str]:
    while ticket := os.read(tickets, 1):
        yield from paths[ticket[0] :: _SHARES]


def _holds_no_notebook(data: bytes) -> bool:
    """Jupyter opens an empty file as a new notebook, and Git LFS leaves a pointer in place of one."""
    return not data.strip() or data.startswith(b"version https://git-lfs.")
