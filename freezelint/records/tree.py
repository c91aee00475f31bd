"""A model reduced to its names."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat
from typing import NamedTuple

from freezelint.locations import Location
from freezelint.records.codec import stored


class ModuleRow(NamedTuple):
    name: str
    cls: str
    kind: str
    """norm, embedding, linear, conv or empty."""
    identity: int
    """Equal for two names of one module."""


class TensorRow(NamedTuple):
    name: str
    kind: str
    """parameter, buffer, or transient for a buffer that the state dict leaves out."""
    identity: int
    """Equal for two names of one tensor."""
    size: int
    dimensions: int


@stored
@dataclass
class Tree:
    model: str
    modules: list[ModuleRow]
    """In the order of `named_modules(remove_duplicate=False)`."""
    tensors: list[TensorRow]
    built_at: Location | None = None
    built_from: str = ""
    shipped: list[str] = field(default_factory=list)
    """Patterns that the model's own library supplies, such as timm's `no_weight_decay()`."""
    fused: dict[str, str] = field(default_factory=dict)
    """For each module that experts once had, such as `w1`, the parameter that PEFT points it at."""
    is_multimodal: bool = False
    libraries: dict[str, str] = field(default_factory=dict)
    """The versions of the libraries that name its parts, such as transformers."""
    model_type: str = ""
    """As the transformers config of a recipe's model states it."""
    unbuilt: list[str] = field(default_factory=list)
    """Parts that the model is given under these names, and that a rehearsal could not build."""
    ddp_at: str | None = None
    """The module that DDP holds if the job has several processes, when nothing says whether it has."""

    def __post_init__(self) -> None:
        # JSON gives lists. This is `ModuleRow(*row)`, without a call of Python code for each.
        self.modules = list(map(tuple.__new__, repeat(ModuleRow), self.modules))
        self.tensors = list(map(tuple.__new__, repeat(TensorRow), self.tensors))

    def under_ddp(self, name: str) -> str:
        """What it is called in a job of several processes."""
        above = f"{self.ddp_at}." if self.ddp_at else ""
        if self.ddp_at is None or not f"{name}.".startswith(above):
            return name
        return f"{above}module.{name[len(above) :]}".removesuffix(".")

    @cached_property
    def module(self) -> dict[str, ModuleRow]:
        return {row.name: row for row in self.modules}

    @cached_property
    def tensor(self) -> dict[str, TensorRow]:
        return {row.name: row for row in self.tensors}

    @cached_property
    def parameters(self) -> list[TensorRow]:
        """With aliases."""
        return [row for row in self.tensors if row.kind == "parameter"]

    def names(self, view: str) -> list[str]:
        """The names that torch would list. A view that ends in `+` keeps the aliases of shared parts."""
        rows: list[ModuleRow] | list[TensorRow]
        match view.removesuffix("+"):
            case "modules":
                rows = self.modules
            case "children":
                rows = [row for row in self.modules if row.name and "." not in row.name]
            case "parameters":
                rows = self.parameters
            case "buffers":
                rows = [row for row in self.tensors if row.kind != "parameter"]
            case "state":
                return [row.name for row in self.tensors if row.kind != "transient"]
            case "classes":
                return [row.cls for row in self.modules]
            case "linear":
                rows = [row for row in self.modules if row.kind == "linear"]
            case "all":
                return self.names("modules+") + [row.name for row in self.tensors]
            case _:
                raise ValueError(f"unknown view of names: {view}")
        return [row.name for row in rows] if view.endswith("+") else _first_names(rows)

    def first_name(self, alias: str) -> str:
        """The name under which torch lists a shared module or tensor."""
        rows = self.tensors if alias in self.tensor else self.modules
        identity = (self.tensor.get(alias) or self.module[alias]).identity
        return next(row.name for row in rows if row.identity == identity)

    def parameters_under(self, names: list[str]) -> list[TensorRow]:
        """The parameters that have one of these names, or lie in a module that has."""
        wanted = set(names)
        return [row for row in self.parameters if not wanted.isdisjoint(lineage(row.name))]


def _first_names(rows: list[ModuleRow] | list[TensorRow]) -> list[str]:
    first: dict[int, str] = {}
    for row in rows:
        first.setdefault(row.identity, row.name)
    return list(first.values())


def parent_of(name: str) -> str:
    return name.rpartition(".")[0]


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2]


@lru_cache(maxsize=2**14)
def lineage(name: str) -> tuple[str, ...]:
    """The name, its ancestors and the root. The jobs of one project mostly share their names."""
    names = [name]
    while name:
        name = parent_of(name)
        names.append(name)
    return tuple(names)


def suffixes_of(name: str) -> list[str]:
    """`a.b.c`, `b.c` and `c`."""
    words = name.split(".")
    return [".".join(words[start:]) for start in range(len(words))]
