"""What the linter asks of a worker, and what comes back beside the trace."""

from dataclasses import dataclass, field
from typing import Any

from freezelint.records.codec import stored
from freezelint.records.trace import Trace
from freezelint.records.variant import Variant

RESULT_FILE = "result.json"
LOG_FILE = "output.log"
EVERY_VARIABLE = "*"
MODEL_LIBRARIES = (
    *("torch", "torchvision", "timm", "transformers", "peft", "diffusers", "accelerate"),
    *("lightning", "pytorch_lightning", "trl"),
)
PRELOADED_LIBRARIES = (*MODEL_LIBRARIES, "bitsandbytes", "hydra", "omegaconf", "scipy", "torchaudio", "torchmetrics")
"""Those that a worker may load for all its jobs. They are slow to import, and torch itself needs none of the others."""
TARGET_KEYS = ("_target_", "_component_")
"""The keys by which a table of a config names what it builds."""
UNKNOWN_VALUE = "\0"
"""Starts the text of a config's value that only a run can give."""


def is_full_confinement(layers: list[str]) -> bool:
    """Whether these layers of the system keep native code from both files and services."""
    return "seccomp" in layers and ("Landlock" in layers or "read-only mounts" in layers)


@stored
@dataclass
class Recipe:
    """The model that a config file names: on the hub, or as a table with a `_target_`."""

    hub: str = ""
    classes: list[str] = field(default_factory=list)
    """The first of these transformers classes that fits the config builds it."""
    trusts_remote_code: bool = False
    target: dict[str, Any] | None = None


@stored
@dataclass
class Construction:
    """A table of a config file, and the class or function that it fills."""

    BUILT = UNKNOWN_VALUE + "an object"

    callee: str
    fields: dict[str, Any]
    is_whole: bool
    """No other file adds to it."""
    is_target: bool = False
    is_mixed: bool = False
    """It holds keys from another file, which may be meant for another callee."""
    upgrade: str = ""
    """A function that migrates the table first."""


@stored
@dataclass
class Job:
    script: str
    root: str
    cwd: str
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    """The variables that its launch line sets."""
    unknown: list[str] = field(default_factory=list)
    """The expressions in the arguments and variables that only a shell could work out, such as `$(date)`."""
    processes: int | None = None
    """None if no launcher says."""
    uses_ddp: bool | None = None
    """Whether accelerate would wrap a model in DDP, or leave it as it is. None if the launcher does not settle that."""
    code: str = ""
    """What `python -c` runs. `script` is then the project's file that it imports."""
    function: str = ""
    """For a console script, the function of `script` that it calls."""
    is_launched: bool = False
    """A launch script gives its arguments. One that the script refuses is reported there, and the rest go on."""
    variant: Variant = field(default_factory=Variant)
    alone: list[str] = field(default_factory=list)
    """Instead of running the file as a script, import it and build this class or call this function."""
    hint: str = ""
    """A hub id or `module:factory`, for the sites (`path site`) in `hinted` whose model is unknown."""
    hinted: list[str] = field(default_factory=list)
    edited: dict[str, str] = field(default_factory=dict)
    """Contents, as Latin-1 text, that take the place of these files: unsaved text, or a fix that is tried."""
    installable: dict[str, str] = field(default_factory=dict)
    """Packages in subfolders of the project, with their folders. They serve where none is installed."""
    memory_limit: int = 4096
    """In megabytes, on top of the loaded libraries."""
    recipe: Recipe | None = None
    constructions: list[Construction] = field(default_factory=list)
    parsers: list[str] = field(default_factory=list)
    """Instead of running the file, list the options of these parsers of a training framework."""


@stored
@dataclass
class Reads:
    """Everything outside the job that a rehearsal depended on."""

    contents: list[str] = field(default_factory=list)
    presence: list[str] = field(default_factory=list)
    sizes: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    access_times: list[str] = field(default_factory=list)
    listings: list[str] = field(default_factory=list)
    import_folders: list[str] = field(default_factory=list)
    module_names: list[str] = field(default_factory=list)
    """What was looked for in those folders, in lower case. Other modules there make no difference."""
    libraries: list[str] = field(default_factory=list)
    environment: list[str] = field(default_factory=list)


@stored
@dataclass
class Result:
    trace: Trace
    reads: Reads = field(default_factory=Reads)
    complete: bool = True
    """False when time, memory or a crash ended the run, so that another try may differ."""
    needs_fresh_worker: bool = False
    fault: str | None = None
    """A traceback from inside freezelint."""
    imported: list[str] = field(default_factory=list)
    """The modules of the `PRELOADED_LIBRARIES` that it had to load itself."""
