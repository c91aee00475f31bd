"""Starts a run, and extends it to the processes that the script starts, with `mp.spawn` or through Lightning's DDP."""

import functools
import multiprocessing.process
import multiprocessing.spawn
import os
import runpy
import threading
from collections.abc import Callable
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.patches import Patches
from freezelint.run.options import RunOptions
from freezelint.run.session import RunSession

_sessions: list[RunSession] = []
_starting = threading.local()


def start_session(options: RunOptions) -> RunSession:
    session = RunSession(options)
    _sessions.append(session)
    session.install()
    _follow_children(session)
    after_import("torch", lambda _: session.attempt(_watch_job, session))
    return session


def _watch_job(session: RunSession) -> None:
    from freezelint.run.live import LiveJob

    session.job = job = LiveJob(session)
    job.install()


def _follow_children(session: RunSession) -> None:
    patches = Patches()

    def start(original: Any, process: Any) -> None:
        _starting.folder = session.attempt(_adopt, session, process)
        try:
            original(process)
        finally:
            _starting.folder = None

    def prepare(original: Any, name: str) -> Any:
        data = original(name)
        if getattr(_starting, "folder", None):
            # This is unpickled before the child imports the script again, which is when the taps must go in.
            data["freezelint"] = _OnArrival(session.options)
        return data

    def relaunch(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        command = result[0] if isinstance(result, tuple) else result
        command[1:1] = ["-m", "freezelint", "run", *session.options.own_words()]
        return result

    def patch_launcher(module: Any) -> None:
        for name in {"_basic_subprocess_cmd", "_hydra_subprocess_cmd"} & vars(module).keys():
            patches.wrap(module, name, relaunch)

    patches.wrap(multiprocessing.process.BaseProcess, "start", start)
    patches.wrap(multiprocessing.spawn, "get_preparation_data", prepare)
    for package in ("lightning.fabric", "lightning_fabric"):
        after_import(f"{package}.strategies.launchers.subprocess_script", patch_launcher)


def _adopt(session: RunSession, process: Any) -> str | None:
    """Data loaders and pools run library code, and are left alone."""
    target: Any = getattr(process, "_target", None)
    is_own = getattr(getattr(target, "__code__", None), "co_filename", "") in session.program.files
    if not is_own and getattr(target, "__module__", "") != "torch.multiprocessing.spawn":
        return None
    if folder := session.peers.folder_for_children():
        process._target = functools.partial(_run_child, folder, target)
    return folder


class _OnArrival:
    def __init__(self, options: RunOptions) -> None:
        self._options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._options,)


def _arrive(options: RunOptions) -> None:
    if _sessions:
        return
    session = start_session(options)

    def read_code(original: Any, *args: Any) -> Any:
        found = original(*args)
        code = session.compile(options.script) if os.path.realpath(args[-1]) == options.script else None
        return found if code is None else (code, found[1]) if isinstance(found, tuple) else code

    Patches().wrap(runpy, "_get_code_from_file", read_code)


def _run_child(folder: str, target: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    session = _sessions[0]
    session.become_child(folder)
    session.supervise(lambda: target(*args, **kwargs))
