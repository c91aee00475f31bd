"""One worker process, seen from the linter."""

import json
import os
import queue
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from freezelint.engine.workers.janitor import kill_group
from freezelint.errors import UsageError
from freezelint.files.catalogue import PACKAGE_FOLDER
from freezelint.records.job import LOG_FILE

Message = tuple["WorkerProcess", dict[str, Any]]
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
    "PYTHONIOENCODING": "utf-8",  # What a script prints goes nowhere, so it must not fail for a code page.
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # macOS would abort the fork of a worker.
}
_JOB_FILE = "job.json"
_LEAST_FREE_BYTES = 2**20


def can_fork() -> bool:
    return hasattr(os, "fork") and not os.environ.get("FREEZELINT_NO_FORK")


def _lent_packages() -> dict[str, str]:
    specs = filter(None, map(find_spec, ("wcmatch", "bracex", "tomli")))
    folders = {spec.name: os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec.origin}
    return {**folders, "freezelint": os.path.dirname(PACKAGE_FOLDER)}


class WorkerProcess:
    def __init__(self, python: str, messages: "queue.Queue[Message]", forks: bool) -> None:
        self.forks = forks
        self._preloaded: set[tuple[str, ...]] = set()
        self._jobs = 0
        try:
            self.scratch = os.path.realpath(tempfile.mkdtemp(prefix="freezelint-"))
        except OSError as error:
            raise no_scratch(error) from error
        setup = {
            "lent": _lent_packages(),
            "scratch": self.scratch,
            "fork": forks,
            "confine": os.environ.get("FREEZELINT_CONFINE") != "none",
        }
        self._first_environment = self._environment()
        try:
            self._process = subprocess.Popen(
                [python, "-B", os.path.join(PACKAGE_FOLDER, "worker", "main.py"), json.dumps(setup)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self.scratch,
                env=self._first_environment,
                start_new_session=True,
            )
        except OSError as error:
            shutil.rmtree(self.scratch, ignore_errors=True)
            raise UsageError(f"{python} does not start ({error})") from error
        self.pid = self._process.pid
        threading.Thread(target=self._listen, args=(messages,), daemon=True).start()

    def _environment(self) -> dict[str, str]:
        return {**_inherited(), **_ENVIRONMENT, **dict.fromkeys(_CACHES, self.scratch)}

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def _listen(self, messages: "queue.Queue[Message]") -> None:
        assert self._process.stdout
        with self._process.stdout:
            for line in self._process.stdout:
                # A `sitecustomize` may have printed something first.
                with suppress(ValueError):
                    messages.put((self, json.loads(line[line.index(b'{"') :])))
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
        folder = os.path.join(self.scratch, f"job-{self._jobs}")
        try:
            os.mkdir(folder)
            # The pipe takes only short requests: a full one would block the linter while the worker hangs.
            with open(os.path.join(folder, _JOB_FILE), "w", encoding="ascii") as file:
                file.write(job)
        except OSError as error:
            raise no_scratch(error) from error
        # A trace is cached under the variables as they are now, so the job must see those.
        first, now = self._first_environment, self._environment()
        changed = {name: now.get(name) for name in {*first, *now} if first.get(name) != now.get(name)}
        self._send({"job": os.path.join(folder, _JOB_FILE), "folder": folder, "variables": changed})
        return folder

    def is_out_of_space(self) -> bool:
        with suppress(OSError):
            return shutil.disk_usage(self.scratch).free < _LEAST_FREE_BYTES
        return False

    def last_words(self, folder: str) -> str:
        for path in (os.path.join(folder, LOG_FILE), os.path.join(self.scratch, LOG_FILE)):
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
        shutil.rmtree(self.scratch, ignore_errors=True)


def _inherited() -> dict[str, str]:
    """The worker starts in scratch, so relative entries of PYTHONPATH would lose their meaning."""
    folders = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    return {**os.environ, **({"PYTHONPATH": os.pathsep.join(folders)} if folders else {})}


def no_scratch(error: OSError) -> UsageError:
    return UsageError(
        f"a rehearsal needs a temporary folder, which cannot be written: {error.strerror or error}; "
        "free some space, or name another folder in TMPDIR"
    )
