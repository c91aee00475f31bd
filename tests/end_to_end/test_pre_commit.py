"""The hooks, as git and pre-commit run it."""

import os
import sysconfig

from command_line import training
from environments import make_environment
from hook_support import git
from scripts import FREEZE, MODEL

pytest_plugins = ["hook_support"]

NET = """
import json
from torch import nn

model = nn.ModuleDict({name: nn.Linear(2, 2) for name in json.load(open("parts.json"))})
"""


def test_the_hook_guards_commits(project, hooks):
    make_environment(project.root / ".venv")
    hooks.install(project)
    project.write("parts.json", '["encoder", "haed"]')
    project.write("net.py", NET)
    project.write("train.py", "from net import model\n", FREEZE)
    done = hooks.commit(project)
    assert done.returncode == 0, done.stdout
    assert "2 matched, 0 dead" in done.stdout
    assert list(hooks.home.glob("*/py_env*/lib/*/site-packages/libcst"))
    assert not list(hooks.home.glob("*/py_env*/lib/*/site-packages/torch"))

    project.write("README.md", "Notes")
    assert "Skipped" in hooks.commit(project).stdout

    # The commit touches only a config, and breaks a pattern in another file.
    project.write("parts.json", '["encoder", "head"]')
    done = hooks.commit(project)
    assert done.returncode == 1
    assert "train.py:3:36: error FZ101" in done.stdout, done.stdout


def test_a_change_in_what_trains_is_reviewed(project, hooks):
    def write(*prefixes):
        project.write("train.py", *training(*prefixes, model="Net(width=1024)"))

    make_environment(project.root / ".venv")
    hooks.install(project)
    write("head.", "encoder.layers.9.")
    assert project.command("lock").returncode == 0
    done = hooks.commit(project)
    assert done.returncode == 0 and "1 locked job trains as the lock says" in done.stdout, done.stdout

    write("head.", "encoder.layers.9.", "encoder.layers.10.", "encoder.layers.11.")
    done = hooks.commit(project)
    assert done.returncode == 1 and "0 dead" in done.stdout
    assert "error FZ209 encoder.layers.{10,11} are now trainable: +2.1M parameters" in done.stdout, done.stdout

    assert project.command("lock").returncode == 0
    assert git(project.root, "diff", "--numstat", "freezelint.lock").split() == ["3", "3", "freezelint.lock"]
    assert hooks.commit(project).returncode == 0

    done = project.command("run", "train.py", "--also", "embed.")
    assert done.returncode != 0
    assert "FZ209 embed is now trainable: +5,120 parameters" in done.stderr, done.stderr

    # A commit that touches only the lock is checked too.
    git(project.root, "checkout", "HEAD~", "freezelint.lock")
    assert "FZ209" in hooks.commit(project).stdout


def test_the_hook_that_builds_nothing(project, hooks):
    hooks.install(project, "id: freezelint-no-build")
    project.write("train.py", MODEL, FREEZE)
    done = hooks.commit(project)
    assert done.returncode == 0 and "2 unverified" in done.stdout and "FZ002" not in done.stdout, done.stdout
    project.write("train.py", MODEL, FREEZE.replace("requires_grad", "require_grad"))
    done = hooks.commit(project)
    assert done.returncode == 1 and "FZ201" in done.stdout


def test_the_hook_of_the_active_environment(project, hooks):
    hooks.install(project, "id: freezelint-system")
    project.write("train.py", MODEL, FREEZE)
    done = hooks.commit(project, PATH=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    assert done.returncode == 1 and "1 matched, 1 dead" in done.stdout, done.stdout
