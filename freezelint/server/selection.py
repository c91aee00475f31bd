"""Says what a pattern selects: in a line for an inlay hint, and at length for a hover."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from freezelint.names.folding import amount, fold, ranges
from freezelint.records.certainty import Basis
from freezelint.records.findings import counted, listed
from freezelint.report.places import printable
from freezelint.verdicts.match import Match, Pairing

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
_MOST_MODELS = 4
_MOST_NAMES = 12


@dataclass(eq=False)
class Selection:
    pairing: Pairing
    hits: list[str]
    caveat: str = ""
    """Why the real job may differ."""

    @cached_property
    def names(self) -> list[str]:
        if self.pairing.view != "classes":
            return self.hits
        return [row.name for row in self.pairing.tree.modules if row.cls in self.hits]

    @cached_property
    def summary(self) -> str:
        """`32 modules, 4.2M parameters, layers 0 to 31`."""
        tree, names = self.pairing.tree, self.names
        if not names:
            return "nothing"
        if self.pairing.argument and self.pairing.argument.choices:
            return "a valid name"
        if all(name in tree.tensor for name in names):
            parts = [counted(len(names), "tensor")]
        elif all(name in tree.module for name in names):
            parts = [counted(len(names), "module")]
        else:
            parts = [counted(len(names), "name")]
        # A script may test names that it has put together, which the model does not know.
        if all(name in tree.tensor or name in tree.module for name in names):
            parts.append(amount(sum({row.identity: row.size for row in tree.parameters_under(names)}.values())))
        return ", ".join([*parts, *_layers(names)])

    @property
    def hint(self) -> str:
        return f"{self.summary} in a guessed model" if self.caveat else self.summary


def selections(matches: list[Match]) -> list[Selection]:
    """Of one pattern, the surest first. Runs in which it selects the same have one."""
    by_pairing: dict[Pairing, Selection] = {}
    for match in sorted(matches, key=lambda match: (-match.basis, match.doubt is not None, not match.hits)):
        if not match.is_inner:
            caveat = match.doubt.reason if match.doubt else ""
            if match.basis is Basis.BORROWED:
                caveat = caveat or "no job brings this model here"
            found = by_pairing.setdefault(match.pairing, Selection(match.pairing, [], caveat))
            found.hits = list(dict.fromkeys([*found.hits, *match.hits]))
    distinct: dict[tuple[str, ...], Selection] = {}
    for each in by_pairing.values():
        distinct.setdefault((each.pairing.tree.model, each.pairing.tree.built_from, *each.hits), each)
    return list(distinct.values())


def _layers(names: list[str]) -> list[str]:
    """One phrase, or one for each of two stacks that differ, such as a vision tower's and a language model's."""
    stacks: dict[str, set[int]] = defaultdict(set)
    for name in names:
        if index := _INDEX.search(name):
            stacks[name[: index.start()].rstrip(".")].add(int(index[0]))
    spelt = {stack: listed(ranges(numbers).replace("..", " to ").split(",")) for stack, numbers in stacks.items()}
    if len(set(spelt.values())) == 1:
        numbers = spelt.popitem()[1]
        return [f"layer {numbers}" if numbers.isdigit() else f"layers {numbers}"]
    if len(spelt) == 2:
        return [f"{'.'.join(stack.split('.')[-2:])} {numbers}" for stack, numbers in spelt.items()]
    return []


def hover_text(found: list[Selection], shown: Callable[[str], str], is_markdown: bool) -> str:
    """`shown` masks credentials and writes out places. In Markdown, all that a project supplies stands in code."""

    def code(text: str) -> str:
        return _code_span(printable(shown(text))) if is_markdown else printable(shown(text))

    paragraphs = []
    for each in found[:_MOST_MODELS]:
        pairing = each.pairing
        condition = f" with {code(pairing.run.condition.removeprefix(' with '))}" if pairing.run.condition else ""
        dialect = code(pairing.use.dialect)
        paragraphs.append(f"Selects {code(each.summary)} in {code(pairing.tree.model)}{condition}, as {dialect}")
        if each.caveat:
            paragraphs.append(f"Not certain: {code(each.caveat)}")
        folded = fold(each.names)
        lines = [printable(shown(name)) or "(the model itself)" for name in folded[:_MOST_NAMES]]
        if len(folded) > _MOST_NAMES:
            lines.append(f"and {len(folded) - _MOST_NAMES} more")
        if listing := "\n".join(lines):
            fence = _backticks(listing, least=3)
            paragraphs.append(f"{fence}text\n{listing}\n{fence}" if is_markdown else listing)
    if len(found) > _MOST_MODELS:
        paragraphs.append(f"and {counted(len(found) - _MOST_MODELS, 'more model')}")
    return "\n\n".join(paragraphs)


def _backticks(text: str, least: int) -> str:
    """More in a row than the text has."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code_span(text: str) -> str:
    ticks = _backticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"
