"""The file system as a rehearsal sees it: writes land in scratch, where later reads find them, and reads are noted."""

import builtins
import io
import os
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from typing import Any

from freezelint.job import EVERY_VARIABLE, MODEL_LIBRARIES, Reads
from freezelint.probes.imports import is_project_file

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share", "/lib", "/run/")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".txt", ".cfg", ".ini", ".gin", ".jsonc", ".json5")
_open, _stat, _mkdir = io.open, os.stat, os.mkdir


class Disk:
    def __init__(self, scratch: str) -> None:
        self._scratch = os.path.realpath(scratch) + os.sep
        installed = (*site.getsitepackages(), site.getusersitepackages())
        self._installed = tuple(folder + os.sep for folder in installed)
        self._unwatched = (self._scratch, *_SYSTEM, sysconfig.get_path("stdlib") + os.sep, *self._installed)
        self._root = ""
        self._overlay = ""
        self._written: set[str] = set()
        self._search: list[str] = []
        self._reads: dict[str, dict[str, None]] = {kind: {} for kind in Reads.__dataclass_fields__}
        self.config_files: dict[str, None] = {}
        self.is_rehearsing = False
        self._watch_environment()

    def begin(self, root: str, folder: str, search: list[str]) -> None:
        """`search` lists the folders in which a missing relative path is tried, since scripts assume different ones."""
        self._root, self._search = root, search
        self._overlay = os.path.join(folder, "overlay")
        self.preloaded_variables = set(self._reads["environment"])
        tempfile.tempdir = folder
        self._redirect()
        self.is_rehearsing = True

    def is_project_code(self, path: str) -> bool:
        return bool(self._root) and is_project_file(path, self._root)

    def may_write(self, path: Any) -> bool:
        if isinstance(path, int) or path in (os.devnull, ":memory:"):
            return True
        return (os.path.realpath(os.fsdecode(path)) + os.sep).startswith(self._scratch)

    def note_read(self, path: Any) -> None:
        if (absolute := self._watched(path)) and not absolute.endswith(".pyc"):
            self._reads["contents"][absolute] = None
            if absolute.endswith(_CONFIG_SUFFIXES) and self.is_rehearsing:
                self.config_files[absolute] = None

    def note_listing(self, path: Any, for_import: bool) -> None:
        if absolute := self._watched(path or "."):
            self._reads["import_folders" if for_import else "listings"][absolute] = None

    def reads(self) -> Reads:
        folders = [
            os.path.abspath(folder) for folder in sys.path if not os.path.abspath(folder).startswith(self._scratch)
        ]
        self._reads["import_folders"].update(dict.fromkeys(folders))
        for name, module in list(sys.modules.items()):
            path = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(path, str) and not self.is_project_code(path):
                builds_models = name.partition(".")[0] in MODEL_LIBRARIES[1:]
                if (
                    builds_models
                    or not path.startswith(self._unwatched)
                    or ("." not in name and path.startswith(self._installed))
                ):
                    self._reads["libraries"][path] = None
        return Reads(**{kind: list(found) for kind, found in self._reads.items()})

    def shadow(self, path: Any) -> str:
        """Where a write to `path` goes."""
        absolute = os.path.abspath(os.fsdecode(path))
        if self.may_write(absolute):
            return absolute
        shadow = self._shadow_of(absolute)
        os.makedirs(os.path.dirname(shadow), exist_ok=True)
        self._written.add(absolute)
        return shadow

    def resolve(self, path: Any) -> Any:
        """Where a read of `path` goes."""
        if isinstance(path, int) or (absolute := self._watched(path)) is None:
            return path
        if absolute in self._written and not (_exists(absolute) and os.path.isdir(self._shadow_of(absolute))):
            return self._shadow_of(absolute)
        if not os.path.isabs(path) and not _exists(absolute):
            for folder in self._search:
                self._reads["presence"][other := os.path.join(folder, os.fsdecode(path))] = None
                if _exists(other):
                    return other
        return path

    def _shadow_of(self, absolute: str) -> str:
        return os.path.join(self._overlay, absolute.replace(":", "").lstrip(os.sep))

    def _watched(self, path: Any) -> str | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        absolute = os.path.abspath(os.fsdecode(path))
        is_own = (
            bool(self._root)
            and absolute.startswith(self._root)
            and not absolute.startswith((self._scratch, *self._installed))
        )
        return absolute if is_own or not (absolute + os.sep).startswith(self._unwatched) else None

    def _redirect(self) -> None:
        def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            if isinstance(file, int) or not any(letter in mode for letter in "wax+"):
                return _open(self.resolve(file), mode, *args, **kwargs)
            current, shadow = self.resolve(file), self.shadow(file)
            if "r" in mode and current != shadow:
                shutil.copyfile(current, shadow)
            return _open(shadow, mode, *args, **kwargs)

        def stat(path: Any, *args: Any, **kwargs: Any) -> os.stat_result:
            if absolute := self._watched(path):
                self._reads["presence"][absolute] = None
            return _stat(self.resolve(path), *args, **kwargs)

        def make_folder(path: Any, *args: Any, **kwargs: Any) -> None:
            if self.may_write(path):
                _mkdir(path, *args, **kwargs)
            elif not _exists(path):
                os.makedirs(self.shadow(path), exist_ok=True)

        builtins.open = io.open = open_file
        os.stat, os.mkdir = stat, make_folder
        os.supports_dir_fd.add(stat)
        os.supports_follow_symlinks.add(stat)
        for owner, names in ((os, "remove unlink rmdir chmod utime"), (shutil, "rmtree copymode copystat")):
            for name in names.split():
                setattr(owner, name, self._only_in_scratch(getattr(owner, name), 1))
        for owner, names in ((os, "rename replace symlink link"), (shutil, "move copytree")):
            for name in names.split():
                setattr(owner, name, self._only_in_scratch(getattr(owner, name), 2))

    def _only_in_scratch(self, function: Callable[..., Any], paths: int) -> Callable[..., Any]:
        def inert(*args: Any, **kwargs: Any) -> Any:
            allowed = kwargs.get("dir_fd") is not None or (
                len(args) >= paths and all(map(self.may_write, args[:paths]))
            )
            return function(*args, **kwargs) if allowed else None

        return inert

    def _watch_environment(self) -> None:
        environment: Any = type(os.environ)
        read, names = environment.__getitem__, self._reads["environment"]

        def get(mapping: Any, key: Any) -> Any:
            caller = sys._getframe(1)
            if caller.f_code.co_name not in ("__iter__", "copy"):
                names[os.fsdecode(key)] = None
            elif caller.f_back and self.is_project_code(caller.f_back.f_code.co_filename):
                names[EVERY_VARIABLE] = None
            return read(mapping, key)

        environment.__getitem__ = get


def _exists(path: Any) -> bool:
    try:
        _stat(path)
    except (OSError, ValueError):
        return False
    return True
