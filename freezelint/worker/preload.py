"""Loads libraries in the worker, so that each of its forks starts with them."""

import gc
import importlib
import sys
from contextlib import suppress
from itertools import takewhile
from typing import Any


def preload(imports: list[list[str]]) -> None:
    """Each entry is a module, and a name in it or nothing."""
    # Importing makes millions of objects and no garbage; looking for it costs a tenth of the time.
    gc.disable()
    for module, name in imports:
        # The script's own import fails again, where it is tolerated and explained.
        with suppress(Exception, SystemExit):
            getattr(importlib.import_module(module), name or "__name__")
    if "peft" in sys.modules and (conversions := sys.modules.get("transformers.conversion_mapping")):
        # The first adapter makes transformers compile a table of hundreds of regexes, which it then keeps.
        with suppress(Exception):
            conversions.get_checkpoint_conversion_mapping("")
    gc.freeze()
    gc.enable()


def mark_modules() -> None:
    """Makes this module the last in `sys.modules`."""
    sys.modules[__name__] = sys.modules.pop(__name__)


def modules_since_mark() -> dict[str, Any]:
    """A fork that went through the thousands of earlier ones would have to copy the memory of each."""
    while True:
        with suppress(RuntimeError):  # A thread of the script has just imported one.
            names = list(takewhile(lambda name: name != __name__, reversed(sys.modules)))
            return {name: sys.modules.get(name) for name in reversed(names)}


def file_of(module: Any) -> str | None:
    """Not `module.__file__`, which may set off a lazy module."""
    path = getattr(module, "__dict__", {}).get("__file__")
    return path if type(path) is str else None
