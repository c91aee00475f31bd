"""What takes patterns, as `rules/libraries` and a project's own settings describe it."""

from dataclasses import dataclass, field

from freezelint.records.codec import stored


@stored
@dataclass(frozen=True)
class Argument:
    """An argument, attribute or key that holds patterns. docs/libraries.md explains each field."""

    name: str
    dialect: str
    names: str
    """The view of the model that the patterns are matched against."""
    noun: str = "pattern"
    position: int | None = None
    string_dialect: str | None = None
    lone_regex: bool = False
    """Whether in a list or not, a lone entry is a regex unless it is a plain name."""
    split: str = ""
    special: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    usual: list[str] = field(default_factory=list)
    nested: bool = False
    lists_only: bool = False
    option: str = ""
    """A keyword of the same call that the dialect needs, such as `prefix`."""
    freezes: bool = False
    lenient: str = ""
    raises: bool = False
    """The library raises an error if nothing matches."""
    on_one_miss: str = ""
    on_all_miss: str = ""
    keys: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    multimodal_dialect: str | None = None
    idle_unless: list[str] = field(default_factory=list)
    idle_if: list[str] = field(default_factory=list)
    unverified_if: list[str] = field(default_factory=list)
    adapted_if: str = ""
    linear_covered_if: str = ""
    drops_frozen_parts: bool = False


@stored
@dataclass(frozen=True)
class Consumer:
    """A function, keyword, attribute or kind of config file that takes patterns."""

    key: str
    section: str
    arguments: list[Argument]
    callees: list[str] = field(default_factory=list)
    model: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)
    """The keyword and position of an object whose fields hold the patterns."""
    meets: str = "now"
    """When the patterns meet their model: now, later, as an adapter, through one of its names or a registry."""
    method: str = ""
    """The method by which a model gives the call's result."""
    requires: str | None = None
    only_with: str = ""
    stock: str | None = None
    code: str = "FZ101"
    files: list[str] = field(default_factory=list)
    when: list[str] = field(default_factory=list)
    hub: list[str] = field(default_factory=list)
    target: str = ""
    classes: list[str] = field(default_factory=list)
    class_if: dict[str, str] = field(default_factory=dict)
    class_keys: list[str] = field(default_factory=list)
    unverified_if: list[str] = field(default_factory=list)
    harmless: list[str] = field(default_factory=list)
    schema: str = ""
    only_slips: bool = False
    under: str = ""
    upgrade: str = ""
    commands: dict[str, list[str]] = field(default_factory=dict)
    launcher_parsers: list[str] = field(default_factory=list)
    other_keys: list[str] = field(default_factory=list)
    takes_any_key_if: list[str] = field(default_factory=list)
    trains_if: str = ""
    fused: dict[str, str] = field(default_factory=dict)

    def argument(self, name: str) -> Argument:
        return next(argument for argument in self.arguments if argument.name == name)
