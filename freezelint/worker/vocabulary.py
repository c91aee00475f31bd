"""Finds the words of patterns and paths that no library could have made a name from."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from freezelint.names.words import may_name_a_part, slips_in
from freezelint.records.job import MODEL_LIBRARIES
from freezelint.records.trace import Use
from freezelint.worker.stage import Stage

_TORCH_PARTS = ("nn", "ao")


def unheard_of(stage: Stage) -> list[str]:
    """Searching the libraries takes a second, so only what looks like a slip is searched for."""
    words = set(_slips(stage))
    for path in _sources(stage) if words else ():
        with suppress(OSError), open(path, encoding="latin-1") as file:
            code = file.read()
            if not (words := {word for word in words if not may_name_a_part(word, code)}):
                break
    return sorted(words)


def _slips(stage: Stage) -> Iterator[str]:
    """A miss that is plainly dead needs no search, unless other models would be tried for it."""
    trace = stage.recorder.witness.trace
    is_open = bool(stage.job.alone or stage.job.hint or trace.dormant) or any(
        lead.changes_model for lead in trace.leads
    )
    patterns: dict[int, set[str]] = {}
    for use in (*trace.uses, *(each for each in trace.passed_by if isinstance(each, Use))):
        if is_open or use.doubt or use.offered == "state":
            patterns.setdefault(use.tree, set()).update(pattern.text for pattern in use.patterns if pattern.origin)
    for tree, texts in patterns.items():
        yield from slips_in(texts, trace.trees[tree].names("all"))
    for path in trace.paths:
        if path.failed_step is not None and (is_open or path.doubt):
            yield from slips_in([path.missing], path.available)


def _sources(stage: Stage) -> Iterator[str]:
    """Of the model libraries that are loaded, and of any other package with a class of module."""
    packages = {
        *MODEL_LIBRARIES,
        *(cls.__module__.partition(".")[0] for cls in _subclasses(sys.modules["torch"].nn.Module)),
    }
    for name in sorted(packages - {"freezelint", "__main__"}):
        module = vars(sys.modules[name]) if name in sys.modules else {}
        origin = module.get("__file__")
        if isinstance(origin, str) and not stage.disk.is_project_code(origin):
            if "__path__" not in module:
                yield origin
            for folder in module.get("__path__", ()):
                yield from _python_files(
                    [os.path.join(folder, part) for part in _TORCH_PARTS] if name == "torch" else [folder]
                )


def _subclasses(cls: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield subclass
        yield from _subclasses(subclass)


def _python_files(folders: Iterable[str]) -> Iterator[str]:
    for top in folders:
        for folder, _, files in os.walk(top):
            yield from (os.path.join(folder, file) for file in files if file.endswith(".py"))
