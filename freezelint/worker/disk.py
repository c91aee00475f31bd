"""The file system as a rehearsal sees it: writes land in scratch, where later reads find them, and reads are noted."""

import builtins
import genericpath
import io
import os
import pathlib
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from typing import Any

from freezelint import catalogue
from freezelint.job import EVERY_VARIABLE, MODEL_LIBRARIES, Reads
from freezelint.probes.imports import is_project_file

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/usr/lib", "/usr/share/", "/lib/", "/lib64/")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".txt", ".cfg", ".ini", ".gin", ".jsonc", ".json5")
_open, _stat, _mkdir, _replace = io.open, os.stat, os.mkdir, os.replace
_GO_BETWEENS = ("os", "collections.abc", "_collections_abc", "copy")
_BOOKKEEPER = "freezelint.worker.imports"  # It compares the environment with its own copy, which is no dependence.
_OWN_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep  # The cache's seal covers it.
_CATALOGUE = catalogue.FOLDER + os.sep  # In a clone it lies beside the package.


class Disk:
    def __init__(self, scratch: str) -> None:
        self._scratch = os.path.realpath(scratch) + os.sep
        installed = (*site.getsitepackages(), site.getusersitepackages())
        self._installed = tuple(folder + os.sep for folder in installed)
        standard = sysconfig.get_path("stdlib") + os.sep
        self._unwatched = (self._scratch, _OWN_PACKAGE, *_SYSTEM, standard, *self._installed)
        self._root = ""
        self._overlay = ""
        self._written: set[str] = set()
        self._search: list[str] = []
        self._reads: dict[str, dict[str, None]] = {kind: {} for kind in Reads.__dataclass_fields__}
        self.config_files: dict[str, None] = {}
        self.known_files: set[str] = set()
        """The names of files whose content an adapter knows. One that is missing is there, and empty."""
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
            if absolute.endswith(_CONFIG_SUFFIXES) and self.is_rehearsing and not absolute.startswith(_CATALOGUE):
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
        if os.path.basename(absolute) in self.known_files and not _exists(absolute):
            _open(empty := self.shadow(absolute), "wb").close()
            return empty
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
            if "r" in mode and os.fsdecode(current) != shadow and not self.may_write(file):
                shutil.copyfile(current, shadow)
            return _open(shadow, mode, *args, **kwargs)

        def stat(path: Any, *args: Any, **kwargs: Any) -> os.stat_result:
            self._note_presence(path)
            return _stat(self.resolve(path), *args, **kwargs)

        def make_folder(path: Any, *args: Any, **kwargs: Any) -> None:
            if self.may_write(path):
                _mkdir(path, *args, **kwargs)
            elif not _exists(path):
                os.makedirs(self.shadow(path), exist_ok=True)

        builtins.open = io.open = open_file
        os.stat, os.mkdir = stat, make_folder
        os.lstat, os.access = self._noting_presence(os.lstat), self._noting_presence(os.access)
        # On Windows these are native, and would not go through `os.stat`.
        vars(os.path).update({name: getattr(genericpath, name) for name in ("exists", "isfile", "isdir")})
        os.supports_dir_fd.add(stat)
        os.supports_follow_symlinks.add(stat)
        for owner, names in ((os, "remove unlink rmdir chmod utime"), (shutil, "rmtree copymode copystat")):
            for name in names.split():
                setattr(owner, name, self._only_in_scratch(getattr(owner, name), 1))
        for owner, names in ((os, "symlink link"), (shutil, "copytree")):
            for name in names.split():
                setattr(owner, name, self._only_in_scratch(getattr(owner, name), 2))
        for owner, name in ((os, "rename"), (os, "replace"), (shutil, "move")):
            setattr(owner, name, self._moving_saves(getattr(owner, name)))
        if accessor := getattr(pathlib, "_normal_accessor", None):
            # In Python 3.10, pathlib holds on to the functions that it found on import.
            accessor.open = open_file
            for name in "stat mkdir unlink rmdir chmod rename replace symlink link".split():
                setattr(accessor, name, getattr(os, name))

    def _note_presence(self, path: Any) -> None:
        if absolute := self._watched(path):
            self._reads["presence"][absolute] = None

    def _noting_presence(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def noting(path: Any, *args: Any, **kwargs: Any) -> Any:
            self._note_presence(path)
            return function(path, *args, **kwargs)

        return noting

    def _moving_saves(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A careful save writes one name and renames it, and a later load asks for the other."""
        in_scratch = self._only_in_scratch(function, 2)

        def move(src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
            if not all(isinstance(path, str | bytes | os.PathLike) for path in (src, dst)):
                return None
            saved = self.resolve(src)
            if self.may_write(dst) or not self.may_write(saved) or not os.path.isfile(saved) or os.path.isdir(dst):
                return in_scratch(src, dst, *args, **kwargs)
            _replace(saved, self.shadow(dst))
            self._written.discard(os.path.abspath(os.fsdecode(src)))
            return dst

        return move

    def _only_in_scratch(self, function: Callable[..., Any], paths: int) -> Callable[..., Any]:
        def inert(*args: Any, **kwargs: Any) -> Any:
            allowed = kwargs.get("dir_fd") is not None or (
                len(args) >= paths and all(map(self.may_write, args[:paths]))
            )
            return function(*args, **kwargs) if allowed else None

        return inert

    def _watch_environment(self) -> None:
        environment: Any = type(os.environ)
        read, walk, names = environment.__getitem__, environment.__iter__, self._reads["environment"]

        def get(mapping: Any, key: Any) -> Any:
            # Libraries copy the whole environment on import, which says nothing about what they depend on.
            caller = sys._getframe(1)
            is_copy = caller.f_code.co_name in ("__iter__", "copy") or caller.f_globals.get("__name__") == _BOOKKEEPER
            if isinstance(key, str | bytes) and not is_copy:
                names[os.fsdecode(key)] = None
            return read(mapping, key)

        def iterate(mapping: Any) -> Any:
            frame: Any = sys._getframe(1)
            while frame and _only_passes_on(frame.f_globals.get("__name__") or ""):
                frame = frame.f_back
            if frame and self.is_project_code(frame.f_code.co_filename):
                names[EVERY_VARIABLE] = None
            return walk(mapping)

        environment.__getitem__, environment.__iter__ = get, iterate


def _only_passes_on(module: str) -> bool:
    return module in _GO_BETWEENS or (module.startswith("freezelint.") and module != _BOOKKEEPER)


def _exists(path: Any) -> bool:
    try:
        _stat(path)
    except (OSError, ValueError):
        return False
    return True
