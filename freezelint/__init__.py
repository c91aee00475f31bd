"""freezelint proves that the names which choose what trains match the real model."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "DeadPatternError",
    "Finding",
    "FreezeError",
    "FreezeWarning",
    "Guard",
    "__version__",
    "add_tag",
    "freeze",
    "freeze_modules",
    "get_by_path",
    "param_groups",
    "select",
    "set_by_path",
    "unfreeze",
]

if TYPE_CHECKING:
    from freezelint.runtime.freezing import freeze, freeze_modules, unfreeze
    from freezelint.runtime.groups import param_groups
    from freezelint.runtime.guard import Finding, FreezeError, FreezeWarning, Guard
    from freezelint.runtime.naming import add_tag, get_by_path, select, set_by_path
    from freezelint.runtime.patterns import DeadPatternError
else:
    # The command line must start without torch, so each name is imported when it is first used.
    _HOMES = {
        "freezing": ("freeze", "freeze_modules", "unfreeze"),
        "groups": ("param_groups",),
        "guard": ("Finding", "FreezeError", "FreezeWarning", "Guard"),
        "naming": ("add_tag", "get_by_path", "select", "set_by_path"),
        "patterns": ("DeadPatternError",),
    }

    def __getattr__(name):
        from importlib import import_module

        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"freezelint.runtime.{home}"), name)
                return value
        raise AttributeError(f"module 'freezelint' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
