"""Libraries that look at their caller must see the project's code, and not the rehearsal's."""

import inspect
import sys
from types import FrameType
from typing import Any

from freezelint.worker.stage import Stage


def install(stage: Stage) -> None:
    def registry(function: Any, *args: Any, **kwargs: Any) -> Any:
        """An OpenMMLab registry is named after the package that makes it."""
        caller = next(iter(stage.program.frames()), None)
        if caller and len(args) < 4 and "scope" in inspect.signature(function).parameters:
            kwargs["scope"] = kwargs.get("scope") or caller.f_globals["__name__"].partition(".")[0]
        return function(*args, **kwargs)

    inspect.stack = _stack
    stage.replace_calls("mmengine.registry.registry.Registry", registry)


def _stack(context: int = 1) -> list[inspect.FrameInfo]:
    """Without source lines: to find them, Python searches all modules for each frame of the import system."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("freezelint."):
            code = frame.f_code
            frames.append(inspect.FrameInfo(frame, code.co_filename, frame.f_lineno, code.co_name, [""], 0))
        frame = frame.f_back
    return frames
