"""Records a written name by which the code asks a model for a part whose flags it then sets."""

import ast
from collections.abc import Set
from itertools import islice
from typing import Any

from freezelint.probes.program import MISSING, peek, peek_attribute
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import children_of, is_model, own_tensors, parameters_of, plainly_has, unwrapped
from freezelint.probes.values.guards import feature_test, split_path
from freezelint.probes.values.intent import scope_of
from freezelint.probes.values.listings import Listings
from freezelint.probes.values.plan import Place, node_at
from freezelint.probes.values.shapes import shape_of
from freezelint.records.sites import NameTest
from freezelint.records.trace import FeatureTest, Use, site_id

_MOST_FRAMES = 3
_MOST_KEYS = 2000


class Lookups:
    def __init__(self, recording: Recording, listings: Listings) -> None:
        self._recording, self._listings = recording, listings
        self._made: set[tuple[Any, ...]] = set()
        self._paths: dict[Place, ast.expr | None] = {}

    def attribute(self, place: Place, owner: Any, key: Any) -> None:
        """`hasattr(model, key)` and `getattr(model, key, None)`."""
        if not is_model(owner) or type(key) is not str or key.startswith("_"):
            return
        if path := self._path_being_walked(place):
            if path.partition(".")[0] == key:
                self._record_path(place, owner, path)
        elif self._is_new(place, owner, key, is_there := _has(owner, key)):
            self._record(place, owner, key, list(dict.fromkeys([*_own_names(owner), *[key] * is_there])))

    def _path_being_walked(self, place: Place) -> str | None:
        """The whole is what is written, where a loop takes a dotted path one step at a time."""
        if place not in self._paths:
            file = self._recording.program.files[place.path]
            call: Any = node_at(file, place) if "split" in file.words else None
            self._paths[place] = call and split_path(file, call, call.args[1])
        variable = self._paths[place]
        path = variable and peek(variable, next(self._recording.program.frames()))
        return path if type(path) is str else None

    def overlap(self, place: Place, first: Any, second: Any) -> None:
        """`wanted & set(names)`, for all the names of one listing."""
        if not isinstance(first, Set) or not isinstance(second, Set | list | tuple):
            return
        for names, keys in ((first, second), (second, first)):
            listing = next(filter(None, map(self._listings.of_name, islice(names, 2))), None)
            owner = listing.model() if listing and listing.is_finished else None
            if listing and owner is not None and set(listing.names) == set(names) != set(keys):
                for key in sorted(key for key in islice(keys, _MOST_KEYS) if type(key) is str):
                    if self._is_new(place, owner, key, key in names):
                        self._record(place, owner, key, listing.names, is_first=keys is first)

    def entry(self, place: Place, table: Any, key: Any) -> None:
        """`key in parts` and `parts.get(key)`, for a `ModuleDict` or a table that was made from a model's names."""
        if type(key) is not str or self._listings.of_name(key) in self._listings.open:
            return
        if is_model(table):
            owner, names = table, _own_names(table)
        elif listing := self._listing_behind(table):
            owner, names = listing.model(), [*listing.names, *(table.keys() - set(listing.names))]
        else:
            return
        if owner is not None and self._is_new(place, owner, key, key in names):
            self._record(place, owner, key, names)

    def _listing_behind(self, table: Any) -> Any:
        if type(table) is not dict or not table:
            return None
        name, part = next(reversed(table.items()))
        return self._listings.of_name(name) if is_model(part) or parameters_of(part) else None

    def evaluated(self, place: Place, code: Any) -> None:
        """`eval(f"model.{part}")`."""
        root, *steps = code.split(".") if type(code) is str else [""]
        if steps and all(step.isidentifier() for step in (root, *steps)):
            self.path(place, peek(ast.Name(root), next(self._recording.program.frames())), steps)

    def path(self, place: Place, owner: Any, path: Any) -> None:
        """`attrgetter(path)(model)` and `reduce(getattr, steps, model)`. These raise where a step is missing."""
        steps = path.split(".") if type(path) is str else path
        if type(steps) not in (list, tuple) or any(type(step) is not str for step in steps):
            return
        # The first steps may be those of a template, as in `f"self.model.{part}"`.
        for start, step in enumerate(steps):
            if is_model(owner) and self._record_path(place, owner, ".".join(steps[start:])):
                return
            if (owner := peek_attribute(owner, step)) is MISSING:
                return

    def _record_path(self, place: Place, owner: Any, path: str) -> bool:
        """Whether it is a written one that has not been seen before."""
        if not self._is_new(place, owner, path, True):
            return False
        names = self._recording.trace.trees[self._recording.tree_of(owner)].names("all")
        return self._record(place, owner, path, names + [path] * _leads_somewhere(owner, path.split(".")))

    def _is_new(self, place: Place, owner: Any, key: str, is_there: bool) -> bool:
        """A loop asks the same of hundreds of layers."""
        callers = tuple(frame.f_lineno for frame in islice(self._recording.program.frames(), 1, _MOST_FRAMES))
        made, before = (place, type(owner), key, is_there, callers), len(self._made)
        self._made.add(made)
        return len(self._made) > before

    def _record(self, place: Place, owner: Any, key: str, names: list[str], is_first: bool = False) -> bool:
        recording, program = self._recording, self._recording.program
        file = program.files[place.path]
        node = node_at(file, place)
        shape = shape_of(node)
        assert shape
        written = shape.first if shape.first and (is_first or place.kind in ("in", "path")) else shape.second
        if _has_fallback(node):
            return False
        test: FeatureTest | None = feature_test(
            program.files, list(islice(program.frames(), _MOST_FRAMES)), node, written
        )
        if test is None:
            return False
        (pattern,) = recording.origins.locate([key], place.path, [file.span(self._paths.get(place) or written)])
        if not pattern.origin and not pattern.given:
            return False
        span = file.span(node)
        site = NameTest(span, scope_of(file, node), [], "equals", file.span(written), [], 0, [], span, purpose="freeze")
        site.group = test.chain.span.line
        use = Use(place.path, site.key, "equals", [pattern], recording.tree_of(owner), names, found=site)
        use.doubt = recording.certainty.of_model(owner, whole="." in key) or recording.certainty.of_route()
        if place.kind in ("eval", "path"):
            use.raises, use.is_handled = True, program.handles(AttributeError(key))
        else:
            use.feature_test = test
        recording.trace.uses.append(use)
        recording.passes(site_id(place.path, site.key))
        recording.note_progress(place.path, site, [key])
        return True


def _has_fallback(lookup: ast.expr) -> bool:
    """`getattr(model, "module", model)` is content with either."""
    match lookup:
        case (
            ast.Call(func=ast.Name(id="getattr"), args=[_, _, fallback])
            | ast.Call(func=ast.Attribute(attr="get"), args=[_, fallback])
        ):
            is_none = isinstance(fallback, ast.Constant) or getattr(fallback, "elts", None) == []
            return not is_none
    return False


def _has(model: Any, name: str) -> bool:
    """As `hasattr`, without running the project's code: a class that passes unknown names on may have any."""
    if plainly_has(model, name):
        return True
    makers = [cls for cls in type(model).__mro__ if "__getattr__" in vars(cls)]
    if all(cls.__module__ == "torch.nn.modules.module" or cls.__name__ == "Module" for cls in makers):
        return False
    inner = unwrapped(model)
    return inner is None or _has(inner, name)


def _leads_somewhere(owner: Any, steps: list[str]) -> bool:
    for step in steps:
        if not is_model(owner):
            return True
        if not _has(owner, step):
            return False
        owner = peek_attribute(owner, step)
    return True


def _own_names(model: Any) -> list[str]:
    return [*children_of(model), *(name for name, _, _ in own_tensors("", model))]
