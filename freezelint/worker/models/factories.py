"""Builds the model that a hint names as `module:factory`, with or without arguments."""

import ast
import builtins
import importlib.util
import inspect
import re
import sys
from typing import Any

from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.worker.entry import import_dotted
from freezelint.worker.log import describe
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import UnknownError

_CALL = "__call_in_hint__"


class _Namespace(dict[str, Any]):
    """The module's own names, then whatever can be imported."""

    def __missing__(self, name: str) -> Any:
        if hasattr(builtins, name):
            return getattr(builtins, name)
        if name not in sys.modules and not importlib.util.find_spec(name):
            raise ImportError(f"its module has no {name}; write the name with its package, as in torch.nn.ReLU")
        return importlib.import_module(name)


class _Calls(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return ast.Call(ast.Name(_CALL, ast.Load()), [node.func, *node.args], node.keywords)


def build_from_factory(rehearsal: Rehearsal, hint: str) -> Any:
    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return rehearsal.invoke(function, args, {**_left_out(rehearsal, function, len(args), kwargs), **kwargs})

    module_name, _, text = hint.partition(":")
    try:
        expression = ast.parse(text.strip(), mode="eval")
        module = import_dotted(re.sub(r"\.py$", "", module_name).replace("/", "."))
        # A library loads its classes on first use.
        wanted = {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
        names = _Namespace({name: getattr(module, name) for name in wanted if hasattr(module, name)})
        root = re.split(r"\W", text.strip())[0]
        names.update({root: getattr(module, root), _CALL: call})
        made = eval(compile(ast.fix_missing_locations(_Calls().visit(expression)), "<hint>", "eval"), {}, names)
    except (ImportError, AttributeError) as error:
        raise UnknownError(Doubt(str(error))) from error
    except SyntaxError as error:
        raise UnknownError(Doubt(f"it is no name or call: {describe(error)}")) from error
    return made if is_model(made) or isinstance(expression.body, ast.Call) else call(made)


def _left_out(rehearsal: Rehearsal, function: Any, positional: int, keywords: dict[str, Any]) -> dict[str, Any]:
    """Stand-ins for the required parameters that the hint does not give."""
    try:
        given = list(inspect.signature(function).parameters)[:positional]
    except (TypeError, ValueError):
        return {}
    filled = rehearsal.options.for_parameters(function, {**dict.fromkeys(given), **keywords})
    return {name: value for name, value in filled.items() if name not in given}
