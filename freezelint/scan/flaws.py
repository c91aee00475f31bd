"""Finds the mistakes that need no model: tests that cannot fail (FZ105) and freezes that freeze nothing (FZ201)."""

import re
from collections.abc import Iterator

import libcst as cst

from freezelint.findings import quoted
from freezelint.locations import Span
from freezelint.scan.flow import NameFlow
from freezelint.scan.iterators import exhausted_iterators
from freezelint.scan.syntax import Node, Syntax, constant, dotted, last_name, targets_of
from freezelint.sites import Flaw, NameTest

_MISSPELT_FLAG = re.compile(
    r"(require|required|requiers|requries|reqires|requres|requiress|requires)_?(grad|grads|gard|gradient|grad_)"
)


def find_flaws(syntax: Syntax, flow: NameFlow, tests: list[NameTest]) -> list[Flaw]:
    return [*_constant_tests(syntax, tests), *exhausted_iterators(syntax), *_no_op_freezes(syntax, flow)]


def _operands(node: Node, operator: type) -> list[Node]:
    if isinstance(node, cst.BooleanOperation) and isinstance(node.operator, operator):
        return _operands(node.left, operator) + _operands(node.right, operator)
    return [node]


def _is_text(node: Node) -> bool:
    return isinstance(constant(node), str) and bool(constant(node))


def _constant_tests(syntax: Syntax, tests: list[NameTest]) -> Iterator[Flaw]:
    by_span = {test.span: test for test in tests}
    by_pattern = {test.pattern: test for test in tests}
    for node in syntax.all(cst.BooleanOperation) if tests else ():
        outer = syntax.parent[node]
        if isinstance(outer, cst.BooleanOperation) and type(outer.operator) is type(node.operator):
            continue
        operands = _operands(node, type(node.operator))
        texts = [operand for operand in operands if _is_text(operand)]
        word = "or" if isinstance(node.operator, cst.Or) else "and"
        if len(texts) == len(operands) and syntax.span(node) in by_pattern:
            kept = constant(texts[0 if word == "or" else -1])
            yield Flaw(
                "FZ105",
                syntax.span(node),
                f"this is just {quoted(kept)}: the other patterns are never tested",
                ["test the name against each pattern"],
            )
        elif (
            texts
            and not isinstance(outer, cst.Assign | cst.Arg)
            and (
                test := next((by_span[span] for operand in operands if (span := syntax.span(operand)) in by_span), None)
            )
        ):
            for text in texts:
                outcome = "the test passes for every name" if word == "or" else "it is never tested against the name"
                source = syntax.source
                spelt = source.segment(
                    Span(test.span.line, test.span.column, test.pattern.line, test.pattern.column)
                ) + syntax.text(text)
                spelt += source.segment(
                    Span(test.pattern.end_line, test.pattern.end_column, test.span.end_line, test.span.end_column)
                )
                yield Flaw(
                    "FZ105",
                    syntax.span(text),
                    f"{quoted(constant(text))} on its own is always true, so {outcome}",
                    [f"write {spelt}"],
                    spelt,
                )
    for test in tests:
        text = test.written[0] if test.pool and len(test.written) == 1 and test.dialect != "member" else None
        if text and len(text.text) > 1 and _is_bare_string(syntax, test, text.span):
            written = syntax.source.segment(text.span)
            message = (
                f"{quoted(text.text)} is a string where a list of patterns is expected, so each character is a pattern"
            )
            yield Flaw("FZ105", text.span, message, [f"write [{written}]"], f"[{written}]")


def _is_bare_string(syntax: Syntax, test: NameTest, span: Span) -> bool:
    for node in syntax.all(cst.SimpleString):
        if syntax.span(node) == span:
            return isinstance(syntax.parent[node], cst.Assign | cst.AnnAssign) or span == test.pool
    return False


def _no_op_freezes(syntax: Syntax, flow: NameFlow) -> Iterator[Flaw]:
    for assign in syntax.all(cst.Assign):
        target = targets_of(assign)[0]
        if not isinstance(target, cst.Attribute) or dotted(target.value) in ("self", "cls", "ctx"):
            continue
        name, value = (
            target.attr.value,
            syntax.text(assign.value) if "grad" in target.attr.value or "gard" in target.attr.value else "",
        )
        start, end = syntax.span(target.attr), syntax.span(assign)
        span = Span(start.line, start.column, end.end_line, end.end_column)
        if name == "requires_grad":
            yield from _on_a_copy(syntax, flow, target.value, assign)
            if value == "False" and _is_surely_a_module(syntax, target.value):
                message = "setting requires_grad on a module changes no parameter"
                yield Flaw(
                    "FZ201",
                    span,
                    message,
                    ["it only stores an attribute: call requires_grad_(False)"],
                    "requires_grad_(False)",
                )
        elif _MISSPELT_FLAG.fullmatch(name) and _is_never_read(syntax, name):
            what = (
                "replaces the method instead of calling it"
                if name == "requires_grad_"
                else "is not requires_grad: it only stores a new attribute"
            )
            fixed = f"requires_grad_({value})"
            if not re.search(r"args|cfg|config|opts?$", dotted(target.value) or "") and not isinstance(
                assign.value, cst.Lambda | cst.Attribute | cst.Call
            ):
                yield Flaw("FZ201", span, f"{name} {what}, so nothing changes", [f"write {fixed}"], fixed)
    for statement in syntax.all(cst.Expr):
        found = statement.value
        if (
            isinstance(found, cst.Call)
            and isinstance(found.func, cst.Attribute)
            and found.func.attr.value == "requires_grad_"
        ):
            yield from _on_a_copy(syntax, flow, found.func.value, found)
        elif (
            isinstance(found, cst.Comparison)
            and last_name(found.left) == "requires_grad"
            and isinstance(found.comparisons[0].operator, cst.Equal)
        ):
            fixed = f"{syntax.text(found.left)} = {syntax.text(found.comparisons[0].comparator)}"
            yield Flaw(
                "FZ201",
                syntax.span(found),
                "this compares requires_grad instead of setting it",
                [f"write {fixed}"],
                fixed,
            )


def _is_never_read(syntax: Syntax, name: str) -> bool:
    reads = (
        node
        for node in syntax.all(cst.Attribute)
        if node.attr.value == name and not isinstance(syntax.parent[node], cst.AssignTarget)
    )
    return name == "requires_grad_" or not any(reads)


def _on_a_copy(syntax: Syntax, flow: NameFlow, tensor: Node, statement: Node) -> Iterator[Flaw]:
    is_detached = isinstance(tensor, cst.Call) and last_name(tensor.func) == "detach"
    if (
        isinstance(tensor, cst.Attribute)
        and tensor.attr.value == "data"
        and dotted(tensor.value) not in ("self", "batch")
    ):
        inner = tensor.value
        if re.search(r"param|weight|bias|^p$|^w$", last_name(inner)):
            fixed = syntax.text(statement).replace(syntax.text(tensor), syntax.text(inner), 1)
            yield Flaw(
                "FZ201",
                syntax.span(statement),
                ".data is a new tensor, so the parameter keeps its requires_grad",
                [f"write {fixed}"],
                fixed,
            )
    elif is_detached or (_is_state_value(syntax, flow, tensor) and "False" in syntax.text(statement)):
        what = "detach() gives a new tensor" if is_detached else "state_dict() gives detached copies"
        yield Flaw(
            "FZ201",
            syntax.span(statement),
            f"{what}, so the parameter keeps its requires_grad",
            ["set it on what named_parameters() gives"],
        )


def _is_state_value(syntax: Syntax, flow: NameFlow, tensor: Node) -> bool:
    def is_state(node: Node) -> bool:
        sources = flow.of[node].sources if node in flow.of else ()
        calls = [syntax.parent[source] for source in sources if last_name(source) == "state_dict"]
        return (
            bool(calls) and len(calls) == len(sources) and not any("keep_vars" in syntax.text(call) for call in calls)
        )

    if isinstance(tensor, cst.Subscript):
        return is_state(tensor.value)
    for binding in syntax.bindings(tensor) if isinstance(tensor, cst.Name) else ():
        if (
            isinstance(binding, cst.For)
            and isinstance(binding.iter, cst.Call)
            and isinstance(binding.iter.func, cst.Attribute)
        ):
            return binding.iter.func.attr.value in ("items", "values") and is_state(binding.iter.func.value)
    return False


def _is_surely_a_module(syntax: Syntax, node: Node) -> bool:
    """Unless the same function also freezes parameters properly, which only a run can weigh."""
    bindings = syntax.bindings(node) if isinstance(node, cst.Name) else []
    sources = [getattr(binding, "iter", None) or getattr(binding, "value", None) for binding in bindings]
    builds = re.compile(
        r"torch\.nn\.(?!Parameter|Buffer|Uninit)[A-Z]\w+|torchvision\.models\..+|timm\.create_model|.*\.from_pretrained|.*\.(children|modules)"
    )
    is_module = (
        len(sources) == 1 and isinstance(sources[0], cst.Call) and builds.fullmatch(syntax.qualified(sources[0].func))
    )
    scope = syntax.function_of(node)
    return (
        bool(is_module)
        and len(re.findall(r"\.requires_grad", syntax.text(scope) if scope else syntax.source.text)) == 1
    )
