"""One worker process, seen from the linter."""

import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from freezelint.errors import UsageError
from freezelint.job import LOG_FILE

Message = tuple["WorkerProcess", dict[str, Any]]
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_CACHES = (
    "TMPDIR",
    "TEMP",
    "TMP",
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_MODULES_CACHE",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
)
_ENVIRONMENT = {
    **dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "HF_HUB_OFFLINE", "PYTHONDONTWRITEBYTECODE"), "1"
    ),
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONHASHSEED": "0",
    "WANDB_MODE": "disabled",
    "MPLBACKEND": "Agg",
}


def can_fork() -> bool:
    return hasattr(os, "fork") and not os.environ.get("FREEZELINT_NO_FORK")


def _lent_packages() -> dict[str, str]:
    specs = filter(None, map(find_spec, ("wcmatch", "bracex", "tomli")))
    folders = {spec.name: os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec.origin}
    return {**folders, "freezelint": os.path.dirname(_PACKAGE)}


class WorkerProcess:
    def __init__(self, python: str, messages: "queue.Queue[Message]", forks: bool) -> None:
        self.forks = forks
        self._preloaded: set[tuple[str, ...]] = set()
        self._jobs = 0
        try:
            self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="freezelint-"))
        except OSError as error:
            raise UsageError(f"no scratch folder can be made: {error}") from error
        setup = {
            "lent": _lent_packages(),
            "scratch": self._scratch,
            "fork": forks,
            "confine": os.environ.get("FREEZELINT_CONFINE") != "none",
        }
        self._first_environment = self._environment()
        try:
            self._process = subprocess.Popen(
                [python, "-B", os.path.join(_PACKAGE, "worker", "main.py"), json.dumps(setup)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self._scratch,
                env=self._first_environment,
                start_new_session=True,
            )
        except OSError as error:
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise UsageError(f"{python} does not start ({error})") from error
        threading.Thread(target=self._listen, args=(messages,), daemon=True).start()

    def _environment(self) -> dict[str, str]:
        return {**_inherited(), **_ENVIRONMENT, **dict.fromkeys(_CACHES, self._scratch)}

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def _listen(self, messages: "queue.Queue[Message]") -> None:
        assert self._process.stdout
        with self._process.stdout:
            for line in self._process.stdout:
                # A `sitecustomize` may have printed something first.
                with suppress(ValueError):
                    messages.put((self, json.loads(line[max(0, line.find(b"{")) :])))
        messages.put((self, {"exited": self._process.wait()}))

    def _send(self, request: dict[str, Any]) -> None:
        assert self._process.stdin
        # If the worker has died, its listener reports that.
        with suppress(OSError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def preload(self, imports: list[list[str]]) -> None:
        if new := [entry for entry in imports if tuple(entry) not in self._preloaded]:
            self._preloaded.update(map(tuple, new))
            self._send({"preload": new})

    def start(self, job: str) -> str:
        """Returns the job's folder, by which its messages are known."""
        self._jobs += 1
        folder = os.path.join(self._scratch, f"job-{self._jobs}")
        os.mkdir(folder)
        # A trace is cached under the variables as they are now, so the job must see those.
        first, now = self._first_environment, self._environment()
        changed = {name: now.get(name) for name in {*first, *now} if first.get(name) != now.get(name)}
        self._send({"job": job, "folder": folder, "variables": changed})
        return folder

    def last_words(self, folder: str) -> str:
        for path in (os.path.join(folder, LOG_FILE), os.path.join(self._scratch, LOG_FILE)):
            with suppress(OSError), open(path, "rb") as log:
                log.seek(max(0, os.path.getsize(path) - 20_000))
                return log.read().decode(errors="replace").strip()
        return ""

    def close(self) -> None:
        assert self._process.stdin
        if self.is_alive:
            kill_group(self._process.pid)
        with suppress(OSError):
            self._process.stdin.close()
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _inherited() -> dict[str, str]:
    """The worker starts in scratch, so relative entries of PYTHONPATH would lose their meaning."""
    folders = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    return {**os.environ, **({"PYTHONPATH": os.pathsep.join(folders)} if folders else {})}


def kill_group(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(pid, signal.SIGTERM)
