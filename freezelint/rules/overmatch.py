"""FZ104: a pattern that also selects names which nobody asked for."""

import re
from collections.abc import Iterator

from freezelint.names.folding import amount, fold, spoken_ranges
from freezelint.records.findings import Diagnostic, Edit, listed, quoted
from freezelint.rules.base import Context, Rule
from freezelint.rules.stray_adapters import stray_adapters
from freezelint.verdicts.match import Match
from freezelint.verdicts.number_ranges import misread_range

_LONG_NUMBER = re.compile(r"\d{2,}")
_LAST_NUMBER_END = re.compile(r"(?<=[\d\]])(?=(\.?\*)?$)")
_WHOLE_NAMES = ("equals", "dot-suffix", "within", "peft-layer-index")
_GLOBS = ("glob", "wcmatch", "wcmatch-glob", "fnmatch")


def check(context: Context) -> Iterator[Diagnostic]:
    for match in context.patterns:
        if match.hits and not match.is_inner and match.pairing.purpose not in ("log", "discard") and match.is_written:
            yield from _range_of_numbers(match) or _longer_numbers(match)
            yield from _root(match)
    yield from stray_adapters(RULE, context)


def _range_of_numbers(match: Match) -> list[Diagnostic]:
    misread = None if match.pairing.reads_characters else misread_range(match)
    if misread is None:
        return []
    pairing = match.pairing
    selected = {name for sibling in pairing.siblings if not sibling.is_inner for name in sibling.hits}
    left_out = [number for number, names in misread.meant.items() if selected.isdisjoint(names)]
    extra = [name for name in match.hits if not any(name in names for names in misread.meant.values())]
    if left_out:
        problem = f"leaves out {'layers' if left_out[1:] else 'layer'} {spoken_ranges(left_out)}"
    elif extra:
        problem = f"also selects {listed(fold(extra), 2)}"
    else:
        return []
    message = f"{pairing.noun} {quoted(match.text)} {problem}{pairing.run.condition}"
    notes = [f"it selects {listed(fold(match.hits), 2)}", misread.advice]
    diagnostic = RULE.report(match.location, message, notes, related=[pairing.location], subject=match.text)
    diagnostic.suggestions = misread.corrections
    if len(misread.corrections) == 1:
        diagnostic.edits = [Edit(match.location, misread.corrections[0], match.text)]
    return [diagnostic]


def _by_accident(match: Match, name: str) -> str | None:
    """The part of the name whose number matches only because of its first or last digits."""

    def matches(number: re.Match[str], text: str) -> bool:
        changed = name[: number.start()] + text + name[number.end() :]
        return bool(match.pairing.try_hits(match.alternative.pattern, [changed]))

    for number in _LONG_NUMBER.finditer(name):
        by_start, by_end = matches(number, number[0][:-1] + "x"), matches(number, "x" + number[0][1:])
        takes_any = matches(number, "x") or all(matches(number, digit) for digit in "0123456789")
        if (by_start or by_end) and not takes_any and matches(number, number[0][:-1] if by_start else number[0][1:]):
            return name[: number.end()]
    return None


def _accidents(match: Match) -> dict[str, str]:
    """Each name that is selected by accident, with its part up to the number."""
    # Whole layers are selected, so one name decides for all that share its part up to the number.
    verdicts: dict[str, str | None] = {}
    accidents = {}
    for name in filter(_LONG_NUMBER.search, match.hits):
        *_, last = _LONG_NUMBER.finditer(name)
        layer = name[: last.end()]
        if layer not in verdicts:
            verdicts[layer] = _by_accident(match, name)
        if part := verdicts[layer]:
            accidents[name] = part
    return accidents


def _longer_numbers(match: Match) -> Iterator[Diagnostic]:
    pairing = match.pairing
    if not re.search(r"\d", match.text) or pairing.reads_characters or pairing.use.dialect in _WHOLE_NAMES:
        return
    extra = _accidents(match)
    for sibling in pairing.siblings:
        if sibling is not match and not extra.keys().isdisjoint(sibling.hits):
            asked_for = set(sibling.hits) - _accidents(sibling).keys()
            extra = {name: part for name, part in extra.items() if name not in asked_for}
    if not extra:
        return
    diagnostic = _diagnose(match, listed(fold(extra.values())), list(extra))
    diagnostic.notes.append("a number also matches the longer numbers that hold it")
    meant = set(match.hits) - extra.keys()
    for closed in _closed_spellings(match) if meant else ():
        if set(pairing.try_hits(match.alternative.pattern.replace(match.text, closed, 1))) == meant:
            diagnostic.suggestions, diagnostic.edits = [closed], [Edit(match.location, closed, match.text)]
            diagnostic.notes.append(f"write {quoted(closed)}")
            break
    yield diagnostic


def _closed_spellings(match: Match) -> list[str]:
    """The pattern with a dot after its number, before it, or both."""
    dot = r"\." if match.pairing.use.dialect.startswith("regex") else "."
    ended = _LAST_NUMBER_END.sub(lambda _: dot, match.text, count=1)
    return [ended, dot + match.text, dot + ended]


def _root(match: Match) -> Iterator[Diagnostic]:
    pairing = match.pairing
    acts_on_children = pairing.purpose == "freeze" or pairing.argument is not None
    if pairing.use.dialect not in _GLOBS or not acts_on_children or "" not in match.hits:
        return
    if not pairing.use.recursive or not getattr(pairing.site, "recursive", True):
        return
    hits = set(match.hits)
    if spared := [name for name in pairing.names if name not in hits]:
        diagnostic = _diagnose(match, f"the root, whose name is empty, and with it {listed(fold(spared), 3)}", spared)
        diagnostic.notes.append("name the parts that it is meant for instead")
        yield diagnostic


def _diagnose(match: Match, what: str, names: list[str]) -> Diagnostic:
    pairing = match.pairing
    sizes = {row.identity: row.size for row in pairing.tree.parameters_under(names)}
    problem = f"{pairing.noun} {quoted(match.text)} also selects {what}{pairing.run.condition}"
    message = f"{problem}: {amount(sum(sizes.values()))} more"
    return RULE.report(match.location, message, [], related=[pairing.location], subject=match.text)


RULE = Rule("FZ104", "overmatch", "warning", check)
