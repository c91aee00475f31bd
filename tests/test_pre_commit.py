"""The hook, as git and pre-commit run it."""

from environments import make_environment
from scripts import FREEZE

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
