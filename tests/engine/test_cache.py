"""A cached trace is used while nothing that it depends on has changed, and never after."""

import os
import sys
import time
from contextlib import closing

import pytest
from environments import make_environment, site_packages
from scripts import CHECKED, FREEZE, MODEL

from freezelint.engine.check import Check
from freezelint.engine.workers.rehearser import Workers
from freezelint.engine.workspace import Request, Workspace

BUILD = """
from torch import nn
model = nn.ModuleDict({"encoder": nn.Linear(2, 2), head: nn.Linear(2, 2)})
"""
RENAMED = {"encoder": "matched", "haed": "matched"}


def check_and_cache(project, **request):
    """Also proves that the trace is cached, without which a test of staleness would prove nothing."""
    time.sleep(0.03)  # A file written just now counts as saved during the rehearsal.
    report = project.check("train.py", **request)
    with closing(Workers()) as unused, pytest.MonkeyPatch.context() as patch:
        patch.setattr(project, "workers", unused)
        assert project.check("train.py", **request) == report
        assert not unused._pools, report["sites"]
    return report.verdicts


def test_an_unchanged_run_starts_no_worker_and_imports_nothing_heavy(project):
    project.write("train.py", MODEL, FREEZE)
    check_and_cache(project)
    done = project.command("check", "--python", sys.executable, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "1 matched, 1 dead" in done.stdout
    assert "freezelint.engine.check" in imported
    assert not imported & {"torch", "libcst", "freezelint.engine.workers.pool"}


@pytest.mark.parametrize("start", ["", "import importlib.metadata\nlist(importlib.metadata.distributions())\n"])
def test_a_new_log_and_an_unread_variable_keep_the_trace(project, monkeypatch, start):
    monkeypatch.setenv("TERMINAL_WINDOW", "1")
    project.write("train.py", start, MODEL, FREEZE)
    check_and_cache(project)
    project.write("train.log", "loss 0.1")
    monkeypatch.setenv("TERMINAL_WINDOW", "2")
    project.workers = Workers()
    with closing(project.workers):
        assert project.check("train.py").verdicts == CHECKED
        assert not project.workers._pools


def rehearsed_by(project, *paths):
    """The arguments of the jobs that a check does not find in the cache."""
    jobs = {}
    request = Request(list(paths) or ["."], python=sys.executable)
    Check(Workspace(request, project.workers, lambda running: jobs.update({id(job): job for job in running}))).run()
    return [job.arguments for job in jobs.values()]


def test_a_new_script_and_the_variables_of_a_hook_keep_the_trace(project, monkeypatch):
    # Some libraries copy the environment as they load.
    project.write("train.py", "import fsspec\n", MODEL, FREEZE)
    # The shared worker may have loaded a library that really reads PATH.
    project.workers = Workers()
    with closing(project.workers):
        check_and_cache(project)
    project.write("plot.py", "print(1)\n")
    project.write("figures/loss.py", "print(2)\n")
    monkeypatch.setenv("PATH", f"{project.root}{os.pathsep}{os.environ['PATH']}")
    assert rehearsed_by(project) == []


@pytest.mark.parametrize(
    ("statement", "file"),
    [
        ("from parts.extra import head", "parts/extra.py"),
        ("from parts import head", "parts/__init__.py"),
        ("from extra import head", "extra/__init__.py"),
        ("importlib.util.find_spec('extra').name; head = 'haed'", "extra.py"),
    ],
)
def test_an_optional_module_appearing(project, statement, file):
    project.write("parts/other.py", "")
    choice = f"import importlib.util\ntry:\n    {statement}\nexcept (ImportError, AttributeError):\n    head = 'head'\n"
    project.write("train.py", "import parts.other\n", choice, BUILD, FREEZE)
    assert check_and_cache(project) == CHECKED
    project.write(file, "head = 'haed'\n")
    assert project.check("train.py").verdicts == RENAMED


def test_an_edited_config_is_rehearsed_alone_while_the_others_lead_to_the_same_files(project):
    script = """
    import argparse, yaml
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", default="configs/a.yaml")
    config = yaml.safe_load(open(parser.parse_args().config))
    head = "head"
    """
    choice = """
    if config["method"] == "probe":
        model.get_submodule("encoder").requires_grad_(False)
    """
    project.write("train.py", script, BUILD, choice)
    for name, method in (("a", "full"), ("b", "full"), ("c", "probe")):
        project.write(f"configs/{name}.yaml", f"method: {method}\nrate: 1\n")
    time.sleep(0.03)
    assert project.check().verdicts == {"encoder": "matched"}
    project.write("configs/b.yaml", "method: full\nrate: 2\n")
    time.sleep(0.03)
    assert rehearsed_by(project) == [["--config", "configs/b.yaml"]]
    project.write("configs/c.yaml", "method: full\nrate: 1\n")
    assert [] in rehearsed_by(project)


def test_editing_the_model_file_even_with_the_same_size_and_time(project):
    path = project.write("net.py", MODEL)
    project.write("train.py", "from net import model\n", FREEZE)
    assert check_and_cache(project) == CHECKED
    before = path.stat()
    project.write("net.py", MODEL.replace("head", "haed"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.check("train.py").verdicts == RENAMED


@pytest.mark.parametrize("config", ["config.json", "../outside.json"])
def test_editing_a_config(project, config):
    project.write(config, '"head"')
    project.write("train.py", f'import json\nhead = json.load(open("{config}"))\n', BUILD, FREEZE)
    assert check_and_cache(project) == CHECKED
    project.write(config, '"haed"')
    assert project.check("train.py").verdicts == RENAMED


@pytest.mark.parametrize(
    "test",
    [
        'os.path.exists("conf/new.json")',
        'pathlib.Path("conf/new.json").is_file()',
        'os.access("conf/new.json", os.R_OK)',
        'glob.glob("conf/new.json")',
        'glob.glob("conf/n*.json")',
    ],
)
def test_a_missing_file_appearing(project, test):
    project.write("conf/old.json", "{}")
    project.write("train.py", f'import glob, os, pathlib\nhead = "haed" if {test} else "head"\n', BUILD, FREEZE)
    assert check_and_cache(project) == CHECKED
    project.write("conf/new.json", "{}")
    assert project.check("train.py").verdicts == RENAMED


def test_a_missing_module_appearing(project):
    project.write("train.py", "from net import model\n", FREEZE)
    assert check_and_cache(project)["haed"] == "unverified"
    project.write("net.py", MODEL)
    assert project.check("train.py").verdicts == CHECKED


@pytest.mark.parametrize("source", ["os.environ", "os.environ.copy()", "dict(os.environ)", "{**os.environ}"])
def test_setting_a_variable(project, monkeypatch, source):
    project.write("train.py", f'import os\nhead = {source}.get("HEAD_NAME", "head")\n', BUILD, FREEZE)
    assert check_and_cache(project) == CHECKED
    monkeypatch.setenv("HEAD_NAME", "haed")
    assert project.check("train.py").verdicts == RENAMED


def test_other_arguments(project):
    project.write("train.py", "import sys\nhead = sys.argv[1]\n", BUILD, FREEZE)
    assert check_and_cache(project, arguments=["head"]) == CHECKED
    assert project.check("train.py", arguments=["haed"]).verdicts == RENAMED


def test_another_version_of_an_installed_library(project, tmp_path):
    python = make_environment(tmp_path / "environment")
    installed = site_packages(tmp_path / "environment")
    (installed / "zoo").mkdir()
    (installed / "zoo-1.0.dist-info").mkdir()
    (installed / "zoo/__init__.py").write_text("")
    (installed / "zoo/names.py").write_text('head = "head"')
    project.write("train.py", "from zoo.names import head\n", BUILD, FREEZE)
    project.workers = Workers()
    with closing(project.workers):
        assert check_and_cache(project, python=python) == CHECKED
        (installed / "zoo-1.0.dist-info").rename(installed / "zoo-2.0.dist-info")
        (installed / "zoo/names.py").write_text('head = "haed"')
        assert project.check("train.py", python=python).verdicts == RENAMED


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"\xff\0", lambda data: data.replace(b"head", b"haed")],
    ids=["cut short", "not text", "still valid JSON"],
)
def test_a_damaged_cache_is_harmless(project, tmp_path, damage):
    project.write("train.py", MODEL, FREEZE)
    check_and_cache(project)
    for path in (tmp_path / "cache").glob("*/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert project.check("train.py").verdicts == CHECKED


def test_the_cache_is_optional(project, tmp_path):
    assert project.check_script(MODEL, FREEZE, cache=False).verdicts == CHECKED
    assert not (tmp_path / "cache").exists()
    (tmp_path / "cache").write_text("a file is in the way")
    assert project.check("train.py").verdicts == CHECKED


@pytest.mark.parametrize(
    "newest",
    [
        'max(glob.glob("runs/*"), key=os.path.getmtime)',
        'max(glob.glob("runs/*"), key=os.path.getsize)',
        'max(glob.glob("runs/*"), key=lambda path: os.lstat(path)[8])',
        'max(pathlib.Path("runs").iterdir(), key=lambda path: path.stat().st_mtime_ns)',
        'max(os.scandir("runs"), key=lambda entry: entry.stat().st_size)',
    ],
)
def test_choosing_a_file_by_its_time_or_size(project, newest):
    project.write("runs/a", "head")
    os.utime(project.write("runs/b", ""), (1, 1))
    project.write("train.py", f"import glob, os, pathlib\nhead = open({newest}).read().strip()\n", BUILD, FREEZE)
    assert check_and_cache(project) == CHECKED
    os.utime(project.write("runs/b", "haed\n"), (time.time() + 5,) * 2)
    assert project.check("train.py").verdicts == RENAMED


def test_the_time_of_an_open_file(project):
    os.utime(stamp := project.write("stamp", ""), (1, 1))
    choice = 'import os\nfile = open("stamp")\nhead = "head" if os.fstat(file.fileno()).st_mtime < 2 else "haed"\n'
    project.write("train.py", choice, BUILD, FREEZE)
    assert check_and_cache(project) == CHECKED
    stamp.touch()
    assert project.check("train.py").verdicts == RENAMED


def test_a_test_of_existence_outlasts_a_change_of_the_file(project):
    project.write("runs/log", "")
    looks = """
    import inspect, os, pathlib
    os.path.exists("runs/log"), pathlib.Path("runs/log").is_file(), os.stat("runs/log").st_mode, list(os.walk("runs"))
    inspect.stack()
    """
    script = project.write("train.py", looks, MODEL, FREEZE)
    check_and_cache(project)
    project.write("runs/log", "loss 0.1")
    script.touch()
    project.workers = Workers()
    with closing(project.workers):
        assert project.check("train.py").verdicts == CHECKED
        assert not project.workers._pools
