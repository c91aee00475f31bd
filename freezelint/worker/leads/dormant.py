"""Finds the parts that a pattern may be meant for, and that this run's options did not build."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from freezelint.probes.program import File, called_name
from freezelint.records.sites import Site
from freezelint.records.trace import Trace


def parts_built_by(code: list[ast.stmt]) -> Iterator[str]:
    for node in (node for statement in code for node in ast.walk(statement)):
        match node:
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=ast.Call()):
                yield name
            case ast.Call(
                func=ast.Attribute(attr="add_module" | "register_parameter"), args=[ast.Constant(str(name)), *_]
            ):
                yield name


def parts_of_arm(file: File, branch: ast.If | ast.IfExp, outcome: bool) -> Iterator[str]:
    """What the arm for this outcome builds, also as in `self.token = Parameter(...) if distilled else None`."""
    if isinstance(branch, ast.If):
        return parts_built_by(branch.body if outcome else branch.orelse)
    arm, other = (branch.body, branch.orelse) if outcome else (branch.orelse, branch.body)
    targets = getattr(file.parent[branch], "targets", []) if isinstance(other, ast.Constant) else []
    return parts_built_by([ast.Assign(targets, arm)])


def classes_with_missing_parts(trace: Trace, files: Iterable[File]) -> dict[str, tuple[str, Site]]:
    """The classes that build a part which a pattern names and its model lacks, each in the form of a site."""
    missing = set(missing_words(trace))
    return {
        f"{file.source.path} {node.name}": (file.source.path, Site(file.span(node), [node.name], []))
        for file in files
        if any(word in file.source.text for word in missing)
        for node in file.nodes
        if isinstance(node, ast.ClassDef) and not missing.isdisjoint(parts_built_by(node.body))
    }


def optional_parts(file: File, words: set[str], files: Collection[File]) -> Iterator[tuple[str, ast.Assign]]:
    """Those of these names that a constructor builds behind a condition, or gets from a function that may give none."""
    for node in file.nodes if any(word in file.source.text for word in words) else ():
        match node:
            case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"), attr=name)], value=value) if (
                name in words
            ):
                is_conditional = any(isinstance(outer, ast.If) for outer in file.ancestors(node))
                if isinstance(value, ast.IfExp) and isinstance(value.body, ast.Call):
                    yield name, node
                elif isinstance(value, ast.Call) and called_name(value) not in ("getattr", "get"):
                    yield from [(name, node)] if is_conditional or _may_give_none(called_name(value), files) else []


def _may_give_none(function: str | None, files: Collection[File]) -> bool:
    naming = (file for file in files if function in file.words)
    definitions = (node for file in naming for node in file.nodes if isinstance(node, ast.FunctionDef))
    bodies = (ast.unparse(node) for node in definitions if node.name == function)
    return any(re.search(r"(return|else| =) None\b", body) for body in bodies)


def missing_words(trace: Trace) -> Iterator[str]:
    patterns: dict[int, set[str]] = {}
    for use in trace.uses:
        patterns.setdefault(use.tree, set()).update(pattern.text for pattern in use.patterns if pattern.origin)
    for tree, texts in patterns.items():
        names = " ".join(trace.trees[tree].names("all"))
        yield from (word for text in texts for word in re.findall(r"[A-Za-z_]\w*", text) if word not in names)
