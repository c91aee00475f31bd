"""Reads the patterns and indexes of a site from the source, where no run gives them."""

import ast
from collections.abc import Iterator
from typing import Any

from freezelint.locations import Location
from freezelint.probes.origins import rings
from freezelint.probes.program import File
from freezelint.probes.witness import Witness
from freezelint.records.sites import NameTest, Site
from freezelint.records.trace import Pattern

_MOST_HOPS = 4


def literals_of(file: File, site: Site) -> list[Pattern]:
    """The patterns that are strings in the source, and not expressions."""
    segments = ((found, file.source.segment(found.span)) for found in site.written)
    return [
        Pattern(found.text, Location(file.source.path, found.span))
        for found, segment in segments
        if segment[-1:] in "\"'" and segment != found.text
    ]


def dialect_of(site: NameTest) -> str:
    return "equals" if site.dialect in ("member", "case") else site.dialect


def literals_feeding(witness: Witness, path: str, site: NameTest) -> list[Pattern]:
    """The strings that are bound to the test's variable, or else to the nearest that flows into it. It is a guess."""
    own = witness.origins.of(path)
    for names in rings(own.names_in(site.pool or site.pattern), lambda name: own.feeds.get(name, ()), _MOST_HOPS):
        for paths in ([path], list(witness.program.files)):
            if patterns := [each for other in paths for each in _bound_to(witness, other, names, site)]:
                return patterns
    return []


def _bound_to(witness: Witness, path: str, names: set[str], site: NameTest) -> Iterator[Pattern]:
    file, wants_list = witness.program.files[path], bool(site.pool) or site.dialect == "member"
    for node in witness.origins.of(path).bound_to(names) if any(name in file.source.text for name in names) else ():
        holder = file.parent[node]
        is_listed = isinstance(holder, ast.List | ast.Tuple | ast.Set)
        if is_listed if wants_list else isinstance(holder, ast.Assign | ast.arguments | ast.keyword):
            yield Pattern(str(node.value), Location(path, file.span(node)))


def assumed_key(node: ast.expr) -> Any:
    """An index that only a run can tell is taken as one that exists."""
    if isinstance(node, ast.Slice):
        return slice(*(part and _literal(part, None) for part in (node.lower, node.upper)))
    return _literal(node, 0)


def _literal(node: ast.expr, otherwise: Any) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        return otherwise
