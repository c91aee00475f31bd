"""Draws `show` for people."""

import os
import shlex
import shutil
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from freezelint.names.folding import brief, fold
from freezelint.records.findings import counted, listed, quoted
from freezelint.report.places import Places, printable, relative
from freezelint.report.terminal import Paint, width_of
from freezelint.show.lora_targets import LoraTarget
from freezelint.show.matching import Match
from freezelint.show.nodes import Leaf, tally
from freezelint.show.outline import Part
from freezelint.show.stops import STOPS
from freezelint.show.table import Cell, Row, lay_out
from freezelint.show.views import ModelView, View

if TYPE_CHECKING:
    from freezelint.lock.recipes import Reading

_STYLES = {"trainable": "good", "frozen": "frozen", "mixed": "mixed"}
_MOST_TIES = 3
_MOST_PLACES = 6
_FIGURES = [Cell(""), Cell("params", "dim"), Cell("share", "dim")]


class Drawing:
    def __init__(self, stream: TextIO, places: Places) -> None:
        self._places, self._paint = places, Paint(stream)
        is_bounded = stream.isatty() or "COLUMNS" in os.environ
        self._columns = shutil.get_terminal_size().columns if is_bounded else None
        is_unicode = (stream.encoding or "").lower().startswith("utf")
        self._middle, self._last, self._passing = ("├─ ", "└─ ", "│  ") if is_unicode else ("|- ", "`- ", "|  ")

    def render(self, views: list[View]) -> str:
        return "\n".join("".join(line + "\n" for line in self._run(view)) for view in views)

    def _text(self, text: str, style: str = "") -> list[str]:
        plain = printable(self._places.text(text))
        lines = (
            textwrap.wrap(plain, max(8, self._columns), subsequent_indent="  ", break_on_hyphens=False)
            if self._columns
            else [plain]
        )
        return [self._paint(style, line) for line in lines]

    def _run(self, view: View) -> Iterator[str]:
        # The arguments of a framework's job are its whole command.
        recipe = view.beginning.recipe
        command = shlex.join(view.arguments if recipe and view.arguments else [relative(view.script), *view.arguments])
        command += f" (at {view.found_at})" if view.found_at else ""
        previous = None
        for model in view.models:
            yield from [""] * (previous is not None)
            if model.start is not previous:
                yield from self._text(f"{command}, {_moment(model, view.beginning.hint)}", "dim")
            previous = model.start
            yield from self._match(model, model.match) if model.match else self._model(model, recipe)
        if not view.models:
            yield from self._text(f"{command} gives no model to show: {view.beginning.doubt}", "error")
        elif view.beginning.doubt:
            yield from self._text(f"unverified: {view.beginning.doubt}", "warning")

    def _model(self, view: ModelView, recipe: "Reading | None") -> Iterator[str]:
        total = tally(view.leaves)
        share = _share(total.trainable, total.parameters)
        trainable = _count([leaf for leaf in view.leaves if leaf.fact.trainable])
        size = f"{_count(view.leaves)} parameters"
        summary = f"{trainable} of {size} train ({share})" if view.has_flags else size
        yield from self._text(f"{view.model.tree.model}: {summary}", "bold")
        headings = Row("", "", Cell(""), _FIGURES, [Cell(text, "dim") for text in ("set at", "lr", "decay")])
        rows = list(self._rows(view, view.top.children, None, total.parameters))
        yield from lay_out(headings, rows, self._columns, self._paint)
        for note in self._notes(view, total.is_guessed):
            yield from self._text(note, "dim")
        if recipe:
            yield from self._recipe(recipe)
        if view.lora_targets:
            yield ""
            yield from self._text("Names that can be LoRA targets, and the layers that each reaches", "bold")
            yield from self._lora_targets(view.lora_targets)

    def _recipe(self, recipe: "Reading") -> Iterator[str]:
        yield ""
        yield from self._text("What the recipe sets, and the names that each key selects", "bold")
        rows = [(key, "", [Cell(printable(value))]) for key, value in recipe.settings.items()]
        for key, names in recipe.selects.items():
            lines = [Cell(printable(name)) for name in fold(names)] or [Cell("nothing", "error")]
            rows.append((key, f"{len(names):,}", lines))
        yield from self._lists(rows) if rows else ()
        yield from self._text("the framework's own defaults decide the rest", "dim")

    def _lora_targets(self, targets: list[LoraTarget]) -> Iterator[str]:
        rows = []
        for target in targets:
            lines = [Cell(printable(name)) for name in fold(target.reaches)]
            if len(lines) > _MOST_PLACES:
                lines[_MOST_PLACES - 1 :] = [Cell(f"and {len(lines) - _MOST_PLACES + 1} more like these", "dim")]
            if target.is_fused:
                lines.append(Cell("fused experts, which PEFT adapts as one parameter", "dim"))
            if target.refused:
                lines.append(Cell(printable(f"also {listed(fold(target.refused), 1)}, which PEFT refuses"), "warning"))
            rows.append((target.name, f"{len(target.reaches):,}", lines))
        yield from self._lists(rows)

    def _lists(self, rows: list[tuple[str, str, list[Cell]]]) -> Iterator[str]:
        """Each has a label, a count and lines. A name is never broken, so that it can be copied."""
        labels = max(width_of(printable(label)) for label, _, _ in rows)
        counts = max(len(count) for _, count, _ in rows)
        for label, count, lines in rows:
            padding = " " * (labels - width_of(printable(label)))
            start = f"{self._paint('good', printable(label))}{padding}  {count:>{counts}}"
            for line in lines:
                yield f"{start}  {self._paint(line.style, line.text)}"
                start = " " * (labels + 2 + counts)

    def _rows(self, view: ModelView, parts: list[Part], above: str | None, whole: int) -> Iterator[Row]:
        for part in parts:
            is_last = part is parts[-1]
            branch = "" if above is None else above + (self._last if is_last else self._middle)
            below = "" if above is None else above + ("   " if is_last else self._passing)
            total = tally(part.leaves)
            own = sum(leaf.size for leaf in part.leaves if not leaf.is_alias)
            is_alias = all(leaf.is_alias for leaf in part.leaves)
            style = _STYLES[total.state]
            figures = [
                Cell(total.state, style) if view.has_flags else Cell(printable(part.nodes[0].cls), "dim"),
                Cell(f"({_count(part.leaves)})" if is_alias else "~" * total.is_guessed + brief(own)),
                Cell("" if is_alias else _share(own, whole), "dim"),
            ]
            label = Cell(printable(part.label), style if total.state == "trainable" and view.has_flags else "")
            if part.children:
                yield Row(branch, below + self._passing, label, figures, [Cell("")] * 3)
            else:
                yield Row(branch, below + "  ", label, figures, self._details(view, part), _remark(part))
            yield from self._rows(view, part.children, below, whole)

    def _details(self, view: ModelView, part: Part) -> list[Cell]:
        lines = sorted({fact.decided_at for fact in part.facts if fact.decided_at})
        set_at = printable(str(self._places.of(lines[-1]))) if lines else ""
        if lines and view.is_set_in_script:
            set_at = f"line {lines[-1].span.line}"
        set_at += f" +{len(lines) - 1}" if len(lines) > 1 else ""
        groups = [view.start.optimizers[fact.group[0]].groups[fact.group[1]] for fact in part.facts if fact.group]
        return [
            Cell(set_at, "dim"),
            Cell(_values([group.learning_rate for group in groups]), name="lr"),
            Cell(_values([group.weight_decay for group in groups]), name="decay"),
        ]

    def _notes(self, view: ModelView, is_guessed: bool) -> Iterator[str]:
        tree = view.model.tree
        if tree.built_at:
            yield f"built at {tree.built_at}" + (f" from {tree.built_from}" if tree.built_from else "")
        own = {leaf.identity for leaf in view.leaves}
        for optimizer in view.start.optimizers:
            if groups := sum(not own.isdisjoint(group.tensors) for group in optimizer.groups):
                at = f" at {optimizer.place}" if optimizer.place else ""
                yield f"{optimizer.name}{at} with {counted(groups, 'group')}"
        if view.start.optimizer_doubt:
            yield f"the optimizers are unverified: {view.start.optimizer_doubt}"
        for names in view.ties[:_MOST_TIES]:
            yield f"tied, counted once: {listed(fold(names), 3)}"
        if len(view.ties) > _MOST_TIES:
            yield f"and {counted(len(view.ties) - _MOST_TIES, 'more tie')}"
        if is_guessed:
            yield "~ rests on a stand-in for a size that only the real data gives"

    def _match(self, view: ModelView, match: Match) -> Iterator[str]:
        subject = f"{match.dialect} {quoted(match.pattern)}"
        if not match.names:
            yield from self._text(f"{subject} matches nothing in {view.model.tree.model}", "error")
            if match.suggestions:
                yield from self._text(f"did you mean {' or '.join(map(quoted, match.suggestions))}?")
            if match.other_dialects:
                yield from self._text(f"it would match with --dialect {' or '.join(match.other_dialects)}")
            return
        whole = tally(view.leaves).parameters
        yield from self._text(
            f"{subject} matches {counted(len(match.names), match.noun)} in {view.model.tree.model}: "
            f"{_count(match.leaves)} parameters ({_share(tally(match.leaves).parameters, whole)})",
            "bold",
        )
        rows = []
        for name, leaves in match.by_folded_name():
            total = tally(leaves)
            state = Cell(total.state, _STYLES[total.state]) if leaves and view.has_flags else Cell("")
            figures = [state, Cell(_count(leaves)), Cell(_share(total.parameters, whole), "dim")]
            rows.append(Row("", "", Cell(printable(name)), figures, []))
        yield from lay_out(Row("", "", Cell(""), _FIGURES, []), rows, self._columns, self._paint)


def _moment(view: ModelView, hint: str) -> str:
    if not view.has_flags:
        return "as it is loaded" + (f", with the hint {hint}" if hint else "")
    moment = "when training begins" + (f" at {view.start.place}" if view.start.place else "")
    return (moment if view.start.has_begun else "as it ends") + (f", with the hint {hint}" if hint else "")


def _remark(part: Part) -> Cell:
    remarks = ["tied"] * any(leaf.is_tied for leaf in part.leaves)
    training = [leaf for leaf in part.leaves if leaf.fact.trainable]
    if 0 < len(training) < len(part.leaves):
        remarks.append(f"{_count(training)} train")
    for stop in STOPS:
        if stopped := [leaf for leaf in part.leaves if leaf.fact.stop == stop]:
            alike = [leaf for leaf in part.leaves if leaf.fact.trainable == stopped[0].fact.trainable]
            remarks.append("partly " * (len(stopped) < len(alike)) + stop)
    return Cell(", ".join(remarks), "mixed")


def _count(leaves: list[Leaf]) -> str:
    total = tally(leaves)
    return "~" * total.is_guessed + brief(total.parameters)


def _share(part: int, whole: int) -> str:
    """Never rounded to all or nothing."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    if percent > 99.9:
        return ">99.9%"
    return "<0.01%" if percent < 0.01 else f"{percent:.2f}%" if percent < 1 else f"{percent:.1f}%"


def _values(values: list[float | None]) -> str:
    known = [_number(value) for value in sorted({value for value in values if value is not None})]
    return "/".join(known) if len(known) <= 2 else f"{known[0]}..{known[-1]}"


def _number(value: float) -> str:
    if not 0 < value < 0.01:
        return f"{value:.3g}"
    mantissa, _, exponent = f"{value:.2e}".partition("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"
