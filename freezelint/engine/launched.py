"""Finds the models that a launcher's config, which names none itself, is used with."""

import ast
import os
import re
from dataclasses import replace

from freezelint.configs.subjects import Subject
from freezelint.engine.plan import Planner
from freezelint.files.syntax_tree import nodes_of
from freezelint.jobs.launch_lines import launched_job
from freezelint.jobs.planned import Planned
from freezelint.names.suggest import is_slip
from freezelint.records.certainty import Doubt
from freezelint.records.trace import Built
from freezelint.records.tree import Tree

_MOST_GUESSES = 4
"""Scripts that are tried when no command line names the config. A miss in them is unverified, or a slip."""
_LAUNCHED = ("Accelerator", "Trainer")
_READS_OPTIONS = ("Parser", "argparse", "hydra", "click", "typer", "fire", "absl", "argv", "environ", "getenv", "yaml")


def launched_models(planner: Planner, subject: Subject) -> list[Built]:
    users = [path for path in planner.graph.files if _uses_any(planner, path, _LAUNCHED)]
    scripts = sorted({script for path in users for script in planner.graph.scripts_reaching(path)})
    linked = _documented(planner, subject.path, scripts)
    plan = linked or [Planned(planner.job(script)) for script in scripts[:_MOST_GUESSES]]
    files = planner.graph.closure(scripts[0]) if len(scripts) == 1 else ()
    is_fixed = bool(files) and not any(_uses_any(planner, path, _READS_OPTIONS) for path in files)
    found = []
    for planned in plan:
        known = [run for run, job in planner.jobs.items() if job == planned.job]
        runs = known or planner.run_aside([planned])
        for model in (model for run in runs for start in run.trace.state.starts[:1] for model in start.models):
            doubt = Doubt(model.doubt) if model.doubt else None
            if not linked and not is_fixed and not _holds_slip(subject, model.tree):
                script = os.path.relpath(planned.job.script, planner.settings.root)
                doubt = Doubt(f"the config names no model, and may be meant for another than the default of {script}")
            found.append(Built(model.tree, doubt))
    return found


def _uses_any(planner: Planner, path: str, endings: tuple[str, ...]) -> bool:
    """Whether the file uses or imports a name with one of these endings."""
    text = planner.scans.source(path).text
    if not any(ending in text for ending in endings):
        return False
    nodes = (node for node in nodes_of(text) if isinstance(node, ast.Name | ast.Attribute | ast.alias | ast.ImportFrom))
    names = (getattr(node, field, None) or "" for node in nodes for field in ("id", "attr", "name", "module"))
    return any(part.endswith(endings) for name in names for part in name.split("."))


def _documented(planner: Planner, config: str, scripts: list[str]) -> list[Planned]:
    """The project's own command lines that hand this config to the launcher."""
    name, plan = os.path.basename(config), []
    for script in scripts:
        for launch in planner.launches.by_script.get(script, []):
            if any(name in word.text for word in launch.launcher_arguments):
                plan.append(Planned(launched_job(planner.job(script), launch)))
        for command in planner.documents.commands(script):
            if any(name in word for word in command.launcher_arguments):
                plan.append(Planned(replace(planner.job(script), arguments=command.arguments)))
    return plan


def _holds_slip(subject: Subject, tree: Tree) -> bool:
    """`QWen2DecoderLayer` is a slip, while `Qwen3DecoderLayer` is another model's."""
    classes = set(tree.names("classes"))
    texts = [pattern.text for entry in subject.entries for pattern in entry.patterns if pattern.text not in classes]
    return bool(texts) and all(
        any(is_slip(text, name) and _family(text) == _family(name) for name in classes) for text in texts
    )


def _family(name: str) -> tuple[list[str], str]:
    return re.findall(r"\d+", name), name[:1].lower()
