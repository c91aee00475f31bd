"""Fixes change one thing, keep the rest of the file byte for byte, and are checked before they are written."""

import ast
import json
import random
import re
import signal
import stat
import subprocess
import sys
from textwrap import dedent

import pytest
from toy import NET

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace
from freezelint.errors import UsageError
from freezelint.fixes.apply import find_fixes

FREEZE = """
for name, parameter in model.named_parameters():
    if any(part in name for part in PARTS):
        parameter.requires_grad = False
"""


def fix(project, unsafe=True, build=True):
    def check(contents):
        return Check(Workspace(Request(build=build), project.workers).with_unsaved(contents)).run()

    fixes = find_fixes(check({}), unsafe, check)
    fixes.write()
    return fixes


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "PARTS = [ 'encodre' ,\"classifier\"]  # why" + FREEZE,
            "PARTS = [ 'encoder' ,\"classifier\"]  # why" + FREEZE,
        ),
        ("PARTS = 'encodre,classifer'.split(',')" + FREEZE, "PARTS = 'encoder,classifier'.split(',')" + FREEZE),
        ("PARTS = ('classifier')" + FREEZE, "PARTS = (['classifier'])" + FREEZE),
        ("model.encodre[0].requires_grad_(False)\n", "model.encoder[0].requires_grad_(False)\n"),
        ("model.encoder.requires_grad = False  # keep\n", "model.encoder.requires_grad_(False)  # keep\n"),
        (
            "a = [p for n, p in model.named_parameters() if 'neck' or 'classifier' in n]\n",
            "a = [p for n, p in model.named_parameters() if 'neck' in n or 'classifier' in n]\n",
        ),
        (
            "import re\na = [p for n, p in model.named_parameters() if re.match(r'neck\\.0|clasifier', n)]\n",
            "import re\na = [p for n, p in model.named_parameters() if re.match(r'neck\\.0|classifier', n)]\n",
        ),
    ],
)
def test_the_mistake_is_corrected_and_nothing_else(project, before, after):
    path = project.write("train.py", NET, before)
    fix(project)
    assert path.read_text() == dedent(NET).lstrip("\n") + after
    assert fix(project).count == 0


@pytest.mark.parametrize(("head", "encoding"), [("\ufeff", "utf-8"), ("# coding: latin-1\n", "latin-1")])
def test_encoding_line_ends_and_mode_are_kept(project, head, encoding):
    text = (head + dedent(NET) + "PARTS = {'é': ['encodre']}['é']" + FREEZE).replace("\n", "\r\n").rstrip()
    path = project.root / "train.py"
    path.write_bytes(text.encode(encoding))
    path.chmod(0o750)
    fix(project)
    assert path.read_bytes() == text.replace("encodre", "encoder").encode(encoding)
    assert stat.S_IMODE(path.stat().st_mode) == 0o750


def test_a_pattern_is_fixed_in_the_config_file_where_it_is_written(project):
    config = project.write("config.yaml", "freeze:\n  - encodre  # the trunk\n")
    project.write("train.py", NET, "import yaml\nPARTS = yaml.safe_load(open('config.yaml'))['freeze']" + FREEZE)
    fix(project)
    assert config.read_text() == "freeze:\n  - encoder  # the trunk\n"


def test_a_notebook_keeps_its_layout_and_outputs(project):
    cells = [
        {"cell_type": "markdown", "source": ['PARTS = ["encodre"]\n']},
        {"cell_type": "code", "outputs": [{"text": 'PARTS = ["encodre"]\n'}], "source": dedent(NET)},
        {"cell_type": "code", "source": ["%matplotlib inline\n", 'PARTS = ["encodre"]\n', FREEZE]},
    ]
    text = json.dumps({"cells": cells}, indent=3)
    path = project.write("train.ipynb", text)
    fix(project)
    assert path.read_text() == "encoder".join(text.rsplit("encodre", 1))


def test_a_pattern_with_two_candidates_is_left_alone(project):
    build = "from torch import nn\nmodel = nn.ModuleDict({key: nn.Linear(1, 1) for key in ('q_proj', 'k_proj')})\n"
    project.write("train.py", build, "PARTS = ['x_proj']" + FREEZE)
    assert project.check().problems == [("FZ101", 3)]
    assert fix(project).count == 0


def test_a_fix_that_causes_an_error_is_not_written(project):
    training = "optimizer = torch.optim.SGD(model.parameters())\nmodel(torch.ones(4)).sum().backward()\n"
    parts = "PARTS = ['encodre', 'neck', 'classifier']"
    path = project.write("train.py", NET, parts + FREEZE + training + "x = 1  # freezelint: ignore[FZ101]\n")
    assert fix(project).count == 1
    assert path.read_text().endswith(parts + FREEZE + training + "x = 1\n")


def test_the_command_changes_what_trains_only_when_told_to(project):
    path = project.write(
        "train.py", "# freezelint: ignore[FZ105]\nfor p in m.parameters():\n    p.require_grad = False\n"
    )
    original = path.read_text()

    shown = project.command("check", "--no-build", "--diff", "--unsafe-fixes")
    assert "-    p.require_grad = False\n+    p.requires_grad_(False)\n" in shown.stdout
    assert (shown.returncode, path.read_text()) == (1, original)

    safe = project.command("check", "--no-build", "--fix")
    assert (safe.returncode, path.read_text()) == (1, original.partition("\n")[2])
    assert "--unsafe-fixes" in safe.stdout

    assert project.command("check", "--no-build", "--fix", "--unsafe-fixes").returncode == 0
    assert path.read_text() == "for p in m.parameters():\n    p.requires_grad_(False)\n"


MISSPELT = "for p in m.parameters():\n    p.require_grad = False\n"
CORRECTED = "for p in m.parameters():\n    p.requires_grad_(False)\n"


def test_a_link_stays_a_link(project):
    target = project.write("configs/base.yaml", "freeze: [encodre]\n")
    link = project.root / "config.yaml"
    link.symlink_to(target)
    project.write("train.py", NET, "import yaml\nPARTS = yaml.safe_load(open('config.yaml'))['freeze']" + FREEZE)
    fix(project)
    assert (link.is_symlink(), target.read_text()) == (True, "freeze: [encoder]\n")


def test_a_read_only_file_stops_every_fix(project):
    paths = [project.write(name, MISSPELT) for name in ("a.py", "b.py")]
    paths[1].chmod(0o444)
    with pytest.raises(UsageError, match=r"b\.py is read-only"):
        fix(project, build=False)
    assert [path.read_text() for path in paths] == [MISSPELT, MISSPELT]


def test_an_edit_made_meanwhile_is_kept(project):
    path = project.write("train.py", MISSPELT)

    def check(contents):
        return Check(Workspace(Request(build=False), project.workers).with_unsaved(contents)).run()

    fixes = find_fixes(check({}), True, check)
    path.write_text(MISSPELT + "print()\n")
    with pytest.raises(UsageError, match="changed while"):
        fixes.write()
    assert path.read_text() == MISSPELT + "print()\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_while_writing_leaves_the_file_whole(project):
    path = project.write("train.py", MISSPELT)
    dies = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9); from freezelint.cli import main; main()"
    command = [sys.executable, "-c", dies, "check", "--no-build", "--fix", "--unsafe-fixes"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert path.read_text() == MISSPELT
    fix(project, build=False)
    assert path.read_text() == CORRECTED


# Each piece of a file, before and after it is fixed.
PIECES = [
    (MISSPELT, CORRECTED),
    (
        "for q in m.parameters():\n\tq.requires_grad_   =  (not 'é')  # keep\n",
        "for q in m.parameters():\n\tq.requires_grad_(not 'é')  # keep\n",
    ),
    (
        "for r in m.parameters(): s = 'é'; r.data.requires_grad = False\n",
        "for r in m.parameters(): s = 'é'; r.requires_grad = False\n",
    ),
    (
        "a = [p for n, p in m.named_parameters()\n     if 'é' or 'fc' in n]\n",
        "a = [p for n, p in m.named_parameters()\n     if 'é' in n or 'fc' in n]\n",
    ),
    ("x = 1  # freezelint: ignore[FZ105]\n", "x = 1\n"),
    *(
        (text, text)
        for text in ("\n", "# p.require_grad\n", "t = '''é\n  \\n'''\n", "y = 1 + \\\n  2\n", "z = 'a\x0cb'  \n")
    ),
]


def as_script(random, cells):
    head, encoding = random.choice([("", "utf-8"), ("", "utf-8-sig"), ("# -*- coding: cp1252 -*-\n", "cp1252")])
    text = head + "".join(cells)
    text = text if random.random() < 0.7 else text.rstrip("\n")
    return text.replace("\n", random.choice(["\n", "\r\n"])).encode(encoding)


def as_notebook(random, cells):
    split = (lambda cell: re.findall(r".*\n", cell)) if random.random() < 0.7 else str
    notebook = {"cells": [{"cell_type": "code", "outputs": [], "source": split(cell)} for cell in cells]}
    text = json.dumps(notebook, indent=random.choice([None, 1]), ensure_ascii=random.random() < 0.5)
    return text.replace("\n", random.choice(["\n", "\r\n"])).encode(random.choice(["utf-8", "utf-8-sig"]))


@pytest.mark.parametrize("seed", range(30))
def test_fixes_change_only_the_mistakes_and_only_once(project, seed):
    pieces = [("import torch\n",) * 2, *random.Random(seed).sample(PIECES, 7)]
    name, write = ("train.ipynb", as_notebook) if seed % 3 == 0 else ("train.py", as_script)
    before, after = (write(random.Random(seed), cells) for cells in zip(*pieces, strict=True))
    path = project.root / name
    path.write_bytes(before)
    assert fix(project, build=False).count == sum(old != new for old, new in pieces)
    assert path.read_bytes() == after
    (json.loads if name.endswith(".ipynb") else ast.parse)(path.read_bytes())
    assert fix(project, build=False).count == 0
