"""Lists the literals of a file that a pattern can have come from, with the names that each is bound to."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from freezelint.files.source import Source
from freezelint.locations import Span
from freezelint.probes.facts import per_file
from freezelint.probes.program import File, called_name

_SETTINGS = {"args", "cfg", "config"}
_HOLE = "(.*)"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_PLACEHOLDER = re.compile(r"%[-#0 +]*\d*[sdi]|\{[^{}]*\}")
_ADJACENT = re.compile(r"""["']\s*(?:#.*\n\s*)*r?["']""")
_CONFIG_KEY = re.compile(r"""["']?([\w.-]+)["']?\s*[:=]""")


@dataclass
class Literal:
    span: Span
    labels: set[str]
    siblings: frozenset[str] = frozenset()
    """The strings of the list that holds it."""
    hole: str | None = None
    """For a template with one hole, what filled it."""
    node: ast.AST | None = None


def is_piece(text: str, written: str) -> bool:
    """`"q_proj,v_proj".split(",")` gives pieces, and so does `literal_eval("['q_proj', 'v_proj']")`."""
    if written.startswith(("[", "(")) and (f"'{text}'" in written or f'"{text}"' in written):
        return True
    if text not in written:
        return False
    return (
        text != written and text in re.split(r"[,;|+\s]+", written) and written.count(" ") < 3 + 2 * written.count(",")
    )


class Literals:
    def __init__(self, file: File) -> None:
        self._file = file

    def find(self, text: str) -> Iterator[Literal]:
        for node in self._constants if text in self._all_constants else ():
            if str(node.value) == text or (isinstance(node.value, str) and is_piece(text, node.value)):
                siblings = getattr(self._file.parent[node], "elts", ())
                values = frozenset(str(sibling.value) for sibling in siblings if isinstance(sibling, ast.Constant))
                yield Literal(self._file.span(node), self._labels(node), values, node=node)

    def find_templates(self, text: str) -> Iterator[Literal]:
        for node, expression in self._templates:
            if found := re.fullmatch(expression, text, re.DOTALL):
                hole = found[1] if len(found.groups()) == 1 else None
                yield Literal(self._file.span(node), self._labels(node), hole=hole)

    def names_in(self, span: Span) -> set[str]:
        nodes = [node for node in self._file.nodes if isinstance(node, ast.expr) and node.lineno == span.line]
        parts = (part for node in nodes if span.contains(self._file.span(node)) for part in ast.walk(node))
        return {name for part in parts for name in self._value_read(part)}

    def _value_read(self, node: ast.AST) -> set[str]:
        """`cfg.parts` reads one setting, and not all that `cfg` holds."""
        is_owner = isinstance(self._file.parent.get(node), ast.Attribute | ast.Subscript)
        return _own_identifier(node) - (_SETTINGS if is_owner else set())

    @cached_property
    def joined_text(self) -> str:
        """The source with adjacent string literals run together, as a lost comma makes Python read them."""
        return _ADJACENT.sub("", self._file.source.text)

    @cached_property
    def feeds(self) -> dict[str, set[str]]:
        """For each name, the names whose values flow into it."""
        return _feeds(self._file)

    def find_feeds(self) -> dict[str, set[str]]:
        feeds: dict[str, set[str]] = defaultdict(set)
        for node in self._file.nodes:
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load):
                for label in self._labels(node):
                    feeds[label] |= self._value_read(node)
        return dict(feeds)

    @cached_property
    def _constants(self) -> list[ast.Constant]:
        return [
            node
            for node in self._file.nodes
            if isinstance(node, ast.Constant)
            and type(node.value) in (str, int)
            and not isinstance(self._file.parent[node], ast.JoinedStr | ast.Expr)
        ]

    @cached_property
    def _all_constants(self) -> str:
        """A list that is computed from a model has hundreds of names, and nearly all are in no literal."""
        return _all_constants(self._file)

    def list_constants(self) -> str:
        return "\n".join(str(node.value) for node in self._constants)

    @cached_property
    def _templates(self) -> list[tuple[ast.AST, str]]:
        found: list[tuple[ast.AST, str]] = []
        for node in self._file.nodes:
            if isinstance(node, ast.JoinedStr | ast.BinOp | ast.Call) and not isinstance(
                self._file.parent[node], ast.FormattedValue
            ):
                expression = _template(node)
                if expression.replace(_HOLE, "") and expression.count(_HOLE) <= 4:
                    found.append((node, expression))
        return found

    def _labels(self, node: ast.AST) -> set[str]:
        labels: set[str] = set()
        for outer in self._file.ancestors(node):
            match outer:
                case ast.Subscript() if node is outer.slice and isinstance(node, ast.Constant):
                    return set()
                case ast.keyword(arg="help" | "metavar" | "description" | "metadata"):
                    return set()
                case ast.Call():
                    labels |= self._call_labels(outer, node)
                case ast.arguments():
                    return labels | _default_of(outer, node)
                case ast.Return() | ast.Yield():
                    scopes = (found for found in self._file.ancestors(outer) if isinstance(found, _FUNCTIONS))
                    return labels | {getattr(next(scopes), "name", "")}
            labels |= _bound_by(outer, node)
            if isinstance(outer, ast.Compare | ast.NamedExpr | ast.stmt):
                break
            node = outer
        return labels

    def _call_labels(self, call: ast.Call, argument: ast.AST) -> set[str]:
        name = called_name(call)
        if name in ("add_argument", "option") or name.startswith("DEFINE_"):
            flags = [flag.value for flag in call.args if isinstance(flag, ast.Constant) and isinstance(flag.value, str)]
            dest = [str(getattr(keyword.value, "value", "")) for keyword in call.keywords if keyword.arg == "dest"]
            return {flag.lstrip("-").replace("-", "_") for flag in flags[:2] + dest}
        if name in ("append", "extend", "add", "update") and isinstance(call.func, ast.Attribute):
            return _own_identifier(call.func.value)
        if argument not in call.args:
            return set()
        position = call.args.index(argument)
        parameters = [names[position] for names in self._parameters.get(name, ()) if position < len(names)]
        return set(parameters)

    @cached_property
    def _parameters(self) -> dict[str, list[list[str]]]:
        found = defaultdict(list)
        for node in self._file.nodes:
            if isinstance(node, ast.FunctionDef):
                name = getattr(self._file.parent[node], "name", "") if node.name == "__init__" else node.name
                found[name].append([argument.arg for argument in node.args.args if argument.arg not in ("self", "cls")])
        return found


def identifiers(node: ast.AST) -> set[str]:
    return {name for part in ast.walk(node) for name in _own_identifier(part)} - _SETTINGS


def _own_identifier(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Subscript):
        key = getattr(node.slice, "value", None)
        return {key} if isinstance(key, str) else set()
    name = getattr(node, "id", None) or getattr(node, "attr", None)
    return {name} - {"self"} if name else set()


def _bound_by(outer: ast.AST, value: ast.AST) -> set[str]:
    """The keyword, key or variables under which a node puts its child."""
    match outer:
        case ast.keyword(arg=str(keyword)):
            return {keyword}
        case ast.Dict() if value in outer.values:
            key = getattr(outer.keys[outer.values.index(value)], "value", None)
            return {key} if isinstance(key, str) else set()
    if value not in (getattr(outer, "value", None), getattr(outer, "iter", None)):
        return set()
    targets = getattr(outer, "targets", [getattr(outer, "target", outer)])
    stored = [each for target in targets if target is not outer for each in getattr(target, "elts", [target])]
    return {name for each in stored for name in _own_identifier(each)}


def _default_of(arguments: ast.arguments, default: ast.AST) -> set[str]:
    positional = [*arguments.posonlyargs, *arguments.args][::-1]
    pairs = [
        *zip(positional, arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {parameter.arg for parameter, value in pairs if value is default}


def _template(node: ast.AST) -> str:
    """A regex for the strings that an expression can give."""
    match node:
        case ast.Constant(value=str(text)):
            return re.escape(text)
        case ast.JoinedStr():
            return "".join(map(_template, node.values))
        case ast.BinOp(op=ast.Add()):
            return (_template(node.left) + _template(node.right)).replace(_HOLE * 2, _HOLE)
        case ast.BinOp(op=ast.Mod(), left=form) | ast.Call(func=ast.Attribute(attr="format", value=form)):
            if isinstance(form, ast.Constant) and isinstance(form.value, str):
                return _HOLE.join(map(re.escape, _PLACEHOLDER.split(form.value)))
    return _HOLE


def find_in_config(source: Source, text: str) -> Iterator[Literal]:
    """Finds a value in YAML, JSON or TOML text, labelled with the nearest key before it."""
    spellings = "|".join(map(re.escape, {text, text.replace("\\", "\\\\")}))
    for found in re.finditer(
        rf"""(?<![^\s\[,:="'])(?:(["'])(?:{spellings})\1|(?:{spellings})(?![^\s\],}}"']))""", source.text
    ):
        line = source.text.count("\n", 0, found.start()) + 1
        column = found.start() - source.text.rfind("\n", 0, found.start())
        before = source.line(line)[: column - 1]
        if re.search(r"(^|\s)#", before):
            continue
        earlier = (re.sub(r"(^|\s)#.*", "", source.line(number)) for number in range(line - 1, max(0, line - 200), -1))
        keys = next((keys for text_before in (before, *earlier) if (keys := _CONFIG_KEY.findall(text_before))), [""])
        yield Literal(Span(line, column, line, column + len(found[0])), {keys[-1].rpartition(".")[2].replace("-", "_")})


@per_file
def _all_constants(file: File) -> str:
    return Literals(file).list_constants()


@per_file
def _feeds(file: File) -> dict[str, set[str]]:
    return Literals(file).find_feeds()
