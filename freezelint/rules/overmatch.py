"""FZ104: a pattern that also selects names which nobody asked for."""

import re
from collections.abc import Iterator

from freezelint.names.folding import amount, fold
from freezelint.records.findings import Diagnostic, Edit, listed, quoted
from freezelint.verdicts.evidence import Evidence
from freezelint.verdicts.match import Trial

_LONG_NUMBER = re.compile(r"\d{2,}")
_LAST_NUMBER_END = re.compile(r"(?<=[\d\]])(?=(\.?\*)?$)")
_WHOLE_NAMES = ("equals", "dot-suffix", "within", "peft-layer-index")
_BLOCK_LINES = 4
"""How far below a test to look for what is done with the modules that pass it."""
_GLOBS = ("glob", "wcmatch", "wcmatch-glob", "fnmatch")


def check(evidence: Evidence, trials: list[Trial]) -> Iterator[Diagnostic]:
    for trial in trials:
        if (
            trial.hits
            and not trial.is_inner
            and trial.meeting.purpose not in ("log", "discard")
            and (trial.pattern.origin or trial.pattern.given)
        ):
            yield from _longer_numbers(trial)
            yield from _root(evidence, trial)


def _by_accident(trial: Trial, name: str) -> str | None:
    """The part of the name whose number matches only because of its first or last digits."""

    def matches(number: re.Match[str], text: str) -> bool:
        changed = name[: number.start()] + text + name[number.end() :]
        return bool(trial.meeting.try_hits(trial.alternative.pattern, [changed]))

    for number in _LONG_NUMBER.finditer(name):
        by_start, by_end = matches(number, number[0][:-1] + "x"), matches(number, "x" + number[0][1:])
        takes_any = matches(number, "x") or all(matches(number, digit) for digit in "0123456789")
        if (by_start or by_end) and not takes_any and matches(number, number[0][:-1] if by_start else number[0][1:]):
            return name[: number.end()]
    return None


def _accidents(trial: Trial) -> dict[str, str]:
    """Each name that is selected by accident, with its part up to the number."""
    # Whole layers are selected, so one name decides for all that share its part up to the number.
    verdicts: dict[str, str | None] = {}
    accidents = {}
    for name in filter(_LONG_NUMBER.search, trial.hits):
        *_, last = _LONG_NUMBER.finditer(name)
        layer = name[: last.end()]
        if layer not in verdicts:
            verdicts[layer] = _by_accident(trial, name)
        if part := verdicts[layer]:
            accidents[name] = part
    return accidents


def _longer_numbers(trial: Trial) -> Iterator[Diagnostic]:
    meeting = trial.meeting
    if not re.search(r"\d", trial.text) or meeting.reads_characters or meeting.use.dialect in _WHOLE_NAMES:
        return
    extra = _accidents(trial)
    for sibling in meeting.siblings:
        if sibling is not trial and not extra.keys().isdisjoint(sibling.hits):
            asked_for = set(sibling.hits) - _accidents(sibling).keys()
            extra = {name: part for name, part in extra.items() if name not in asked_for}
    if not extra:
        return
    diagnostic = _diagnose(trial, listed(fold(extra.values())), list(extra))
    diagnostic.notes.append("a number also matches the longer numbers that hold it")
    meant = set(trial.hits) - extra.keys()
    for closed in _closed_spellings(trial) if meant else ():
        if set(meeting.try_hits(trial.alternative.pattern.replace(trial.text, closed, 1))) == meant:
            diagnostic.suggestions, diagnostic.edits = [closed], [Edit(trial.location, closed, trial.text)]
            diagnostic.notes.append(f"write {quoted(closed)}")
            break
    yield diagnostic


def _closed_spellings(trial: Trial) -> list[str]:
    """The pattern with a dot after its number, before it, or both."""
    dot = r"\." if trial.meeting.use.dialect.startswith("regex") else "."
    ended = _LAST_NUMBER_END.sub(lambda _: dot, trial.text, count=1)
    return [ended, dot + trial.text, dot + ended]


def _root(evidence: Evidence, trial: Trial) -> Iterator[Diagnostic]:
    meeting = trial.meeting
    acts_on_children = meeting.purpose == "freeze" or meeting.argument is not None
    if meeting.use.dialect not in _GLOBS or not acts_on_children or "" not in trial.hits:
        return
    line = meeting.site.span.line
    block = "".join(evidence.source(meeting.use.path).lines[line - 1 : line + _BLOCK_LINES])
    if meeting.use.options.get("recursive") is False or re.search(r"recurse\s*=\s*False|parameters\(False", block):
        return
    hits = set(trial.hits)
    if spared := [name for name in meeting.names if name not in hits]:
        diagnostic = _diagnose(trial, f"the root, whose name is empty, and with it {listed(fold(spared), 3)}", spared)
        diagnostic.notes.append("name the parts that it is meant for instead")
        yield diagnostic


def _diagnose(trial: Trial, what: str, names: list[str]) -> Diagnostic:
    meeting = trial.meeting
    sizes = {row.identity: row.size for row in meeting.tree.parameters_under(names)}
    problem = f"{meeting.noun} {quoted(trial.text)} also selects {what}{meeting.run.condition}"
    message = f"{problem}: {amount(sum(sizes.values()))} more"
    return Diagnostic("FZ104", trial.location, message, [], related=[meeting.location])
