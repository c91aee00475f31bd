"""The project's launch lines, and the job that each of them starts."""

import ast
import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product

from freezelint.credentials import note_arguments
from freezelint.files.source import CONFIG_SUFFIXES, UnreadableError, has_suffix
from freezelint.files.store import digest
from freezelint.files.syntax_tree import nodes_of
from freezelint.launches import Project, launches_in, list_launch_files
from freezelint.project.graph import Graph
from freezelint.project.settings import Settings
from freezelint.records import codec
from freezelint.records.job import Job
from freezelint.records.launch import Launch, Piece, Word
from freezelint.scan.cached import Scans

_FOR_THE_MACHINE = re.compile(
    r"(?!PYTHONPATH$)(PYTHON|FREEZELINT|CUDA|NCCL|GLOO|TORCH|PYTORCH|OMP|MKL|OPENBLAS|LD_|DYLD_|SLURM|OMPI|PMI|MASTER_"
    r"|HF_|HUGGING|TRANSFORMERS_|TOKENIZERS_|ACCELERATE_|FSDP_|DS_|TRITON|WANDB_|XDG_|CONDA|PL_).*"
    r"|(\w+_)?(RANK|WORLD_SIZE)(?<!LORA_RANK)|PATH|HOME|TMP|TEMP|TMPDIR|(?i:\w+_proxy)"
)
"""These variables set up a cluster or a library. A rehearsal is one process on this machine."""
_GIVEN = (*CONFIG_SUFFIXES, ".py")
_SWEEP_SEPARATOR = re.compile(r""",(?![^\[{(]*[\]})])""")


class LaunchLines:
    def __init__(self, settings: Settings, graph: Callable[[], Graph], scans: Scans, named: list[str]) -> None:
        """`named` are launch files that count even if git or the settings leave them out."""
        self._settings, self._graph, self._scans, self._named = settings, graph, scans, named
        self.inputs: set[str] = set()
        """The files that the launch lines were read from."""
        self.read_in_part: list[str] = []
        self._globs: set[str] = set()

    @cached_property
    def all(self) -> list[Launch]:
        files = sorted({*list_launch_files(self._settings.root, self._settings), *self._named})
        launches = [self._with_script(launch) for launch in self._stored(files)] if files else []
        for launch in launches:
            note_arguments([word.text for word in launch.arguments])
            note_arguments([f"{name}={word.text}" for name, word in launch.environment.items()])
        return launches

    @cached_property
    def by_script(self) -> dict[str, list[Launch]]:
        found: dict[str, list[Launch]] = {}
        for launch in self.all:
            if launch.script and not launch.framework:
                found.setdefault(launch.script, []).extend(self._each_of_sweep(_without_unknown_options(launch)))
        return found

    @cached_property
    def files_given(self) -> set[str]:
        """Every path that a launch line may name."""
        return set().union(*map(files_given_by, self.all))

    def _stored(self, files: list[str]) -> list[Launch]:
        """Launch scripts hold tokens, so the entry is encrypted under the contents that it was made from."""
        store, key = self._scans.store, self._settings.root
        seal = digest(codec.dumps([files, self._graph().files]))
        read = store.load("launch-inputs", key, secret=seal)
        entry = read and store.load("launches", key, secret=seal + self._contents(read))
        if not entry:
            project = Project(self._settings.root, set(self._graph().files), self._read, self._glob)
            entry = [[launch for path in files for launch in launches_in(path, project)], sorted(project.read_in_part)]
            read = sorted(self.inputs | self._globs)
            store.save("launch-inputs", key, read, secret=seal)
            store.save("launches", key, entry, secret=seal + self._contents(read))
        launches, self.read_in_part = entry
        return launches

    def _read(self, path: str) -> bytes | None:
        self.inputs.add(path)
        with suppress(UnreadableError):
            return self._scans.reader.data(path)
        return None

    def _glob(self, pattern: str) -> list[str]:
        self._globs.add(pattern)
        return sorted(glob.glob(pattern))

    def _contents(self, paths: list[str]) -> str:
        """Of a glob, the names that it gives."""
        contents = (repr(self._glob(path)).encode() if re.search("[*?]", path) else self._read(path) for path in paths)
        return " ".join("-" if data is None else digest(data) for data in contents)

    def _with_script(self, launch: Launch) -> Launch:
        """The code of `python -c` belongs to the first of the project's files that it imports."""
        if launch.code is None:
            return launch
        modules = []
        for node in nodes_of(launch.code.text):
            if isinstance(node, ast.Import | ast.ImportFrom):
                outer = getattr(node, "module", None)
                modules += [name for each in node.names for name in (f"{outer}.{each.name}", outer or each.name)]
        importer = os.path.join(launch.cwd, "-c")
        files = (path for module in modules for path in self._graph().resolve(module, importer))
        return replace(launch, script=next(files, ""))

    def _each_of_sweep(self, launch: Launch) -> Iterator[Launch]:
        """Hydra's `--multirun a=1,2` starts one job for each value."""
        words = [word for word in launch.arguments if word.text not in ("-m", "--multirun")]
        imports = (module for module, *_ in self._graph().outline(launch.script).imports)
        if len(words) == len(launch.arguments) or not any(module.partition(".")[0] == "hydra" for module in imports):
            yield launch
            return
        for chosen in product(*map(_values_of_sweep, words)):
            yield replace(launch, arguments=list(chosen))


def files_given_by(launch: Launch) -> set[str]:
    values = (word.text.rpartition("=")[2] for word in (*launch.arguments, *launch.launcher_arguments))
    return {os.path.normpath(os.path.join(launch.cwd, value)) for value in values if has_suffix(value, _GIVEN)}


def _values_of_sweep(word: Word) -> list[Word]:
    key, has_value, values = word.text.partition("=")
    if not has_value or not word.is_known or values[:1] in "'\"":
        return [word]
    found, start = [], len(key) + 1
    for value in _SWEEP_SEPARATOR.split(values):
        pieces = [
            Piece(f"{key}=", word.place_of(0, len(key) + 1)),
            Piece(value, word.place_of(start, start + len(value))),
        ]
        found.append(Word(pieces, word.written_at))
        start += len(value) + 1
    return found


def _without_unknown_options(launch: Launch) -> Launch:
    """`$EXTRA` stands for any number of further options, unless it is the first word or the value of a flag."""
    kept: list[Word] = []
    for word in launch.arguments:
        is_value = not kept or (kept[-1].text.startswith("-") and "=" not in kept[-1].text)
        if is_value or not word.pieces or any(piece.is_known for piece in word.pieces):
            kept.append(word)
    return replace(launch, arguments=kept)


def _uses_ddp(launch: Launch) -> bool | None:
    if launch.launcher == "python" and "WORLD_SIZE" not in launch.environment:
        return False
    if launch.processes is None or launch.is_sharded:
        return None
    # A single process under torchrun gets DDP on a GPU, and not on a CPU.
    return launch.processes > 1 or (False if launch.launcher == "accelerate" else None)


def launched_job(defaults: Job, launch: Launch) -> Job:
    variables = {name: word for name, word in launch.environment.items() if not _FOR_THE_MACHINE.fullmatch(name)}
    words = [*launch.arguments, *variables.values(), *filter(None, [launch.code])]
    return replace(
        defaults,
        cwd=launch.cwd if os.path.isdir(launch.cwd) else defaults.cwd,
        arguments=[word.text for word in launch.arguments],
        environment={name: word.text for name, word in variables.items()},
        unknown=sorted({piece.text for word in words for piece in word.pieces if piece.text and not piece.is_known}),
        processes=launch.processes,
        uses_ddp=_uses_ddp(launch),
        code=launch.code.text if launch.code else "",
        function=launch.function,
        is_launched=True,
    )
