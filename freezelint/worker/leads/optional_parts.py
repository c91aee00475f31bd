"""The parts that a pattern may be meant for and that this run's options did not build, with leads to them."""

import ast
from collections.abc import Collection, Iterator

from freezelint.locations import Location
from freezelint.names.words import words_in
from freezelint.probes.program import File, called_name
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import Site
from freezelint.records.trace import Trace, site_id
from freezelint.worker.leads.call_graph import CallGraph
from freezelint.worker.leads.finished_run import FAR, FinishedRun, doubt_settled_by
from freezelint.worker.leads.selectors import selections
from freezelint.worker.tolerance.branches import condition_of, later_arms

_NEAR = 3


def follow_parts_of_other_arms(run: FinishedRun) -> None:
    written = {pattern.text.strip(".*^$") for use in run.trace.uses for pattern in use.patterns}
    written = (written | {use.missing for use in run.trace.paths}) - {""}
    for file, branch, missed in run.one_way_branches():
        built = _parts_of_arm(file, branch, missed)
        parts = [name for name in built if any(text in name or name in text for text in written)]
        if not parts:
            continue
        if ways := run.solver.ways(branch.test, missed):
            waiting = (use for use in run.trace.uses if use.doubt and any(each.text in parts for each in use.patterns))
            run.add_lead(ways[0], {site_id(use.path, use.site): 0 for use in waiting}, changes_model=True)
        for name in parts:
            reason = f"{name} is built only in another arm of {condition_of(file.source.path, branch)}"
            run.trace.optional_parts[name] = doubt_settled_by(reason, ways)


def note_parts_that_may_be_none(run: FinishedRun) -> None:
    """The same where no branch in view decides: in a class that was not built, or in a factory that gave None."""
    words = _missing_words(run.trace)
    for file in _files_holding(run, words):
        for node in file.nodes:
            match node:
                case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"), attr=name)]) if name in words:
                    if _is_optional(file, node, run.files.values()):
                        place = Location.of_line(file.source.path, node.lineno)
                        doubt = Doubt(f"{name} is built only under other options, at {place}", Cause.ARGUMENTS)
                        run.trace.optional_parts.setdefault(name, doubt)


def follow_other_classes(run: FinishedRun) -> None:
    """A pattern may be meant for another of the project's classes, which some option puts in this one's place."""
    classes = CallGraph(run.files, _classes_with_missing_parts(run))
    if not classes.sites:
        return
    for file, branch, missed in run.one_way_branches():
        if not isinstance(branch, ast.If):
            continue
        leaving = {} if missed else next(iter(run.solver.ways(branch.test, False)), {})
        arms = [] if missed else [(arm, True) for arm in later_arms(branch)]
        for arm, outcome in arms or [(branch, missed)]:
            distance = min(classes.behind(file, arm.body if outcome else arm.orelse).values(), default=FAR)
            if distance <= _NEAR and (ways := run.solver.ways(arm.test, outcome)):
                run.add_lead({**leaving, **ways[0]}, {}, changes_model=True)
    for option, value, names, _ in selections(run, classes):
        if classes.of(names):
            run.add_lead({option.name: (option, value)}, {}, changes_model=True)


def _classes_with_missing_parts(run: FinishedRun) -> dict[str, tuple[str, Site]]:
    """Each in the form of a site, so that a call graph can lead to it."""
    missing = _missing_words(run.trace)
    return {
        site_id(file.source.path, node.name): (file.source.path, Site(file.span(node), [node.name], []))
        for file in _files_holding(run, missing)
        for node in file.nodes
        if isinstance(node, ast.ClassDef) and not missing.isdisjoint(_parts_built_by(node.body))
    }


def _missing_words(trace: Trace) -> set[str]:
    """Those of written patterns that are in no name of their model."""
    words: dict[int, set[str]] = {}
    for use in trace.uses:
        texts = (pattern.text for pattern in use.patterns if pattern.origin)
        words.setdefault(use.tree, set()).update(*map(words_in, texts))
    names = {tree: " ".join(trace.trees[tree].names("all")) for tree in words}
    return {word for tree in words for word in words[tree] if word not in names[tree]}


def _files_holding(run: FinishedRun, words: set[str]) -> list[File]:
    return [file for file in run.files.values() if any(word in file.source.text for word in words)]


def _parts_built_by(code: list[ast.stmt]) -> Iterator[str]:
    for node in (node for statement in code for node in ast.walk(statement)):
        match node:
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=ast.Call()):
                yield name
            case ast.Call(ast.Attribute(attr="add_module" | "register_parameter"), [ast.Constant(str(name)), *_]):
                yield name


def _parts_of_arm(file: File, branch: ast.If | ast.IfExp, outcome: bool) -> Iterator[str]:
    """What the arm for this outcome builds, also as in `self.token = Parameter(...) if distilled else None`."""
    if isinstance(branch, ast.If):
        return _parts_built_by(branch.body if outcome else branch.orelse)
    arm, other = (branch.body, branch.orelse) if outcome else (branch.orelse, branch.body)
    targets = getattr(file.parent[branch], "targets", []) if isinstance(other, ast.Constant) else []
    return _parts_built_by([ast.Assign(targets, arm)])


def _is_optional(file: File, assignment: ast.Assign, files: Collection[File]) -> bool:
    """Its value is built behind a condition, or comes from a function that may give none."""
    value = assignment.value
    if isinstance(value, ast.IfExp):
        return isinstance(value.body, ast.Call)
    if not isinstance(value, ast.Call) or (function := called_name(value)) in ("getattr", "get"):
        return False
    if any(isinstance(outer, ast.If) for outer in file.ancestors(assignment)):
        return True
    nodes = (node for other in files if function in other.words for node in other.nodes)
    definitions = (node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == function)
    return any(_gives_none(node) for definition in definitions for node in ast.walk(definition))


def _gives_none(node: ast.AST) -> bool:
    match node:
        case (
            ast.Return(ast.Constant(None)) | ast.Assign(value=ast.Constant(None)) | ast.IfExp(orelse=ast.Constant(None))
        ):
            return True
    return False
