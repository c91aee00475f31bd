"""The usual reasons why a pattern matches nothing, each with what to write instead."""

import re
from collections.abc import Callable
from typing import NamedTuple

from freezelint.names.roles import roles_of, tensors_in_role
from freezelint.names.suggest import corrections, is_slip, nearest
from freezelint.names.tags import PREFIX
from freezelint.records.findings import counted, listed, quoted
from freezelint.records.tree import leaf_of, parent_of
from freezelint.verdicts.match import Trial

_WRAPPERS = {
    "module.": "DataParallel and DDP put",
    "_orig_mod.": "torch.compile puts",
    "base_model.model.": "PEFT puts",
}
_WRAPPER_PREFIX = re.compile(r"(?:module\.|_orig_mod\.|base_model\.model\.)+")
_MOST_NAMES = 3000


class Cause(NamedTuple):
    note: str
    suggestions: list[str]
    is_certain: bool = False
    """The one suggestion is clearly what was meant."""


def explain(trial: Trial, written: str) -> Cause | None:
    """`written` is the source text of the literal."""
    if trial.invalid:
        return Cause(f"it is not a valid pattern: {trial.invalid}", [])
    if trial.meeting.reads_characters:
        return Cause(f"a bare string is read one character at a time here: write [{quoted(trial.pattern.text)}]", [])
    causes: list[Callable[[Trial], Cause | None]] = [
        _tag,
        _index,
        _wrapper,
        _tie,
        _separators,
        _regex_in_list,
        _other_kind,
        _fragment,
        _typo,
        _role,
    ]
    return _lost_comma(trial, written) or next(filter(None, (cause(trial) for cause in causes)), None)


def _rewritten(trial: Trial, text: str) -> str:
    """The whole pattern with this alternative's text replaced."""
    return text if trial.alternative.pattern == trial.text else trial.alternative.pattern.replace(trial.text, text, 1)


def _matches(trial: Trial, text: str) -> list[str]:
    return trial.meeting.try_hits(_rewritten(trial, text))


def _did_you_mean(trial: Trial, suggestions: list[str]) -> str:
    others = f" Or {' or '.join(map(quoted, suggestions[1:]))}" if suggestions[1:] else ""
    count = counted(len(_matches(trial, suggestions[0])), trial.meeting.unit)
    return f"did you mean {quoted(suggestions[0])}? It matches {count}{'.' if others else ''}{others}"


def _lost_comma(trial: Trial, written: str) -> Cause | None:
    parts = [
        single or double
        for single, double in re.findall(r"'([^'\n]*)'|\"([^\"\n]*)\"", re.sub(r"#.*\n", "\n", written))
    ]
    if len(parts) > 1 and "".join(parts) == trial.text and any(_matches(trial, part) for part in parts):
        return Cause(
            f"a comma is missing: Python joins {listed([quoted(part) for part in parts])} into one string", parts
        )
    return None


def _tag(trial: Trial) -> Cause | None:
    tags = trial.meeting.use.options.get("tags")
    if tags is None or not trial.text.startswith(PREFIX):
        return None
    carried = [PREFIX + tag for tag, names in tags.items() if names]
    near = [] if trial.text.removeprefix(PREFIX) in tags else nearest(trial.text, carried, 1)
    return Cause(f"the tags in this model are {listed(carried, 12)}", near, bool(near) and is_slip(trial.text, near[0]))


def _index(trial: Trial) -> Cause | None:
    """A layer number past the end."""
    number = re.search(r"\d+", trial.text)
    if not number:
        return None
    before, after = trial.text[: number.start()], trial.text[number.end() :]
    if trial.text.isdigit() or before.endswith("."):
        present = [index for index in range(min(int(number[0]), 256)) if _matches(trial, f"{before}{index}{after}")]
        if present:
            return Cause(f"the indexes here run from {present[0]} to {present[-1]}", [])
    return None


def _wrapper(trial: Trial) -> Cause | None:
    meeting = trial.meeting
    prefix = _WRAPPER_PREFIX.match(meeting.names[-1]) if meeting.names else None
    if prefix and meeting.try_hits(trial.alternative.pattern, [name.removeprefix(prefix[0]) for name in meeting.names]):
        who = next(who for start, who in _WRAPPERS.items() if prefix[0].startswith(start))
        is_regex = meeting.use.dialect.startswith("regex")
        fixed = re.sub(
            r"^\^?", lambda start: start[0] + (re.escape(prefix[0]) if is_regex else prefix[0]), trial.text, count=1
        )
        note = f"{who} {quoted(prefix[0])} before every name: write {quoted(fixed)}, or select before wrapping"
        return Cause(note, [fixed], is_certain=True) if _matches(trial, fixed) else Cause(note.partition(":")[0], [])
    if (own := _WRAPPER_PREFIX.match(trial.text)) and _matches(trial, bare := trial.text[own.end() :]):
        return Cause(
            f"the model is not wrapped at this line, so no name starts with {quoted(own[0])}: write {quoted(bare)}",
            [bare],
            is_certain=True,
        )
    return None


def _tie(trial: Trial) -> Cause | None:
    meeting = trial.meeting
    if meeting.view not in ("parameters", "modules", "buffers"):
        return None
    hidden = meeting.try_hits(trial.alternative.pattern, meeting.tree.names(meeting.view + "+"))
    if not hidden:
        return None
    first = meeting.tree.first_name(hidden[0])
    note = f"{hidden[0]} is tied to {first}, and named_{meeting.view}() lists it only under that name"
    return Cause(note, [first])


def _separators(trial: Trial) -> Cause | None:
    parts = [part for part in re.split(r"[,;\s]+", trial.text) if part]
    if parts == [trial.text] or not parts:
        return None
    if len(parts) == 1 and _matches(trial, parts[0]):
        return Cause(f"it holds a stray space or comma: write {quoted(parts[0])}", parts, is_certain=True)
    is_list = all(any(part in name for name in trial.meeting.names) for part in parts)
    return (
        Cause(f"it is one string; give {listed([quoted(part) for part in parts])} as a list", parts)
        if is_list
        else None
    )


def _regex_in_list(trial: Trial) -> Cause | None:
    dialect = trial.meeting.use.dialect
    if re.search(r"[*|\\$^\[]", trial.text) and dialect in ("dot-suffix", "substring", "prefix", "suffix", "equals"):
        hint = "; PEFT reads a regex only when it is given as a bare string" if dialect == "dot-suffix" else ""
        return Cause(f"it is compared as plain text, not as a regex or glob{hint}", [])
    return None


def _other_kind(trial: Trial) -> Cause | None:
    meeting = trial.meeting
    if meeting.view.removesuffix("+") not in ("parameters", "modules", "children", "buffers"):
        return None
    for view in ("modules", "parameters", "buffers"):
        found = (
            []
            if view == meeting.view.removesuffix("+")
            else meeting.try_hits(trial.alternative.pattern, meeting.tree.names(view))
        )
        if found and view == "modules" and meeting.view.startswith("parameters"):
            is_empty = not meeting.tree.parameters_under(found)
            return Cause(f"{found[0]} is a module that holds no parameters", []) if is_empty else None
        if found:
            offered = "direct children" if meeting.view == "children" else meeting.view.removesuffix("+")
            return Cause(f"{found[0]} is a {view[:-1]}, but only {offered} are on offer here", [])
    return None


def _fragment(trial: Trial) -> Cause | None:
    meeting = trial.meeting
    core = trial.text.strip("*^$")
    inside = [name for name in meeting.names if re.search(rf"(^|[._]){re.escape(core.strip('.'))}($|[._\d])", name)]
    if not inside or meeting.use.dialect == "substring" or not core.strip("."):
        return None
    dialect = meeting.use.dialect
    start = inside[0][: inside[0].find(core.strip("."))]
    candidates = [f"*{core}*"] if "match" in dialect or dialect == "glob" else []
    candidates = (
        [f".*{trial.text}", f".*{core}.*"]
        if dialect.startswith("regex")
        else [start + trial.text, *candidates, inside[0]]
    )
    if dialect == "dot-suffix":
        candidates = list(dict.fromkeys(word for name in inside for word in name.split(".") if core in word))
    fixed = [candidate for candidate in candidates if _matches(trial, candidate)][:1]
    where = {
        "prefix": "the start of names",
        "regex-match": "the start of names",
        "suffix": "the end of names",
        "dot-suffix": "whole segments at the end of names",
    }
    note = f"it is part of names such as {inside[0]}, but it is compared with {where.get(dialect, 'whole names')}"
    return Cause(note + (f": did you mean {quoted(fixed[0])}?" if fixed else ""), fixed)


def _typo(trial: Trial) -> Cause | None:
    meeting = trial.meeting
    # Layers repeat, so one name of each shape is enough to search.
    names = list({re.sub(r"\.\d+\.", ".", name): name for name in meeting.names}.values())[:_MOST_NAMES]
    found = corrections(
        trial.text,
        names,
        lambda text: _matches(trial, text),
        pieces=meeting.use.dialect not in ("equals", "dot-suffix"),
    )
    taken = {sibling.text for sibling in meeting.siblings}
    found = [text for text in found if text not in taken] or [text for text in found if is_slip(trial.text, text)]
    if not found or _role(trial):
        return None
    changed = next(
        (
            (old, new)
            for old, new in zip(re.split(r"\W", trial.text), re.split(r"\W", found[0]), strict=False)
            if old != new
        ),
        ("", ""),
    )
    return Cause(_did_you_mean(trial, found), found, len(found) == 1 and is_slip(*changed) and found[0] not in taken)


def _role(trial: Trial) -> Cause | None:
    for role in roles_of(trial.text):
        rows = tensors_in_role(trial.meeting.tree, role, trial.text) or []
        leaf = "." + leaf_of(trial.text) if trial.text.endswith((".weight", ".bias")) else ""
        owners = list(dict.fromkeys(_spelling(parent_of(row.name)) + leaf for row in rows))
        generic = [role + leaf] if set(_matches(trial, role + leaf)) == {row.name for row in rows} else []
        fixed = sorted(
            (text for text in [*generic, *owners] if _matches(trial, text)),
            key=lambda text: -len(_matches(trial, text)),
        )
        if fixed:
            needed = fixed[:1] if len(_matches(trial, fixed[0])) >= len(rows) else fixed[:3]
            return Cause(
                f"this model spells its {role.replace('-', ' ')} layers {listed([quoted(text) for text in needed])}",
                needed,
            )
    return None


def _spelling(module: str) -> str:
    return ".".join(module.split(".")[-2:]) if leaf_of(module).isdigit() else leaf_of(module)
