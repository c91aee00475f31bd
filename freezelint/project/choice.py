"""Which rules the settings switch on for a file."""

from freezelint.project.files import matches_glob
from freezelint.project.settings import Settings


def is_ignored(settings: Settings, code: str, path: str) -> bool:
    by_file = [
        entry
        for glob, codes in settings.per_file_ignores.items()
        if matches_glob(path, [glob], settings.root)
        for entry in codes
    ]
    # As in ruff, the more specific of `select` and `ignore` wins.
    return (
        _specificity(code, settings.ignore) >= max(1, _specificity(code, settings.select))
        or _specificity(code, by_file) > 0
    )


def is_enabled(settings: Settings, code: str, path: str) -> bool:
    return _specificity(code, settings.select or ["FZ"]) > 0 and not is_ignored(settings, code, path)


def _specificity(code: str, prefixes: list[str]) -> int:
    return max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=0)
