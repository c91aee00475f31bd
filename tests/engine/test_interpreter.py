"""Which interpreter builds the models."""

import sys

import pytest
from environments import make_environment
from scripts import FREEZE, MODEL

from freezelint.engine.workers.interpreter import find_interpreter
from freezelint.errors import UsageError
from freezelint.project.settings import load_settings


@pytest.fixture(autouse=True)
def nothing_active(monkeypatch, tmp_path):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))


def found(project, chosen=None):
    return find_interpreter(chosen, load_settings(str(project.root)))


def test_each_source_wins_over_those_after_it(project, tmp_path, monkeypatch):
    assert found(project) == sys.executable

    python = make_environment(tmp_path / "path")
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    assert found(project) == python

    for variable in ("CONDA_PREFIX", "VIRTUAL_ENV"):
        python = make_environment(tmp_path / variable)
        monkeypatch.setenv(variable, str(tmp_path / variable))
        assert found(project) == python

    python = make_environment(project.root / ".venv")
    assert found(project) == python

    python = make_environment(project.root / "set")
    project.write("pyproject.toml", '[tool.freezelint]\npython = "set/bin/python"\n')
    assert found(project) == python

    python = make_environment(project.root / "flag")
    assert found(project, "flag/bin/python") == found(project, "flag") == python


def test_discovered_ones_without_torch_are_passed_over(project, tmp_path, monkeypatch):
    make_environment(project.root / ".venv", torch=False)
    make_environment(tmp_path / "hook", torch=False)
    project.write("torch.py", "")  # Not an installation.
    project.write("../broken/python", "#!/bin/sh\nexit 1\n").chmod(0o755)
    python = make_environment(tmp_path / "user")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "hook"))
    monkeypatch.setenv("PATH", f"{tmp_path}/hook/bin:{tmp_path}/broken:{tmp_path}/user/bin")
    assert found(project) == python


def test_a_shim_is_asked_in_the_project(project, tmp_path, monkeypatch):
    python = make_environment(tmp_path / "version")
    project.write(".python-version", f"{python}\n")
    project.write("../shims/python", '#!/bin/sh\nread python < .python-version\nexec "$python" "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    assert found(project) == python


def test_a_named_one_is_never_replaced(project):
    make_environment(project.root / "bare", torch=False)
    project.write("notes.txt", "")
    for chosen, problem in {"bare": "has no torch", "gone": "no such interpreter", "notes.txt": "not start"}.items():
        with pytest.raises(UsageError, match=problem):
            found(project, chosen)


def test_a_missing_torch_is_an_error_only_with_sites_to_verify(project, tmp_path):
    bare = make_environment(tmp_path / "bare", torch=False)
    project.write("plain.py", MODEL, "print(list(model.named_parameters()))\n")
    project.write("train.py", MODEL, FREEZE)
    assert project.command("check", "plain.py", "--python", bare).returncode == 0
    assert project.command("check", "train.py", "--python", bare, "--no-build").returncode == 0
    done = project.command("check", "train.py", "--python", bare)
    assert done.returncode == 2
    assert "has no torch" in done.stderr
