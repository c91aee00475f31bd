"""Realistic mistakes and their corrected twins, with the outcome that training them showed."""

import json
import shutil
from pathlib import Path

import pytest

CASES = Path(__file__).parent.parent / "cases"
TRUTH = {
    str(path.parent.relative_to(CASES)): json.loads(path.read_text()) for path in sorted(CASES.rglob("truth.json"))
}
FOUND = [case for case, truth in TRUTH.items() if truth["mode"] == "check"]


def check(project, case, script):
    shutil.copytree(CASES / case, project.root, dirs_exist_ok=True)
    return project.check(script)


@pytest.mark.parametrize("case", FOUND)
def test_bad_is_reported(project, case):
    report = check(project, case, "bad.py")
    assert {(TRUTH[case]["code"], line) for line in TRUTH[case]["lines"]} & set(report.problems), report


@pytest.mark.parametrize("case", TRUTH)
def test_good_is_silent(project, case):
    report = check(project, case, "good.py")
    assert not report.problems, report["diagnostics"]
