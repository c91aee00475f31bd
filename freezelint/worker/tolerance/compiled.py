"""Instruments the project's files, once for all the rehearsals that a worker forks."""

import functools
from types import CodeType

from freezelint.probes import facts
from freezelint.probes.program import parse
from freezelint.probes.taps import insert_taps, plan_taps
from freezelint.probes.values.plan import plan_value_taps
from freezelint.records import codec
from freezelint.records.sites import FileScan
from freezelint.worker.constants import override_constants
from freezelint.worker.parsed_files import file_for
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.tolerance.rewriting import make_tolerant


def compile_file(rehearsal: Rehearsal, path: str) -> CodeType:
    """Raises UnreadableError."""
    file = file_for(rehearsal.program.reader.source(path))
    scan: FileScan = rehearsal.channel.ask("scan", path)
    constants = {name: value for name, value in rehearsal.job.variant.constants.items() if name in file.source.text}
    first_number = len(rehearsal.recorder.enrolled) if scan.sites or scan.sources else 0
    key = codec.dumps([path, file.source.text, scan, first_number, constants])
    code: CodeType | None = facts.load(key)
    tree = None if code else parse(file.source)
    rehearsal.program.files[path] = file
    taps = plan_taps(scan, functools.partial(rehearsal.recorder.enrol, path))
    if code is None:
        assert tree
        insert_taps(tree, file, taps, plan_value_taps(tree, file, scan))
        override_constants(tree, constants)
        make_tolerant(tree)
        code = compile(tree, path, "exec", dont_inherit=True)
        facts.keep(key, code)
    return code
