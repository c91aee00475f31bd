"""The large parts of a model, such as its vision tower, under the names that architectures give them."""

import re

from freezelint.files.catalogue import part_spellings
from freezelint.names.words import words_in
from freezelint.records.tree import Tree, leaf_of


def part_named(pattern: str) -> str | None:
    """The part that the pattern's last word is a known spelling of."""
    words = words_in(pattern)
    return next(
        (part for part, known in part_spellings().items() if words[-1:] and words[-1] in known["spellings"]), None
    )


def modules_of_part(tree: Tree, part: str) -> list[str]:
    """Shallowest first."""
    spellings = part_spellings()[part]["spellings"]
    names = (row.name for row in tree.modules if leaf_of(row.name) in spellings and not re.search(r"\.\d", row.name))
    return sorted(names, key=lambda name: name.count("."))


def lacks_part(tree: Tree, part: str) -> bool:
    """A project's own model may call it anything, unless it has a usual name for another tower."""
    is_conventional = any(modules_of_part(tree, tower) for tower in ("vision-tower", "audio-tower"))
    if not tree.built_from and not is_conventional:
        return False
    marks = re.compile("|".join(part_spellings()[part]["marks"]), re.IGNORECASE)
    return not any(marks.search(f"{row.name} {row.cls}") for row in tree.modules)


def is_vague(part: str) -> bool:
    return bool(part_spellings()[part].get("is_vague"))
