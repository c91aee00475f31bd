"""Builds a model that the command line names by its hub id or folder."""

import json
import os

from freezelint.engine.workers.hub import is_hub_id
from freezelint.engine.workers.rehearser import Rehearser
from freezelint.engine.workspace import Workspace
from freezelint.files.source import CONFIG_SUFFIXES, PYTHON_SUFFIXES, has_suffix
from freezelint.project.graph import Graph
from freezelint.project.pins import MAIN_FILES, Pins
from freezelint.project.settings import load_settings
from freezelint.records.certainty import Doubt
from freezelint.records.job import Job
from freezelint.records.trace import Built


def names_a_model(word: str) -> bool:
    """As against a script or a recipe, or a slip in the path of one."""
    if os.path.isdir(word) and any(os.path.isfile(os.path.join(word, name)) for name in MAIN_FILES):
        return True
    if os.path.isfile(word):
        return os.path.basename(word) == "config.json" and _is_of_a_model(word)
    if Pins(load_settings(os.path.realpath(os.getcwd())).root).covering(word, "config.json"):
        return True
    return not os.path.exists(word) and is_hub_id(word) and not has_suffix(word, (*PYTHON_SUFFIXES, *CONFIG_SUFFIXES))


def _is_of_a_model(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            config = json.load(file)
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(config, dict) and not config.keys().isdisjoint(("architectures", "_class_name", "pretrained_cfg"))


def build_pretrained(workspace: Workspace, name: str) -> tuple[Built, list[str]]:
    """The model, and freezelint's own faults on the way. It runs none of the project's code."""
    settings, scans = workspace.settings, workspace.scans()
    graph = Graph(settings.root, set(), scans)
    rehearser = Rehearser(settings, workspace.request.python, scans, graph, workspace.workers, workspace.progress)
    if os.path.isfile(name):
        name = os.path.dirname(name) or "."
    if doubt := _why_not_to_build(rehearser, name):
        return Built(None, doubt), []
    # A job whose script is a config builds its hint and nothing else.
    script = os.path.join(settings.root, "config.json")
    job = Job(script, settings.root, os.getcwd(), hint=name, memory_limit=settings.memory_limit)
    trace = rehearser.cached(job) or dict(rehearser.rehearse([job]))[0]
    built = trace.built or Built(None, trace.ended or Doubt("it could not be built"))
    return Built(built.tree, trace.hint_failed or built.doubt), rehearser.faults


def _why_not_to_build(rehearser: Rehearser, name: str) -> Doubt | None:
    def lookup(filename: str) -> str | Doubt:
        if os.path.isfile(os.path.join(name, filename)):
            return filename
        return rehearser.hub.config(os.path.abspath(name) if os.path.isdir(name) else name, filename)

    answer = lookup("config.json")
    if isinstance(answer, str):
        return None
    if isinstance(lookup("model_index.json"), str):
        first = "" if os.path.isdir(name) else f"run `freezelint pin {name}`, then "
        return Doubt(f"it is a pipeline of several models; {first}name one, as in {name.rstrip('/')}/text_encoder")
    if isinstance(lookup("adapter_config.json"), str):
        return Doubt("it holds an adapter; name the model that the adapter is for")
    return answer
