"""A small process that outlives a killed linter, to stop its workers and remove their scratch folders."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

_MOST_TRIES = 50


class Janitor:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", os.path.abspath(__file__)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=os.path.abspath(os.sep),
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def watch(self, processes: list[int], folders: list[str]) -> None:
        """Replaces what it was given before."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.write(json.dumps([processes, folders]).encode() + b"\n")

    def dismiss(self) -> None:
        assert self._process.stdin
        self.watch([], [])
        self._process.kill()
        self._process.stdin.close()
        self._process.wait()


def kill_group(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(pid, signal.SIGTERM)


def _outlive_the_linter() -> None:
    processes: list[int] = []
    folders: list[str] = []
    for line in sys.stdin.buffer:
        with suppress(ValueError):
            processes, folders = json.loads(line)
    for pid in processes:
        kill_group(pid)
    # A process that is dying may still write there, or on Windows hold a file open.
    for _ in range(_MOST_TRIES):
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        if not any(map(os.path.exists, folders)):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    _outlive_the_linter()
