"""Takes the steps of a path that no run got to on a model that was built without it."""

import ast
from contextlib import suppress
from typing import Any

from freezelint.probes.program import File, called_name
from freezelint.probes.recorder import Recorder
from freezelint.records.sites import PathSite

_WRAPPERS = ("module", "_orig_mod")


def root_of(node: ast.expr | None) -> ast.expr | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node


def steps_of(site: PathSite) -> list[Any]:
    """The attributes and indexes of the path, first to last."""
    node, steps = ast.parse(site.written[0].text, mode="eval").body, []
    while isinstance(node, ast.Attribute | ast.Subscript):
        steps.append(node)
        node = node.value
    return steps[::-1]


def walk_path(recorder: Recorder, file: File, site: PathSite, model: Any) -> None:
    steps = steps_of(site)
    if not steps or len(steps) != len(site.steps):
        return
    number, root = recorder.enrolled.index((file.source.path, site)), steps[0].value
    value = _part_given_by(root, model) if isinstance(root, ast.Call) else model
    if value is None:
        return
    start = 0 if isinstance(root, ast.Call) else _first_step(root, steps, file, model)
    if start == len(steps):
        recorder.after_step(number, start - 1, value)
    with suppress(AttributeError, LookupError, TypeError):
        for index, step in list(enumerate(steps))[start:]:
            if getattr(step, "attr", "") in _WRAPPERS and not hasattr(value, step.attr):
                recorder.before_item(number, index, value)
            elif isinstance(step, ast.Attribute):
                value = getattr(recorder.before_attribute(number, index, value, step.attr), step.attr)
            else:
                owner = recorder.before_item(number, index, value)
                value = owner[recorder.item(number, index, _assumed_key(step.slice))]
            recorder.after_step(number, index, value)


def _part_given_by(call: ast.Call, model: Any) -> Any:
    """For `model.get_input_embeddings()`. What any other call gives is not known."""
    if (
        called_name(call).startswith("get_")
        and isinstance(call.func, ast.Attribute)
        and not (call.args or call.keywords)
    ):
        with suppress(Exception):
            return getattr(model, call.func.attr)()
    return None


def _is_assigned(file: File, attribute: str) -> bool:
    stored = (node for node in file.nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return any(node.attr == attribute for node in stored)


def _first_step(root: ast.expr, steps: list[Any], file: File, model: Any) -> int:
    """The model stands for the root of the path, or for the attribute in which the root keeps it."""
    names = [getattr(step, "attr", "") for step in steps[:2]]
    start = next((index for index, name in enumerate(names) if hasattr(model, name)), None)
    is_kept = ast.unparse(root) == "self" and (len(steps) > 1 or _is_assigned(file, names[0]))
    return int(is_kept) if start is None else start


def _assumed_key(node: ast.expr) -> Any:
    """An index that only a run can tell is taken as one that exists."""
    if isinstance(node, ast.Slice):
        return slice(*(part and _literal(part, None) for part in (node.lower, node.upper)))
    return _literal(node, 0)


def _literal(node: ast.expr, otherwise: Any) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        return otherwise
