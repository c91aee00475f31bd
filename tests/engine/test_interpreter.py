"""Which interpreter builds the models."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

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
    project.write("plain.py", MODEL, "print(model)\n")
    project.write("train.py", MODEL, FREEZE)
    assert project.command("check", "plain.py", "--python", bare).returncode == 0
    assert project.command("check", "train.py", "--python", bare, "--no-build").returncode == 0
    done = project.command("check", "train.py", "--python", bare)
    assert done.returncode == 2
    assert "has no torch" in done.stderr


@pytest.mark.parametrize("folder", ["venv", "env", ".pixi/envs/default", ".pixi/envs/cuda"])
def test_an_environment_in_the_project_needs_no_activation(project, tmp_path, monkeypatch, folder):
    make_environment(project.root / ".pixi/envs/bare", torch=False)
    python = make_environment(project.root / folder)
    active = make_environment(tmp_path / "conda")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert found(project) == python
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "chosen")
    assert found(project) == active


def test_a_member_of_a_uv_workspace(project, monkeypatch):
    project.write("uv.lock", "")
    project.write("packages/train/pyproject.toml", "[tool.freezelint]\n")
    settings = load_settings(str(project.root / "packages" / "train"))
    python = make_environment(project.root / ".venv")
    assert find_interpreter(None, settings) == python
    python = make_environment(project.root / "gpu")
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", "gpu")
    assert find_interpreter(None, settings) == python


@pytest.mark.skipif(not find_spec("poetry"), reason="Poetry is installed by `make test-libraries`")
@pytest.mark.parametrize("settings", ["", '[virtualenvs]\npath = "{cache-dir}/elsewhere"\n'])
def test_the_environment_that_poetry_makes(project, tmp_path, monkeypatch, settings):
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    project.write("pyproject.toml", '[project]\nname = "My_Model"\nversion = "1"\n')
    project.write("poetry.toml", settings)
    poetry = [sys.executable, "-m", "poetry", "env"]
    subprocess.run([*poetry, "use", sys.executable], check=True, capture_output=True)
    folder = Path(subprocess.run([*poetry, "info", "-p"], check=True, capture_output=True, text=True).stdout.strip())
    assert found(project) == sys.executable
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "torch").mkdir()
    (packages / "torch" / "__init__.py").touch()
    assert found(project) == str(folder / "bin" / "python")
