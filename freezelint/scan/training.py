"""Tells whether a file can change what trains without naming anything, so that its state is worth a rehearsal."""

import ast
import re

from freezelint.files.syntax_tree import SyntaxTree, is_stored, name_of, path_of, string_of
from freezelint.files.variables import Variables

_TORCH = re.compile(r"torch|transformers|lightning|timm|diffusers")
_OTHER_FRAMEWORKS = ("paddle", "mlx", "jittor", "mindspore")
_CHANGING_CALL = re.compile(
    r"requires_grad_|\w*freez\w*|\w*peft_model|reset_classifier|resize_token_embeddings|set_(in|out)put_embeddings"
    r"|add_param_group|_?set_\w*(requires_grad|trainable)\w*"
)
_ADDS_A_PART = re.compile(r"(add|load|set)_adapter|(add|register|set)_(sub)?module|register_parameter")
_CHANGING_IMPORT = re.compile(r"\bpeft\b|Peft|freez(?!elint)")
_MODEL = re.compile(r"(?i)model|net(\d\w*)?$|backbone|encoder|decoder|classifier|pretrained|Sequential")
_MODEL_METHODS = ("parameters", "named_parameters", "train", "eval")
_HEAD = re.compile(r"(^|_|\.)(fc\d?|heads?|classifier|predictor|linear|score|logits)$")
_SETTINGS = re.compile(r"(?i)(?!.*from_).*(args|cfg|config|opts?)|os|sys")
_OPTIMIZER = re.compile(r"Adam|SGD|RMSprop|optim\.")
_PART = re.compile(r"(?i)(head|fc|classifier|backbone|body|trunk|encoder|decoder|base|base_model|nn\.Linear)$")
_LISTS_NAMES = ("named_parameters", "named_modules", "named_children")
_LAYERS = ("Linear", "Sequential", "Conv", "Embedding", "Parameter")


def changes_training(tree: Variables) -> bool:
    targets: list[ast.Attribute | ast.Subscript] = [*tree.all(ast.Attribute), *tree.all(ast.Subscript)]
    return (
        any(_CHANGING_IMPORT.search(f"{module}.{name}") for module, name, _ in tree.imports)
        or any(_is_changing_call(tree, call) for call in tree.all(ast.Call))
        or any(_is_changing_assignment(tree, node) for node in targets if is_stored(node))
        or _optimizer_may_miss_a_part(tree)
        or any(_may_test_names(tree, call) for call in tree.calls(*_LISTS_NAMES))
    )


def uses_torch(tree: SyntaxTree) -> bool:
    """Other libraries have a `parameters()` or a `require_grad` of their own, which behave differently."""
    modules = [module for module, _, _ in tree.imports]
    if any(module.partition(".")[0] in _OTHER_FRAMEWORKS for module in modules):
        return False
    return any(map(_TORCH.search, modules)) or any(
        node.attr.startswith("requires_grad") or name_of(node.value) == "torch" for node in tree.all(ast.Attribute)
    )


def _may_test_names(tree: Variables, listing: ast.Call) -> bool:
    """Only a rehearsal tells where the names go, unless their loop leaves them unused or only prints them."""
    name = next(iter(getattr(getattr(tree.parent[listing], "target", None), "elts", ())), None)
    if name is None:
        return True
    loop = tree.parent[listing]
    within = set(ast.walk(loop if isinstance(loop, ast.For) else tree.parent[loop]))
    users = [tree.parent[use] for use in tree.occurrences(name) if use in within and not is_stored(use)]
    return not all(
        isinstance(user, ast.FormattedValue) or name_of(getattr(user, "func", None)) == "print" for user in users
    )


def _is_changing_call(tree: Variables, call: ast.Call) -> bool:
    name, owner = name_of(call.func), name_of(getattr(call.func, "value", None))
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if name in ("load_state_dict", "load_model"):
        # A `strict` that is not plainly True may be False.
        given = [*call.args[1 if name == "load_state_dict" else 2 :], keywords.get("strict"), keywords.get(None)]
        return any(getattr(each, "value", None) is not True for each in given if each)
    if name == "setattr" and call.args[1:]:
        return string_of(call.args[1]) == "requires_grad" or looks_like_a_model(tree, call.args[0])
    is_peft = name == "from_pretrained" and owner.startswith("Peft")
    return is_peft or bool(_CHANGING_CALL.fullmatch(name) or (owner != "self" and _ADDS_A_PART.fullmatch(name)))


def _is_changing_assignment(tree: Variables, target: ast.Attribute | ast.Subscript) -> bool:
    """`model.fc = Head(...)` and `net.layers[-1] = head`, but not a class that builds its own parts."""
    value, name = getattr(tree.parent[target], "value", None), name_of(target)
    if name == "requires_grad":
        return True
    if name_of(target.value) == "self":
        # An iterator that is kept may be used twice.
        held = value.args[-1] if isinstance(value, ast.Call) and name_of(value.func) == "filter" else value
        return isinstance(held, ast.Call) and name_of(held.func) == "parameters"
    if name in ("out_features", "out_channels"):
        return True
    is_numbered = isinstance(target, ast.Attribute) or isinstance(target.slice, ast.UnaryOp | ast.Constant)
    if not is_numbered or string_of(getattr(target, "slice", None)):
        return False
    return isinstance(value, ast.Call | ast.Name | ast.Attribute) and _replaces_a_part(tree, target, value)


def _replaces_a_part(tree: Variables, target: ast.Attribute | ast.Subscript, value: ast.expr) -> bool:
    root: ast.expr = target
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if any(map(_SETTINGS.fullmatch, [*tree.origins(root), *path_of(target)[1:-1]])):
        return False
    is_model = looks_like_a_model(tree, root) or any(map(_MODEL.search, path_of(target)[1:-1]))
    origins = tree.origins(value)
    is_constructed = any(origin.rpartition(".")[2][:1].isupper() for origin in origins)
    is_a_part = is_constructed or any(map(_HEAD.search, [*origins, *tree.origins(target)]))
    return (is_model and is_a_part) or ((is_model or is_a_part) and uses_torch(tree))


def looks_like_a_model(tree: Variables, node: ast.AST) -> bool:
    if name_of(node) == "self":
        return False
    return any(map(_MODEL.search, tree.origins(node))) or not tree.attributes_used(node).isdisjoint(_MODEL_METHODS)


def _optimizer_may_miss_a_part(tree: Variables) -> bool:
    """What an optimizer was given may not be the model that trains: it is one part of it, rebuilt or extended."""
    owners = [call.func.value for call in tree.calls("parameters") if isinstance(call.func, ast.Attribute)]
    if not owners or not any(_OPTIMIZER.search(name) for call in tree.all(ast.Call) for name in tree.origins(call)):
        return False
    for owner in owners:
        is_inner = len(path_of(owner)) > (2 if path_of(owner)[0] == "self" else 1)
        if is_inner or any(map(_PART.search, tree.origins(owner))) or _is_rebuilt(tree, owner):
            return True
    return any(_adds_a_layer(tree, call) for call in tree.all(ast.Call))


def _is_rebuilt(tree: Variables, model: ast.expr) -> bool:
    later = (value for value in tree.values(model) if value.lineno > model.lineno)
    return any(name_of(getattr(value, "func", None)) not in ("to", "cuda") for value in later)


def _adds_a_layer(tree: Variables, call: ast.Call) -> bool:
    if any(keyword.arg == "assign" for keyword in call.keywords):
        return True
    if (
        not name_of(call.func).startswith(_LAYERS)
        or getattr(tree.enclosing(call, ast.FunctionDef), "name", "") == "__init__"
    ):
        return False
    match tree.parent[call]:
        case ast.Call(func=ast.Attribute(attr="append" | "extend" | "insert")) | ast.Assign(targets=[ast.Attribute()]):
            return True
    return False
