"""A one-line display of what is being built, shown only on a terminal."""

import os
import shutil
import time
from typing import TextIO

from freezelint.credentials import without_credentials
from freezelint.records.job import Job
from freezelint.report.places import printable, relative

_SPINNER = "|/-\\"


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_on = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._began = time.monotonic()
        self._shown = ""

    def __call__(self, jobs: list[Job]) -> None:
        if not self._is_on:
            return
        elapsed = time.monotonic() - self._began
        names = ", ".join(f"{relative(job.script)} {without_credentials(job.variant.label)}".strip() for job in jobs)
        line = f"{_SPINNER[int(elapsed * 8) % 4]} {elapsed:.0f}s building models for {printable(names)}" if jobs else ""
        if line != self._shown:
            self._stream.write("\r\x1b[K" + line[: shutil.get_terminal_size().columns - 1])
            self._stream.flush()
            self._shown = line

    def close(self) -> None:
        self([])
