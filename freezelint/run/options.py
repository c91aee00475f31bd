"""The command line of `freezelint run`. Everything after the script belongs to the script."""

import argparse
import os
import sys
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from importlib.util import find_spec

from freezelint.errors import UsageError
from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.names.suggest import suggestion
from freezelint.run.local_rank import split_rank

_EXAMPLES = """examples:
  freezelint run train.py --epochs 3
  freezelint run --on-violation warn --report freeze.json -m project.train
  torchrun --nproc-per-node 8 -m freezelint run train.py
  accelerate launch -m freezelint run train.py
  deepspeed --module freezelint run train.py"""
_TAKE_A_VALUE = ("--on-violation", "--report", "--allow")
_MOST_CONFIG_BYTES = 1 << 18


@dataclass
class RunOptions:
    target: str
    """The script or module, as it was given."""
    is_module: bool
    arguments: list[str]
    script: str
    """The real path of the file that runs as `__main__`."""
    cwd: str
    raises: bool = True
    report: str | None = None
    allow: list[str] = field(default_factory=list)
    from_launcher: list[str] = field(default_factory=list)
    """What a launcher has put in front for the script, such as `--local_rank=0`."""

    def own_words(self) -> list[str]:
        """What starts another process of the same job."""
        words = ["--on-violation", "raise" if self.raises else "warn"]
        words += [f"--report={self.report}"] if self.report else []
        return words + [f"--allow={pattern}" for pattern in self.allow]


def is_small_config(path: str) -> bool:
    """A data set may be JSON too, and is not searched for patterns."""
    return has_suffix(path, CONFIG_SUFFIXES) and os.path.isfile(path) and os.path.getsize(path) < _MOST_CONFIG_BYTES


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="freezelint run",
        usage="%(prog)s [--on-violation raise|warn] [--report FILE] [--allow PATTERN] (SCRIPT | -m MODULE) [ARGS...]",
        description="Runs the real job, with its patterns checked and its frozen weights guarded.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--on-violation", choices=("raise", "warn"), default="raise", help="stop at an error (default), or only say so"
    )
    parser.add_argument("--report", metavar="FILE", help="write the findings as JSON")
    parser.add_argument(
        "--allow", metavar="PATTERN", action="append", default=[], help="names that may change though frozen"
    )
    return parser


def parse(words: list[str]) -> RunOptions:
    from_launcher, words = split_rank(words)
    end = 0
    while end < len(words) and words[end].startswith("-") and words[end] != "--" and not words[end].startswith("-m"):
        end += 2 if words[end] in _TAKE_A_VALUE else 1
    parser = _parser()
    own, rest = parser.parse_args(words[:end]), words[end:]
    is_module = bool(rest) and rest[0].startswith("-m")
    if rest and (is_module or rest[0] == "--"):
        rest = [*filter(None, [rest[0][2:]]), *rest[1:]]
    if not rest:
        parser.error("give a script, or -m and a module")
    cwd = os.path.realpath(os.getcwd())
    script = _module_file(rest[0], cwd) if is_module else _script_file(rest[0])
    report = None if own.report is None else _report_path(own.report, script)
    raises = own.on_violation == "raise"
    return RunOptions(rest[0], is_module, rest[1:], script, cwd, raises, report, own.allow, from_launcher)


def _script_file(path: str) -> str:
    if not os.path.exists(path):
        folder = os.path.dirname(path)
        beside = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        advice = suggestion(path, [os.path.join(folder, name) for name in beside])
        if os.path.basename(path).startswith(("python", "torchrun", "accelerate", "deepspeed")) and not advice:
            advice = "; give the script itself, and put a launcher first: torchrun -m freezelint run train.py"
        raise UsageError(f"no such file: {path}{advice}")
    if has_suffix(path, ".ipynb"):
        raise UsageError("a notebook cannot be run as a script; inside one, use freezelint.Guard")
    file = os.path.join(path, "__main__.py") if os.path.isdir(path) else path
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        raise UsageError(f"{file} is not a file that can be read")
    return os.path.realpath(file)


def _module_file(name: str, cwd: str) -> str:
    """Found without importing the packages above it, which the script's own start will do."""
    top, *below = name.split(".")
    spec = (PathFinder.find_spec(top, [cwd, *sys.path]) or find_spec(top)) if top and top != "__main__" else None
    for part in (*below, "__main__"):
        if spec and spec.submodule_search_locations is not None:
            spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
        elif part != "__main__":
            spec = None
    if spec is None or spec.origin is None:
        raise UsageError(f"no module named {name} can be run")
    return os.path.realpath(spec.origin)


def _report_path(path: str, script: str) -> str:
    """Checked now, and not after hours of training."""
    absolute = os.path.abspath(path)
    if os.path.realpath(absolute) == script or has_suffix(absolute, ".py"):
        raise UsageError(f"--report would overwrite a script: {path}")
    try:
        os.makedirs(os.path.dirname(absolute), exist_ok=True)
    except OSError as error:
        raise UsageError(f"the report cannot be written to {path}: {error.strerror}") from error
    writable = absolute if os.path.exists(absolute) else os.path.dirname(absolute)
    if os.path.isdir(absolute) or not os.access(writable, os.W_OK):
        raise UsageError(f"the report cannot be written to {path}")
    return absolute
