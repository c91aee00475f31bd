"""The standard library: no process starts, no pickle loads, and stand-ins pass through built-in functions."""

import functools
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.probes.imports import after_import
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.lists import is_listed
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn, UnknownSize, doubt_of, first_doubt, guesses

_MOST_COPIED_BYTES = 2**20


def install(rehearsal: Rehearsal) -> None:
    def sleep(function: Any, seconds: Any) -> None:
        # Scripts pause for some seconds so that jobs do not start together. A long sleep is a hang.
        if not rehearsal.has_trained and not doubt_of(seconds) and seconds not in range(2, 61):
            function(seconds)

    def exit_at_once(function: Any, status: int = 0) -> None:
        rehearsal.finish(Doubt(f"the script exits at {rehearsal.program.here()}", Cause.ARGUMENTS))

    started: set[Any] = set()

    def start_process(function: Any) -> Any:
        """Of the processes that train, the first runs in this one."""
        process = function.__self__
        target = process._target
        trains = rehearsal.is_own_code(target) and is_listed(target.__name__, "trains_in_a_process")
        if trains and target not in started:
            started.add(target)
            with suppress(SystemExit):
                rehearsal.invoke(target, process._args, process._kwargs)
        return rehearsal.left_out("the process")

    def refuse_pickle(function: Any, *args: Any, **kwargs: Any) -> Any:
        return StandIn(Doubt(f"{rehearsal.program.here()} loads a pickle, which a rehearsal never does"), False)

    inspect.stack = _stack
    after_import("multiprocessing.synchronize", _use_thread_locks)
    after_import("sqlite3", functools.partial(_refuse_other_databases, rehearsal))
    rehearsal.replace_calls("multiprocessing.process.BaseProcess.start", start_process)
    rehearsal.replace_calls("shutil.copy shutil.copy2 shutil.copyfile", functools.partial(_copy, rehearsal))
    rehearsal.replace_calls("_pickle.load _pickle.loads pickle.load* joblib.* dill.* cloudpickle.*", refuse_pickle)
    rehearsal.replace_calls("time.sleep", sleep)
    rehearsal.replace_calls("posix._exit nt._exit", exit_at_once)
    rehearsal.replace_calls("builtins.len", _length)
    rehearsal.replace_calls("builtins.int builtins.round math.ceil math.floor", _integer)
    rehearsal.replace_calls("builtins.range", _range)
    for kind in ("list", "tuple", "set", "sorted", "str", "dict"):
        rehearsal.replace_calls(f"builtins.{kind}", _converted)


def _copy(rehearsal: Rehearsal, function: Any, src: Any, dst: Any, **options: Any) -> Any:
    """mmcv's `Config`, and the many copies of it, import a config from a temporary copy. Data is left out."""
    with suppress(Exception):
        if has_suffix(os.fspath(src), (".py", *CONFIG_SUFFIXES)) and os.path.getsize(src) <= _MOST_COPIED_BYTES:
            target = os.path.join(dst, os.path.basename(src)) if os.path.isdir(dst) else dst
            with open(src, "rb") as source:
                data = source.read()
            with open(target, "wb") as file:
                file.write(data)
            return target
    return rehearsal.left_out("the copy")


def _stack(context: int = 1) -> list[inspect.FrameInfo]:
    """Only the project's and the libraries' frames, and without source lines, which are slow to find."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("freezelint."):
            code = frame.f_code
            frames.append(inspect.FrameInfo(frame, code.co_filename, frame.f_lineno, code.co_name, [""], 0))
        frame = frame.f_back
    return frames


def _use_thread_locks(module: Any) -> None:
    """Locks between processes are files in /dev/shm, which a confined worker cannot make. It needs none."""
    for name in ("Lock", "RLock", "Semaphore", "BoundedSemaphore", "Condition", "Event"):
        kind = getattr(threading, name)
        setattr(module, name, functools.partial(lambda kind, *args, ctx=None: kind(*args), kind))


def _refuse_other_databases(rehearsal: Rehearsal, sqlite3: Any) -> None:
    """The audit hook sees the file that sqlite3 opens, but not one that `ATTACH` or `VACUUM INTO` names later."""
    connect = sqlite3.connect

    def authorize(action: int, file: str | None, *_: Any) -> int:
        # The file is None when the statement computes it, and empty for a temporary database.
        if action == sqlite3.SQLITE_ATTACH and file != "" and (file is None or not rehearsal.disk.may_write(file)):
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK

    @functools.wraps(connect)
    def guarded_connect(*args: Any, **kwargs: Any) -> Any:
        connection = connect(*args, **kwargs)
        connection.set_authorizer(authorize)
        return connection

    sqlite3.connect = sqlite3.dbapi2.connect = guarded_connect


def _length(function: Any, value: Any) -> Any:
    entries = value if type(value) in (list, tuple, set, dict) and len(value) <= 64 else ()
    doubt = doubt_of(value) or next((doubt_of(entry) for entry in entries if type(entry) is StandIn), None)
    return UnknownSize(doubt) if doubt else function(value)


def _integer(function: Any, *args: Any) -> Any:
    doubt = doubt_of(args[0]) if args else None
    return args[0] if doubt and type(args[0]) is UnknownSize else UnknownSize(doubt) if doubt else function(*args)


class UnknownRange:
    def __init__(self, doubt: Doubt) -> None:
        self._doubt = doubt

    def __iter__(self) -> Iterator[int]:
        return guesses.once(self._doubt, 0)

    __reversed__ = __iter__

    def __getattr__(self, name: str) -> Any:
        """It also stands for a progress bar over the range."""
        return getattr(StandIn(self._doubt, False), name)


def _range(function: Any, *args: Any) -> Any:
    doubt = first_doubt(args)
    return UnknownRange(doubt) if doubt else function(*args)


def _converted(function: Any, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is UnknownRange:
        return StandIn(args[0]._doubt, False)
    if args and type(args[0]) is UnknownSize and function is str:
        return format(args[0])
    return args[0] if args and type(args[0]) is StandIn else function(*args, **kwargs)
