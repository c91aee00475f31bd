"""Keeps in the worker the syntax trees and word lists that several rehearsals have needed, for its later forks."""

import marshal
import os
from collections.abc import Iterable
from contextlib import suppress

from freezelint.files.source import Source
from freezelint.probes.program import File

_MOST_CHARACTERS = 2**21
"""Their trees take about 150 MB."""
_FORGOTTEN_AFTER = 32
"""Jobs that have not used the file."""
_Key = tuple[str, str]
_files: dict[_Key, File] = {}
_last_needed: dict[_Key, int] = {}
_wanted: dict[_Key, list[str]] = {}
_jobs = 0


def file_for(source: Source) -> File:
    """In a fork."""
    file = File(source)
    if kept := _files.get((source.path, source.text)):
        vars(file).update(vars(kept), source=source)
    return file


def tell_worker(files: Iterable[File], scratch: str) -> None:
    """In a fork, at its end: which of each file's properties are known."""
    parsed = {(file.source.path, file.source.text): list(vars(file)) for file in files if len(vars(file)) > 1}
    with suppress(OSError), open(_note_of(scratch, os.getpid()), "wb") as note:
        marshal.dump(parsed, note)


def learn_from(scratch: str, pid: int) -> None:
    """In the worker, once that fork has ended."""
    global _jobs
    _jobs += 1
    with suppress(OSError, EOFError, ValueError):
        with open(_note_of(scratch, pid), "rb") as note:
            parsed = marshal.load(note)
        os.remove(_note_of(scratch, pid))
        _wanted.update({key: names for key, names in parsed.items() if key in _last_needed})
        _last_needed.update(dict.fromkeys(parsed, _jobs))
    for key in [key for key, job in _last_needed.items() if job < _jobs - _FORGOTTEN_AFTER]:
        del _last_needed[key]
        _files.pop(key, None)


def parse_wanted() -> None:
    """In the worker, before the next fork."""
    size = sum(len(file.source.text) for file in _files.values() if "tree" in vars(file))
    for key, names in _wanted.items():
        file = _files.get(key) or File(Source(*key))
        if "tree" in names and "tree" not in vars(file):
            if size + len(key[1]) > _MOST_CHARACTERS:
                continue
            size += len(key[1])
        _files[key] = file
        for name in names:
            with suppress(Exception):
                getattr(file, name)
    _wanted.clear()


def _note_of(scratch: str, pid: int) -> str:
    return os.path.join(scratch, f"parsed-{pid}")
