"""Finds the mistakes that need no model: tests that cannot fail (FZ105) and freezes that freeze nothing (FZ201)."""

import ast
import re
from collections.abc import Iterator

import libcst as cst

from freezelint.files import syntax_tree
from freezelint.files.syntax_tree import name_of, path_of
from freezelint.locations import Span
from freezelint.names.dialects import is_character_set
from freezelint.records.findings import quoted
from freezelint.records.sites import Flaw, NameTest
from freezelint.scan.iterators import exhausted_iterators, is_stored
from freezelint.scan.syntax import SETTINGS, Node, Syntax, argument_of, constant, dotted, last_name
from freezelint.scan.training import uses_torch

_NEW_TENSOR = re.compile(r"torch\.(zeros|ones|empty|full|arange|eye)")
_MISSPELT_FLAG = re.compile(r"(requires?s?|required|requiers|requries|reqires|requres)_?(grads?|gard|gradients?)_?")
_PARAMETER = r"(?i)param|weight|bias|^[pw]$"
_GIVES_MODULE = re.compile(
    r"torch\.nn\.(?!Parameter|Buffer|Uninit)[A-Z]\w+|torchvision\.models\..+|timm\.create_model"
    r"|(?!torch\.|.*Peft).*\.from_pretrained|.*\.(children|modules)"
)


def find_flaws(syntax: Syntax, tests: list[NameTest]) -> list[Flaw]:
    return [
        *_constant_tests(syntax, tests),
        *_bare_strings(syntax, tests),
        *exhausted_iterators(syntax),
        *_misspelt_flags(syntax),
        *_flags_on_modules(syntax),
        *_flags_on_copies(syntax),
        *_compared_flags(syntax),
    ]


def _fixable(code: str, span: Span, message: str, fixed: str) -> Flaw:
    return Flaw(code, span, message, [f"write {fixed}"], fixed)


def _operands(node: Node, operator: type) -> list[Node]:
    if isinstance(node, cst.BooleanOperation) and isinstance(node.operator, operator):
        return _operands(node.left, operator) + _operands(node.right, operator)
    return [node]


def _is_text(node: Node) -> bool:
    return isinstance(constant(node), str) and bool(constant(node))


def _constant_tests(syntax: Syntax, tests: list[NameTest]) -> Iterator[Flaw]:
    by_span = {test.span: test for test in tests}
    patterns = {test.pattern for test in tests}
    for node in syntax.all(cst.BooleanOperation) if tests else ():
        outer = syntax.parent[node]
        if isinstance(outer, cst.BooleanOperation) and type(outer.operator) is type(node.operator):
            continue
        operands = _operands(node, type(node.operator))
        is_or = isinstance(node.operator, cst.Or)
        if all(map(_is_text, operands)) and syntax.span(node) in patterns:
            kept = constant(operands[0 if is_or else -1])
            message = f"this is just {quoted(kept)}: the other patterns are never tested"
            yield Flaw("FZ105", syntax.span(node), message, ["test the name against each pattern"])
            continue
        spans = [syntax.span(each.expression if isinstance(each, cst.UnaryOperation) else each) for each in operands]
        if test := next((by_span[span] for span in spans if span in by_span), None):
            # Outside a condition, a last string is the value: `"bias" in name and "no_decay"`.
            for text in filter(_is_text, operands if _is_condition(syntax, node) else operands[:-1]):
                yield _lone_string(syntax, node, text, test)


def _is_condition(syntax: Syntax, node: Node) -> bool:
    outer = syntax.parent[node]
    if isinstance(outer, cst.BooleanOperation):
        return _is_condition(syntax, outer)
    if isinstance(outer, cst.GeneratorExp | cst.ListComp | cst.Lambda):
        call = syntax.parent[syntax.parent[outer]]
        return isinstance(call, cst.Call) and last_name(call.func) in ("any", "all", "filter")
    return isinstance(outer, cst.UnaryOperation) or getattr(outer, "test", None) is node


def _lone_string(syntax: Syntax, operation: cst.BooleanOperation, text: Node, test: NameTest) -> Flaw:
    is_or = isinstance(operation.operator, cst.Or)
    outcome = "the test passes for every name" if is_or else "it is never tested against the name"
    message = f"{quoted(constant(text))} on its own is always true, so {outcome}"
    whole, pattern = test.span, test.pattern
    before = syntax.source.segment(Span(whole.line, whole.column, pattern.line, pattern.column))
    after = syntax.source.segment(Span(pattern.end_line, pattern.end_column, whole.end_line, whole.end_column))
    # Spelt out, `name != "a" or "b"` would still always pass: the `or` is wrong as well.
    negations = [node for node in syntax.descendants(operation) if isinstance(node, cst.Not | cst.NotIn | cst.NotEqual)]
    if negations and (is_or or not any(whole.contains(syntax.span(syntax.parent[node])) for node in negations)):
        return Flaw("FZ105", syntax.span(text), message, ["test the name against each pattern"])
    return _fixable("FZ105", syntax.span(text), message, before + syntax.text(text) + after)


def _bare_strings(syntax: Syntax, tests: list[NameTest]) -> Iterator[Flaw]:
    for test in tests:
        if not test.pool or len(test.written) != 1 or test.dialect == "member":
            continue
        text, span = test.written[0].text, test.written[0].span
        if not is_character_set(text) and _is_bare_string(syntax, test, span):
            message = f"{quoted(text)} is a string where a list of patterns is expected, so each character is a pattern"
            yield _fixable("FZ105", span, message, f"[{syntax.source.segment(span)}]")


def _is_bare_string(syntax: Syntax, test: NameTest, span: Span) -> bool:
    literal = next((node for node in syntax.all(cst.SimpleString) if syntax.span(node) == span), None)
    if literal is None or span == test.pool:
        return literal is not None
    assign = syntax.parent[literal]
    if not isinstance(assign, cst.Assign | cst.AnnAssign):
        return False
    variable = last_name(assign.targets[0].target if isinstance(assign, cst.Assign) else assign.target)
    shared: list[ast.Global | ast.Nonlocal] = [*syntax.whole.all(ast.Global), *syntax.whole.all(ast.Nonlocal)]
    return not any(variable in statement.names for statement in shared)


def _attribute_assignments(syntax: Syntax) -> Iterator[tuple[cst.Assign, cst.Attribute]]:
    for assign in syntax.all(cst.Assign):
        target = assign.targets[0].target
        if isinstance(target, cst.Attribute) and dotted(target.value) not in ("self", "cls", "ctx"):
            yield assign, target


def _as_call(syntax: Syntax, assign: cst.Assign, target: cst.Attribute, message: str) -> Flaw:
    start, end = syntax.span(target.attr), syntax.span(assign)
    span = Span(start.line, start.column, end.end_line, end.end_column)
    call = f"requires_grad_({syntax.text(assign.value)})"
    return Flaw("FZ201", span, message, [f"write {call}"], call if len(assign.targets) == 1 else None)


def _misspelt_flags(syntax: Syntax) -> Iterator[Flaw]:
    for assign, target in _attribute_assignments(syntax):
        name = target.attr.value
        if name == "requires_grad" or not _MISSPELT_FLAG.fullmatch(name):
            continue
        if not _is_loop_parameter(syntax, target.value):
            # A function may be a deliberate patch, and settings may be spelt any way.
            is_flag = isinstance(constant(assign.value), int)
            if not is_flag or _is_in_settings(syntax, target.value) or not uses_torch(syntax.whole):
                continue
        if name == "requires_grad_":
            message = f"{name} replaces the method instead of calling it, so nothing changes"
            yield _as_call(syntax, assign, target, message)
        elif not _is_own_attribute(syntax, name):
            message = f"{name} is not requires_grad: it only stores a new attribute, so nothing changes"
            flaw = _as_call(syntax, assign, target, message)
            if constant(assign.value) is False and _is_new_tensor(syntax, target.value):
                flaw.is_harmless = True
                flaw.notes.insert(0, "a new tensor needs no gradient anyway")
            yield flaw


def _is_in_settings(syntax: Syntax, node: Node) -> bool:
    return syntax.comes_from(node, SETTINGS) or (
        isinstance(node, cst.Attribute) and _is_in_settings(syntax, node.value)
    )


def _is_own_attribute(syntax: Syntax, name: str) -> bool:
    """The file reads it somewhere, or one of its classes has it."""
    namesakes = (node for node in syntax.whole.all(ast.Attribute) if node.attr == name)
    is_used = any(not syntax_tree.is_stored(node) or name_of(node.value) == "self" for node in namesakes)
    return is_used or name in syntax.whole.strings


def _is_new_tensor(syntax: Syntax, node: Node) -> bool:
    source = _source_of(syntax, node)
    if not isinstance(source, cst.Call) or argument_of(source, -1, "requires_grad"):
        return False
    while isinstance(source.func, cst.Attribute) and isinstance(source.func.value, cst.Call):  # As in `.to(device)`.
        source = source.func.value
    return bool(_NEW_TENSOR.fullmatch(syntax.qualified(source.func))) and not argument_of(source, -1, "requires_grad")


def _is_loop_parameter(syntax: Syntax, node: Node) -> bool:
    source = _source_of(syntax, node)
    return isinstance(source, cst.Call) and last_name(source.func) in ("parameters", "named_parameters")


def _source_of(syntax: Syntax, node: Node) -> Node | None:
    """The one value that a variable or `self.x` is given, or what its loop runs over."""
    if isinstance(node, cst.Attribute):
        name = dotted(node)
        scope = syntax.function_of(node)
        given = [
            assign.value
            for assign in syntax.all(cst.Assign)
            if name and dotted(assign.targets[0].target) == name and syntax.function_of(assign) is scope
        ]
        return given[0] if len(given) == 1 else None
    if not isinstance(node, cst.Name):
        return None
    match syntax.bindings(node):
        case [cst.For() as loop]:
            is_rebound = any(is_stored(syntax, each) for each in _mentions(syntax, loop.body, node.value))
            return None if is_rebound else loop.iter
        case [cst.Assign() as assign]:
            return assign.value
    return None


def _mentions(syntax: Syntax, block: Node, name: str) -> list[Node]:
    return [node for node in syntax.descendants(block) if isinstance(node, cst.Name) and node.value == name]


def _flags_on_modules(syntax: Syntax) -> Iterator[Flaw]:
    flags = [
        (assign, target)
        for assign, target in _attribute_assignments(syntax)
        if target.attr.value == "requires_grad" and constant(assign.value) is False and _is_module(syntax, target.value)
    ]
    if not flags:
        return
    named = [node for node in syntax.whole.all(ast.Attribute) if node.attr == "requires_grad"]
    callees = [name_of(call.func) for call in syntax.whole.all(ast.Call)]
    writes = sum(map(syntax_tree.is_stored, named)) + callees.count("requires_grad_")
    # Where the file also freezes properly, only a run can tell whether anything is left to freeze.
    if writes > len(flags) or any("freez" in callee or "peft" in callee for callee in callees):
        return
    read = {".".join(path_of(node)) for node in named if not syntax_tree.is_stored(node)}
    for assign, target in flags:
        if dotted(target) not in read:
            yield _as_call(syntax, assign, target, "setting requires_grad on a module changes no parameter")


def _is_module(syntax: Syntax, node: Node) -> bool:
    source = _source_of(syntax, node)
    return isinstance(source, cst.Call) and bool(_GIVES_MODULE.fullmatch(syntax.qualified(source.func)))


def _flag_writes(syntax: Syntax) -> Iterator[tuple[Node, Node, bool]]:
    """Each statement that does nothing but set the flag, its tensor, and whether it plainly freezes."""
    for assign, target in _attribute_assignments(syntax):
        if target.attr.value == "requires_grad":
            yield assign, target.value, constant(assign.value) is False
    for statement in syntax.all(cst.Expr):
        match statement.value:
            case cst.Call(func=cst.Attribute(value=tensor, attr=cst.Name(value="requires_grad_")), args=args):
                yield statement.value, tensor, bool(args) and constant(args[0].value) is False


def _flags_on_copies(syntax: Syntax) -> Iterator[Flaw]:
    for statement, tensor, freezes in _flag_writes(syntax):
        match tensor:
            case cst.Attribute(value=original, attr=cst.Name(value="data")):
                cause = ".data is a new tensor"
            case cst.Call(func=cst.Attribute(value=original, attr=cst.Name(value="detach"))):
                cause = "detach() gives a new tensor"
            case _:
                if _is_state_value(syntax, tensor, freezes):
                    message = "state_dict() gives detached copies, so the parameter keeps its requires_grad"
                    yield Flaw("FZ201", syntax.span(statement), message, ["set it on what named_parameters() gives"])
                continue
        if syntax.comes_from(original, _PARAMETER) or _is_loop_parameter(syntax, original):
            fixed = syntax.text(statement).replace(syntax.text(tensor), syntax.text(original), 1)
            message = f"{cause}, so the parameter keeps its requires_grad"
            yield _fixable("FZ201", syntax.span(statement), message, fixed)


def _is_state_value(syntax: Syntax, tensor: Node, freezes: bool) -> bool:
    """A copy that is kept may be given gradients on purpose, as in meta-learning, so only a freeze counts there."""
    state: Node | None = None
    is_kept = False
    if isinstance(tensor, cst.Subscript):
        state = tensor.value
    elif isinstance(tensor, cst.Name):
        match _source_of(syntax, tensor):
            case cst.Call(func=cst.Attribute(value=table, attr=cst.Name(value="items" | "values"))):
                state = table
                uses = _mentions(syntax, syntax.bindings(tensor)[0], tensor.value)
                is_kept = any(
                    not is_stored(syntax, use) and not isinstance(syntax.parent[use], cst.Attribute) for use in uses
                )
    if isinstance(state, cst.Name):
        users = [syntax.whole.parent[use] for use in syntax.whole.occurrences(syntax.in_whole(state))]
        is_edited = any(syntax_tree.is_stored(user) or name_of(user) == "update" for user in users)
        state, is_kept = None if is_edited else _source_of(syntax, state), True
    is_state = isinstance(state, cst.Call) and last_name(state.func) == "state_dict" and not state.args
    return is_state and (freezes or not is_kept)


def _compared_flags(syntax: Syntax) -> Iterator[Flaw]:
    for statement in syntax.all(cst.Expr):
        match statement.value:
            case cst.Comparison(
                left=cst.Attribute(attr=cst.Name(value="requires_grad")) as flag,
                comparisons=[cst.ComparisonTarget(operator=cst.Equal(), comparator=value)],
            ):
                # At the top level of a notebook, a comparison is there to be displayed.
                if not isinstance(syntax.parent[syntax.parent[statement]], cst.Module):
                    fixed = f"{syntax.text(flag)} = {syntax.text(value)}"
                    message = "this compares requires_grad instead of setting it"
                    yield _fixable("FZ201", syntax.span(statement.value), message, fixed)
