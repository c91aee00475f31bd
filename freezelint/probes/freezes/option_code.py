"""Reads from the syntax trees which options switch a freeze on, and what else is done with them."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from freezelint.files.syntax_tree import is_stored, name_of, string_of
from freezelint.probes.program import File, Program, called_name
from freezelint.probes.readers import files_that_may_run
from freezelint.probes.static_effects import with_callees

_FREEZES = re.compile(r"_?freeze(_\w+)?")
_ONLY_SHOWS = ("print", "info", "debug", "warning", "format")
_OF_WHAT_TRAINS = re.compile(
    r"\w*(freeze|requires_grad|trainable)\w*|get_peft_model|LoraConfig|add_adapter|add_param_group|(named_)?parameters"
    r"|no_grad|set_grad_enabled"
)
_NAMED_FOR_WHAT_TRAINS = re.compile(r"freez|frozen|trainable|requires_grad|tune|tuning|(^|_)lora($|_)")
_MOST_RENAMINGS = 3


@dataclass(frozen=True)
class Switch:
    """`if args.freeze_encoder:` around a freeze, or `requires_grad_(not args.freeze_encoder)`."""

    file: File
    statement: ast.stmt
    read: ast.expr
    freezes_if: bool


def option_read_by(node: ast.AST) -> str:
    """`x` for `x`, `args.x`, `config["x"]`, `config.get("x")` and `getattr(args, "x")`."""
    match node:
        case ast.Subscript(slice=key) | ast.Call(func=ast.Attribute(attr="get"), args=[key, *_]):
            return "" if is_stored(node) else string_of(key)
        case ast.Call(func=ast.Name(id="getattr"), args=[_, key, *_]):
            return string_of(key)
    return "" if is_stored(node) else name_of(node)


def switches(program: Program, files: Iterable[File], name: str) -> list[Switch]:
    """Empty unless they are all that the project does with the option, besides handing it on and printing it."""
    found = []
    for file in files:
        for node in file.nodes:
            if isinstance(node, ast.expr) and option_read_by(node) == name and not _is_handed_on(file, node, name):
                if (switch := _switch_of(program, file, node)) is None:
                    return []
                found.append(switch)
    return found


def _is_handed_on(file: File, read: ast.expr, name: str) -> bool:
    match file.parent[read]:
        case ast.keyword(arg=key):
            return key == name
        case ast.Assign(targets=targets):
            return all(name in (name_of(target), string_of(getattr(target, "slice", None))) for target in targets)
        case ast.Call() as call:
            return call.func is read or called_name(call) in _ONLY_SHOWS
    return isinstance(file.parent[read], ast.FormattedValue)


def _switch_of(program: Program, file: File, read: ast.expr) -> Switch | None:
    is_negated = isinstance(getattr(file.parent[read], "op", None), ast.Not)
    value = file.parent[read] if is_negated else read
    user = file.parent[value]
    statement = next(outer for outer in file.ancestors(read) if isinstance(outer, ast.stmt))
    if isinstance(user, ast.If) and user.test is value:
        in_body, otherwise = (_freezes(program, arm) for arm in (user.body, user.orelse))
        return Switch(file, user, read, in_body != is_negated) if in_body != otherwise else None
    return Switch(file, statement, read, is_negated) if _flag_set_by(user) is value else None


def _flag_set_by(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad")], value=value):
            return value
        case ast.Call(func=ast.Attribute(attr="requires_grad_"), args=[value]):
            return value
    return None


def _freezes(program: Program, arm: list[ast.stmt]) -> bool:
    nodes = _with_callees(program, arm)
    sets_flag = any(getattr(_flag_set_by(node), "value", None) is False for node in nodes)
    return sets_flag or any(isinstance(node, ast.Call) and _FREEZES.fullmatch(called_name(node)) for node in nodes)


def _with_callees(program: Program, code: Iterable[ast.AST]) -> list[ast.AST]:
    return with_callees([node for each in code for node in ast.walk(each)], program)


def decides_what_trains(program: Program, name: str, renamings: int = _MOST_RENAMINGS) -> bool:
    """An option that goes to a library in a dict has only its name to tell."""
    if _NAMED_FOR_WHAT_TRAINS.search(name):
        return True
    for file in files_that_may_run(program, name):
        for read in (node for node in file.nodes if option_read_by(node) == name):
            decided = (name_of(node) for node in _decided_by(program, file, read))
            if any(map(_OF_WHAT_TRAINS.fullmatch, decided)):
                return True
            others = set(_later_names(program, file, read)) - {name, ""} if renamings else ()
            if any(decides_what_trains(program, other, renamings - 1) for other in others):
                return True
    return False


def _decided_by(program: Program, file: File, read: ast.AST) -> list[ast.AST]:
    """The arms of the test in which it stands, or else what takes its value."""
    value = _whole_condition(file, read)
    match file.parent[value]:
        case ast.If(test=test, body=body, orelse=other) if test is value:
            return _with_callees(program, [*body, *other])
        case ast.IfExp(test=test) as choice if test is value:
            return _with_callees(program, [choice])
        case ast.Call(func=callee):
            return [callee]
        case ast.Assign(targets=targets):
            return list(targets)
    return []


def _later_names(program: Program, file: File, read: ast.AST) -> Iterator[str]:
    """Those of the variables and parameters that get its value."""
    value = _whole_condition(file, read)
    match file.parent[value]:
        case ast.keyword(arg=str(key)):
            yield key
        case ast.Assign(targets=targets):
            yield from map(name_of, targets)
        case ast.Call(args=arguments) as call if value in arguments:
            for function in _definitions(program, called_name(call)):
                names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
                yield from (name for name, given in zip(names, arguments, strict=False) if given is value)


def _definitions(program: Program, name: str) -> Iterator[ast.FunctionDef]:
    for file in program.files_with(name):
        yield from file.functions.get(name, ())
        constructors = file.functions.get("__init__", ())
        yield from (each for each in constructors if getattr(file.parent[each], "name", "") == name)


def _whole_condition(file: File, node: ast.AST) -> ast.AST:
    while isinstance(file.parent[node], ast.UnaryOp | ast.BoolOp | ast.Compare):
        node = file.parent[node]
    return node
