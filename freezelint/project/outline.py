"""What the import graph needs to know of a file."""

import ast
import os
import re
from dataclasses import dataclass, field

from freezelint.fields.calls_in_source import ConfigCalls, config_calls_in
from freezelint.files.source import has_suffix
from freezelint.files.syntax_tree import SyntaxTree, collector_paused, name_of, path_of, string_of
from freezelint.files.variables import Variables
from freezelint.records.codec import stored
from freezelint.scan.training import changes_training
from freezelint.scan.triggers import TRAINING_KEY, Triggers

_DYNAMIC = re.compile(
    r"\w*(import_module|instantiate|get_class)|__import__|spec_from_file_location|locate|run_module|run_path|exec"
)
_TRAINING_CALL = re.compile(
    r"(\w*\.)?(backward|\w*Trainer|LightningCLI|AdamW?|SGD)|\w*[tT]rainer\.(fit|train)|optim\.\w+"
)
_LARGE = 2**20
_DECLARING = re.compile(
    r"get_?logger|TypeVar|namedtuple|compile|Registry|register\w*|Path|join|dirname|abspath|get|getenv|filterwarnings|simplefilter|append|insert|basicConfig|setLevel|use|dict|list|set|tuple|frozenset|partial|OrderedDict|defaultdict|CN|CfgNode|_?\w*cfg|update|device|is_available|split|format|realpath|resolve|str|int|float|range|len|print|parse",
    re.IGNORECASE,
)


@stored
@dataclass
class Outline:
    imports: list[list[str]] = field(default_factory=list)
    """Each module, with its leading dots; the name taken from it, or nothing; and `top` outside any block."""
    has_main: bool = False
    has_trigger: bool = False
    imports_dynamically: bool = False
    edits_path: bool = False
    changes_training: bool = False
    trains: bool = False
    """It makes an optimizer or a trainer, or starts a backward pass."""
    defines_forward: bool = False
    acts_at_top_level: bool = False
    """It does more than define things."""
    lists_names: bool = False
    """Some option, key or constant is about what trains, and holds names."""
    lists_strings: bool = False
    config_calls: ConfigCalls = field(default_factory=ConfigCalls)


@collector_paused()
def read_outline(path: str, text: str, triggers: Triggers) -> Outline:
    has_trigger = triggers.are_in(text.encode(errors="replace"))
    if not text or (len(text) > _LARGE and "import" not in text):  # A table of data would take long to parse.
        return Outline(has_trigger=has_trigger)
    tree = Variables(text)
    top = {alias for statement in tree.module.body for alias in getattr(statement, "names", ())}
    lists = (node for node in tree.all(ast.List, ast.Tuple) if not isinstance(tree.parent[node], ast.Compare))
    return Outline(
        imports=[[module, name, "top" if alias in top else ""] for module, name, alias in tree.imports],
        has_main=has_suffix(path, ".ipynb") or os.path.basename(path) == "__main__.py" or _has_main(tree.module),
        has_trigger=has_trigger,
        imports_dynamically=_imports_dynamically(tree),
        edits_path=any(node.attr == "path" and name_of(node.value) == "sys" for node in tree.all(ast.Attribute)),
        changes_training=changes_training(tree),
        trains=any(_TRAINING_CALL.fullmatch(".".join(path_of(call.func)[-2:])) for call in tree.all(ast.Call)),
        defines_forward=any(node.name in ("forward", "training_step") for node in tree.all(ast.FunctionDef)),
        acts_at_top_level=_acts_at_top_level(tree.module),
        lists_names=bool(TRAINING_KEY.search(text)) and _lists_names(tree),
        lists_strings=any(string_of(first) for node in lists for first in getattr(node, "elts", [])[:1]),
        config_calls=config_calls_in(tree),
    )


def _has_main(module: ast.Module) -> bool:
    tests = (node for statement in module.body if isinstance(statement, ast.If) for node in ast.walk(statement.test))
    decorators = (each for statement in module.body for each in getattr(statement, "decorator_list", ()))
    return "__main__" in map(string_of, tests) or "automain" in map(name_of, decorators)


def _imports_dynamically(tree: SyntaxTree) -> bool:
    callees = (call.func for call in tree.all(ast.Call))
    return any(name == "LightningCLI" for _, name, _ in tree.imports) or any(
        _DYNAMIC.fullmatch(name_of(func)) or name_of(func) == "LightningCLI" or path_of(func)[-2:] == ["hub", "load"]
        for func in callees
    )


def _acts_at_top_level(module: ast.Module) -> bool:
    definitions = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    nodes = (
        node for statement in module.body if not isinstance(statement, definitions) for node in ast.walk(statement)
    )
    return any(isinstance(node, ast.Call) and not _DECLARING.fullmatch(name_of(node.func)) for node in nodes)


def _lists_names(tree: SyntaxTree) -> bool:
    named: list[tuple[str, ast.AST | None]] = []
    for node in tree.all(ast.Assign, ast.AnnAssign, ast.Dict, ast.Call):
        match node:
            case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=value):
                is_local = isinstance(target, ast.Name) and tree.enclosing(node, ast.FunctionDef) is not tree.module
                named.append(("" if is_local else path_of(target)[-1], value))
            case ast.Dict(keys=keys, values=values):
                named += zip(map(string_of, keys), values, strict=True)
            case ast.Call(args=args, keywords=keywords):
                option = " ".join(map(string_of, args))
                named += [(option if each.arg == "default" else each.arg or "", each.value) for each in keywords]
    return any(TRAINING_KEY.search(name) and _may_hold_names(value) for name, value in named)


def _may_hold_names(value: ast.AST | None) -> bool:
    if isinstance(value, ast.Constant | ast.UnaryOp | None):
        return bool(string_of(value))
    return not isinstance(value, ast.List) or bool(value.elts)
