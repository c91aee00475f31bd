"""The standard library and NumPy: processes and threads do not start, and stand-ins pass through built-in functions."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.stage import Stage, as_given
from freezelint.worker.tolerance.standin import Size, StandIn, doubt_of, guesses

_INERT = """subprocess.* posix.system nt.system os.popen posix.fork posix.kill posix.exec* os.exec* os.spawn*
    webbrowser.*
    multiprocessing.context.*.Pool multiprocessing.pool.Pool multiprocessing.context.*.Manager multiprocessing.*Queue
    multiprocessing.process.BaseProcess.join threading.Thread.start
    threading.Thread.join concurrent.futures.*Executor urllib.request.* requests.* httpx.* _socket.* socket.*
    smtplib.* signal.signal _signal.signal signal.alarm _signal.alarm atexit.register getpass.getpass
    huggingface_hub._login.* huggingface_hub.hf_api.* huggingface_hub.repository.* tarfile.* zipfile.* shutil.*_archive
    resource.setrlimit PIL.Image.open numpy.*.save* numpy.save*"""
_TRAINS = re.compile(r"(^|_)(main|train|fit|finetune|tune)(_|$)")
_MOST_COPIED_BYTES = 2**20
_MOST_ENTRIES = 10_000
"""Of a matrix that is still decomposed."""


def install(stage: Stage) -> None:
    def leave_out(function: Any, *args: Any, **kwargs: Any) -> StandIn:
        return StandIn(stage.skipped(f"{getattr(function, '__name__', 'a call')}()"), False)

    def copy(function: Any, src: Any, dst: Any, **options: Any) -> Any:
        """mmcv's `Config`, and the many copies of it, import a config from a temporary copy. Data is left out."""
        with suppress(Exception):
            if has_suffix(os.fspath(src), (".py", *CONFIG_SUFFIXES)) and os.path.getsize(src) <= _MOST_COPIED_BYTES:
                target = os.path.join(dst, os.path.basename(src)) if os.path.isdir(dst) else dst
                with open(src, "rb") as source:
                    data = source.read()
                with open(target, "wb") as file:
                    file.write(data)
                return target
        return leave_out(function)

    def sleep(function: Any, seconds: Any) -> None:
        # Scripts pause for some seconds so that jobs do not start together. A long sleep is a hang.
        if not stage.has_trained and not doubt_of(seconds) and seconds not in range(2, 61):
            function(seconds)

    def decompose(function: Any, *args: Any, **kwargs: Any) -> Any:
        # Metrics such as FID take seconds, even on the zeros that a rehearsal gives them.
        is_slow = any(type(size := getattr(value, "size", 0)) is int and size > _MOST_ENTRIES for value in args)
        return (leave_out if is_slow or any(map(doubt_of, args)) else as_given)(function, *args, **kwargs)

    def exit_at_once(function: Any, status: int = 0) -> None:
        stage.finish(Doubt(f"the script exits at {stage.program.here()}", Cause.ARGUMENTS))

    started: set[Any] = set()

    def start_process(function: Any) -> Any:
        """Of the processes that train, the first runs in this one."""
        process = function.__self__
        target = process._target
        if stage.is_own_code(target) and _TRAINS.search(target.__name__) and target not in started:
            started.add(target)
            with suppress(SystemExit):
                stage.invoke(target, process._args, process._kwargs)
        return leave_out(function)

    stage.replace_calls("multiprocessing.context.*Process", as_given)
    stage.replace_calls("multiprocessing.process.BaseProcess.start", start_process)
    stage.replace_calls("shutil.copy shutil.copy2 shutil.copyfile", copy)
    stage.replace_calls(_INERT, leave_out)
    stage.replace_calls("freezelint.worker.libraries.*.<lambda>", as_given)
    stage.replace_calls("numpy.linalg.* scipy.linalg.*", decompose)
    stage.replace_calls("time.sleep", sleep)
    stage.replace_calls("posix._exit nt._exit", exit_at_once)
    stage.replace_calls("builtins.print pprint.pprint", lambda *args, **kwargs: None)
    stage.replace_calls("builtins.len", _length)
    stage.replace_calls("builtins.int builtins.round math.ceil math.floor", _integer)
    stage.replace_calls("builtins.range", _range)
    stage.replace_calls(
        "builtins.list builtins.tuple builtins.set builtins.sorted builtins.str builtins.dict", _converted
    )
    stage.replace_calls("tqdm.*.tqdm tqdm.*.tqdm_* tqdm.*.trange rich.progress.track tqdm.auto.tqdm", _progress_bar)


def _length(function: Any, value: Any) -> Any:
    entries = value if type(value) in (list, tuple, set, dict) and len(value) <= 64 else ()
    doubt = doubt_of(value) or next((doubt_of(entry) for entry in entries if type(entry) is StandIn), None)
    return Size(doubt) if doubt else function(value)


def _integer(function: Any, *args: Any) -> Any:
    doubt = doubt_of(args[0]) if args else None
    return args[0] if doubt and type(args[0]) is Size else Size(doubt) if doubt else function(*args)


class _UnknownRange:
    def __init__(self, doubt: Doubt) -> None:
        self._doubt = doubt

    def __iter__(self) -> Iterator[int]:
        return guesses.once(self._doubt, 0)

    __reversed__ = __iter__

    def __getattr__(self, name: str) -> Any:
        """It also stands for a progress bar over the range."""
        return getattr(StandIn(self._doubt, False), name)


def _range(function: Any, *args: Any) -> Any:
    doubt = next(filter(None, map(doubt_of, args)), None)
    return _UnknownRange(doubt) if doubt else function(*args)


def _converted(function: Any, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is _UnknownRange:
        return StandIn(args[0]._doubt, False)
    if args and type(args[0]) is Size and function is str:
        return format(args[0])
    return args[0] if args and type(args[0]) is StandIn else function(*args, **kwargs)


def _progress_bar(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function.__name__ == "trange":
        return _range(range, *args)
    iterable = args[0] if args else kwargs.get("iterable")
    return iterable if type(iterable) in (StandIn, _UnknownRange) else function(iterable, disable=True)
