"""The usual reasons why a pattern matches nothing, each with what to write instead."""

import re
from collections.abc import Callable
from typing import NamedTuple

from freezelint.names.parts import modules_of_part, part_named
from freezelint.names.roles import roles_of, tensors_in_role
from freezelint.names.suggest import corrections, is_slip, nearest
from freezelint.names.tags import PREFIX
from freezelint.names.words import words_in
from freezelint.records.findings import counted, listed, quoted
from freezelint.records.tree import leaf_of, parent_of
from freezelint.verdicts.match import Match
from freezelint.verdicts.number_ranges import misread_range

_WRAPPERS = {
    "module.": "DataParallel and DDP put",
    "_orig_mod.": "torch.compile puts",
    "base_model.model.": "PEFT puts",
    "_forward_module.": "Fabric puts",
}
_WRAPPER_PREFIX = re.compile(r"(?:module\.|_forward_module\.|_orig_mod\.|base_model\.model\.)+")
_MOST_NAMES = 3000


class Explanation(NamedTuple):
    note: str
    suggestions: list[str]
    is_certain: bool = False
    """The one suggestion is clearly what was meant."""


def explain(match: Match, written: str) -> Explanation | None:
    """`written` is the source text of the literal."""
    if misread := misread_range(match):
        return Explanation(misread.advice, misread.corrections, is_certain=len(misread.corrections) == 1)
    if match.invalid:
        return Explanation(f"it is not a valid pattern: {match.invalid}", [])
    if match.pairing.reads_characters:
        return Explanation(
            f"a bare string is read one character at a time here: write [{quoted(match.pattern.text)}]", []
        )
    causes: list[Callable[[Match], Explanation | None]] = [
        _tag,
        _index,
        _wrapper,
        _tie,
        _separators,
        _regex_in_list,
        _other_kind,
        _fragment,
        _role,
        _part,
        _slip,
        _other_depth,
        _typo,
    ]
    return _lost_comma(match, written) or next(filter(None, (cause(match) for cause in causes)), None)


def _rewritten(match: Match, text: str) -> str:
    """The whole pattern with this alternative's text replaced."""
    return text if match.alternative.pattern == match.text else match.alternative.pattern.replace(match.text, text, 1)


def _matches(match: Match, text: str) -> list[str]:
    return match.pairing.try_hits(_rewritten(match, text))


def _did_you_mean(match: Match, suggestions: list[str]) -> str:
    others = f" Or {' or '.join(map(quoted, suggestions[1:]))}" if suggestions[1:] else ""
    count = counted(len(_matches(match, suggestions[0])), match.pairing.unit)
    return f"did you mean {quoted(suggestions[0])}? It matches {count}{'.' if others else ''}{others}"


def _lost_comma(match: Match, written: str) -> Explanation | None:
    parts = [
        single or double
        for single, double in re.findall(r"'([^'\n]*)'|\"([^\"\n]*)\"", re.sub(r"#.*\n", "\n", written))
    ]
    if len(parts) > 1 and "".join(parts) == match.text and any(_matches(match, part) for part in parts):
        return Explanation(
            f"a comma is missing: Python joins {listed([quoted(part) for part in parts])} into one string", parts
        )
    return None


def _tag(match: Match) -> Explanation | None:
    tags = match.pairing.use.options.get("tags")
    if tags is None or not match.text.startswith(PREFIX):
        return None
    carried = [PREFIX + tag for tag, names in tags.items() if names]
    near = [] if match.text.removeprefix(PREFIX) in tags else nearest(match.text, carried, 1)
    return Explanation(
        f"the tags in this model are {listed(carried, 12)}", near, bool(near) and is_slip(match.text, near[0])
    )


def _index(match: Match) -> Explanation | None:
    """A layer number past the end."""
    number = re.search(r"\d+", match.text)
    if not number:
        return None
    before, after = match.text[: number.start()], match.text[number.end() :]
    if match.text.isdigit() or before.endswith("."):
        present = [index for index in range(min(int(number[0]), 256)) if _matches(match, f"{before}{index}{after}")]
        if present and not any(before + number[0] + "." in name + "." for name in match.pairing.names):
            return Explanation(f"the indexes here run from {present[0]} to {present[-1]}", [])
    return None


def _wrapper(match: Match) -> Explanation | None:
    pairing = match.pairing
    if match.hits_under_ddp:
        return Explanation("to serve any number of processes, select before the model is wrapped", [])
    prefix = _WRAPPER_PREFIX.match(pairing.names[-1]) if pairing.names else None
    if prefix and pairing.try_hits(match.alternative.pattern, [name.removeprefix(prefix[0]) for name in pairing.names]):
        who = next(who for start, who in _WRAPPERS.items() if prefix[0].startswith(start))
        is_regex = pairing.use.dialect.startswith("regex")
        fixed = re.sub(
            r"^\^?", lambda start: start[0] + (re.escape(prefix[0]) if is_regex else prefix[0]), match.text, count=1
        )
        note = f"{who} {quoted(prefix[0])} before every name: write {quoted(fixed)}, or select before wrapping"
        if pairing.tree.ddp_at is not None:
            return Explanation(f"{note.partition(':')[0]}: select before wrapping", [])
        return (
            Explanation(note, [fixed], is_certain=True)
            if _matches(match, fixed)
            else Explanation(note.partition(":")[0], [])
        )
    if (own := _WRAPPER_PREFIX.match(match.text)) and _matches(match, bare := match.text[own.end() :]):
        return Explanation(
            f"the model is not wrapped at this line, so no name starts with {quoted(own[0])}: write {quoted(bare)}",
            [bare],
            is_certain=True,
        )
    return None


def _tie(match: Match) -> Explanation | None:
    pairing = match.pairing
    if pairing.view not in ("parameters", "modules", "buffers"):
        return None
    hidden = pairing.try_hits(match.alternative.pattern, pairing.tree.names(pairing.view + "+"))
    if not hidden:
        return None
    first = pairing.tree.first_name(hidden[0])
    note = f"{hidden[0]} is tied to {first}, and named_{pairing.view}() lists it only under that name"
    return Explanation(note, [first])


def _separators(match: Match) -> Explanation | None:
    parts = [part for part in re.split(r"[,;\s]+", match.text) if part]
    if parts == [match.text] or not parts:
        return None
    if len(parts) == 1 and _matches(match, parts[0]):
        return Explanation(f"it holds a stray space or comma: write {quoted(parts[0])}", parts, is_certain=True)
    is_list = all(any(part in name for name in match.pairing.names) for part in parts)
    return (
        Explanation(f"it is one string; give {listed([quoted(part) for part in parts])} as a list", parts)
        if is_list
        else None
    )


def _regex_in_list(match: Match) -> Explanation | None:
    dialect = match.pairing.use.dialect
    if re.search(r"[*|\\$^\[]", match.text) and dialect in ("dot-suffix", "substring", "prefix", "suffix", "equals"):
        hint = "; PEFT reads a regex only when it is given as a bare string" if dialect == "dot-suffix" else ""
        return Explanation(f"it is compared as plain text, not as a regex or glob{hint}", [])
    return None


def _other_kind(match: Match) -> Explanation | None:
    pairing = match.pairing
    if pairing.view.removesuffix("+") not in ("parameters", "modules", "children", "buffers"):
        return None
    for view in ("modules", "parameters", "buffers"):
        found = (
            []
            if view == pairing.view.removesuffix("+")
            else pairing.try_hits(match.alternative.pattern, pairing.tree.names(view))
        )
        if found and view == "modules" and pairing.view.startswith("parameters"):
            is_empty = not pairing.tree.parameters_under(found)
            return Explanation(f"{found[0]} is a module that holds no parameters", []) if is_empty else None
        if found:
            offered = "direct children" if pairing.view == "children" else pairing.view.removesuffix("+")
            return Explanation(f"{found[0]} is a {view[:-1]}, but only {offered} are on offer here", [])
    return None


def _fragment(match: Match) -> Explanation | None:
    pairing = match.pairing
    core = match.text.strip("*^$")
    inside = [name for name in pairing.names if re.search(rf"(^|[._]){re.escape(core.strip('.'))}($|[._\d])", name)]
    if not inside or pairing.use.dialect == "substring" or not core.strip("."):
        return None
    dialect = pairing.use.dialect
    start = inside[0][: inside[0].find(core.strip("."))]
    candidates = [f"*{core}*"] if "match" in dialect or dialect == "glob" else []
    candidates = (
        [f".*{match.text}", f".*{core}.*"]
        if dialect.startswith("regex")
        else [start + match.text, *candidates, inside[0]]
    )
    if dialect == "dot-suffix":
        candidates = list(dict.fromkeys(word for name in inside for word in name.split(".") if core in word))
    fixed = [candidate for candidate in candidates if _matches(match, candidate)][:1]
    where = {
        "prefix": "the start of names",
        "regex-match": "the start of names",
        "suffix": "the end of names",
        "dot-suffix": "whole segments at the end of names",
    }
    note = f"it is part of names such as {inside[0]}, but it is compared with {where.get(dialect, 'whole names')}"
    return Explanation(note + (f": did you mean {quoted(fixed[0])}?" if fixed else ""), fixed)


def _typo(match: Match) -> Explanation | None:
    pairing = match.pairing
    # Layers repeat, so one name of each shape is enough to search.
    names = list({re.sub(r"\.\d+\.", ".", name): name for name in pairing.names}.values())[:_MOST_NAMES]
    found = corrections(
        match.text,
        names,
        lambda text: _matches(match, text),
        pieces=pairing.use.dialect not in ("equals", "dot-suffix"),
    )
    taken = {sibling.text for sibling in pairing.siblings}
    found = [text for text in found if text not in taken] or [text for text in found if is_slip(match.text, text)]
    if not found:
        return None
    changed = next(
        (
            (old, new)
            for old, new in zip(re.split(r"\W", match.text), re.split(r"\W", found[0]), strict=False)
            if old != new
        ),
        ("", ""),
    )
    return Explanation(
        _did_you_mean(match, found), found, len(found) == 1 and is_slip(*changed) and found[0] not in taken
    )


def _slip(match: Match) -> Explanation | None:
    found = _typo(match)
    return found if found and found.is_certain else None


def _other_depth(match: Match) -> Explanation | None:
    """A library's new version puts a part one level deeper, or takes a level out."""
    dot = r"\." if r"\." in match.text else "."
    written = match.text.split(dot)
    candidates = []
    # Layers repeat, so one name of each shape is enough to search.
    for name in {re.sub(r"\.\d+\.", ".", name): name for name in match.pairing.tree.names("all")}.values():
        real = name.split(".")
        for cut in range(1, len(written)):
            before, after = written[cut - 1].lstrip("^*"), written[cut].rstrip("$*")
            if before in real and after in real[real.index(before) + 2 :]:
                between = real[real.index(before) + 1 : real.index(after, real.index(before) + 2)]
                candidates.append([*written[:cut], *between, *written[cut:]])
    candidates = sorted((each for each in candidates if _numbers(each) == _numbers(written)), key=len)
    levels = [index for index, word in enumerate(written) if word.isidentifier()]
    shorter = [written[:index] + written[index + 1 :] for index in levels] if len(levels) > 1 else []
    # The level to take out is the one that leaves the narrowest pattern.
    candidates += sorted(shorter, key=lambda each: len(_matches(match, dot.join(each))))
    taken = {sibling.text for sibling in match.pairing.siblings}
    for text in dict.fromkeys(dot.join(each) for each in candidates):
        if text not in taken and _matches(match, text):
            return Explanation(_did_you_mean(match, [text]), [text])
    return None


def _numbers(segments: list[str]) -> list[str]:
    return [each for each in segments if each.isdigit()]


def _role(match: Match) -> Explanation | None:
    for role in roles_of(match.text):
        rows = tensors_in_role(match.pairing.tree, role, match.text) or []
        leaf = "." + leaf_of(match.text) if match.text.endswith((".weight", ".bias")) else ""
        owners = list(dict.fromkeys(_spelling(parent_of(row.name)) + leaf for row in rows))
        generic = [role + leaf] if set(_matches(match, role + leaf)) == {row.name for row in rows} else []
        fixed = sorted(
            (text for text in [*generic, *owners] if _matches(match, text)),
            key=lambda text: -len(_matches(match, text)),
        )
        if fixed:
            needed = fixed[:1] if len(_matches(match, fixed[0])) >= len(rows) else fixed[:3]
            return Explanation(
                f"this model spells its {role.replace('-', ' ')} layers {listed([quoted(text) for text in needed])}",
                needed,
            )
    return None


def _part(match: Match) -> Explanation | None:
    part = part_named(match.text)
    modules = modules_of_part(match.pairing.tree, part) if part else []
    taken = {sibling.text for sibling in match.pairing.siblings}
    if not part or not modules or leaf_of(modules[0]) in (*words_in(match.text), *taken):
        return None
    renamed = leaf_of(modules[0]).join(match.text.rsplit(words_in(match.text)[-1], 1))
    fixed = [text for text in (renamed, modules[0]) if _matches(match, text)][:1]
    return Explanation(f"this model calls its {part.replace('-', ' ')} {quoted(modules[0])}", fixed)


def _spelling(module: str) -> str:
    return ".".join(module.split(".")[-2:]) if leaf_of(module).isdigit() else leaf_of(module)
