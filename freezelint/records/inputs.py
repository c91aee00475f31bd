"""How a script takes its arguments and configs, as one rehearsal showed it. Further jobs are found from this."""

from dataclasses import dataclass, field

from freezelint.records.codec import stored


@stored
@dataclass
class ConfigOption:
    """An option or argument that names a config file."""

    words: list[str]
    """The least command line that gives it, with `{}` for the value."""
    folder: str
    """What the value is relative to."""
    path: str = ""
    """The file that this run read by it."""
    added_suffix: str = ""
    """What the script appends to the value, as with `--config base`."""
    position: int | None = None
    """Of the job's argument that holds the value."""
    suffixes: list[str] = field(default_factory=list)
    """The kinds of file that it may take."""
    is_needed: bool = False
    """It is required, or is the parser's own."""
    is_strict: bool = False
    """The parser refuses a key that is none of its options."""


@stored
@dataclass
class HydraApp:
    folder: str
    choices: dict[str, str | None]
    """The option that each group of the defaults list has."""


@stored
@dataclass
class Inputs:
    config_options: list[ConfigOption] = field(default_factory=list)
    hydra: HydraApp | None = None
    files: list[str] = field(default_factory=list)
    """The configs that were read."""
    options: list[str] = field(default_factory=list)
    """The name of each option of the command line."""
    lacking: list[str] = field(default_factory=list)
    """The required options that were not given."""
    supplied: list[str] = field(default_factory=list)
    """The options for a model, a config or data that were given, and that have no default."""
    chooses_model: bool = False
    """An argument names another model than the default."""
    model_options: list[str] = field(default_factory=list)
    """The options that name a model and that no argument gave."""
    missed_keys: list[str] = field(default_factory=list)
    """The keys and attributes that the script looked up in vain."""
