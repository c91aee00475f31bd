"""Finds the sites in a file. libcst is imported only when a file needs it."""

from freezelint.files.source import CONFIG_SUFFIXES, Source, has_suffix
from freezelint.records.sites import FileScan
from freezelint.scan.triggers import Triggers, has_comment_trigger


def scan_source(source: Source, triggers: Triggers, whole: bool = False) -> FileScan:
    """Raises UnreadableError. `whole` skips the pre-filters; it exists to test them."""
    data = source.text.encode(errors="replace")
    scan = FileScan()
    is_python = not has_suffix(source.path, CONFIG_SUFFIXES) and not source.is_launch_file
    if is_python and (whole or triggers.are_in(data)):
        from freezelint.scan.scanner import find_sites

        scan = find_sites(source, triggers, whole)
    if whole or has_comment_trigger(data):
        from freezelint.scan.comments import read_comments

        scan.ignores, scan.hints = read_comments(source)
    return scan


def libcst_parses(text: str) -> bool:
    from freezelint.scan.scanner import parses

    return parses(text)
