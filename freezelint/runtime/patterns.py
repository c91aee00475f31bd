"""Turns the arguments of a library call into selections, or refuses them before anything has changed."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from freezelint.names.dialects import BadPatternError
from freezelint.names.selector import Miss, Selection, Selector
from freezelint.names.suggest import nearest
from freezelint.probes.snapshot import Identities, own_tensors, take_tree, walk
from freezelint.probes.tags import tags_of
from freezelint.records.findings import listed, quoted

Patterns = str | Iterable[str]
DIALECTS = (
    *("glob", "fnmatch", "substring", "equals", "prefix", "suffix", "dot-suffix"),
    *("regex-search", "regex-match", "regex-fullmatch", "veomni", "layer-index", "same-layer-index"),
)


class _WholeModel(tuple[str, ...]):
    def __repr__(self) -> str:
        return "<the whole model>"


WHOLE_MODEL: Patterns = _WholeModel()
"""Not None, so that an option that was never set cannot freeze everything."""


class DeadPatternError(ValueError):
    """Patterns match nothing. `patterns` maps each dead pattern or alternative to the nearest ones that match."""

    def __init__(self, message: str, patterns: dict[str, list[str]] | None = None) -> None:
        super().__init__(message)
        self.patterns = patterns or {}


def as_list(patterns: Patterns, argument: str) -> list[str]:
    if isinstance(patterns, str):
        return [patterns]
    if isinstance(patterns, nn.Module | bytes) or not isinstance(patterns, Iterable):
        raise TypeError(f"{argument} must be a string or a list of strings, not {type(patterns).__name__}")
    entries = list(patterns)
    for entry in entries:
        if not isinstance(entry, str):
            raise TypeError(f"{argument} must hold strings, not {type(entry).__name__}")
    return entries


class Query:
    """The pattern arguments of one call. Their dead patterns are reported together."""

    def __init__(self, model: Any, dialect: str = "glob", prefix: str = "", only_modules: bool = False) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        if dialect not in DIALECTS:
            choices = nearest(str(dialect), DIALECTS) or DIALECTS
            raise ValueError(f"unknown dialect {dialect!r}; use one of {', '.join(choices)}")
        if prefix and not dialect.endswith("layer-index"):
            raise ValueError(f"prefix applies to the layer-index dialects, not to {dialect!r}")
        self.tree = take_tree(model, Identities())
        self.tags = tags_of(model)
        self.modules: dict[str, Any] = dict(walk(model))
        self.tensors: dict[str, Any] = {
            name: tensor for path, module in self.modules.items() for name, _, tensor in own_tensors(path, module)
        }
        self._selector = Selector(self.tree, self.tags, dialect, {"prefix": prefix}, only_modules)
        self._misses: list[tuple[str, Miss]] = []

    def select(self, patterns: Patterns, argument: str = "patterns", allow_absent_roles: bool = False) -> Selection:
        if patterns is WHOLE_MODEL:
            return Selection({""}, set(self.tree.names("all")))
        entries = as_list(patterns, argument)
        try:
            selection = self._selector.select(entries)
        except BadPatternError as error:
            raise ValueError(f"{argument} holds a pattern that is not valid: {error}") from None
        self._misses += [
            (argument, miss) for miss in selection.misses if not (miss.is_absent_role and allow_absent_roles)
        ]
        return selection

    def require_matches(self) -> None:
        if self._misses:
            lines = dict.fromkeys(_explain(argument, miss) for argument, miss in self._misses)
            subject = "1 pattern matches" if len(lines) == 1 else f"{len(lines)} patterns match"
            raise DeadPatternError(
                "\n  ".join([f"{subject} nothing in {self.tree.model}, so nothing was changed:", *lines]),
                {miss.text: miss.nearest for _, miss in self._misses},
            )


def _explain(argument: str, miss: Miss) -> str:
    text = quoted(miss.text) + (f" in {quoted(miss.within)}" if miss.within != miss.text else "")
    text += f" ({argument})" if argument != "patterns" else ""
    if miss.is_absent_role:
        return f"{text}: the model has no such tensor"
    return f"{text}: nearest {listed([quoted(name) for name in miss.nearest], 6)}" if miss.nearest else text
