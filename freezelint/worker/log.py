"""Errors as text without credentials: for messages, and for the worker's log, which FREEZELINT_DEBUG shows."""

import os
import re
from contextlib import suppress

from freezelint.worker.sandbox.secrets_read import without_secrets_read
from freezelint.worker.unknowns.standin import without_markers

_MOST_CHARACTERS = 4096
_OWN_FUNCTION = re.compile(r"^(_|[\w.]*<)[\w.<>]*\(\)")
"""A TypeError starts with the name of the function that was called, and that may be an adapter's."""


def describe(error: BaseException) -> str:
    # Masked before it is cut short, since half a credential would not be recognised.
    text = without_secrets_read(str(error).strip()[:_MOST_CHARACTERS]).split("\n")[0]
    text = _OWN_FUNCTION.sub("the call", text)
    return without_markers(f"{type(error).__name__}: {text[:160]}" if text else type(error).__name__)


def log(*lines: str) -> None:
    """Scripts replace `print` and `sys.stderr`, to silence the other ranks or to copy the output to a file."""
    with suppress(OSError):
        os.write(2, without_secrets_read("".join(lines)).encode(errors="replace"))
