"""Sources and scans, read at most once per check and kept between checks."""

from freezelint.files.source import (
    PYTHON_SUFFIXES,
    FaultError,
    Source,
    UnreadableError,
    has_suffix,
    read_bytes,
    read_source,
)
from freezelint.files.store import Store, digest
from freezelint.locations import Location
from freezelint.records.sites import FileScan
from freezelint.scan import check_syntax, scan_source
from freezelint.scan.parallel import in_parallel
from freezelint.scan.triggers import has_comment_trigger, has_site_trigger

_MANY_FILES = 32


class Scans:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._scans: dict[str, FileScan] = {}
        self._sources: dict[str, Source] = {}
        self.unreadable: dict[str, UnreadableError] = {}

    def source(self, path: str) -> Source:
        if path not in self._sources:
            try:
                self._sources[path] = read_source(path)
            except UnreadableError:
                self._sources[path] = Source(path, "")
        return self._sources[path]

    def text(self, location: Location) -> str:
        return self.source(location.path).segment(location.span)

    def is_ready(self, path: str) -> bool:
        """Whether `of` would answer without parsing."""
        return self._load(path, parse=False) is not None

    def of(self, path: str) -> FileScan:
        return self._load(path, parse=True) or FileScan()

    def load_all(self, paths: list[str]) -> None:
        """Shares a large amount of scanning among the cores."""
        if len(paths) >= _MANY_FILES:
            for scans in in_parallel(self._share, paths):
                self._scans.update(scans)

    def _share(self, paths: list[str]) -> dict[str, FileScan]:
        """A file that cannot be read is left for the caller, who reports it."""
        return {path: scan for path in paths if (scan := self.of(path)) and path not in self.unreadable}

    def require_readable(self, path: str) -> None:
        """A file that the user names is parsed even without a trigger, so that a broken one does not pass."""
        if has_suffix(path, PYTHON_SUFFIXES) and not self.of(path).sites and path not in self.unreadable:
            try:
                check_syntax(read_source(path))
            except Exception as error:
                self._refuse(path, error)

    def _refuse(self, path: str, error: Exception) -> None:
        """A fault of the scanner's own costs only this file."""
        self.unreadable[path] = error if isinstance(error, UnreadableError) else FaultError(error)

    def _load(self, path: str, parse: bool) -> FileScan | None:
        if path not in self._scans:
            try:
                data = read_bytes(path)
                secret = digest(data)
                scan = self._store.load("scans", path, secret) if _may_hold_anything(path, data) else FileScan()
                if scan is None:
                    if not parse:
                        return None
                    scan = scan_source(read_source(path, data))
                    self._store.save("scans", path, scan, secret)
                self._scans[path] = scan
            except Exception as error:
                self._refuse(path, error)
                self._scans[path] = FileScan()
        return self._scans[path]


def _may_hold_anything(path: str, data: bytes) -> bool:
    is_opaque = (has_suffix(path, ".ipynb") and not _holds_no_notebook(data)) or b"\0" in data[:4]
    return is_opaque or has_site_trigger(data) or has_comment_trigger(data)


def _holds_no_notebook(data: bytes) -> bool:
    """Jupyter opens an empty file as a new notebook, and Git LFS leaves a pointer in place of one."""
    return not data.strip() or data.startswith(b"version https://git-lfs.")
