"""The shell's own commands that change its variables and its folder."""

import os
import re
from collections.abc import Callable

from freezelint.files.shell_tokens import Literal, Part, Token, WordList
from freezelint.launches.arithmetic import calculated
from freezelint.launches.expansion import Chunk, Expander, split
from freezelint.launches.text import UNKNOWN, Text, computed, input_in, is_known, plain, stripped, unknown

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[([^=]*)\])?(\+?)=", re.ASCII)
DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")


def assign(token: Token, expander: Expander) -> None:
    state = expander.state
    found = ASSIGNMENT.match(expander.script.tokens.source, token.start, token.end)
    assert found
    name, appends = found[1], bool(found[3])
    if isinstance(token.parts[-1], WordList):
        _assign_array(name, token.parts[-1].words, appends, expander)
        return
    key = "0" if found[2] is None else expander.key(name, _between(token.parts, *found.span(2)), [])
    value = expander.value(_between(token.parts, found.end(), token.end))
    if input_in(value) != name:  # `ARGS="$ARGS --more"` starts from nothing.
        value = tuple(character for character in value if character.input != name)
    if key is not None:
        state.assign(name, state.variables.get(name, {}).get(key, ()) + value if appends else value, key)


def _assign_array(name: str, words: list[Token], appends: bool, expander: Expander) -> None:
    items = {**expander.state.variables.get(name, {})} if appends else {}
    for word in words:
        if keyed := re.compile(r"\[([^=]*)\]=").match(expander.script.tokens.source, word.start, word.end):
            key = plain(expander.value(_between(word.parts, *keyed.span(1))))
            items[key] = expander.value(_between(word.parts, keyed.end(), word.end))
            continue
        first = max((int(key) + 1 for key in items if key.isdecimal()), default=0)
        items.update((str(number), value) for number, value in enumerate(expander.fields(word.parts), first))
    expander.reading.budget.spend(len(items))
    expander.state.variables[name] = items


def _between(parts: list[Part], start: int, end: int) -> list[Part]:
    """The parts of a word that lie in a stretch of the script, which begins and ends outside quotes."""
    kept: list[Part] = []
    at = 0
    for part in parts:
        if isinstance(part, Literal) and not part.is_quoted:
            if part.end > start and part.start < end:
                kept.append(Literal(max(part.start, start), min(part.end, end), False))
            at = part.end
        elif start <= at < end:
            kept.append(part)
    return kept


def declare(command: str, tokens: list[Token], expander: Expander) -> None:
    state, flags = expander.state, ""
    for token in tokens:
        written = ASSIGNMENT.match(expander.script.written(token))
        for text in [computed(written[1])] if written else expander.fields(token.parts):
            name, sign, _ = plain(text).partition("=")
            if name.startswith("-"):
                flags += name
                continue
            if command in ("local", "declare", "typeset") and "g" not in flags:
                state.shadowed.setdefault(name, state.variables.get(name))
            state.associative |= {name} if "A" in flags else set()
            state.exported |= {name} if command == "export" or "x" in flags else set()
            if written:
                assign(token, expander)
            elif sign:
                state.assign(name, text[len(name) + 1 :])
            elif command == "local" or "a" in flags.lower():
                state.variables[name] = {}


def _cd(words: list[Text], expander: Expander) -> None:
    state, project = expander.state, expander.reading.project
    written = next((word for word in map(plain, words) if word == "-" or not word.startswith("-")), "~")
    folder = os.path.normpath(os.path.join(state.cwd, written))
    if written == "-":
        folder = plain(state.variables.get("OLDPWD", {}).get("0", ())) or state.cwd
    elif UNKNOWN in written or written.startswith("~") or (os.path.isabs(written) and not project.holds(folder)):
        # It leads to the author's own checkout, or to a folder in that.
        parts = written.strip("/").split("/")
        folders = (os.path.join(project.root, *parts[start:]) for start in range(1, len(parts)))
        inner = filter(project.has_code_in, folders)
        is_checkout = parts[-1].lower() == os.path.basename(project.root).lower()
        folder = expander.reading.start if is_checkout else next(inner, expander.reading.start)
    elif folder == os.path.join(project.root, os.path.basename(project.root)) and not project.has_code_in(folder):
        folder = project.root  # As after `git clone`.
    state.assign("OLDPWD", computed(state.cwd))
    state.cwd = folder


def _pushd(words: list[Text], expander: Expander) -> None:
    expander.state.folder_stack += (expander.state.cwd,)
    _cd(words, expander)


def _popd(_: list[Text], expander: Expander) -> None:
    state = expander.state
    if state.folder_stack:
        state.cwd, state.folder_stack = state.folder_stack[-1], state.folder_stack[:-1]


def _set(words: list[Text], expander: Expander) -> None:
    state, flags = expander.state, list(map(plain, words))
    if flags[:1] == ["--"] or (flags and not flags[0].startswith(("-", "+"))):
        state.arguments = words[flags[0] == "--" :]
        return
    for previous, flag in zip(["", *flags], flags, strict=False):
        if flag == "allexport" or re.fullmatch(r"[-+]\w*a\w*", flag):
            state.exports_all = (previous if flag == "allexport" else flag).startswith("-")


def _shift(words: list[Text], expander: Expander) -> None:
    state = expander.state
    count = calculated(plain(words[0]), state, expander.reading) if words else 1
    if state.arguments is None:
        state.shifted += count or 0
    else:
        state.arguments = state.arguments[count or 0 :]


def _unset(words: list[Text], expander: Expander) -> None:
    for name in map(plain, words):
        expander.state.variables[name] = {}


def _let(words: list[Text], expander: Expander) -> None:
    for word in words:
        calculated(plain(word), expander.state, expander.reading)


def read(words: list[Text], given: Text | None, expander: Expander) -> None:
    """Also for `mapfile`, whose input is not followed."""
    state, names, options = expander.state, [], {}
    remaining = list(map(plain, words))
    while remaining:
        word = remaining.pop(0)
        if re.fullmatch(r"-\w*[adnNpu]", word) and remaining:
            options[word[-1]] = remaining.pop(0)
        elif not word.startswith("-"):
            names.append(word)
    if given is None or not is_known(given[:1]):
        for name in [*names, options.get("a", "REPLY")]:
            state.variables[name] = {"0": unknown(f"${name}")}
        return
    line = given if options.get("d") == "" else given[: (plain(given) + "\n").index("\n")]
    separators = plain(state.items("IFS", expander.reading).get("0", ()))
    fields = list(split([Chunk(line, "result")], separators))
    if "a" in options:
        state.variables[options["a"]] = {str(number): field for number, field in enumerate(fields)}
    for number, name in enumerate(names):
        line = stripped(line, "".join(filter(str.isspace, separators)))
        is_cut = number < len(names) - 1
        end = next((at for at, letter in enumerate(line) if is_cut and letter.text in separators), len(line))
        state.assign(name, line[:end])
        line = line[end + 1 :]


def getopts(words: list[Text], expander: Expander) -> bool:
    """Takes the next option, if it stands in a word of its own."""
    state = expander.state
    index = calculated("OPTIND", state, expander.reading) or 1
    state.assign("OPTIND", computed(str(index)))
    remaining = (state.arguments or [])[index - 1 :]
    if len(words) < 2 or not remaining or not re.fullmatch(r"-\w", plain(remaining[0])):
        return False
    has_value = remaining[0][1].text + ":" in plain(words[0])
    state.assign(plain(words[1]), remaining[0][1:])
    state.assign("OPTARG", remaining[1] if has_value and remaining[1:] else ())
    state.assign("OPTIND", computed(str(index + 1 + has_value)))
    return True


BUILTINS: dict[str, Callable[[list[Text], Expander], None]] = {
    "cd": _cd,
    "pushd": _pushd,
    "popd": _popd,
    "set": _set,
    "shift": _shift,
    "unset": _unset,
    "let": _let,
    ":": lambda *_: None,
    "true": lambda *_: None,
}
