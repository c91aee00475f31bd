"""Knows the programs that start training, and finds what a command line runs."""

import os
import re
from itertools import pairwise
from typing import NamedTuple

from freezelint.files.source import SHELL_SUFFIXES
from freezelint.launches.project import Project
from freezelint.launches.state import Reading, State
from freezelint.launches.text import UNKNOWN, Argument, computed, plain
from freezelint.locations import Location
from freezelint.records.launch import Launch

SHELLS = ("bash", "sh", "zsh", "dash", "ksh")
SUBMITTERS = ("sbatch", "qsub", "bsub")

_PYTHON = re.compile(r"i?python[\d.]*(\.exe)?")
_WRAPPERS = frozenset(
    """apptainer builtin command conda docker enroot env exec freezelint hatch horovodrun ionice mamba micromamba
    mpiexec mpirun nice nohup nsys numactl pdm pipenv pixi podman poetry rye salloc setsid singularity srun stdbuf sudo
    taskset time timeout torchpack unbuffer uv uvx xvfb-run""".split()
)
"""Each runs the command that follows its own options."""
_WITH_SUBCOMMAND = frozenset(
    "apptainer conda docker freezelint hatch mamba micromamba pdm pipenv pixi podman poetry rye singularity uv".split()
)
_NAMING_OPTIONS = frozenset(
    """-n --name -J --job-name -p --partition --prefix --python --with --extra --group --package --from --environment
    -o --output --error""".split()
)
"""A wrapper's options whose value may look like a program, as in `conda run -n swift`."""
_LAUNCHERS = {
    "torchrun": "--standalone --use_env --run_path --virtual_local_rank",
    "accelerate": """-q --quiet --cpu --multi_gpu --tpu --enable_cpu_affinity --dynamo_use_fullgraph
        --dynamo_use_regional_compilation --use_deepspeed --use_fsdp --use_parallelism_config --use_megatron_lm
        --same_network --tpu_cluster --no_tpu_cluster --tpu_use_sudo --downcast_bf16 --fp8_use_autocast_during_eval
        --dynamo_use_dynamic --debug --fp16""",
    "deepspeed": """--no_ssh --no_local_rank --no_ssh_check --force_multi --save_pid --elastic_training
        --bind_cores_to_rank -q --quiet""",
}
"""With their options that take no value."""
_FRAMEWORKS = {
    "trl": "sft dpo grpo kto reward rloo distillation",
    "swift": "sft pt rlhf",
    "llamafactory-cli": "train sft dpo rm",
    "axolotl": "train",
    "tune": "run",
}
"""With their subcommands that train."""
_MODULES = {
    "torch.distributed.run": ["torchrun"],
    "torch.distributed.launch": ["torchrun"],
    "accelerate.commands.launch": ["accelerate", "launch"],
    "accelerate.commands.accelerate_cli": ["accelerate"],
    "deepspeed.launcher.runner": ["deepspeed"],
    "freezelint": ["freezelint"],
    "axolotl.cli.train": ["axolotl", "train"],
    "axolotl.cli.main": ["axolotl"],
    "llamafactory.cli": ["llamafactory-cli"],
    "swift.cli.main": ["swift"],
    **{f"swift.cli.{name}": ["swift", name] for name in _FRAMEWORKS["swift"].split()},
    **{f"trl.scripts.{name}": ["trl", name] for name in _FRAMEWORKS["trl"].split()},
}
"""The command that `python -m` amounts to."""
_COUNTS = ("--nproc_per_node", "--num_processes", "--num_gpus", "--num_accelerators")


class _Target(NamedTuple):
    kind: str
    """`file`, `module`, `code` or `program`."""
    words: list[Argument]
    """Its name, then its arguments."""


def program_name(word: Argument) -> str:
    name = os.path.basename(word.plain)
    return "python" if _PYTHON.fullmatch(name) else "llamafactory-cli" if name == "lmf" else name


def unwrapped(words: list[Argument], project: Project) -> tuple[list[Argument], list[Argument]]:
    """The wrappers with their options, and the command that they run. A word that cannot be known may be a wrapper."""
    name, texts = program_name(words[0]), [word.plain for word in words]
    if name not in _WRAPPERS and not name.endswith(UNKNOWN):
        return [], words
    if (name in _WITH_SUBCOMMAND and not {"run", "exec"} & set(texts[1:6])) or texts[:2] == ["command", "-v"]:
        return words, []
    for at in range(1, len(words)):
        if texts[at] in ("-m", "--module") and (name.endswith(UNKNOWN) or name in ("uv", "freezelint")):
            return words[:at], _written_as(["python", "-m"], words[at]) + words[at + 1 :]
        if texts[at - 1] not in _NAMING_OPTIONS and _is_program(words[at:], project):
            is_argument = texts[at].endswith(".py") and _is_for_another_tool(name, texts[1:at])
            return words[:at], [] if is_argument else words[at:]
    return words, []


def _is_for_another_tool(wrapper: str, before: list[str]) -> bool:
    """For the Python file in `uv run ruff check a.py` or `$TOOL --config a.py`."""
    if wrapper.endswith(UNKNOWN):
        return bool(before and re.search("config|cfg", before[-1]))
    others = (word for previous, word in pairwise(before) if "-" not in (previous[:1], word[:1]))
    return wrapper in _WITH_SUBCOMMAND and any(others)


def _is_program(words: list[Argument], project: Project) -> bool:
    name = program_name(words[0])
    if words[0].plain.startswith("-") or "=" in words[0].plain:
        return False
    if name in _FRAMEWORKS or name == "accelerate":
        return bool(words[1:]) and words[1].plain in _FRAMEWORKS.get(name, "launch").split()
    is_known = name in ("python", *_LAUNCHERS, *SHELLS, *SUBMITTERS) or name.endswith((".py", *SHELL_SUFFIXES))
    return is_known or words[0].plain in project.console_scripts


def _written_as(names: list[str], word: Argument) -> list[Argument]:
    return [Argument(computed(name), word.written_at) for name in names]


def launch_of(
    wrappers: list[Argument], words: list[Argument], found_at: Location, state: State, reading: Reading
) -> Launch | None:
    launch = Launch(found_at, state.cwd, [])
    if wrappers and program_name(wrappers[0]) in ("srun", "mpirun", "mpiexec", "horovodrun"):
        launch.launcher = program_name(wrappers[0])
        launch.launcher_arguments = [word.word() for word in wrappers[1:]]
        launch.processes = None if launch.launcher == "srun" else _count_in(_option(wrappers, ("-np", "-n")))
    target: _Target | None = _Target("program", words)
    while target and target.words and not (launch.script or launch.code or launch.framework):
        target = _followed(target, launch, state, reading)
    if not target or not (launch.script or launch.code or launch.framework):
        return None
    launch.arguments = [word.word() for word in target.words]
    for name in sorted(state.exported):
        if (value := state.variables.get(name, {}).get("0")) is not None:
            launch.environment[name] = Argument(value, found_at).word()
    if launch.framework and launch.processes is None and "NPROC_PER_NODE" in launch.environment:
        launch.processes = _count_in(launch.environment["NPROC_PER_NODE"].text)
    return launch


def _followed(target: _Target, launch: Launch, state: State, reading: Reading) -> _Target | None:
    """One step nearer to what runs. Once `launch` names that, the words that are left are its arguments."""
    project, (first, *rest) = reading.project, target.words
    if target.kind == "program":
        return _after_program(target.words, launch, reading)
    if target.kind == "code":
        launch.code = first.word()
    elif target.kind == "module" and first.plain in _MODULES:
        return _Target("program", unwrapped(_written_as(_MODULES[first.plain], first) + rest, project)[1])
    elif target.kind == "module":
        search_path = plain(state.variables.get("PYTHONPATH", {}).get("0", ())).split(":")
        folders = [state.cwd, *(os.path.join(state.cwd, folder) for folder in search_path)]
        launch.script = project.module(first.plain, folders) or ""
        reading.missing_files += not launch.script and project.has_module_below(first.plain)
    else:
        launch.script = project.script(first.plain, state.cwd) or ""
        if not launch.script and not first.plain.endswith(".py"):  # As in `torchrun $(which swift) sft`.
            return _Target("program", target.words) if _is_program(target.words, project) else None
        reading.missing_files += not launch.script
    return _Target("program", rest) if launch.script or launch.code else None


def _after_program(words: list[Argument], launch: Launch, reading: Reading) -> _Target | None:
    name, rest = program_name(words[0]), words[1:]
    subcommand = rest[0].plain if rest else ""
    if name == "python":
        return _after_python(rest)
    if name.endswith(".py"):
        return _Target("file", words)
    if name in _LAUNCHERS and (name != "accelerate" or subcommand == "launch"):
        rest = rest[name == "accelerate" :]
        target = _after_launcher(name, rest)
        options = rest[: len(rest) - len(target.words)]
        launch.launcher, launch.launcher_arguments = name, [word.word() for word in options]
        launch.processes = _processes(name, options, launch.cwd, reading.project)
        launch.is_sharded = name == "accelerate" and _is_sharded(launch, options, reading.project)
        return target
    if subcommand in _FRAMEWORKS.get(name, "").split():
        launch.framework = [name, subcommand]
        launch.processes = launch.processes or _count_in(_option(rest, _COUNTS))
        return _Target("program", rest[1:])
    if name in reading.project.console_scripts:
        launch.script, launch.function = reading.project.console_scripts[name]
        return _Target("program", rest)
    return None


def _after_python(words: list[Argument]) -> _Target | None:
    while words and words[0].plain.startswith("-") and words[0].plain != "-":
        first, *words = words
        if found := re.match(r"-[bBdEiIOPqsSuvx]*([mc])", first.plain):
            attached = [Argument(first.text[found.end() :], first.written_at)] if first.text[found.end() :] else []
            return _after_module(attached + words) if found[1] == "m" else _Target("code", attached + words)
        words = words[first.plain in ("-W", "-X") :]
    return _Target("file", words)


def _after_module(words: list[Argument]) -> _Target:
    """A debugger or a profiler runs the script that follows it."""
    if words and words[0].plain in ("pdb", "ipdb", "debugpy", "cProfile"):
        return _after_launcher("", words[1:])
    return _Target("module", words)


def _after_launcher(name: str, words: list[Argument]) -> _Target:
    kind, at = "file", 0
    while at < len(words):
        option = _spelled(words[at].plain)
        if not option.startswith("-") and option.strip(UNKNOWN):
            break
        at += 1
        if option in ("-m", "--module", "--no_python"):
            kind = "program" if option == "--no_python" else "module"
        elif option.startswith("-") and "=" not in option and option not in _LAUNCHERS.get(name, "").split():
            following = words[at].plain if words[at:] else "-"
            is_script = following.endswith(".py") and not re.search("config|cfg", option)
            at += not (following.startswith("--") or following == "-m" or is_script)
    return _Target(kind, words[at:])


def _spelled(option: str) -> str:
    """The launchers take `--nproc-per-node` for `--nproc_per_node`."""
    return option[:2] + option[2:].replace("-", "_")


def _option(words: list[Argument], names: tuple[str, ...]) -> str:
    """Its last value, or nothing."""
    texts, value = [word.plain for word in words], ""
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        name, sign, attached = text.partition("=")
        if _spelled(name) in names:
            value = attached if sign else following
    return value


def _count_in(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[1-9]\d{0,5}", text) else None


def _is_sharded(launch: Launch, options: list[Argument], project: Project) -> bool:
    """A config file that cannot be read may say so too."""
    flags = {word.text.replace("-", "_") for word in launch.launcher_arguments}
    if flags & {"__use_fsdp", "__use_deepspeed", "__use_megatron_lm", "__use_parallelism_config"}:
        return True
    if not (config := _option(options, ("--config_file",))):
        return False
    import yaml

    for text in filter(None, map(project.text, project.places_for(config, launch.cwd))):
        try:
            kind = yaml.safe_load(text)["distributed_type"]
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            return True
        # YAML reads an unquoted NO as false.
        return kind not in (False, "NO") and not str(kind).startswith("MULTI_")
    return True


def _processes(launcher: str, options: list[Argument], cwd: str, project: Project) -> int | None:
    if count := _option(options, _COUNTS):
        return _count_in(count)
    if launcher == "deepspeed" and (hosts := _option(options, ("--include", "-i"))):
        slots = [host.partition(":")[2] for host in hosts.split("@")]
        return sum(each.count(",") + 1 for each in slots) if all(slots) and UNKNOWN not in "".join(slots) else None
    if launcher == "accelerate" and (config := _option(options, ("--config_file",))):
        import yaml

        for text in filter(None, map(project.text, project.places_for(config, cwd))):
            try:
                return _count_in(str(yaml.safe_load(text)["num_processes"]))
            except (yaml.YAMLError, KeyError, TypeError, ValueError):
                return None
    return None
