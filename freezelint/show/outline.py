"""Folds a model's tree into a screenful of parts, opening first those that differ inside."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from freezelint.names.folding import fold
from freezelint.show.nodes import Fact, Leaf, Node

_ROWS = (40, 24, 24, 20)
"""How long the outline may grow to show a mixed part, other lines or stops, a list of layers, and other groups."""
_MOST_CLUSTERS = 6
_LONGEST_LABEL = 22
_DETAILS: tuple[Callable[[Fact], Hashable], ...] = (
    lambda fact: fact,
    lambda fact: (fact.trainable, fact.stop, fact.decided_at),
    lambda fact: fact.trainable,
    lambda fact: None,
)
"""What layers must agree on to be folded. The first that gives few enough rows is taken."""


@dataclass(eq=False)
class Part:
    """One row: any number of modules or parameters that are alike."""

    label: str
    nodes: list[Node]
    is_repeated: bool = False
    """It is, or lies in, a member of a list."""
    children: list["Part"] = field(default_factory=list)

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for node in self.nodes for leaf in node.leaves]

    @cached_property
    def facts(self) -> frozenset[Fact]:
        return frozenset().union(*(node.facts for node in self.nodes))

    def walk(self) -> Iterator["Part"]:
        yield self
        for child in self.children:
            yield from child.walk()


def outline(root: Node, depth: int | None = None) -> Part:
    """With a depth, every part is opened that far, however long the result."""
    splitter = _Splitter(is_exact=depth is not None)
    top = Part(root.cls, [root])
    top.children = splitter.split(top)
    rows, order = len(top.children), itertools.count()
    waiting: list[tuple[int, int, int, Part]] = []

    def consider(parts: list[Part], level: int) -> None:
        for part in parts:
            urgency = _urgency(part) if depth is None else 0 if level < depth else None
            if urgency is not None:
                heapq.heappush(waiting, (urgency, level, next(order), part))

    consider(top.children, 1)
    while waiting:
        urgency, level, _, part = heapq.heappop(waiting)
        opened, children = part, splitter.split(part)
        while len(children) == 1:
            opened = children[0]
            opened.label = f"{part.label}.{opened.label}"
            part.label, children = opened.label, splitter.split(opened)
            part.nodes, part.is_repeated = opened.nodes, opened.is_repeated
            if depth is None and _urgency(part) is None:
                children = []
        if depth is not None or rows + len(children) <= _ROWS[urgency]:
            part.children = children
            rows += len(children)
            consider(children, level + 1)
    return top


def _urgency(part: Part) -> int | None:
    if len({fact.trainable for fact in part.facts}) > 1:
        return 0
    if len({(fact.stop, fact.decided_at) for fact in part.facts}) > 1:
        return 1
    if not part.is_repeated and any(node.holds_list for node in part.nodes):
        return 2
    # A weight and its bias often differ in decay, which one row can say.
    has_modules = any(child.children for node in part.nodes for child in node.children)
    return 3 if len(part.facts) > 1 and has_modules else None


class _Splitter:
    def __init__(self, is_exact: bool) -> None:
        self._is_exact = is_exact
        self._shapes: dict[tuple[Node, int], int] = {}
        self._numbers: dict[Hashable, int] = {}

    def split(self, part: Part) -> list[Part]:
        by_key: dict[str, list[Node]] = defaultdict(list)
        for node in part.nodes:
            for child in node.children:
                by_key[child.key].append(child)
        members = {key: nodes for key, nodes in by_key.items() if nodes[0].is_member}
        parts = self._layers(members)
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for key, nodes in by_key.items():
            if key in members:
                continue
            if all(node.is_list for node in nodes):
                inner = self.split(Part(key, nodes))
                parts += [Part(f"{key}.{layer.label}", layer.nodes, True) for layer in inner]
            else:
                is_foldable = part.is_repeated and not self._is_exact
                alike[self._shape_of(nodes, 0) if is_foldable else key].append(key)
        for keys in alike.values():
            for some in _short_runs(keys):
                parts.append(Part(_braces(some), [node for key in some for node in by_key[key]], part.is_repeated))
        position = {key: index for index, key in enumerate(by_key)}
        depth = part.nodes[0].name.count(".") + bool(part.nodes[0].name)
        return sorted(parts, key=lambda child: position[child.nodes[0].name.split(".")[depth]])

    def _layers(self, members: dict[str, list[Node]]) -> list[Part]:
        for detail in range(len(_DETAILS)):
            clusters: dict[Hashable, list[str]] = defaultdict(list)
            for key, nodes in members.items():
                clusters[self._shape_of(nodes, detail)].append(key)
            if len(clusters) <= _MOST_CLUSTERS or self._is_exact:
                break
            # Layers that train and layers that do not are never folded together unless there are very many kinds.
            if detail == len(_DETAILS) - 2 and len(clusters) <= 2 * _MOST_CLUSTERS:
                break
        return [
            Part(",".join(fold(keys)), [node for key in keys for node in members[key]], True)
            for keys in clusters.values()
        ]

    def _shape_of(self, nodes: list[Node], detail: int) -> Hashable:
        return frozenset(self._shape(node, detail) for node in nodes)

    def _shape(self, node: Node, detail: int) -> int:
        """Equal for nodes that one row can describe. Sizes do not count."""
        if (node, detail) not in self._shapes:
            facts = frozenset(map(_DETAILS[detail], node.facts))
            shape: Hashable = facts
            if node.children and (len(facts) > 1 or self._is_exact):
                shape = tuple((child.key, self._shape(child, detail)) for child in node.children)
            self._shapes[node, detail] = self._numbers.setdefault(
                (node.cls if detail == 0 else "", shape), len(self._numbers)
            )
        return self._shapes[node, detail]


def _short_runs(keys: list[str]) -> list[list[str]]:
    runs = [[keys[0]]]
    for key in keys[1:]:
        if len(_braces([*runs[-1], key])) <= _LONGEST_LABEL:
            runs[-1].append(key)
        else:
            runs.append([key])
    return runs


def _shared(lists: list[list[str]]) -> int:
    """How many words they all start with."""
    return len(list(itertools.takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))


def _braces(names: list[str]) -> str:
    """`{q,k,v}_proj` and `lora_{A,B}`."""
    if len(names) == 1:
        return names[0]
    words = [name.split("_") for name in names]
    spare = min(map(len, words)) - 1
    head = min(spare, _shared(words))
    tail = min(spare - head, _shared([each[::-1] for each in words]))
    middles = ",".join("_".join(each[head : len(each) - tail]) for each in words)
    return "_".join([*words[0][:head], f"{{{middles}}}", *words[0][len(words[0]) - tail :]])
