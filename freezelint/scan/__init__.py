"""Finds the sites in a file. libcst is imported only when a file needs it."""

from freezelint.files.source import CONFIG_SUFFIXES, Source, has_suffix, newer_parsers
from freezelint.files.syntax_tree import syntax_error
from freezelint.records.sites import FileScan
from freezelint.scan.triggers import has_comment_trigger, has_site_trigger


def scan_source(source: Source, whole: bool = False) -> FileScan:
    """Raises UnreadableError. `whole` skips the pre-filters; it exists to test them."""
    data = source.text.encode(errors="replace")
    scan = FileScan()
    if not has_suffix(source.path, CONFIG_SUFFIXES) and (whole or has_site_trigger(data)):
        from freezelint.scan.scanner import find_sites

        scan = find_sites(source, whole)
    if whole or has_comment_trigger(data):
        from freezelint.scan.comments import read_comments

        scan.ignores, scan.hints = read_comments(source)
    return scan


def _libcst_parses(text: str) -> bool:
    from freezelint.scan.scanner import parses

    return parses(text)


newer_parsers.append(_libcst_parses)


def check_syntax(source: Source) -> None:
    """Raises UnreadableError."""
    if syntax_error(source.text):
        scan_source(source, whole=True)
