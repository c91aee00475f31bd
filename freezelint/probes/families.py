"""Which module holds which, among all those of a job."""

from collections.abc import Iterable, Iterator
from typing import Any

from freezelint.probes.snapshot import children_of, describe, innermost, is_model


class Family:
    def __init__(self, modules: Iterable[Any]) -> None:
        self.modules = [module for module in modules if "_modules" in vars(module)]
        self._parents: dict[int, tuple[Any, str]] = {}
        self._owners: dict[int, Any] = {}
        for module in self.modules:
            for name, child in children_of(module).items():
                if is_model(child):
                    self._parents.setdefault(id(child), (module, name))
            for parameter in vars(module)["_parameters"].values():
                self._owners.setdefault(id(parameter), module)

    def owner_of(self, tensor: Any) -> Any:
        """The module that has it as a parameter, or None."""
        return self._owners.get(id(tensor))

    def lineage(self, module: Any) -> Iterator[Any]:
        """The module itself, then its parent, and so on."""
        seen = set()
        while module is not None and id(module) not in seen:
            seen.add(id(module))
            yield module
            module = self._parents.get(id(module), (None, ""))[0]

    def root_of(self, module: Any) -> Any:
        return list(self.lineage(module))[-1]

    def name_of(self, module: Any) -> str:
        """As in `Distiller.teacher`, without the wrappers around the model."""
        lineage = list(self.lineage(module))
        core = innermost(lineage[-1])
        if not any(each is core for each in lineage):
            return describe(core)
        path = [self._parents[id(each)][1] for each in lineage[: list(map(id, lineage)).index(id(core))]]
        return ".".join([describe(core), *reversed(path)])
