"""The file system as a rehearsal sees it: writes land in scratch, where later reads find them, and reads are noted."""

import builtins
import errno
import genericpath
import glob
import io
import os
import pathlib
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from importlib.machinery import FileFinder
from typing import Any

from freezelint.files import catalogue
from freezelint.files.catalogue import PACKAGE_FOLDER
from freezelint.files.source import has_suffix
from freezelint.probes.imports import is_project_file
from freezelint.records.job import EVERY_VARIABLE, MODEL_LIBRARIES, Reads
from freezelint.worker.preload import file_of, modules_since_mark
from freezelint.worker.sandbox.overlay import Overlay
from freezelint.worker.sandbox.status import FolderEntries, FolderEntry, WatchedStatus

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/usr/lib", "/usr/share/", "/lib/", "/lib64/")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".txt", ".cfg", ".ini", ".gin", ".jsonc", ".json5")
_open, _stat, _lstat, _fstat, _mkdir = io.open, os.stat, os.lstat, os.fstat, os.mkdir
_listdir, _scandir = os.listdir, os.scandir
_WRAPPING_MODULES = ("os", "collections.abc", "_collections_abc", "copy")
_IMPORTS_MODULE = "freezelint.worker.tolerance.imports"
"""It compares the environment with its own copy, which is no dependence."""
_OWN_PACKAGE = PACKAGE_FOLDER + os.sep  # The cache's seal covers it.
_CATALOGUE = catalogue.FOLDER + os.sep  # In a clone it lies beside the package.


class Disk:
    def __init__(self, scratch: str) -> None:
        self._scratch = os.path.realpath(scratch) + os.sep
        installed = (*site.getsitepackages(), site.getusersitepackages())
        self._installed = tuple(folder + os.sep for folder in installed)
        standard = sysconfig.get_path("stdlib") + os.sep
        self._unwatched = (self._scratch, _OWN_PACKAGE, *_SYSTEM, standard, *self._installed)
        self._root = ""
        self._overlay = Overlay(self._scratch)
        self._lists_changes = True
        self._search: list[str] = []
        self._reads: dict[str, dict[str, None]] = {kind: {} for kind in Reads.__dataclass_fields__}
        self.config_files: dict[str, None] = {}
        self._unsaved: dict[str, str] = {}
        """The file that each copy in scratch stands for."""
        self.known_files: set[str] = set()
        """The names of files whose content an adapter knows. One that is missing is there, and empty."""
        self.is_rehearsing = self.is_read_only = False
        self._watch_environment()
        self._watch_imports()

    def begin(self, root: str, folder: str, search: list[str]) -> None:
        """`search` lists the folders in which a missing relative path is tried, since scripts assume different ones."""
        self._root, self._search = root, search
        self._overlay = Overlay(os.path.join(folder, "overlay"))
        self.preloaded_variables = set(self._reads["environment"])
        tempfile.tempdir = folder
        self._redirect()
        self.is_rehearsing = True

    def show_real_files(self) -> None:
        """After the script, the search for further runs needs the project as those runs will find it."""
        self._overlay.undo_removals()
        self._lists_changes = False

    def is_project_code(self, path: str) -> bool:
        return bool(self._root) and is_project_file(path, self._root)

    def is_loading_library(self) -> bool:
        """Whether the import of a library has led here, with none of the project's code in between."""
        frame: Any = sys._getframe(1)
        while frame and not self.is_project_code(frame.f_code.co_filename):
            if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
                return True
            frame = frame.f_back
        return False

    def may_write(self, path: Any) -> bool:
        if isinstance(path, int) or path in (os.devnull, ":memory:"):
            return True
        return not self.is_read_only and (os.path.realpath(os.fsdecode(path)) + os.sep).startswith(self._scratch)

    def put_unsaved(self, path: str, data: bytes) -> None:
        """The script finds this text in the file, and reading it counts as reading the file."""
        with _open(copy := self.shadow(path), "wb") as file:
            file.write(data)
        self._unsaved[copy] = path

    def note_read(self, path: Any) -> None:
        path = self._unsaved.get(path, path) if type(path) is str else path
        if (absolute := self._watched(path)) and not absolute.endswith(".pyc"):
            self._reads["contents"][absolute] = None
            if has_suffix(absolute, _CONFIG_SUFFIXES) and self.is_rehearsing and not absolute.startswith(_CATALOGUE):
                self.config_files[absolute] = None

    def note_listing(self, path: Any, for_import: bool) -> None:
        if absolute := self._watched(path or "."):
            self._reads["import_folders" if for_import else "listings"][absolute] = None

    def reads(self) -> Reads:
        folders = [folder for folder in map(os.path.abspath, sys.path) if not folder.startswith(self._scratch)]
        self._reads["import_folders"].update(dict.fromkeys(folders))
        self.note_libraries(modules_since_mark())
        return self.noted()

    def note_libraries(self, modules: dict[str, Any]) -> None:
        for name, module in list(modules.items()):
            if (path := file_of(module)) and not self.is_project_code(path):
                builds_models = name.partition(".")[0] in MODEL_LIBRARIES[1:]
                is_installed_package = "." not in name and path.startswith(self._installed)
                if builds_models or is_installed_package or not path.startswith(self._unwatched):
                    self._reads["libraries"][path] = None

    def noted(self) -> Reads:
        return Reads(**{kind: list(found) for kind, found in self._reads.items()})

    def note_reads(self, reads: Reads) -> None:
        """Those of a fork."""
        for kind, found in self._reads.items():
            found.update(dict.fromkeys(getattr(reads, kind)))

    def fork(self) -> int:
        """Which the project's code may not."""
        self.is_rehearsing = False
        try:
            return os.fork()
        finally:
            self.is_rehearsing = True

    def shadow(self, path: Any) -> str:
        """Where a write to `path` goes."""
        absolute = os.path.abspath(os.fsdecode(path))
        if self.may_write(absolute):
            return absolute
        if self.is_read_only:
            raise PermissionError(errno.EROFS, "a fork of a rehearsal writes no file", absolute)
        return self._overlay.writable(absolute)

    def resolve(self, path: Any) -> Any:
        """Where a read of `path` goes."""
        if isinstance(path, int) or (absolute := self._watched(path)) is None:
            return path
        if (located := self._overlay.locate(absolute)) != absolute:
            return located
        if not os.path.isabs(path) and not _exists(absolute):
            for folder in self._search:
                self._reads["presence"][other := os.path.join(folder, os.fsdecode(path))] = None
                if _exists(other):
                    return other
        if os.path.basename(absolute) in self.known_files and not _exists(absolute):
            _open(empty := self.shadow(absolute), "wb").close()
            return empty
        return path

    def _in_overlay(self, path: Any) -> Any:
        """Like `resolve`, but a missing path stays missing."""
        absolute = self._watched(path)
        if absolute is None or (located := self._overlay.locate(absolute)) == absolute:
            return path
        return located

    def _watched(self, path: Any) -> str | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        absolute = os.path.abspath(os.fsdecode(path))
        is_in_root = bool(self._root) and absolute.startswith(self._root)
        is_own = is_in_root and not absolute.startswith((self._scratch, *self._installed))
        return absolute if is_own or not (absolute + os.sep).startswith(self._unwatched) else None

    def _redirect(self) -> None:
        builtins.open = io.open = self._open_file
        os.access, os.readlink = self._looking_in_overlay(os.access), self._looking_in_overlay(os.readlink)
        vars(os).update(stat=self._status, lstat=self._status_of_link, fstat=self._status_of_open_file)
        vars(os).update(mkdir=self._make_folder, listdir=self._names_in, scandir=self._entries_in)
        pathlib.Path.touch = lambda path, *args, **kwargs: self._touch(path)  # type: ignore[method-assign]
        # On Windows these are native, and would not go through `os.stat`.
        vars(os.path).update({name: getattr(genericpath, name) for name in ("exists", "isfile", "isdir")})
        os.supports_dir_fd.add(os.stat)
        os.supports_follow_symlinks.add(os.stat)
        os.supports_fd.update((os.listdir, os.scandir))
        for owner, name in ((os, "chmod"), (os, "utime"), (shutil, "copymode"), (shutil, "copystat")):
            setattr(owner, name, self._only_in_scratch(getattr(owner, name), 1))
        for owner, name in ((os, "symlink"), (os, "link"), (shutil, "copytree")):
            setattr(owner, name, self._only_in_scratch(getattr(owner, name), 2))
        for owner, name in ((os, "remove"), (os, "unlink"), (os, "rmdir"), (shutil, "rmtree")):
            setattr(owner, name, self._removing_in_overlay(getattr(owner, name)))
        for owner, name in ((os, "rename"), (os, "replace"), (shutil, "move")):
            setattr(owner, name, self._renaming_in_overlay(getattr(owner, name)))
        _redirect_pathlib()

    def _open_file(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, int) or not any(letter in mode for letter in "wax+"):
            return _open(self.resolve(file), mode, *args, **kwargs)
        current, shadow = self.resolve(file), self.shadow(file)
        if "r" in mode and os.fsdecode(current) != shadow and not self.may_write(file):
            shutil.copyfile(current, shadow)
        return _open(shadow, mode, *args, **kwargs)

    def _status(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_presence(path)
        found = self.resolve(path)
        return self._watched_status(_stat(found, *args, **kwargs), found)

    def _status_of_link(self, path: Any, *, dir_fd: int | None = None) -> Any:
        if dir_fd is not None:
            return _lstat(path, dir_fd=dir_fd)
        self._note_presence(path)
        found = self._in_overlay(path)
        return self._watched_status(_lstat(found), found)

    def _make_folder(self, path: Any, *args: Any, **kwargs: Any) -> None:
        if self.may_write(path):
            _mkdir(path, *args, **kwargs)
        elif not _exists(self._in_overlay(path)):
            os.makedirs(self.shadow(path), exist_ok=True)

    def _touch(self, path: Any) -> None:
        # pathlib's own creates the file only if setting its times fails, which it never does here.
        if not _exists(self._in_overlay(path)):
            self._open_file(path, "wb").close()

    def _note_presence(self, path: Any) -> None:
        if absolute := self._watched(path):
            self._reads["presence"][absolute] = None

    def _looking_in_overlay(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def look(path: Any, *args: Any, **kwargs: Any) -> Any:
            self._note_presence(path)
            return function(self._in_overlay(path), *args, **kwargs)

        return look

    def _watched_status(self, status: os.stat_result, path: Any) -> Any:
        if (absolute := self._watched(path)) is None:
            return status
        return WatchedStatus(status, lambda kind: self._reads[kind].setdefault(absolute))

    def _status_of_open_file(self, descriptor: int) -> WatchedStatus:
        status = _fstat(descriptor)

        def note(kind: str) -> None:
            if kind == "sizes":
                return  # The content of an open file is noted already, and that covers its size.
            for path in self._reads["contents"]:
                if _exists(path) and os.path.samestat(status, _stat(path)):
                    self._reads[kind][path] = None

        return WatchedStatus(status, note)

    def _changed_folder(self, path: Any) -> str | None:
        """Its absolute path, if the rehearsal may have changed what it holds."""
        absolute = self._watched(path) if path != "" else None
        return absolute if absolute and self._lists_changes and self._overlay.has_changed(absolute) else None

    def _names_in(self, path: Any = None) -> list[Any]:
        path = "." if path is None else path
        if (folder := self._changed_folder(path)) is None:
            return _listdir(path)
        names = self._overlay.names_in(folder)
        return list(map(os.fsencode, names)) if isinstance(os.fspath(path), bytes) else names

    def _entries_in(self, path: Any = None) -> Any:
        path = "." if path is None else path
        if self._watched(path) is None:
            return _scandir(path)
        if self._changed_folder(path):
            return FolderEntries(FolderEntry(path, name) for name in self._names_in(path))
        real = _scandir(path)
        return FolderEntries((FolderEntry(path, entry.name, entry) for entry in real), real.close)

    def _removing_in_overlay(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def remove(path: Any, *args: Any, **kwargs: Any) -> None:
            if kwargs.get("dir_fd") is not None or self.may_write(path):
                function(path, *args, **kwargs)
            elif (absolute := self._watched(path)) and os.path.lexists(path) and os.fspath(path):
                is_folder = os.path.isdir(path) and not os.path.islink(path)
                if is_folder and function.__name__ in ("remove", "unlink"):
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
                if function.__name__ == "rmdir" and os.listdir(path):
                    raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
                self._overlay.remove(absolute)

        return remove

    def _renaming_in_overlay(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A careful save writes one name and renames it, and a later load asks for the other."""
        in_scratch = self._only_in_scratch(function, 2)

        def rename(src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
            if not all(isinstance(path, str | bytes | os.PathLike) and os.fspath(path) for path in (src, dst)):
                return None
            if self.may_write(dst):
                return in_scratch(src, dst, *args, **kwargs)
            source = os.path.abspath(os.fsdecode(src))
            if function.__name__ == "move" and os.path.isdir(dst):
                dst = os.path.join(os.fsdecode(dst), os.path.basename(source))
            target = os.path.abspath(os.fsdecode(dst))
            is_taken = os.path.isdir(target) and bool(os.listdir(target))
            if is_taken or not os.path.lexists(source) or (target + os.sep).startswith(source + os.sep):
                return None
            if self.may_write(source):
                self._overlay.move_in(source, target)
            else:
                self._overlay.rename(source, target)
            return dst

        return rename

    def _only_in_scratch(self, function: Callable[..., Any], paths: int) -> Callable[..., Any]:
        def inert(*args: Any, **kwargs: Any) -> Any:
            is_in_scratch = len(args) >= paths and all(map(self.may_write, args[:paths]))
            return function(*args, **kwargs) if is_in_scratch or kwargs.get("dir_fd") is not None else None

        return inert

    def _watch_imports(self) -> None:
        find, names = FileFinder.find_spec, self._reads["module_names"]

        def find_spec(finder: FileFinder, name: str, *args: Any, **kwargs: Any) -> Any:
            if "." not in name or self._watched(finder.path):
                names[name.rpartition(".")[2].lower()] = None
            return find(finder, name, *args, **kwargs)

        FileFinder.find_spec = find_spec  # type: ignore[method-assign,assignment]

    def _watch_environment(self) -> None:
        environment: Any = type(os.environ)
        read, walk, names = environment.__getitem__, environment.__iter__, self._reads["environment"]
        # The frame and instruction at which a loading library last went through the names, as in `dict(os.environ)`.
        copying: list[Any] = [None, 0]

        def get(mapping: Any, key: Any) -> Any:
            # Libraries copy the whole environment on import, which says nothing about what they depend on.
            caller = sys._getframe(1)
            module = caller.f_globals.get("__name__")
            is_copy = caller.f_code.co_name in ("__iter__", "copy") or module == _IMPORTS_MODULE
            is_copy |= copying == [caller, caller.f_lasti]
            if isinstance(key, str | bytes) and not is_copy:
                names[os.fsdecode(key)] = None
            return read(mapping, key)

        def iterate(mapping: Any) -> Any:
            frame: Any = sys._getframe(1)
            while frame and _only_passes_on(frame.f_globals.get("__name__") or ""):
                frame = frame.f_back
            if frame and self.is_project_code(frame.f_code.co_filename):
                names[EVERY_VARIABLE] = None
            elif frame and self.is_loading_library():
                copying[:] = frame, frame.f_lasti
            return walk(mapping)

        environment.__getitem__, environment.__iter__ = get, iterate


def _redirect_pathlib() -> None:
    if accessor := getattr(pathlib, "_normal_accessor", None):
        # In Python 3.10, pathlib holds on to the functions that it found on import.
        accessor.open = io.open
        for name in "stat listdir scandir mkdir unlink rmdir chmod rename replace symlink link".split():
            setattr(accessor, name, getattr(os, name))
    globber: Any = getattr(glob, "_StringGlobber", None)
    if getattr(globber, "scandir", None) is _scandir:
        # So does its `glob` in Python 3.13.
        globber.scandir, globber.lstat = staticmethod(os.scandir), staticmethod(os.lstat)


def _only_passes_on(module: str) -> bool:
    return module in _WRAPPING_MODULES or (module.startswith("freezelint.") and module != _IMPORTS_MODULE)


def _exists(path: Any) -> bool:
    try:
        _stat(path)
    except (OSError, ValueError):
        return False
    return True
