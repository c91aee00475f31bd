"""What lasts from one check to the next. Nothing of a project lives outside it, so a process can hold several."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from freezelint.engine.workers.rehearser import Workers
from freezelint.errors import UsageError
from freezelint.names.suggest import suggestion
from freezelint.project.settings import Settings, load_settings
from freezelint.records.job import Job
from freezelint.scan.cached import Scans


@dataclass
class Request:
    """The command line. None leaves a setting as the project has it."""

    paths: list[str] = field(default_factory=lambda: ["."])
    arguments: list[str] | None = None
    python: str | None = None
    build: bool = True
    cache: bool = True
    offline: bool | None = None
    strict: bool | None = None
    timeout: float | None = None
    select: list[str] | None = None
    ignore: list[str] | None = None
    folder: str | None = None
    """An editor's folder. Like the working folder of a command, it is the root of a project that marks none."""


class Workspace:
    """Ask it with `Check(workspace).run()`, from one thread at a time."""

    def __init__(
        self,
        request: Request,
        workers: Workers | None = None,
        progress: Callable[[list[Job]], None] = lambda jobs: None,
    ) -> None:
        self.request, self.workers, self.progress = request, workers or Workers(), progress
        self.unsaved: dict[str, bytes] = {}
        """Contents, by real path, that count in place of the files'."""
        self.reload()

    def reload(self) -> None:
        """Reads the settings again. Raises UsageError."""
        self.paths = [_existing(path) for path in self.request.paths]
        self.settings = _settings(self.request, self.paths)
        self.catalogue = self.settings.catalogue()

    def scans(self) -> Scans:
        """The files as they are now, and the cache."""
        return Scans(self.catalogue, self.request.cache, self.unsaved)

    def with_unsaved(self, contents: dict[str, bytes]) -> "Workspace":
        """It shares the workers."""
        other = copy.copy(self)
        other.unsaved = {**self.unsaved, **contents}
        return other

    def close(self) -> None:
        """Stops the workers. The next check starts new ones."""
        self.workers.close()


def _existing(path: str) -> str:
    if not os.path.exists(path):
        folder = os.path.dirname(path)
        beside = (
            [os.path.join(folder, name) for name in os.listdir(folder or ".")] if os.path.isdir(folder or ".") else []
        )
        raise UsageError(f"no such file or folder: {path}{suggestion(path, beside)}")
    return os.path.realpath(path)


def _settings(request: Request, paths: list[str]) -> Settings:
    settings = load_settings(
        os.path.commonpath([path if os.path.isdir(path) else os.path.dirname(path) for path in paths]), request.folder
    )
    for name in ("offline", "strict", "timeout"):
        if getattr(request, name) is not None:
            setattr(settings, name, getattr(request, name))
    if request.select is not None:
        settings.select, settings.ignore = request.select, []
    settings.ignore += request.ignore or []
    return settings
