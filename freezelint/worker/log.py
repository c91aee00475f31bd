"""The worker's own log, which FREEZELINT_DEBUG shows."""

import os
from contextlib import suppress

from freezelint.worker.sandbox.secrets_read import without_secrets_read


def log(*lines: str) -> None:
    """Scripts replace `print` and `sys.stderr`, to silence the other ranks or to copy the output to a file."""
    with suppress(OSError):
        os.write(2, without_secrets_read("".join(lines)).encode(errors="replace"))
