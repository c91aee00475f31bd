"""Files and folders as people have them give the same result as clean ones, through every command."""

import json
import os
import subprocess

import pytest
from scripts import CHECKED, FREEZE, MODEL

pytest_plugins = ["command_line"]

STEP = "torch.optim.SGD(model.parameters(), lr=1).step()\n"
SCRIPT = (MODEL + FREEZE + STEP).replace("encoder", "entrée")
HELPER = "def freeze(model):" + FREEZE.replace("\n", "\n    ")
READS = (
    'config = {}\nfor name, parameter in model.named_parameters():\n    if name.startswith(tuple(config["freeze"])):'
)
CONFIGS = {
    "job.yaml": ('freeze:\n    ["entrée", "haed"]\n', '__import__("yaml").safe_load(open("job.yaml", "rb"))'),
    "job.json": ('{\n    "freeze": ["entrée", "haed"]\n}\n', '__import__("json").load(open("job.json", "rb"))'),
    "job.toml": (
        'freeze = [\n    "entrée", "haed",\n]\n',
        '__import__("tomllib" if __import__("sys").version_info >= (3, 11) else "tomli")'
        '.loads(open("job.toml", encoding="utf-8-sig").read())',
    ),
}
SAVED = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs and no final newline": lambda text: text.rstrip().encode(),
}


def notebook(*cells):
    cells = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=4, ensure_ascii=False) + "\n"


def assert_found_and_fixed(project, freezelint, path, text, encoded):
    """`text` is what an editor shows for the file, or for the notebook's cell."""
    report = project.check()
    assert report.verdicts == {"entrée": "matched", "haed": "dead"}
    found = report.only("FZ101")
    assert path.samefile(found["path"])
    assert text.split("\n")[found["line"] - 1][found["column"] - 1 :].startswith('"haed"')
    assert freezelint("check", "--fix", "--unsafe-fixes").status == 0
    assert path.read_bytes() == encoded.replace(b"haed", b"head")


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["train.py", "train.ipynb", *CONFIGS])
def test_however_it_was_saved(project, freezelint, name, saved):
    text, reading = CONFIGS.get(name, (SCRIPT, None))
    if reading:
        project.write(
            "train.py", MODEL.replace("encoder", "entrée"), READS.format(reading), " parameter.requires_grad = False"
        )
    if "tabs" in saved and name != "job.yaml":
        text = text.replace("    ", "\t")
    (path := project.root / name).write_bytes(encoded := SAVED[saved](notebook(text) if "ipynb" in name else text))
    assert_found_and_fixed(project, freezelint, path, text, encoded)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("# -*- coding: cp1252 -*-" + SCRIPT, "cp1252"),
        ("#!/usr/bin/env python\n# coding=gbk\n# 冻结" + SCRIPT, "gbk"),
        ('page = "\f\u2028"\n\f' + SCRIPT.replace("if name", 'if page != "👩" and name'), "utf-8"),
    ],
    ids=["cp1252", "gbk", "odd breaks and an emoji"],
)
def test_a_coding_line_and_odd_characters(project, freezelint, text, encoding):
    (path := project.root / "train.py").write_bytes(encoded := text.encode(encoding))
    assert_found_and_fixed(project, freezelint, path, text, encoded)


def test_foreign_bytes_in_the_comments_of_a_module(project, freezelint):
    (path := project.root / "helper.py").write_bytes(encoded := f"\n\n# gelé\n{HELPER}".encode("cp1252"))
    project.write("train.py", MODEL, "from helper import freeze\nfreeze(model)\n")
    assert project.check().verdicts == CHECKED
    assert freezelint("check", "--fix", "--unsafe-fixes").status == 0
    assert path.read_bytes() == encoded.replace(b"haed", b"head")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_lock_and_baseline_saved_on_windows(project, freezelint, encoding):
    project.write("train.py", SCRIPT)
    assert freezelint("lock").status == freezelint("check", "--baseline", "known.json").status == 0
    project.write("pyproject.toml", '[tool.freezelint]  # réglages\nper-file-ignores = {"old.py" = ["FZ1"]}\n')
    project.write("old.py", SCRIPT)
    for name in ("pyproject.toml", "freezelint.lock", "known.json"):
        text = (project.root / name).read_text(encoding="utf-8")
        (project.root / name).write_bytes(text.replace("\n", "\r\n").rstrip().encode(encoding))
    done = freezelint("check", "--baseline", "known.json")
    assert (done.status, "1 locked job trains as the lock says" in done.out) == (0, True), done


def test_a_pyproject_that_is_not_about_freezelint_is_not_judged(project):
    (project.root / "pyproject.toml").write_bytes('[project]\nauthors = ["René"'.encode("cp1252"))
    assert project.check_script(MODEL, FREEZE).verdicts == CHECKED


def test_spaces_in_paths_and_a_call_from_a_subfolder(project, freezelint, monkeypatch):
    project.write("pyproject.toml", "[tool.freezelint]\n")
    script = project.write("été [2] jobs/fine tune.py", SCRIPT)
    assert freezelint("lock").status == 0
    monkeypatch.chdir(script.parent)
    for path in (".", "..", "fine tune.py"):
        done = freezelint("check", path)
        assert done.out.startswith("fine tune.py:7:35: error FZ101") and "1 locked job" in done.out
    assert "entrée" in freezelint("show", "fine tune.py").out
    assert "unchanged" in freezelint("lock").out
    assert not (script.parent / "freezelint.lock").exists()


@pytest.mark.parametrize("home", ["vendor", "../elsewhere"])
@pytest.mark.parametrize("linked", ["", "helper.py"], ids=["folder", "file"])
def test_code_behind_a_link(project, freezelint, home, linked):
    real = project.write(f"{home}/helper.py", HELPER)
    (link := project.root / ("shared.py" if linked else "shared")).symlink_to(real.parent / linked)
    project.write("train.py", MODEL, f"from shared{'' if linked else '.helper'} import freeze\nfreeze(model)\n")
    assert project.check().verdicts == project.check("train.py").verdicts == CHECKED
    assert freezelint("check", "--fix", "--unsafe-fixes").status == 0
    assert link.is_symlink() and "haed" not in real.read_text()


def test_what_git_ignores_is_checked_only_if_named_or_imported(project):
    subprocess.run(["git", "init", "-q"], check=True, env={"PATH": os.environ["PATH"]})
    project.write(".gitignore", "local/\n")
    project.write("local/old.py", MODEL, FREEZE)
    project.write("local/helper.py", HELPER)
    project.write("train.py", MODEL, "from local.helper import freeze\nfreeze(model)\n")
    assert project.check().only("FZ101")["path"] == "local/helper.py"
    assert project.check("local/old.py").only("FZ101")["path"] == "local/old.py"


def test_a_console_that_knows_only_ascii(project):
    project.write("été.py", SCRIPT)
    done = project.command("check", "--no-build", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert '\\xe9t\\xe9.py:7:25: note FZ002 "entr\\xe9e"' in done.stdout


@pytest.mark.parametrize("name", ["train.py", "train.ipynb"])
def test_syntax_that_is_newer_than_the_linter(project, name):
    text = 'type Names[T = str] = list[T]\nprint(f"{row["#"]}")\n' + FREEZE.replace(")):", ")):  # freezelint: ignore")
    project.write(name, notebook("!ls\n" + text) if "ipynb" in name else text)
    report = project.check(build=False)
    assert (set(report.verdicts), report["diagnostics"]) == (set(CHECKED), [])
