"""Reads from its source what code that a rehearsal does not run would do: forward passes and skipped statements."""

import ast
import inspect
import re
import textwrap
from collections.abc import Container, Iterator
from functools import cache
from typing import Any

from torch import nn

from freezelint.files.syntax_tree import name_of
from freezelint.probes.cuts import switches_of
from freezelint.probes.program import File, Program, called_name
from freezelint.probes.snapshot import unwrapped, walk

_STEP_HOOKS = ("compute_loss", "training_step", "on_train_batch_start")
_STEPS = re.compile(r"step$|step_|optim|zero_grad")
_MOST_CALL_DEPTH = 3


@cache
def source_of(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError, SyntaxError, ValueError):
        return ""


@cache
def nodes_in(source: str) -> list[ast.AST]:
    """Outermost first. A comment at the margin leaves a method indented."""
    try:
        return list(ast.walk(ast.parse("if True:\n" + source if source[:1].isspace() else source)))
    except (SyntaxError, ValueError):
        return []


def attribute_of_self(node: ast.AST) -> str:
    """The name in `self.name`, and otherwise the empty string."""
    return node.attr if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self" else ""


def looks_up_by_name(node: ast.AST) -> bool:
    """Whether a method gets at parts of `self` here without naming them."""
    match node:
        case ast.Call(func=ast.Name(id="getattr"), args=[ast.Name(id="self"), name, *_]):
            return not isinstance(name, ast.Constant)
        case ast.For(iter=whole) | ast.comprehension(iter=whole) | ast.Subscript(value=whole):
            return getattr(whole, "id", "") == "self"
    return attribute_of_self(node) in ("_modules", "children", "named_children")


def methods(model: Any) -> list[tuple[str, Any]]:
    """The functions and property getters of its classes, without those of `nn.Module`."""
    classes = [cls for cls in type(model).__mro__ if cls not in nn.Module.__mro__]
    members = [item for cls in classes for item in vars(cls).items()]
    if "forward" in vars(model):
        members.insert(0, ("forward", getattr(model.forward, "__func__", model.forward)))
    getters = ((name, member.fget if type(member) is property else member) for name, member in members)
    inner = unwrapped(model) if type(model).__name__ == "OptimizedModule" else None
    own = [(name, member) for name, member in getters if inspect.isfunction(member)]
    return own + (methods(inner) if inner is not None else [])


def forward_nodes(model: Any) -> list[ast.AST]:
    """Of `forward` and the methods that it calls."""
    known = methods(model)
    wanted, nodes = ["forward"], []
    for name in wanted:
        for own in (nodes_in(source_of(member)) for key, member in known if key == name):
            nodes += own
            calls = [node for node in own if isinstance(node, ast.Call)]
            wanted += sorted({attribute_of_self(call.func) for call in calls} - {"", *wanted})
            if name not in map(called_name, calls):
                break  # It overrides the others without calling them.
    return nodes


def _own_modules(model: Any, program: Program) -> Iterator[Any]:
    """The modules with a method that the project wrote."""
    verdicts: dict[type, bool] = {}
    for _, module in walk(model):
        if type(module) not in verdicts or "forward" in vars(module):
            codes = (getattr(inspect.unwrap(member), "__code__", None) for _, member in methods(module))
            verdicts[type(module)] = any(code and code.co_filename in program.files for code in codes)
        if verdicts[type(module)]:
            yield module


@cache
@cache
def _functions(file: File, name: str) -> list[ast.AST]:
    """The nodes of those with this name."""
    # Most files that hold the word only call it, and need not be parsed.
    if name not in file.defined_functions:
        return []
    return [node for function in file.functions.get(name, ()) for node in ast.walk(function)]


def with_callees(code: str | list[ast.AST], program: Program) -> list[ast.AST]:
    """The nodes of some code, and of the project's functions that it calls by name."""
    nodes = latest = nodes_in(code) if isinstance(code, str) else code
    seen = {"__init__", "forward", "train", "eval"}
    for _ in range(_MOST_CALL_DEPTH):
        names = {name for node in latest if isinstance(node, ast.Call) for name in _callees(node)} - seen
        seen |= names
        if not names:
            break
        defining = [file for file in program.files.values() if not names.isdisjoint(file.defined_functions)]
        defined = ((file, name) for file in defining for name in sorted(names & file.defined_functions))
        latest = [node for file, name in defined for node in _functions(file, name)]
        nodes = nodes + latest
    return nodes


def _callees(call: ast.Call) -> list[str]:
    """`model.apply(freeze_norms)` calls its argument."""
    given = call.args if called_name(call) == "apply" else []
    return [called_name(call), *map(name_of, given)]


def sets_modes(nodes: list[ast.AST]) -> bool:
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr == "eval" or (node.func.attr == "train" and len(node.args) + len(node.keywords) < 2):
                return True
        elif getattr(node, "attr", "") in ("training", "track_running_stats") and type(vars(node)["ctx"]) is ast.Store:
            return True
    return False


def step_sets_modes(model: Any, program: Program, by_framework: bool) -> bool:
    """Whether a forward pass, a hook before one or a trainer's step would put modules into eval mode."""
    classes = {type(module): module for module in _own_modules(model, program)}
    nodes = [node for module in classes.values() for node in forward_nodes(module)]
    hooks = {hook for _, module in walk(model) for hook in vars(module).get("_forward_pre_hooks", {}).values()}
    nodes += [node for hook in filter(inspect.isroutine, hooks) for node in nodes_in(source_of(hook))]
    if by_framework:
        # Lightning's `training_step` is run, and other trainers' hooks are not.
        names = [name for name in _STEP_HOOKS if name != "training_step" or not hasattr(type(model), name)]
        nodes += [node for file in program.files.values() for name in names for node in _functions(file, name)]
    return sets_modes(with_callees(nodes, program))


def steady_modules(model: Any, program: Program, called: Container[int]) -> Iterator[Any]:
    """Those whose statistics stay in any mode: norms with a `forward` of their own, and parts that nothing calls."""
    for module in _own_modules(model, program):
        forward = forward_nodes(module)
        if "track_running_stats" in vars(module):
            if not any(getattr(node, "id", "") == "super" or attribute_of_self(node) == "training" for node in forward):
                yield module
        elif forward and not any(map(looks_up_by_name, forward)):
            later = [source_of(method) for name, method in methods(module) if name != "__init__"]
            children = {name: child for name, child in vars(module)["_modules"].items() if child is not None}
            used = [child for name, child in children.items() if any(_names(source, name) for source in later)]
            # A model is often kept whole beside a `Sequential` of its layers.
            shared = {id(part) for child in used for _, part in walk(child)}
            for child in children.values():
                parts = [part for _, part in walk(child) if id(part) not in shared]
                if not any(id(part) in called for part in parts):
                    yield from parts


@cache
def _names(source: str, name: str) -> bool:
    """As an attribute or a string."""
    return name in source and any(
        name in (getattr(node, "attr", 0), getattr(node, "value", 0)) for node in nodes_in(source)
    )


def parts_without_gradients(model: Any, program: Program) -> Iterator[Any]:
    """The submodules that the project's `forward` methods call only under `no_grad`, or detach at once."""
    verdicts: dict[type, set[str]] = {}
    for module in _own_modules(model, program):
        if type(module) not in verdicts:
            verdicts[type(module)] = _only_without_gradients(forward_nodes(module))
        children = vars(module)["_modules"]
        yield from (children[name] for name in verdicts[type(module)] if children.get(name) is not None)


def _only_without_gradients(nodes: list[ast.AST]) -> set[str]:
    cut_off = {inner for node in filter(_stops_gradients, nodes) for inner in ast.walk(node)}
    return set(map(attribute_of_self, cut_off)) - set(map(attribute_of_self, set(nodes) - cut_off))


def _stops_gradients(node: ast.AST) -> bool:
    return any(switches_of(node)) or getattr(node, "attr", "") == "detach"


def leads_to_a_step(program: Program) -> bool:
    """Whether an optimizer is used in the loops around the running line or after it, in any of its callers.

    A backward pass with none in sight computes a saliency map, an attack or a Fisher matrix.
    """
    for frame in program.frames():
        file = program.files[frame.f_code.co_filename]
        first, last = frame.f_lineno, len(file.source.lines)
        for node in reversed(file.statements_around(first)):
            if isinstance(node, ast.For | ast.While):
                first = node.lineno
            elif isinstance(node, ast.FunctionDef):
                last = node.end_lineno or last
                break
        in_sight = (node for node in file.nodes if first <= getattr(node, "lineno", 0) <= last)
        names = (called_name(node) if isinstance(node, ast.Call) else getattr(node, "attr", "") for node in in_sight)
        if any(map(_STEPS.search, names)):
            return True
    return False
