"""Starts a script as `python` would, and keeps freezelint out of its tracebacks."""

import builtins
import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any

from freezelint.probes.taps import RECORDER
from freezelint.run.options import RunOptions

_OWN_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_replaced_modules: list[ModuleType | None] = []
"""freezelint's own `__main__`, whose frames are still running."""


def run_script(options: RunOptions, compile_file: Callable[[str], CodeType | None]) -> None:
    main = ModuleType("__main__")
    # A function that is pickled by value takes its globals along, and so finds its taps in the other process.
    vars(main).update({"__builtins__": builtins, "__annotations__": {}, RECORDER: getattr(builtins, RECORDER)})
    _replaced_modules.append(sys.modules.get("__main__"))
    sys.modules["__main__"] = main
    sys.argv = [options.target, *options.from_launcher, *options.arguments]
    is_folder = not options.is_module and os.path.isdir(options.target)
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.getcwd() if options.is_module else os.path.dirname(options.script)
    if options.is_module or is_folder:
        runpy._run_module_as_main("__main__" if is_folder else options.target, not is_folder)  # type: ignore[attr-defined]
        return
    path = os.path.join(os.getcwd(), options.target)
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    code = compile_file(options.script)
    if code is None:
        with open(options.script, "rb") as file:
            code = compile(file.read(), options.script, "exec", dont_inherit=True)
    exec(code, vars(main))


def hide_own_frames(error: BaseException) -> None:
    """Call just before the exception leaves for the interpreter, which prints it and sets the exit status."""
    shown = _without_own_frames(error.__traceback__)
    hook = sys.excepthook

    def print_exception(kind: type[BaseException], value: BaseException, traceback: Any) -> None:
        hook(kind, value.with_traceback(shown), shown) if value is error else hook(kind, value, traceback)

    sys.excepthook = print_exception
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and all(earlier is not each for each in chain):
        chain.append(earlier.with_traceback(_without_own_frames(earlier.__traceback__)))


def _without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback:
        if not traceback.tb_frame.f_code.co_filename.startswith(_OWN_PACKAGE):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
