"""Tells what a variable holds from how it is bound and used, since its own name is the author's whim."""

import ast
from collections import defaultdict
from functools import cached_property

from freezelint.files.syntax_tree import SyntaxTree, is_stored, name_of, string_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_MOST_HOPS = 3
_Variable = tuple[ast.AST | None, str]
"""A scope and a name. Attributes have no scope."""


class Variables(SyntaxTree):
    def __init__(self, text: str, module: ast.Module | None = None) -> None:
        super().__init__(text, module)
        self._origins: dict[tuple[_Variable, int], set[str]] = {}

    def occurrences(self, node: ast.AST) -> list[ast.expr]:
        """Of the same variable, or of any attribute with the same name."""
        return self._occurrences.get(self._variable(node), [])

    def attributes_used(self, node: ast.AST) -> set[str]:
        return self._attributes.get(self._variable(node), set())

    def values(self, node: ast.AST) -> list[ast.expr]:
        """What is assigned to it, what it is unpacked from, and what its loops run over."""
        return self._values.get(self._variable(node), [])

    def origins(self, node: ast.AST, hops: int = _MOST_HOPS) -> set[str]:
        """The names under which a value is known outside its function: of attributes, keys, parameters and callees.

        After `o = torch.optim.SGD(...)`, that of `o` is `torch.optim.SGD`.
        """
        match node:
            case ast.Name():
                return self._origins_of_variable(self._variable(node), hops)
            case ast.Attribute():
                return {self._qualified(node)}
            case ast.Subscript(value=holder, slice=key):
                return {string_of(key)} if string_of(key) else self.origins(holder, hops)
            case ast.Call(func=inner) | ast.IfExp(body=inner):
                return self.origins(inner, hops)
        return {string_of(node)}

    def _origins_of_variable(self, variable: _Variable, hops: int) -> set[str]:
        if (variable, hops) not in self._origins:
            name, values = variable[1], self._values.get(variable, [])
            own = {self._imported.get(name, name)} if not values or variable in self._parameters else set()
            self._origins[variable, hops] = own.union(*(self.origins(value, hops - 1) for value in values if hops))
        return self._origins[variable, hops]

    @cached_property
    def _attributes(self) -> dict[_Variable, set[str]]:
        found = defaultdict(set)
        for node in self.all(ast.Attribute):
            found[self._variable(node.value)].add(node.attr)
        return found

    @cached_property
    def _values(self) -> dict[_Variable, list[ast.expr]]:
        found: dict[_Variable, list[ast.expr]] = defaultdict(list)
        for target in filter(is_stored, self.all(ast.Name, ast.Attribute)):
            binder = self.parent[target]
            match binder, self.parent.get(binder):
                case ast.Tuple(elts=targets), ast.Assign(value=ast.Tuple(elts=values)) if len(targets) == len(values):
                    found[self._variable(target)].append(values[targets.index(target)])
                    continue
            while isinstance(binder, ast.Tuple | ast.List | ast.Starred):
                binder = self.parent[binder]
            given = (getattr(binder, field, None) for field in ("value", "iter", "context_expr"))
            found[self._variable(target)] += filter(None, given)
        return found

    def _qualified(self, node: ast.AST) -> str:
        """In full if it starts at an import, else its last name."""
        steps, root = [], node
        while isinstance(root, ast.Attribute):
            steps.append(root.attr)
            root = root.value
        imported = self._imported.get(name_of(root))
        return ".".join([imported, *reversed(steps)]) if imported else name_of(node)

    @cached_property
    def _imported(self) -> dict[str, str]:
        names = {}
        for module, name, alias in self.imports:
            local = alias.asname or alias.name.partition(".")[0]
            names[local] = f"{module}.{name}" if name else module if alias.asname else local
        return names

    def _variable(self, node: ast.AST) -> _Variable:
        if not isinstance(node, ast.Name):
            return None, name_of(node)
        scope = self.enclosing(node, *_FUNCTIONS)
        while scope is not self.module and (scope, node.id) not in self._locals:
            scope = self.enclosing(scope, *_FUNCTIONS)
        return scope, node.id

    @cached_property
    def _parameters(self) -> set[_Variable]:
        return {(self.enclosing(node, *_FUNCTIONS), node.arg) for node in self.all(ast.arg)}

    @cached_property
    def _locals(self) -> set[_Variable]:
        stored = {(self.enclosing(node, *_FUNCTIONS), node.id) for node in self.all(ast.Name) if is_stored(node)}
        shared = {(self.enclosing(node, *_FUNCTIONS), name) for node in self.all(ast.Global) for name in node.names}
        return (self._parameters | stored) - shared

    @cached_property
    def _occurrences(self) -> dict[_Variable, list[ast.expr]]:
        found = defaultdict(list)
        for node in self.all(ast.Name, ast.Attribute):
            found[self._variable(node)].append(node)
        return found
