"""FZ104: a pattern that also selects names which nobody asked for."""

import re
from collections.abc import Iterator

from freezelint.findings import Diagnostic, Edit, listed, quoted
from freezelint.names.folding import amount, fold
from freezelint.rules.evidence import Evidence
from freezelint.rules.trials import Trial

_LONG_NUMBER = re.compile(r"\d{2,}")


def check(evidence: Evidence, trials: list[Trial]) -> Iterator[Diagnostic]:
    for trial in trials:
        if (
            trial.hits
            and not trial.is_inner
            and trial.meeting.purpose not in ("log", "discard")
            and (trial.pattern.origin or trial.pattern.given)
        ):
            yield from _longer_numbers(trial)
            yield from _root(trial)


def _by_accident(trial: Trial, name: str) -> str | None:
    """The part of the name whose number matches only because of its first or last digits."""

    def matches(number: re.Match[str], text: str) -> bool:
        return bool(
            trial.meeting.try_hits(trial.alternative.pattern, [name[: number.start()] + text + name[number.end() :]])
        )

    for number in _LONG_NUMBER.finditer(name):
        by_start, by_end = matches(number, number[0][:-1] + "x"), matches(number, "x" + number[0][1:])
        takes_any = matches(number, "x") or all(matches(number, digit) for digit in "0123456789")
        if (by_start or by_end) and not takes_any and matches(number, number[0][:-1] if by_start else number[0][1:]):
            return name[: number.end()]
    return None


def _longer_numbers(trial: Trial) -> Iterator[Diagnostic]:
    meeting = trial.meeting
    if (
        not re.search(r"\d", trial.text)
        or meeting.reads_characters
        or meeting.use.dialect in ("equals", "dot-suffix", "within")
    ):
        return
    # Whole layers are selected, so one name decides for all that share its part up to the number.
    verdicts: dict[str, str | None] = {}
    extra = {}
    for name in filter(_LONG_NUMBER.search, trial.hits):
        key = name[: list(_LONG_NUMBER.finditer(name))[-1].end()]
        if part := verdicts[key] if key in verdicts else verdicts.setdefault(key, _by_accident(trial, name)):
            extra[name] = part
    for sibling in meeting.siblings if extra else ():
        for name in (
            ()
            if sibling is trial
            else [name for name in sibling.hits if name in extra and not _by_accident(sibling, name)]
        ):
            del extra[name]
    if not extra:
        return
    size = sum({row.identity: row.size for row in meeting.tree.parameters_under(list(extra))}.values())
    message = f"{meeting.noun} {quoted(trial.text)} also selects {listed(fold(extra.values()))}{meeting.run.condition}: {amount(size)} more"
    dot = r"\." if meeting.use.dialect.startswith("regex") else "."
    closed = (
        re.sub(r"(?<=[\d\]])(?=(\.?\*)?$)", lambda _: dot, trial.text, count=1)
        if trial.text[-1] != "."
        else dot + trial.text
    )
    is_exact = (
        set(meeting.try_hits(trial.alternative.pattern.replace(trial.text, closed, 1)))
        == set(trial.hits) - extra.keys()
    )
    diagnostic = Diagnostic(
        "FZ104",
        trial.location,
        message,
        ["a number also matches the longer numbers that hold it"],
        related=[meeting.location],
    )
    if is_exact:
        diagnostic.suggestions, diagnostic.edits = [closed], [Edit(trial.location, closed, trial.text)]
        diagnostic.notes.append(f"write {quoted(closed)}")
    yield diagnostic


def _root(trial: Trial) -> Iterator[Diagnostic]:
    meeting = trial.meeting
    is_glob = meeting.use.dialect in ("glob", "wcmatch", "wcmatch-glob", "fnmatch")
    acts_on_children = meeting.purpose == "freeze" or meeting.argument is not None
    if (
        is_glob
        and acts_on_children
        and "" in trial.hits
        and (spared := [name for name in meeting.names if name not in set(trial.hits)])
    ):
        size = sum(row.size for row in meeting.tree.parameters_under(spared))
        message = f"{meeting.noun} {quoted(trial.text)} also selects the root, whose name is empty, and with it {listed(fold(spared), 3)}: {amount(size)} more"
        yield Diagnostic(
            "FZ104",
            trial.location,
            message,
            ["name the parts that it is meant for instead"],
            related=[meeting.location],
        )
