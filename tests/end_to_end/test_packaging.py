"""The wheel, installed away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from environments import make_environment
from scripts import FREEZE, MODEL

REPOSITORY = Path(__file__).parent.parent.parent


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "--wheel-dir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def test_the_wheel_is_one_package_with_the_catalogue_inside(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"freezelint"}
    rules = REPOSITORY / "rules"
    catalogue = {f"freezelint/_catalogue/{path.relative_to(rules).as_posix()}" for path in rules.rglob("*.*")}
    assert {"freezelint/py.typed", "freezelint/_catalogue/roles.toml", *catalogue} <= names


def test_an_install_without_torch_lends_itself_to_the_projects_interpreter(project, wheel, tmp_path):
    pip("--python", make_environment(tmp_path / "tool", torch=False), "install", "--no-compile", wheel)
    nothing_active = {"PATH": str(tmp_path / "tool/bin"), "FREEZELINT_CACHE_DIR": str(tmp_path / "cache")}

    def check(path):
        command = [tmp_path / "tool/bin/freezelint", "check", path]
        return subprocess.run(command, env=nothing_active, capture_output=True, text=True)

    project.write("plain.py", MODEL)
    # Of the tool's environment, the worker must see only what it is lent.
    isolated = 'import importlib.util\nif importlib.util.find_spec("libcst"):\n    del model["encoder"]\n'
    project.write("train.py", MODEL, isolated, FREEZE)
    assert check("plain.py").returncode == 0
    done = check("train.py")
    assert done.returncode == 2
    assert "no interpreter with torch" in done.stderr

    make_environment(project.root / ".venv")
    done = check("train.py")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "1 matched, 1 dead" in done.stdout
