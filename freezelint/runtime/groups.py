"""Builds an optimizer's parameter groups from patterns and tags."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from freezelint.runtime.patterns import Patterns, Query

_NO_DECAY = ("tag:bias", "tag:norm")


def param_groups(
    model: nn.Module,
    groups: Mapping[Any, Mapping[str, Any]] | None = None,
    *,
    weight_decay: float | None = None,
    no_decay: Patterns | None = None,
    dialect: str = "glob",
    prefix: str = "",
) -> list[dict[str, Any]]:
    """Groups that hold each trainable parameter exactly once, in the same order in every process.

    `groups` maps a pattern, or a tuple of patterns, to options such as `{"lr": 1e-5}`. A parameter gets the options of
    every entry that selects it, the later entry winning. What `no_decay` selects gets no weight decay; if only
    `weight_decay` is given, that is the biases and the norm layers.
    """
    if not isinstance(groups, Mapping | None):
        raise TypeError(f'groups must map patterns to options, as {{"head": {{"lr": 0.01}}}}, not {groups!r}')
    for patterns, options in (groups or {}).items():
        if not isinstance(options, Mapping) or "params" in options:
            raise TypeError(f'the options for {patterns!r} must be a mapping without "params", not {options!r}')
    if no_decay is None:
        no_decay = _NO_DECAY if weight_decay is not None else ()
    query = Query(model, dialect, prefix)
    rules = [(patterns, "groups", options) for patterns, options in (groups or {}).items()]
    rules.append((no_decay, "no_decay", {"weight_decay": 0.0}))
    selected = [
        (_tensors(query, query.select(patterns, argument, allow_absent_roles=True).covered), options)
        for patterns, argument, options in rules
    ]
    query.require_matches()
    computed = _tensors(query, set(query.tags["computed"]))
    built: dict[tuple[tuple[str, int], ...], dict[str, Any]] = {}
    for name in query.tree.names("parameters"):
        tensor = query.tensors[name]
        if tensor.requires_grad and id(tensor) not in computed:
            # Keyed by the entry that gives each option, so that the groups do not change with the options' values.
            sources = {
                key: index for index, (held, given) in enumerate(selected) if id(tensor) in held for key in given
            }
            options = {"weight_decay": weight_decay} if weight_decay is not None else {}
            options |= {key: selected[index][1][key] for key, index in sources.items()}
            built.setdefault(tuple(sorted(sources.items())), {"params": [], **options})["params"].append(tensor)
    return [built[key] for key in sorted(built, key=lambda sources: sorted(index for _, index in sources))]


def _tensors(query: Query, names: set[str]) -> set[int]:
    return {id(query.tensors[name]) for name in names & query.tensors.keys()}
