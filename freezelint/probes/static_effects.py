"""Reads from its source what code that a rehearsal does not run would do: forward passes and skipped statements."""

import ast
import inspect
import re
import textwrap
from collections.abc import Container, Iterator
from functools import cache
from typing import Any

from torch import nn

from freezelint.probes.program import File, Program, called_name
from freezelint.probes.snapshot import unwrapped, walk

_SETS_MODE = re.compile(r"\.eval\(\)|\.train\((False|True|mode=\w+)?\)|\.training\s*=[^=]")
_STEP_HOOKS = ("compute_loss", "training_step", "on_train_batch_start")
_NO_GRAD = re.compile(r"no_grad|inference_mode|set_grad_enabled")
_STEPS = re.compile(r"step\b|step_|optim|opt\b|opt_")
_MOST_CALL_DEPTH = 3
DYNAMIC_LOOKUP = re.compile(
    r"getattr\(\s*self\s*,\s*[^\s\"']|self\.(_modules|(named_)?children\(\))|\bin self\s*[:\]]|self\["
)


@cache
def source_of(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError, SyntaxError, ValueError):
        return ""


def _parsed(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Pass()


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


def forward_sources(model: Any) -> list[str]:
    """`forward` and the methods that it calls."""
    known = methods(model)
    wanted, sources = ["forward"], []
    for name in wanted:
        for source in (source_of(member) for key, member in known if key == name):
            sources.append(source)
            wanted += [called for called in dict.fromkeys(re.findall(r"self\.(\w+)\(", source)) if called not in wanted]
            if f".{name}(" not in source:
                break  # It overrides the others without calling them.
    return sources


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
def _functions(file: File) -> dict[str, list[ast.FunctionDef]]:
    found: dict[str, list[ast.FunctionDef]] = {}
    for node in file.nodes:
        if isinstance(node, ast.FunctionDef):
            found.setdefault(node.name, []).append(node)
    return found


def with_callees(source: str, program: Program) -> list[ast.AST]:
    """The nodes of some code, and of the project's functions that it calls by name."""
    nodes, seen = list(ast.walk(_parsed(source))), {"__init__", "forward", "train", "eval"}
    latest = nodes
    for _ in range(_MOST_CALL_DEPTH):
        names = {name for node in latest if isinstance(node, ast.Call) for name in _callees(node)} - seen
        seen |= names
        called = (found for file in program.files.values() for name in names for found in _defined(file, name))
        latest = [node for function in called for node in ast.walk(function)]
        nodes = nodes + latest
    return nodes


def _callees(call: ast.Call) -> list[str]:
    """`model.apply(freeze_norms)` calls its argument."""
    given = call.args if called_name(call) == "apply" else []
    return [called_name(call), *(getattr(node, "attr", None) or getattr(node, "id", "") for node in given)]


def _defined(file: File, name: str) -> list[ast.FunctionDef]:
    return _functions(file).get(name, []) if name in _function_names(file) else []


@cache
def _function_names(file: File) -> frozenset[str]:
    """Without parsing the file."""
    return frozenset(re.findall(r"def (\w+)\(", file.source.text))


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
    sources = [source for module in classes.values() for source in forward_sources(module)]
    hooks = {hook for _, module in walk(model) for hook in vars(module).get("_forward_pre_hooks", {}).values()}
    sources += [source_of(hook) for hook in hooks if inspect.isroutine(hook)]
    # Lightning's `training_step` is run, and other trainers' hooks are not.
    for name in _STEP_HOOKS if by_framework else ():
        if name != "training_step" or not hasattr(type(model), name):
            sources += [ast.unparse(found) for file in program.files.values() for found in _defined(file, name)]
    return any(_SETS_MODE.search(source) or sets_modes(with_callees(source, program)) for source in sources)


def steady_modules(model: Any, program: Program, called: Container[int]) -> Iterator[Any]:
    """Those whose statistics stay in any mode: norms with a `forward` of their own, and parts that nothing calls."""
    texts: dict[type, str] = {}
    for module in _own_modules(model, program):
        forward = "".join(forward_sources(module))
        if "track_running_stats" in vars(module):
            if "super(" not in forward and "self.training" not in forward:
                yield module
        elif forward and not DYNAMIC_LOOKUP.search(forward):
            if type(module) not in texts:
                texts[type(module)] = "".join(source_of(code) for name, code in methods(module) if name != "__init__")
            children = {name: child for name, child in vars(module)["_modules"].items() if child is not None}
            used = [child for name, child in children.items() if name in texts[type(module)]]
            # A model is often kept whole beside a `Sequential` of its layers.
            shared = {id(part) for child in used for _, part in walk(child)}
            for child in children.values():
                parts = [part for _, part in walk(child) if id(part) not in shared]
                if not any(id(part) in called for part in parts):
                    yield from parts


def parts_without_gradients(model: Any, program: Program) -> Iterator[Any]:
    """The submodules that the project's `forward` methods call only under `no_grad`, or detach at once."""
    verdicts: dict[type, set[str]] = {}
    for module in _own_modules(model, program):
        if type(module) not in verdicts:
            verdicts[type(module)] = _only_without_gradients(forward_sources(module))
        children = vars(module)["_modules"]
        yield from (children[name] for name in verdicts[type(module)] if children.get(name) is not None)


def _only_without_gradients(sources: list[str]) -> set[str]:
    uses: dict[bool, set[str]] = {True: set(), False: set()}

    def visit(node: ast.AST, is_off: bool) -> None:
        marks = getattr(node, "items", None) or getattr(node, "decorator_list", ())
        is_off = is_off or any(_NO_GRAD.search(ast.unparse(mark)) for mark in marks)
        if isinstance(node, ast.Attribute):
            is_off = is_off or node.attr == "detach"
            if getattr(node.value, "id", "") == "self":
                uses[is_off].add(node.attr)
        for child in ast.iter_child_nodes(node):
            visit(child, is_off)

    for source in sources:
        visit(_parsed(source), False)
    return uses[True] - uses[False]


def leads_to_a_step(program: Program) -> bool:
    """Whether an optimizer is mentioned in the loops around the running line or after it, in any of its callers.

    A backward pass with none in sight computes a saliency map, an attack or a Fisher matrix.
    """
    for frame in program.frames():
        file = program.files[frame.f_code.co_filename]
        first, last = frame.f_lineno, len(file.source.lines)
        statement = file.statement_at(first)
        for node in file.ancestors(statement) if statement else ():
            if isinstance(node, ast.For | ast.While):
                first = node.lineno
            elif isinstance(node, ast.FunctionDef):
                last = node.end_lineno or last
                break
        if _STEPS.search("\n".join(file.source.lines[first - 1 : last])):
            return True
    return False


def mentions(program: Program, expression: re.Pattern[str]) -> Iterator[tuple[str, int]]:
    """The first line that matches in each of the project's files."""
    for path, file in program.files.items():
        if found := expression.search(file.source.text):
            yield path, file.source.text.count("\n", 0, found.start()) + 1
