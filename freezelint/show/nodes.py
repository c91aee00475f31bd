"""A model as a tree of names, in which each node knows what is true of the parameters below it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from freezelint.locations import Location
from freezelint.lock.parts import has_unknown_size
from freezelint.records.state import Model, Start, State
from freezelint.records.tree import leaf_of, parent_of
from freezelint.show.stops import stops_of


class Fact(NamedTuple):
    """What sets a parameter apart, beside its name and size."""

    trainable: bool
    decided_at: Location | None
    """The last line to set its flag, or else the line that added it. None leaves it as it was built."""
    group: tuple[int, int] | None
    """The positions of its optimizer and of its group there."""
    stop: str | None
    """One of `STOPS`."""


class Leaf(NamedTuple):
    name: str
    size: int
    is_guessed_size: bool
    fact: Fact
    identity: int
    is_tied: bool
    is_alias: bool
    """Another name of a tensor that is counted under its first."""


@dataclass(eq=False)
class Node:
    name: str
    cls: str = ""
    leaves: list[Leaf] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)

    @cached_property
    def key(self) -> str:
        return leaf_of(self.name)

    @cached_property
    def facts(self) -> frozenset[Fact]:
        return frozenset(leaf.fact for leaf in self.leaves)

    @property
    def is_list(self) -> bool:
        return bool(self.children) and all(child.is_member for child in self.children)

    @property
    def is_member(self) -> bool:
        return self.key.isascii() and self.key.isdigit()

    @cached_property
    def holds_list(self) -> bool:
        return any(child.is_member or child.holds_list for child in self.children)


def leaves_of(state: State, start: Start, model: Model) -> list[Leaf]:
    groups = {
        identity: (position, index)
        for position, optimizer in enumerate(start.optimizers)
        for index, group in enumerate(optimizer.groups)
        for identity in group.tensors
    }
    stops = stops_of(state, start, model)
    first = {row.name for row in model.rows}
    tied = {row.identity for row in model.tree.parameters if row.name not in first}
    leaves = []
    for row in model.tree.parameters:
        parameter = model.of(row)
        decided_at = state.changes[parameter.changes[-1]].place if parameter.changes else parameter.added_at
        # An optimizer does nothing to the frozen parameters that it holds.
        group = groups.get(row.identity) if parameter.trainable else None
        fact = Fact(parameter.trainable, decided_at, group, stops.get(row.identity))
        is_tied, is_alias = row.identity in tied, row.name not in first
        leaves.append(Leaf(row.name, row.size, has_unknown_size(model, row), fact, row.identity, is_tied, is_alias))
    return leaves


def grow(model: Model, leaves: list[Leaf]) -> Node:
    """Modules without parameters are left out."""
    nodes = {"": Node("", model.tree.model)}

    def add(name: str, leaf: Leaf) -> Node:
        parent = add(parent_of(name), leaf) if name else None
        if parent and name not in nodes:
            module = model.tree.module.get(name)
            nodes[name] = Node(name, module.cls if module else "")
            parent.children.append(nodes[name])
        nodes[name].leaves.append(leaf)
        return nodes[name]

    for leaf in leaves:
        add(leaf.name, leaf)
    return nodes[""]


class Tally(NamedTuple):
    tensors: int
    parameters: int
    trainable: int
    is_guessed: bool
    state: str


def tally(leaves: list[Leaf]) -> Tally:
    """A tied tensor counts once."""
    distinct = {leaf.identity: leaf for leaf in leaves}.values()
    flags = {leaf.fact.trainable for leaf in distinct}
    return Tally(
        len(distinct),
        sum(leaf.size for leaf in distinct),
        sum(leaf.size for leaf in distinct if leaf.fact.trainable),
        any(leaf.is_guessed_size for leaf in distinct),
        "mixed" if len(flags) > 1 else "trainable" if True in flags else "frozen",
    )
