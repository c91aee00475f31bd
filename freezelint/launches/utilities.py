"""What the small commands that scripts use to compute a value would print."""

import os
import re

from freezelint.launches.expansion import MAX_BRACE_WORDS
from freezelint.launches.text import UNKNOWN, Text, computed, is_known, joined, plain

SILENT = frozenset("mkdir touch rm cp mv ln chmod sleep wait trap ulimit umask shopt conda module".split())
_NEWLINE = computed("\n")


def printed_by(words: list[Text], given: Text | None, cwd: str, root: str) -> Text | None:
    """None if it cannot be known. `given` is the standard input."""
    name, *arguments = map(plain, words)
    if name in SILENT:
        return ()
    if name == "echo":
        flags = arguments[0] if arguments and re.fullmatch(r"-[neE]+", arguments[0]) else ""
        return joined(words[1 + bool(flags) :]) + (() if "n" in flags else _NEWLINE)
    if name == "printf" and arguments:
        return _formatted(words[1], words[2:])
    if name in ("cat", "tee") and given is not None:
        return given if name == "tee" or not arguments else None
    if not all(map(is_known, [*words, given or ()])):
        return None
    if given is not None:
        return _filtered([name, *arguments], given)
    line = _line_from([name, *(argument for argument in arguments if argument != "--")], cwd, root)
    return None if line is None else computed(line) + _NEWLINE


def _line_from(words: list[str], cwd: str, root: str) -> str | None:
    match words:
        case ["pwd", *_]:
            return cwd
        case ["git", *_, "rev-parse", "--show-toplevel"]:
            return root
        case ["dirname", path]:
            return os.path.dirname(path.rstrip("/")) or "."
        case ["basename", path, *suffix]:
            return os.path.basename(path.rstrip("/")).removesuffix("".join(suffix))
        case ["realpath", path] | ["realpath" | "readlink", "-f" | "-e" | "-m" | "-s", path]:
            return os.path.normpath(os.path.join(cwd, path))
        case ["seq", *numbers] if 0 < len(numbers) < 4 and all(re.fullmatch(r"-?\d{1,9}", each) for each in numbers):
            first, step, last = map(int, [*numbers[:-1], "1", "1"][:2] + numbers[-1:])
            return "\n".join(map(str, range(first, last + (1 if step > 0 else -1), step or 1)[:MAX_BRACE_WORDS]))
    return None


def _filtered(words: list[str], given: Text) -> Text | None:
    """The ways in which scripts count their GPUs and turn one kind of list into another."""
    content = plain(given)
    match [word.replace("\\n", "\n") for word in words]:
        case ["wc", "-l"]:
            return computed(str(content.count("\n")))
        case ["wc", "-w"]:
            return computed(str(len(content.split())))
        case ["awk", "-F,", "{print NF}"] | ["awk", "-F", ",", "{print NF}"] if content.strip():
            return computed(str(content.count(",") + 1))
        case ["tr", old, new] if len(old) == len(new) == 1:
            return joined((computed(new) if letter.text == old else (letter,) for letter in given), ())
    return None


def _formatted(template: Text, values: list[Text]) -> Text | None:
    content = plain(template)
    if UNKNOWN in content or content.startswith("-") or re.search(r"%[^sd]|\\[^n]", content):
        return None
    result: Text = ()
    while True:
        for found in re.finditer(r"(?s)(%[sd])|(\\n)|.", content):
            if found[1]:
                result, values = result + joined(values[:1]), values[1:]
            else:
                result += _NEWLINE if found[2] else template[found.start() : found.end()]
        if not values or "%" not in content:
            return result
