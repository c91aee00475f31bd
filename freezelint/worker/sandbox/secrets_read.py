"""Learns the credentials in the settings files that a script reads, by whatever means it reads them."""

import os
from contextlib import suppress

from freezelint.credentials import note_settings, note_value, without_credentials
from freezelint.files.source import UnreadableError, read_source

_MOST_BYTES = 2**16
"""A larger file is data."""
_files: dict[str, None] = {}
_learnt: set[str] = set()


def watch_files(files: dict[str, None]) -> None:
    """`files` grows as the script reads."""
    global _files
    _files = files


def without_secrets_read(text: str) -> str:
    for path in _files.keys() - _learnt:
        _learnt.add(path)
        with suppress(OSError, UnreadableError):
            if os.path.getsize(path) <= _MOST_BYTES:
                content = read_source(path).text
                note_settings(content)
                note_value(os.path.splitext(os.path.basename(path))[0], content)  # As in `hf_token.txt`.
    return without_credentials(text)
