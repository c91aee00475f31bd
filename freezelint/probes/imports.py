"""Import hooks: one instruments the project's files, one patches a library once something else imports it."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = defaultdict(list)
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_OWN_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_linked: set[str] = set()
"""Files elsewhere that were imported through a symbolic link in the project."""


def after_import(name: str, patch: Callable[[Any], None]) -> None:
    if name in sys.modules:
        patch(sys.modules[name])
        return
    _waiting[name].append(patch)
    if not any(isinstance(finder, _PatchingFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PatchingFinder())


def _find_with_others(finder: object, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    others = sys.meta_path[sys.meta_path.index(finder) + 1 :]  # type: ignore[arg-type]
    specs = (other.find_spec(name, path) for other in others if hasattr(other, "find_spec"))
    return next(filter(None, specs), None)


class _PatchingFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = _find_with_others(self, name, path) if name in _waiting else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return spec
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            for patch in _waiting.pop(name, ()):
                patch(module)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def is_project_file(path: str, root: str) -> bool:
    return path in _linked or (path.startswith(root.rstrip(os.sep) + os.sep) and not _is_installed(path, root))


def _is_installed(path: str, root: str) -> bool:
    is_in_packages = any(folder in path.removeprefix(root) for folder in _INSTALLED)
    return is_in_packages or path.startswith((_OWN_PACKAGE, os.path.dirname(os.__file__) + os.sep))


def instrument_imports(root: str, compile_file: Callable[[str], CodeType | None]) -> None:
    """`compile_file` returns the code for one of the project's files, or None to leave it as it is."""
    original = SourceFileLoader.get_code

    # Patching the loader covers `spec_from_file_location` and editable installs, which a finder would miss.
    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        path = os.path.realpath(written := os.path.abspath(self.get_filename(fullname)))
        if path != written and is_project_file(written, root) and not _is_installed(path, root):
            _linked.add(path)
        return (compile_file(path) if is_project_file(path, root) else None) or original(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def would_import_from(name: str) -> str | None:
    """The file that `import name` would load if nothing were loaded yet."""
    spec = PathFinder.find_spec(name)
    return spec.origin if spec else None
