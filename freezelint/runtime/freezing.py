"""Freezes and unfreezes parts of a model."""

import warnings
from collections import defaultdict
from typing import Any, TypeVar

from torch import nn

from freezelint.names.selector import Selection
from freezelint.records.findings import listed, quoted
from freezelint.records.tree import leaf_of, lineage, parent_of
from freezelint.runtime import declarations, locks
from freezelint.runtime.patterns import WHOLE_MODEL, DeadPatternError, Patterns, Query, as_list

Model = TypeVar("Model", bound=nn.Module)


def freeze(
    model: Model,
    patterns: Patterns = WHOLE_MODEL,
    *,
    exclude: Patterns = (),
    train_only: Patterns | None = None,
    eval_mode: bool = True,
    dialect: str = "glob",
    prefix: str = "",
) -> Model:
    """Freezes what `patterns` select and `exclude` does not, and returns the model.

    With `train_only`, what it selects is unfrozen and all the rest is frozen. The dropout and running statistics of
    frozen modules are held still unless `eval_mode` is False. Raises `DeadPatternError`, with nothing changed, if any
    pattern matches nothing.
    """
    if train_only is not None and patterns is not WHOLE_MODEL:
        raise TypeError("give either patterns or train_only, which freezes everything else")
    query = Query(model, dialect, prefix)
    chosen = query.select(patterns) if train_only is None else query.select(train_only, "train_only")
    part = _Part(query, chosen, query.select(exclude, "exclude"))
    query.require_matches()
    part.warn_of_ties("frozen" if train_only is None else "trainable")
    if train_only is not None:
        _unfreeze(part, restore=False)
        everything_else = Selection(covered=part.tensors | part.named_modules)
        part = _Part(query, query.select(WHOLE_MODEL), everything_else)
    _freeze(query, part.tensors, part.modules() - part.beside_trained_layers() if eval_mode else set())
    return model


def unfreeze(
    model: Model, patterns: Patterns = WHOLE_MODEL, *, exclude: Patterns = (), dialect: str = "glob", prefix: str = ""
) -> Model:
    """Undoes `freeze` for what `patterns` select, and returns the model.

    Each parameter gets back the flag that it had before its freeze. One that freezelint did not freeze becomes
    trainable.
    """
    query = Query(model, dialect, prefix)
    part = _Part(query, query.select(patterns), query.select(exclude, "exclude"))
    query.require_matches()
    part.warn_of_ties("unfrozen")
    declarations.announce("releasing", {id(query.tensors[name]) for name in part.tensors})
    _unfreeze(part, restore=True)
    return model


def freeze_modules(model: Model, patterns: Patterns, recursive: bool = True) -> Model:
    """`freeze` with the signature of VGGT's function, and as there, with every frozen module in eval mode.

    Without `recursive`, a module's children are left alone.
    """
    query = Query(model)
    entries = as_list(patterns, "patterns")
    selection = query.select(entries)
    query.require_matches()
    if not recursive:
        if idle := [entry for entry in entries if _names_only_containers(query, query.select(entry).matched)]:
            raise DeadPatternError(
                f"with recursive=False, nothing is frozen by {listed([quoted(entry) for entry in idle])}: "
                "the modules matched hold no parameters of their own",
                {entry: [f"{entry}.*"] for entry in idle},
            )
        own = {name for name in query.tensors if parent_of(name) in selection.matched}
        selection.covered = selection.matched | own
    part = _Part(query, selection, Selection())
    part.warn_of_ties("frozen")
    _freeze(query, part.tensors, part.modules(recursive), means_eval_mode=True)
    return model


def _names_only_containers(query: Query, names: set[str]) -> bool:
    parents = {parent_of(name) for name in query.modules}
    return names <= parents - {parent_of(name) for name in query.tensors}


class _Part:
    """What a call acts on. A shared tensor or module is in it, or out of it, under all its names."""

    def __init__(self, query: Query, chosen: Selection, excluded: Selection) -> None:
        self.query = query
        self._named = self._with_buffers(chosen.covered)
        self._left_out = self._with_buffers(excluded.covered) | chosen.spared
        self.tensors = self._resolve(query.tensors)
        self.named_modules = self._resolve(query.modules)

    def _with_buffers(self, names: set[str]) -> set[str]:
        """Naming all the parameters of a layer names its statistics too."""
        tree = self.query.tree
        owners = {parent_of(row.name) for row in tree.parameters if row.name in names}
        owners -= {parent_of(row.name) for row in tree.parameters if row.name not in names}
        return names | {name for name in self.query.tags["computed"] if parent_of(name) in owners}

    def _resolve(self, objects: dict[str, Any]) -> set[str]:
        wanted = {id(objects[name]) for name in self._named & objects.keys()}
        wanted -= {id(objects[name]) for name in self._left_out & objects.keys()}
        return {name for name, value in objects.items() if id(value) in wanted}

    def modules(self, recursive: bool = True) -> set[str]:
        """The modules that lie wholly inside, and those whose statistics do."""
        query = self.query
        keeps_statistics = {parent_of(name) for name in query.tags["computed"] if name in self.tensors}
        if not recursive:
            return self.named_modules | keeps_statistics
        whole = set(self.named_modules)
        contents: dict[str, list[str]] = defaultdict(list)
        for name in (*filter(None, query.modules), *(row.name for row in query.tree.parameters)):
            contents[parent_of(name)].append(name)
        for name in reversed(query.modules):
            if contents[name]:
                is_inside = all(each in whole or each in self.tensors for each in contents[name])
                whole.add(name) if is_inside else whole.discard(name)
        holding_others = {parent_of(name) for name in query.tags["computed"] if name not in self.tensors}
        return (whole - {above for name in holding_others for above in lineage(name)}) | keeps_statistics

    def beside_trained_layers(self) -> set[str]:
        """The dropouts, and other modules without tensors, whose block trains and that no pattern singles out."""
        query = self.query
        parameters = [row.name for row in query.tree.parameters]
        with_tensors = {above for name in query.tensors for above in lineage(name)}
        training = {above for name in parameters if name not in self.tensors for above in lineage(name)}
        mentioned = self._named | self._left_out
        partly_mentioned = {above for name in parameters if name not in mentioned for above in lineage(name)}
        found = set()
        for name in query.modules.keys() - with_tensors:
            block = next((above for above in lineage(name) if above in with_tensors), "")
            if block in training and block not in partly_mentioned:
                found.add(name)
        return found

    def warn_of_ties(self, state: str) -> None:
        asked = self._named - self._left_out
        names: dict[int, list[str]] = defaultdict(list)
        for row in self.query.tree.parameters:
            names[row.identity].append(row.name)
        for aliases in names.values():
            inside = [name for name in aliases if name in asked]
            owners = {id(self.query.modules[parent_of(name)]) for name in inside}
            outside = [name for name in aliases if id(self.query.modules[parent_of(name)]) not in owners]
            if inside and outside:
                outcome = f"both are {state}" if inside[0] in self.tensors else f"neither is {state}"
                warnings.warn(f"{inside[0]} and {outside[0]} are one tensor, so {outcome}", stacklevel=3)


def _freeze(query: Query, tensors: set[str], modules: set[str], means_eval_mode: bool = False) -> None:
    place = declarations.caller()
    rows = [row for row in query.tree.tensors if row.name in tensors]
    for row in rows:
        owner = parent_of(row.name)
        if row.kind == "parameter":
            declarations.declare(query.modules[owner], leaf_of(row.name), place, query.tensors[row.name].requires_grad)
        elif row.kind == "buffer" and owner in modules:
            declarations.declare(query.modules[owner], leaf_of(row.name), place)
    for tensor in (query.tensors[row.name] for row in rows if row.kind == "parameter"):
        tensor.requires_grad = False
        # An optimizer goes on applying momentum and weight decay to whatever has a gradient.
        tensor.grad = None
    call = locks.Freeze(place, means_eval_mode)
    with_statistics = {parent_of(name) for name in query.tags["computed"] if name in tensors}
    for name, module in query.modules.items():
        if name in modules:
            locks.lock(module, call, holds_statistics=name in with_statistics, is_whole_model=not name)
    declarations.announce("frozen", {id(query.tensors[name]) for name in tensors})


def _unfreeze(part: _Part, restore: bool) -> None:
    query = part.query
    flags: dict[int, bool] = {}
    rows = [row for row in query.tree.tensors if row.name in part.tensors]
    for row in rows:
        before = declarations.release(query.modules[parent_of(row.name)], leaf_of(row.name))
        if before is not None and restore:
            flags[row.identity] = before
    for row in rows:
        tensor = query.tensors[row.name]
        if row.kind == "parameter" and (tensor.is_floating_point() or tensor.is_complex()):
            tensor.requires_grad = flags.get(row.identity, True)
    opened = {above for name in part.tensors | part.named_modules for above in lineage(name)}
    opened -= {parent_of(name) for name in query.tags["computed"] if name not in part.tensors}
    for name, module in query.modules.items():
        if name in opened:
            locks.unlock(module, query.modules[parent_of(name)] if name else None)
    declarations.announce("released", {id(query.tensors[name]) for name in part.tensors})
