"""Fixes change one thing, keep the rest of the file byte for byte, and are checked before they are written."""

import json
import stat
from textwrap import dedent

import pytest
from toy import NET

from freezelint.check import Check, Request
from freezelint.fixes.apply import find_fixes
from freezelint.source import pretending

FREEZE = """
for name, parameter in model.named_parameters():
    if any(part in name for part in PARTS):
        parameter.requires_grad = False
"""


def fix(project, unsafe=True):
    def check(contents):
        with pretending(contents):
            return Check(Request(), project.workers).run()

    fixes = find_fixes(check({}), unsafe, check)
    fixes.write()
    return fixes


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("PARTS = [ 'encodre' ,\"classifier\"]  # why" + FREEZE, "PARTS = [ 'encoder' ,\"classifier\"]  # why" + FREEZE),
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
    path = project.write("train.py", "# freezelint: ignore[FZ105]\nfor p in m.parameters():\n    p.require_grad = False\n")
    original = path.read_text()

    shown = project.command("check", "--no-build", "--diff", "--unsafe-fixes")
    assert "-    p.require_grad = False\n+    p.requires_grad_(False)\n" in shown.stdout
    assert (shown.returncode, path.read_text()) == (1, original)

    safe = project.command("check", "--no-build", "--fix")
    assert (safe.returncode, path.read_text()) == (1, original.partition("\n")[2])
    assert "--unsafe-fixes" in safe.stdout

    assert project.command("check", "--no-build", "--fix", "--unsafe-fixes").returncode == 0
    assert path.read_text() == "for p in m.parameters():\n    p.requires_grad_(False)\n"
