"""Workspaces in one process know nothing of each other."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace

SCRIPT = """
import torch
from helpers import hold
model = torch.nn.ModuleDict({"body": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 2)})
hold(model, ["bod"])
model.body.requires_grad_(False)
"""
DECLARED = '[tool.freezelint.calls.hold.arguments.parts]\nposition = 1\nnames = "modules"\ndialect = "{}"\n'


def workspace_in(project, folder, dialect, workers=None):
    project.write(f"{folder}/pyproject.toml", DECLARED.format(dialect))
    project.write(f"{folder}/helpers.py", "def hold(model, parts): pass\n")
    project.write(f"{folder}/train.py", SCRIPT)
    return Workspace(Request([folder], python=sys.executable), workers)


def edit(workspace, old, new):
    workspace.unsaved[f"{workspace.settings.root}/train.py"] = SCRIPT.replace(old, new).encode()


def verdicts(workspace):
    findings = Check(workspace).run()
    assert not findings.faults, findings.faults[0]
    return {row.pattern: row.verdict for row in findings.rows}


def test_declarations_and_unsaved_text_stay_apart(project):
    exact = workspace_in(project, "a", "equals", project.workers)
    loose = workspace_in(project, "b", "substring", project.workers)
    same_files = Workspace(exact.request, project.workers)
    edit(exact, "model.body", "model.haed")
    assert verdicts(exact) == {"bod": "dead", "model.haed": "dead"}
    assert verdicts(loose) == {"bod": "matched", "model.body": "matched"}
    assert verdicts(same_files) == {"bod": "dead", "model.body": "matched"}
    exact.unsaved.clear()
    assert verdicts(exact) == verdicts(same_files)


def test_other_threads_ask_side_by_side(project):
    exact = workspace_in(project, "a", "equals", project.workers)
    with closing(workspace_in(project, "b", "substring")) as loose, ThreadPoolExecutor(2) as threads:
        edit(exact, "model.body", "model.head")
        edit(loose, '"bod"', '"hea"')
        assert list(threads.map(verdicts, [exact, loose])) == [
            {"bod": "dead", "model.head": "matched"},
            {"hea": "matched", "model.body": "matched"},
        ]


def test_it_reads_its_settings_again_when_told(project):
    workspace = workspace_in(project, "a", "equals", project.workers)
    assert verdicts(workspace)["bod"] == "dead"
    project.write("a/pyproject.toml", DECLARED.format("prefix"))
    workspace.reload()
    assert verdicts(workspace)["bod"] == "matched"


def test_an_unsaved_config_counts(project):
    recipe = "model:\n  _component_: torchtune.models.llama3.lora_llama3_8b\n  lora_attn_modules: [q_proj]\n"
    path = project.write("lora.yaml", recipe)
    saved = Workspace(Request(build=False))
    assert verdicts(saved) == {"q_proj": "matched"}
    assert verdicts(saved.with_unsaved({str(path): recipe.replace("q_proj", "q_porj").encode()})) == {"q_porj": "dead"}


READS_CONFIG = """
import torch, yaml
parts = ["body", "head"]
parts = yaml.safe_load(open("parts.yaml"))["parts"]
model = torch.nn.ModuleDict({"body": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 2)})
for name, parameter in model.named_parameters():
    if any(part in name for part in parts):
        parameter.requires_grad = False
"""


def test_unsaved_text_outdates_only_the_jobs_that_read_it(project):
    project.write("train.py", READS_CONFIG)
    config, other = project.write("parts.yaml", "parts: [body, head]\n"), project.write("other.yaml", "a: 1\n")
    rehearsed = []
    saved = Workspace(Request(["train.py"], python=sys.executable), project.workers, rehearsed.extend)

    def rows(unsaved):
        rehearsed.clear()
        return [(row.location.path, row.verdict) for row in Check(saved.with_unsaved(unsaved)).run().rows]

    time.sleep(0.02)  # A trace is not cached while its files are newer than the clock can tell.
    # The config repeats the script's default, and is still where the patterns are written.
    assert rows({}) == rows({str(other): b"a: 2\n"}) == [(str(config), "matched")] * 2
    assert not rehearsed
    assert rows({str(config): b"parts: [body, haed]\n"}) == [(str(config), "matched"), (str(config), "dead")]
