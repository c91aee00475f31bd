"""Instruments the project's files, once for all the rehearsals that a worker forks."""

import functools
import marshal
import os
from contextlib import suppress
from types import CodeType

from freezelint import codec
from freezelint.forcing import CONSTANT
from freezelint.probes.program import File, parse
from freezelint.probes.taps import insert_taps, plan_taps
from freezelint.sites import FileScan
from freezelint.source import read_source
from freezelint.store import digest
from freezelint.worker.constants import override_constants
from freezelint.worker.stage import Stage
from freezelint.worker.tolerant import make_tolerant


def compile_file(stage: Stage, path: str) -> CodeType:
    """Raises UnreadableError."""
    file = File(read_source(path))
    scan: FileScan = stage.channel.ask("scan", path)
    constants = {
        name: value for name, value in stage.options.overrides_under(CONSTANT).items() if name in file.source.text
    }
    first_number = len(stage.recorder.enrolled) if scan.sites or scan.sources else 0
    key = codec.dumps([path, file.source.text, scan, first_number, constants])
    kept = os.path.join(os.path.dirname(stage.channel.folder), digest(key))
    code = _load(kept)
    tree = None if code else parse(file.source)
    stage.program.files[path] = file
    taps = plan_taps(scan, functools.partial(stage.recorder.enrol, path))
    if code is None:
        assert tree
        insert_taps(tree, file, taps)
        override_constants(tree, constants)
        make_tolerant(tree)
        code = compile(tree, path, "exec", dont_inherit=True)
        _keep(kept, code)
    return code


def _load(path: str) -> CodeType | None:
    with suppress(OSError, EOFError, ValueError), open(path, "rb") as file:
        code: CodeType = marshal.load(file)
        return code
    return None


def _keep(path: str, code: CodeType) -> None:
    with suppress(OSError, ValueError):
        with open(part := f"{path}.{os.getpid()}", "wb") as file:
            marshal.dump(code, file)
        os.replace(part, path)
