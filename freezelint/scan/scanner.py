"""Parses a file with libcst and runs the finders over it."""

import sys
import warnings

import libcst as cst

from freezelint.files.catalogue import Catalogue
from freezelint.files.source import Source, UnreadableError
from freezelint.files.syntax_tree import collector_paused, parse
from freezelint.records.sites import FileScan, Site
from freezelint.scan.bounds import require_within_bounds
from freezelint.scan.calls import find_calls
from freezelint.scan.excerpt import excerpt
from freezelint.scan.flaws import find_flaws
from freezelint.scan.flow import NameFlow
from freezelint.scan.name_tests import find_name_tests
from freezelint.scan.paths import find_paths
from freezelint.scan.syntax import Syntax
from freezelint.scan.triggers import Triggers

_RECURSION_LIMIT = 5000  # libcst takes several frames for each level of a long `a + b + ...`.


@collector_paused()
def find_sites(source: Source, triggers: Triggers, whole: bool = False) -> FileScan:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _find(_parse(source, triggers, whole), triggers.catalogue)
    except (RecursionError, MemoryError) as error:
        raise UnreadableError("nested too deeply to read") from error
    finally:
        sys.setrecursionlimit(limit)


def parses(text: str) -> bool:
    try:
        require_within_bounds(text)
        cst.parse_module(text)
    except (UnreadableError, cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        return False
    return True


def _parse(source: Source, triggers: Triggers, whole: bool) -> Syntax:
    try:
        parsed = parse(source.text)
    except SyntaxError as error:
        refusal = UnreadableError(f"syntax error: {error.msg}", error.lineno or 1, error.offset or 1)
        if "too many" in error.msg:
            raise refusal from error
        require_within_bounds(source.text)
        try:
            # libcst knows syntax that is newer than this interpreter.
            return Syntax(source, cst.parse_module(source.text), None, None)
        except (cst.ParserSyntaxError, cst.CSTValidationError):
            raise refusal from error
    text, numbers = (source.text, None) if whole else excerpt(source, parsed, triggers)
    require_within_bounds(text, numbers)
    try:
        return Syntax(source, cst.parse_module(text), numbers, parsed)
    except cst.ParserSyntaxError as error:
        raise UnreadableError(f"libcst cannot parse it: {error.message.splitlines()[0]}", error.raw_line) from error
    except cst.CSTValidationError as error:
        raise UnreadableError(f"libcst cannot parse it: {error}") from error


def _find(syntax: Syntax, catalogue: Catalogue) -> FileScan:
    flow = NameFlow(syntax)
    tests, sources = find_name_tests(syntax, flow)
    sites: list[Site] = [*tests, *find_paths(syntax), *find_calls(syntax, flow, catalogue)]
    return FileScan(sorted(sites, key=lambda site: site.span), sources, flaws=find_flaws(syntax, tests))
