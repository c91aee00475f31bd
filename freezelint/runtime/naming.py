"""Finds parts of a model by pattern, tag or dotted path."""

import re
from typing import Any, Literal

from torch import nn

from freezelint.names.suggest import nearest
from freezelint.names.tags import PREFIX
from freezelint.probes.snapshot import describe, is_model
from freezelint.probes.tags import OWN_TAGS
from freezelint.records.findings import listed, quoted
from freezelint.records.tree import leaf_of, parent_of
from freezelint.runtime.patterns import Patterns, Query

Kind = Literal["all", "modules", "parameters", "buffers"]


def select(
    model: nn.Module,
    patterns: Patterns,
    *,
    exclude: Patterns = (),
    kind: Kind = "all",
    children_first: bool = False,
    dialect: str = "glob",
    prefix: str = "",
) -> list[str]:
    """The names that match, each shared part once. "parameters" and "buffers" include those below a matched module.

    With `children_first`, every name comes before those of the modules that hold it: the order in which to wrap.
    """
    if kind not in ("all", "modules", "parameters", "buffers"):
        raise ValueError(f'kind must be "all", "modules", "parameters" or "buffers", not {kind!r}')
    query = Query(model, dialect, prefix, only_modules=kind == "modules")
    chosen, excluded = query.select(patterns), query.select(exclude, "exclude")
    query.require_matches()
    objects = {**query.modules, **query.tensors}
    wanted = chosen.matched if kind in ("all", "modules") else chosen.covered
    taken = {id(objects[name]) for name in excluded.covered}
    names = []
    for name in query.tree.names(kind if kind == "all" else kind + "+"):
        if name in wanted and id(objects[name]) not in taken:
            taken.add(id(objects[name]))
            names.append(name)
    if children_first:
        finished = _finishing_order(model)
        names.sort(key=lambda name: finished.get(id(objects[name]), -1))
    return names


def _finishing_order(model: Any) -> dict[int, int]:
    """By object and not by name, so that a shared module comes before each of its parents."""
    finished: dict[int, int] = {}
    entered = {id(model)}
    path = [(model, model.children())]
    while path:
        child = next(path[-1][1], None)
        if child is None:
            finished[id(path.pop()[0])] = len(finished)
        elif id(child) not in entered:
            entered.add(id(child))
            path.append((child, child.children()))
    return finished


def add_tag(
    model: nn.Module, tag: str, patterns: Patterns, *, exclude: Patterns = (), dialect: str = "glob", prefix: str = ""
) -> None:
    """Gives a tag to the tensors that `patterns` select, so that `tag:NAME` selects them from now on."""
    if not isinstance(tag, str) or not re.fullmatch(r"[\w.-]+", tag.removeprefix(PREFIX)):
        raise ValueError(f"a tag is a word of letters, digits, dots and dashes, not {tag!r}")
    query = Query(model, dialect, prefix)
    chosen, excluded = query.select(patterns), query.select(exclude, "exclude")
    query.require_matches()
    for name in (chosen.covered - excluded.covered) & query.tensors.keys():
        given = vars(query.modules[parent_of(name)]).setdefault(OWN_TAGS, {})
        given[leaf_of(name)] = sorted({*given.get(leaf_of(name), ()), tag.removeprefix(PREFIX)})


def get_by_path(model: nn.Module, path: str) -> Any:
    """The module, tensor or other attribute at a dotted path. Raises AttributeError with the nearest names."""
    if not isinstance(path, str):
        raise TypeError(f"the path must be a string, not {type(path).__name__}")
    value = model
    steps = path.split(".") if path else []
    for depth, step in enumerate(steps):
        if not hasattr(value, step):
            state = getattr(value, "__dict__", {})
            stores = ("_modules", "_parameters", "_buffers")
            parts = [name for store in stores for name, _ in state.get(store, {}).items()]
            near = nearest(step, [*parts, *(name for name in state if not name.startswith("_"))]) or parts
            owner = ".".join(steps[:depth]) or (describe(model) if is_model(model) else type(model).__name__)
            advice = f"; nearest {listed([quoted(name) for name in near], 6)}" if near else ""
            raise AttributeError(f"{quoted(path)} does not exist: {owner} has no {quoted(step)}{advice}")
        value = getattr(value, step)
    return value


def set_by_path(model: nn.Module, path: str, value: Any) -> None:
    """Replaces what is at a dotted path. Unlike `setattr`, it never creates a misspelt attribute."""
    get_by_path(model, path)
    if not path:
        raise ValueError("the empty path is the model itself, which cannot be replaced in place")
    setattr(get_by_path(model, parent_of(path)), leaf_of(path), value)
