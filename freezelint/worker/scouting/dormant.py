"""Finds the parts that a pattern may be meant for, and that this run's options did not build."""

import ast
import re
from collections.abc import Iterable, Iterator

from freezelint.probes.program import File
from freezelint.sites import Site
from freezelint.trace import Trace


def parts_built_by(code: list[ast.stmt]) -> Iterator[str]:
    for node in (node for statement in code for node in ast.walk(statement)):
        match node:
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=ast.Call()):
                yield name
            case ast.Call(
                func=ast.Attribute(attr="add_module" | "register_parameter"), args=[ast.Constant(str(name)), *_]
            ):
                yield name


def classes_with_missing_parts(trace: Trace, files: Iterable[File]) -> dict[str, tuple[str, Site]]:
    """The classes that build a part which a pattern names and its model lacks, each in the form of a site."""
    missing = set(_missing_words(trace))
    return {
        f"{file.source.path} {node.name}": (file.source.path, Site(file.span(node), [node.name], []))
        for file in files
        if any(word in file.source.text for word in missing)
        for node in file.nodes
        if isinstance(node, ast.ClassDef) and not missing.isdisjoint(parts_built_by(node.body))
    }


def _missing_words(trace: Trace) -> Iterator[str]:
    patterns: dict[int, set[str]] = {}
    for use in trace.uses:
        patterns.setdefault(use.tree, set()).update(pattern.text for pattern in use.patterns if pattern.origin)
    for tree, texts in patterns.items():
        names = " ".join(trace.trees[tree].names("all"))
        yield from (word for text in texts for word in re.findall(r"[A-Za-z_]\w*", text) if word not in names)
