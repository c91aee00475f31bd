"""Finds the attribute and index paths that lead to something being frozen or unfrozen."""

import re
from collections.abc import Iterator

import libcst as cst

from freezelint.files.syntax_tree import path_of
from freezelint.locations import Span
from freezelint.records.sites import PathSite, Written
from freezelint.scan.syntax import (
    SEQUENCES,
    SETTINGS,
    Node,
    Syntax,
    arguments_by_parameter,
    constant,
    dotted,
    last_name,
    loops_of,
    targets_of,
)
from freezelint.scan.triggers import FREEZE_HELPER

_PARTS_OF = re.compile(r"(named_)?(parameters|children|modules|buffers)|values|items|eval|train|cuda|to|float|half")
_CONTAINERS = ("list", "tuple", "enumerate", "reversed", "chain", "zip", "sorted", "iter")
_ACTIVATIONS = r"^((\w+_)?hidden_states|last_hidden_state|past_key_values|inputs_embeds)$"
_GIVES_PAIRS = re.compile(r"named_\w+|items|enumerate|zip")


def find_paths(syntax: Syntax) -> list[PathSite]:
    finder = _Finder(syntax)
    for target in _frozen_expressions(syntax):
        finder.follow(target)
    return list(finder.sites.values())


def _frozen_expressions(syntax: Syntax) -> Iterator[Node]:
    for assign in syntax.all(cst.Assign):
        for target in targets_of(assign):
            if isinstance(target, cst.Attribute) and target.attr.value == "requires_grad":
                yield target.value
    for call in syntax.all(cst.Call):
        if isinstance(call.func, cst.Attribute) and call.func.attr.value == "requires_grad_":
            yield call.func.value
        elif call.args and re.fullmatch(FREEZE_HELPER, last_name(call.func)) and not syntax.callees(call):
            yield call.args[0].value


class _Finder:
    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.sites: dict[Node, PathSite] = {}
        self._followed: set[Node] = set()

    def follow(self, node: Node) -> None:
        if node in self._followed:
            return
        self._followed.add(node)
        if isinstance(node, cst.Name):
            for binding in self.syntax.bindings(node):
                self._follow_binding(binding)
        elif _receiver(node) and last_name(node) not in ("data", "grad"):
            self._add(node)
        else:
            self._follow_each(*_holders_in(node))

    def _follow_each(self, *nodes: Node) -> None:
        for node in nodes:
            self.follow(node)

    def _follow_binding(self, binding: Node) -> None:
        if isinstance(binding, cst.For | cst.CompFor):
            self.follow(binding.iter)
        elif isinstance(binding, cst.Assign | cst.AnnAssign | cst.AugAssign) and binding.value:
            self.follow(_unwrapped(binding.value))
        elif isinstance(binding, cst.Param) and (function := self.syntax.function_of(binding)):
            for call in self.syntax.all(cst.Call):
                if function in self.syntax.callees(call):
                    self._follow_each(
                        *(given for param, given in arguments_by_parameter(call, function) if param is binding)
                    )

    def _add(self, path: Node) -> None:
        steps = []
        root = path
        while receiver := _receiver(root):
            steps.append(root)
            root = receiver
        only_indexes = all(isinstance(step, cst.Subscript) for step in steps)
        if dotted(path) in ("self.model", "self.net", "self.network", "self.module"):
            return
        if dotted(root) == "ctx" and self.syntax.scope(path)[-1:] in (["forward"], ["backward"]):
            return  # An autograd function keeps activations there.
        if isinstance(root, cst.Call) and any(argument.keyword for argument in root.args):
            return  # `block(x, mask=mask).sample` is an activation.
        if self._is_activation(steps, root) or self._is_differentiated(path):
            return
        has_parameters = last_name(self.syntax.parent[path]).endswith("parameters")
        is_setting = not has_parameters and any(self.syntax.comes_from(step, SETTINGS) for step in (*steps, root))
        if is_setting or (only_indexes and self._is_plain_data(path, root)):
            self.follow(root)
            return
        span = self.syntax.span(path)
        text = " ".join(self.syntax.text(path).split())
        spans = [self.syntax.span(step) for step in reversed(steps)]
        self.sites[path] = PathSite(span, self.syntax.scope(path), [Written(text, span)], spans, self._group(path))
        # In `for block in model.blocks[:6]: block.attn.requires_grad_(False)` the slice is a path too.
        for binding in self.syntax.bindings(root) if isinstance(root, cst.Name) else ():
            if not isinstance(binding, cst.Param):
                self._follow_binding(binding)

    def _group(self, path: Node) -> Span | None:
        around = (*SEQUENCES, cst.Call, cst.BinaryOperation)
        groups = [outer for outer in self.syntax.ancestors(path) if isinstance(outer, around)]
        return self.syntax.span(groups[-1]) if groups else None

    def _is_activation(self, steps: list[Node], root: Node) -> bool:
        """`outputs.hidden_states[-1]`, a variable that holds it, and what a call within `forward` gave."""
        bindings = self.syntax.bindings(root) if isinstance(root, cst.Name) else []
        calls = [value for binding in bindings if isinstance(value := getattr(binding, "value", None), cst.Call)]
        if self.syntax.scope(root)[-1:] == ["forward"] and any(call.args for call in calls):
            return True
        return any(self.syntax.comes_from(step, _ACTIVATIONS) for step in (*steps, root))

    def _is_differentiated(self, path: Node) -> bool:
        """What a solver or an attack hands to `autograd.grad` is its variable, and no part that trains."""
        calls = self.syntax.whole.calls("grad") if "autograd" in self.syntax.source.text else []
        given = [each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))]
        return dotted(path) in {".".join(path_of(part)) for each in given for part in getattr(each, "elts", [each])}

    def _is_plain_data(self, path: Node, root: Node) -> bool:
        """`batch["x"]` and `list(model.children())[:6]` index ordinary containers."""
        index = path.slice[0].slice if isinstance(path, cst.Subscript) else None
        by_key = isinstance(index, cst.Index) and isinstance(constant(index.value), str)
        holder = self.syntax.parent[path]
        if not isinstance(root, cst.Name):
            return True
        if any(self._binds_pairs(binding) for binding in self.syntax.bindings(root)):
            return True
        values = [getattr(binding, "value", None) for binding in self.syntax.bindings(root)]
        lists_tensors = bool(values) and all(map(_lists_tensors, values))
        return lists_tensors or (by_key and not last_name(holder).endswith("parameters"))

    def _binds_pairs(self, binding: Node) -> bool:
        """In `for x in model.named_parameters()`, `x[1]` is no part of a model."""
        match binding:
            case (
                cst.For(target=cst.Name(), iter=cst.Call(func=func))
                | cst.CompFor(target=cst.Name(), iter=cst.Call(func=func))
            ):
                return bool(_GIVES_PAIRS.fullmatch(last_name(func)))
        return False


def _holders_in(node: Node) -> list[Node]:
    """The expressions whose parts or tensors this one hands on."""
    match node:
        case cst.List() | cst.Tuple() | cst.Set():
            return [element.value for element in node.elements]
        case cst.BinaryOperation(left=one, operator=cst.Add(), right=other) | cst.IfExp(body=one, orelse=other):
            return [one, other]
        case cst.Attribute(value=tensor, attr=cst.Name(value="data" | "grad")):
            return [tensor]
        case cst.Call(func=cst.Attribute(value=owner, attr=method)) if _PARTS_OF.fullmatch(method.value):
            return [owner]
        case cst.Call() if last_name(node.func) in _CONTAINERS:
            return [argument.value for argument in node.args]
    return [loop.iter for loop in loops_of(node)]


def _lists_tensors(value: Node | None) -> bool:
    match value:
        case cst.Call(func=cst.Name(value="list"), args=[cst.Arg(value=cst.Call(func=func))]):
            return last_name(func).endswith("parameters")
    return False


def _unwrapped(value: Node) -> Node:
    """`bare = model.module` takes off DDP's wrapper, and chooses no part."""
    is_wrapped = isinstance(value, cst.Attribute) and value.attr.value == "module" and isinstance(value.value, cst.Name)
    return value.value if is_wrapped and dotted(value) != "self.module" else value  # type: ignore[attr-defined]


def _receiver(node: Node) -> Node | None:
    """What one step of a path is taken from."""
    if isinstance(node, cst.Attribute):
        return None if node.attr.value.startswith("__") else node.value
    if isinstance(node, cst.Subscript):
        return node.value if len(node.slice) == 1 else None
    if isinstance(node, cst.Call) and last_name(node.func) == "getattr" and len(node.args) == 2:
        return node.args[0].value
    return None
