"""Loads and installs every adapter: each other file here, which has an `install(rehearsal)`."""

import importlib
import pkgutil

from freezelint.worker import libraries
from freezelint.worker.rehearsal import Rehearsal

_FOUND = [module.name for module in pkgutil.iter_modules(libraries.__path__) if module.name != "every"]
# The first replacement that fits a call is taken, so torch's come first and the catalogue's broad ones last.
_ADAPTERS = [
    importlib.import_module(f"{libraries.__name__}.{name}")
    for name in sorted(_FOUND, key=lambda name: (name == "listed", name != "torch"))
]


def install(rehearsal: Rehearsal) -> None:
    for adapter in _ADAPTERS:
        adapter.install(rehearsal)
