"""A linter on the oldest Python drives a worker on the newest, and the reverse. Each needs torch and libcst."""

import json
import os
import subprocess

import pytest
from projects import REPOSITORY, Report
from scripts import CHECKED, FREEZE, MODEL

OLDEST, NEWEST = (os.environ.get(f"FREEZELINT_TEST_{which}_PYTHON") for which in ("OLDEST", "NEWEST"))
pytestmark = pytest.mark.skipif(
    not (OLDEST and NEWEST), reason="set FREEZELINT_TEST_OLDEST_PYTHON and FREEZELINT_TEST_NEWEST_PYTHON"
)
NEWER = """
type Names = tuple[str, ...]
def first[T](items: list[T]) -> T:
    return items[0]
print(f"{first(["é"])}")
"""
STEP = "torch.optim.SGD(model.parameters(), lr=1).step()\n"


def command(linter, worker, verb, *words):
    words = [linter, "-m", "freezelint", verb, "--python", worker, *words]
    return subprocess.run(words, env={**os.environ, "PYTHONPATH": str(REPOSITORY)}, capture_output=True, text=True)


def report(linter, worker):
    return Report(json.loads(command(linter, worker, "check", "--output-format", "json").stdout))


@pytest.mark.parametrize(
    ("linter", "worker", "extra"), [(OLDEST, NEWEST, NEWER), (NEWEST, OLDEST, "")], ids=["up", "down"]
)
def test_every_command_works_across_versions(project, linter, worker, extra):
    script = project.write("train.py", MODEL, extra, FREEZE, STEP)
    assert report(linter, worker).verdicts == CHECKED
    assert command(linter, worker, "check", "--fix", "--unsafe-fixes").returncode == 0
    assert "haed" not in script.read_text(encoding="utf-8")
    assert "encoder" in command(linter, worker, "show", "train.py").stdout
    assert "0 of 12 parameters train" in command(linter, worker, "lock").stdout


def test_syntax_that_is_too_new_for_the_worker_is_the_reason(project):
    project.write("train.py", MODEL, NEWER, FREEZE)
    assert "SyntaxError" in report(NEWEST, OLDEST).site("haed")["reason"]
