"""Extends a run to the processes that the script starts itself, with `mp.spawn` or through Lightning's DDP."""

import functools
import multiprocessing.process
import multiprocessing.spawn
import os
import runpy
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from freezelint.probes.imports import after_import
from freezelint.run.options import Options
from freezelint.runtime.patches import Patches

if TYPE_CHECKING:
    from freezelint.run.session import Session

_sessions: list["Session"] = []
_starting = threading.local()


def follow_children(session: "Session") -> None:
    _sessions.append(session)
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


def _adopt(session: "Session", process: Any) -> str | None:
    """Data loaders and pools run library code, and are left alone."""
    target: Any = getattr(process, "_target", None)
    is_own = getattr(getattr(target, "__code__", None), "co_filename", "") in session.program.files
    if not is_own and getattr(target, "__module__", "") != "torch.multiprocessing.spawn":
        return None
    if folder := session.peers.folder_for_children():
        process._target = functools.partial(_run_child, folder, target)
    return folder


class _OnArrival:
    def __init__(self, options: Options) -> None:
        self._options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._options,)


def _arrive(options: Options) -> None:
    from freezelint.run.session import Session

    if _sessions:
        return
    session = Session(options)
    session.install()

    def read_code(original: Any, *args: Any) -> Any:
        found = original(*args)
        code = session.compile(options.script) if os.path.realpath(args[-1]) == options.script else None
        return found if code is None else (code, found[1]) if isinstance(found, tuple) else code

    Patches().wrap(runpy, "_get_code_from_file", read_code)


def _run_child(folder: str, target: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    session = _sessions[0]
    session.become_child(folder)
    session.supervise(lambda: target(*args, **kwargs))
