"""Finds string tests on a model's names."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from freezelint.files.syntax_tree import is_stored, name_of, string_of
from freezelint.files.variables import Variables
from freezelint.records.sites import NameSource, NameTest
from freezelint.scan.fallbacks import fallbacks_of
from freezelint.scan.flow import NameFlow
from freezelint.scan.purpose import group_of, is_negated, purpose_of, takes_own_parameters, tests_for_vectors
from freezelint.scan.syntax import NOT_CONSTANT, Node, Syntax, argument_of, constant, is_empty, last_name
from freezelint.scan.triggers import NAME_HELPER

_STRING_METHODS = {
    "startswith": "prefix",
    "endswith": "suffix",
    "find": "substring",
    "rfind": "substring",
    "count": "substring",
}
_REGEX_METHODS = {
    "match": "regex-match",
    "search": "regex-search",
    "fullmatch": "regex-fullmatch",
    "findall": "regex-search",
    "finditer": "regex-search",
}
_GLOB_FUNCTIONS = {
    "fnmatch.fnmatch": "fnmatch",
    "fnmatch.fnmatchcase": "fnmatch",
    "fnmatch.filter": "fnmatch",
    "wcmatch.fnmatch.fnmatch": "wcmatch",
    "wcmatch.fnmatch.filter": "wcmatch",
    "wcmatch.glob.globmatch": "wcmatch-glob",
    "wcmatch.glob.globfilter": "wcmatch-glob",
}
_SAVED_NAMES = re.compile(
    r"([\w.]*[._])?(state_?dict(\d*|_\w+)|ckpt|checkpoint|backup|shadow|(missing|unexpected|loaded)_keys"
    r"|(pretrained|pretrain|model|checkpoint|ckpt|loaded|own|source|src|target|old|new|saved)_(dict|state|weights)"
    r"|fishers?|omegas?|importances?|grads|gradients"
    r"|load_file|load_state_dict_from_url|(?:load|get|read)_(?:ckpt|checkpoint|weights|pretrained))|torch\.load"
)

_LISTS_PATTERNS = re.compile("freez|frozen|train|decay")
"""Among the keys of a checkpoint."""


class Found(NamedTuple):
    test: Node
    dialect: str
    subject: Node
    pattern: Node
    flags: Node | None = None
    cases: tuple[Node, ...] = ()
    """The literals of a `match` statement. They cannot be tapped, so `pattern` is then its subject."""


def find_name_tests(syntax: Syntax, flow: NameFlow) -> tuple[list[NameTest], list[NameSource]]:
    tests = []
    sources: dict[Node, None] = {}
    for found in (*_comparisons(syntax, flow), *_calls(syntax, flow), *_lookups(syntax, flow), *_matches(syntax, flow)):
        is_spelt = found.cases or (_is_pattern(found.pattern, flow) and not _holds_saved_names(syntax, found.pattern))
        if is_spelt and not _in_f_string(syntax, found.test):
            sources.update(dict.fromkeys(flow.of[found.subject].sources))
            tests.append(_site(syntax, flow, found))
    sources.update(dict.fromkeys(_handed_over(syntax, flow)))
    calls = [NameSource(syntax.span(node), last_name(node)) for node in sources if isinstance(node, cst.Attribute)]
    return tests, sorted(calls, key=lambda source: source.span)


def _handed_over(syntax: Syntax, flow: NameFlow) -> Iterator[Node]:
    """`build_groups(model.named_parameters())` and `is_frozen(name)`: the tests are in another file."""
    for call in syntax.all(cst.Call):
        if re.fullmatch(NAME_HELPER, syntax.qualified(call.func).rpartition(".")[2]):
            yield from (
                node for given in call.args if _is_name(given.value, flow) for node in flow.of[given.value].sources
            )
        if last_name(call.func) == "named_parameters" and isinstance(argument := syntax.parent[call], cst.Arg):
            outer = syntax.parent[argument]
            if isinstance(outer, cst.Call) and syntax.qualified(outer.func) not in (
                "dict",
                "list",
                "enumerate",
                "zip",
                "len",
            ):
                yield call.func


def _site(syntax: Syntax, flow: NameFlow, found: Found) -> NameTest:
    subject = flow.of[found.subject]
    # With several sources, the one that was called last need not be the one whose names get here.
    steps = (subject.item or subject).steps if len(subject.sources) == 1 else None
    pool = None if found.cases else _pool(syntax, found.pattern)
    group = group_of(syntax, flow, found.test)
    written = [each for node in found.cases or [found.pattern] for each in syntax.written(node)]
    return NameTest(
        span=syntax.span(found.test),
        scope=syntax.scope(found.test),
        written=written,
        dialect=found.dialect,
        pattern=syntax.span(found.pattern),
        sources=sorted(syntax.span(source) for source in subject.sources if not isinstance(source, cst.Param)),
        group=syntax.span(group).line,
        steps=None if steps is None else [list(step) for step in steps],
        subject=syntax.span(found.subject),
        pool=syntax.span(pool) if pool else None,
        flags=syntax.span(found.flags) if found.flags else None,
        purpose=purpose_of(syntax, flow, found.test, subject, written),
        negated=is_negated(syntax, found.test),
        covers_vectors=any(map(tests_for_vectors, syntax.descendants(group))),
        needs_caller=_needs_caller(syntax, pool or found.pattern),
        recursive=not any(map(takes_own_parameters, syntax.descendants(group))),
        fallbacks=[] if found.cases else fallbacks_of(syntax, found.pattern, group),
    )


def _needs_caller(syntax: Syntax, patterns: Node) -> bool:
    match syntax.bindings(patterns) if isinstance(patterns, cst.Name) else []:
        case [cst.Param() as parameter] if isinstance(function := syntax.function_of(parameter), cst.FunctionDef):
            has_none = constant(parameter.default) in (None, "") or is_empty(parameter.default)
            return has_none and not function.decorators and isinstance(syntax.parent[function], cst.Module)
    return False


def _is_name(node: Node | None, flow: NameFlow) -> bool:
    return node in flow.of and flow.of[node].shape == "name"


def _comparisons(syntax: Syntax, flow: NameFlow) -> Iterator[Found]:
    for node in syntax.all(cst.Comparison):
        if len(node.comparisons) != 1:
            continue
        left, operator, right = node.left, node.comparisons[0].operator, node.comparisons[0].comparator
        if isinstance(operator, cst.In | cst.NotIn):
            if _is_name(right, flow):
                yield Found(node, "substring", right, left)
            elif _is_name(left, flow):
                yield Found(node, "member", left, right)
        elif isinstance(operator, cst.Equal | cst.NotEqual):
            for subject, pattern in ((left, right), (right, left)):
                if _is_name(subject, flow) and not isinstance(pattern, cst.List | cst.Tuple):
                    yield Found(node, "equals", subject, pattern)


def _calls(syntax: Syntax, flow: NameFlow) -> Iterator[Found]:
    for node in syntax.all(cst.Call):
        if not node.args:
            continue
        function, method, first = syntax.qualified(node.func), last_name(node.func), node.args[0].value
        receiver = node.func.value if isinstance(node.func, cst.Attribute) else None
        if function in ("map", "filter") and isinstance(first, cst.Attribute) and len(node.args) == 2:
            yield from _mapped(node, first, flow)
        elif function in _GLOB_FUNCTIONS:
            pattern = argument_of(node, 1, "pat", "patterns")
            if first in flow.of and pattern:
                yield Found(node, _GLOB_FUNCTIONS[function], first, pattern, argument_of(node, -1, "flags"))
        elif function.rpartition(".")[0] in ("re", "regex") and function.rpartition(".")[2] in _REGEX_METHODS:
            subject, pattern = argument_of(node, 1, "string"), argument_of(node, 0, "pattern")
            if subject and pattern and _is_name(subject, flow):
                dialect = _REGEX_METHODS[function.rpartition(".")[2]]
                yield Found(node, dialect, subject, pattern, argument_of(node, 2, "flags"))
        elif receiver and method in _REGEX_METHODS and _is_name(first, flow) and len(node.args) == 1:
            yield Found(node, _REGEX_METHODS[method], first, receiver)
        elif receiver and method in _STRING_METHODS and _is_name(receiver, flow) and len(node.args) == 1:
            yield Found(node, _STRING_METHODS[method], receiver, first)


def _mapped(node: cst.Call, method: cst.Attribute, flow: NameFlow) -> Iterator[Found]:
    """`map(name.startswith, keys)` and `filter(regex.match, names)`."""
    items = node.args[1].value
    names = flow.of[items].element() if items in flow.of else None
    if method.attr.value in _STRING_METHODS and _is_name(method.value, flow):
        yield Found(node, _STRING_METHODS[method.attr.value], method.value, items)
    elif method.attr.value in _REGEX_METHODS and names and names.shape == "name":
        yield Found(node, _REGEX_METHODS[method.attr.value], items, method.value)


def _matches(syntax: Syntax, flow: NameFlow) -> Iterator[Found]:
    for node in syntax.all(cst.Match):
        cases = tuple(literal for case in node.cases for literal in _case_literals(case.pattern))
        if cases and _is_name(node.subject, flow):
            yield Found(node.subject, "case", node.subject, node.subject, cases=cases)


def _case_literals(pattern: Node | None) -> Iterator[Node]:
    if isinstance(pattern, cst.MatchValue) and isinstance(constant(pattern.value), str):
        yield pattern.value
    elif isinstance(pattern, cst.MatchAs):
        yield from _case_literals(pattern.pattern)
    elif isinstance(pattern, cst.MatchOr):
        for choice in pattern.patterns:
            yield from _case_literals(choice.pattern)


def _lookups(syntax: Syntax, flow: NameFlow) -> Iterator[Found]:
    """`dict(model.named_parameters())["fc.weight"]`."""
    for node in syntax.all(cst.Subscript):
        table, index = flow.of.get(node.value), node.slice[0].slice
        is_set = isinstance(syntax.parent[node], cst.AssignTarget | cst.Del)
        if table and table.shape == "table" and table.steps == () and isinstance(index, cst.Index) and not is_set:
            of_state = any(last_name(source) == "state_dict" for source in table.sources)
            key = constant(index.value)
            if not of_state or (isinstance(key, str) and not _is_stored_key(syntax, key)):
                yield Found(node, "equals", node.value, index.value)


def _is_stored_key(syntax: Syntax, key: str) -> bool:
    """After `state["config"] = ...` a state dict has an entry that is no name of the model."""
    stored = filter(is_stored, syntax.whole.all(ast.Subscript))
    return "." not in key and any(string_of(node.slice) == key for node in stored)


def _is_pattern(node: Node, flow: NameFlow) -> bool:
    """Names compared with names, and tests of punctuation such as `"." in name`, select nothing by spelling."""
    value = constant(node)
    if value is not NOT_CONSTANT:
        return isinstance(value, str) and any(char.isalnum() for char in value)
    return node not in flow.of


def _holds_saved_names(syntax: Syntax, pattern: Node) -> bool:
    """`name in checkpoint` and `name in self.backup` compare a model's names with names that were taken from one."""
    source = _pool(syntax, pattern) or pattern
    if isinstance(source, cst.Call) and last_name(source.func) in ("list", "set") and len(source.args) == 1:
        source = source.args[0].value
    if _starts_empty(syntax, source):
        return True
    is_written = any(each.is_literal for each in syntax.written(source))
    return not is_written and _is_saved(syntax.whole, syntax.in_whole(source))


def _starts_empty(syntax: Syntax, node: Node, hops: int = 2) -> bool:
    """A local dict that only the run fills, or one that is made from such a dict."""
    if not hops or not isinstance(node, cst.Name) or len(bindings := syntax.bindings(node)) != 1:
        return False
    match getattr(bindings[0], "value", None):
        case cst.Dict() | cst.Call() as table:
            return is_empty(table) and bool(syntax.scope(table))
        case cst.DictComp(for_in=cst.CompFor(iter=cst.Call(func=cst.Attribute(value=owner)))):
            return _starts_empty(syntax, owner, hops - 1)
    return False


def _is_saved(whole: Variables, node: ast.AST, hops: int = 4) -> bool:
    if any(map(_SAVED_NAMES.fullmatch, whole.origins(node, hops=0))):
        return True
    match node:
        case ast.Name():
            return hops > 0 and any(_is_saved(whole, value, hops - 1) for value in whole.values(node))
        case ast.Call(func=ast.Attribute(value=owner, attr="keys" | "items" | "get" | "copy")):
            return _is_saved(whole, owner, hops)
        case ast.Subscript(value=owner, slice=key) if not _LISTS_PATTERNS.search(string_of(key)):
            return _is_saved(whole, owner, hops)
        case ast.DictComp(generators=[ast.comprehension(iter=items), *_]) | ast.IfExp(orelse=items):
            return _is_saved(whole, items, hops)
        case ast.Call(func=func, args=[copied]) if name_of(func) in ("deepcopy", "dict", "OrderedDict", "list", "set"):
            return _is_saved(whole, copied, hops)
    return False


def _in_f_string(syntax: Syntax, node: Node) -> bool:
    return any(isinstance(outer, cst.FormattedString) for outer in syntax.ancestors(node))


def _pool(syntax: Syntax, pattern: Node) -> Node | None:
    if not isinstance(pattern, cst.Name):
        return None
    match syntax.bindings(pattern):
        case [cst.For() | cst.CompFor() as loop] if isinstance(loop.target, cst.Name):
            is_filtered = isinstance(loop, cst.CompFor) and loop.ifs and not _is_within(syntax, pattern, loop.ifs[0])
            is_whole = not is_filtered and not _is_sifted(syntax, loop, pattern)
            return loop.iter if is_whole and not isinstance(loop.iter, cst.GeneratorExp) else None
    return None


def _is_sifted(syntax: Syntax, loop: cst.For | cst.CompFor, pattern: cst.Name) -> bool:
    """Whether the loop inspects or changes an entry, so that it may not get to the test as it is written."""
    for node in syntax.descendants(loop if isinstance(loop, cst.For) else syntax.parent[loop]):
        if isinstance(node, cst.Name) and node.value == pattern.value and node is not pattern:
            user = syntax.parent[node]
            if isinstance(user, cst.Attribute | cst.Subscript) and user.value is node:
                return True
            if isinstance(user, cst.AssignTarget | cst.AugAssign | cst.Comparison | cst.ComparisonTarget):
                return True
    return False


def _is_within(syntax: Syntax, node: Node, outer: Node) -> bool:
    return outer in syntax.ancestors(node)
