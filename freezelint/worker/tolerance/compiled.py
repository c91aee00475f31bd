"""Instruments the project's files, once for all the rehearsals that a worker forks."""

from types import CodeType
from typing import Any

from freezelint.probes import facts
from freezelint.probes.program import parse
from freezelint.probes.taps import insert_taps, plan_taps
from freezelint.probes.values.plan import plan_value_taps
from freezelint.records import codec
from freezelint.records.sites import FileScan, NameSource, Site
from freezelint.worker.constants import override_constants
from freezelint.worker.parsed_files import file_for
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.tolerance.rewriting import make_tolerant

_FIRST_PLACEHOLDER = 0x5A3C_96E1_7B24_D800_0000
"""No program has such a constant."""


def compile_file(rehearsal: Rehearsal, path: str) -> CodeType:
    """Raises UnreadableError."""
    file = file_for(rehearsal.program.reader.source(path))
    scan: FileScan = rehearsal.channel.ask("scan", path)
    constants = {name: value for name, value in rehearsal.job.variant.constants.items() if name in file.source.text}
    key = codec.dumps([path, scan, constants]) + file.source.text
    code: CodeType | None = facts.load(key)
    tree = None if code else parse(file.source)
    rehearsal.program.files[path] = file
    # The number of a site depends on the files that were loaded before, so the kept code holds placeholders.
    numbers: dict[int, int] = {}

    def enrol(site: Site | NameSource) -> int:
        placeholder = _FIRST_PLACEHOLDER + len(numbers)
        numbers[placeholder] = rehearsal.recorder.enrol(path, site)
        return placeholder

    taps = plan_taps(scan, enrol)
    if code is None:
        assert tree
        insert_taps(tree, file, taps, plan_value_taps(tree, file, scan))
        override_constants(tree, constants)
        make_tolerant(tree)
        code = compile(tree, path, "exec", dont_inherit=True)
        facts.keep(key, code)
    return _with_numbers(code, numbers) if numbers else code


def _with_numbers(constant: Any, numbers: dict[int, int]) -> Any:
    if type(constant) is CodeType:
        return constant.replace(co_consts=_with_numbers(constant.co_consts, numbers))
    if type(constant) is tuple:
        return tuple(_with_numbers(each, numbers) for each in constant)
    return numbers.get(constant, constant) if type(constant) is int else constant
