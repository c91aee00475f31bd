"""Notebooks are checked as one script, with positions given by cell."""

import json

import pytest
from parts import IMPORT, PARTS

FREEZE = 'model = build()\nfreeze(model, ["encoder", "haed"])'
VERDICTS = {"encoder": "matched", "haed": "dead"}


def check(project, *code):
    cells = [{"cell_type": "markdown", "source": ["# Title"]}]
    cells += [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in (IMPORT, *code)]
    project.write("parts.py", PARTS)
    project.write("tune.ipynb", json.dumps({"nbformat": 4, "cells": cells}))
    return project.check()


def where(found):
    return found["path"], found["cell"], found["line"], found["column"]


def test_magics_and_shell_lines(project):
    report = check(
        project,
        "%matplotlib inline\n!echo one \\\n  two\nfiles = !ls\nbuild?\nrest = (5\n  % 2)",
        "%%bash\necho it's not Python",
        "%%time\n" + FREEZE,
    )
    assert report.verdicts == VERDICTS
    assert where(report.only("FZ101")) == ("tune.ipynb", 5, 3, 27)
    assert len(report.problems) == 1


@pytest.mark.parametrize("call", ["parse_args([])", "parse_args('')", "parse_args()", "parse_known_args()[0]"])
def test_argparse(project, call):
    parser = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--lock', action='store_true')"
    report = check(project, parser, f"if parser.{call}.lock:\n    freeze(build(), ['encoder', 'haed'])")
    assert report.verdicts == VERDICTS


def test_a_cell_that_does_not_parse_fails_alone(project):
    report = check(project, "this is not (Python", FREEZE)
    assert report.verdicts == VERDICTS
    assert [code for code, _ in report.problems] == ["FZ101"]


def test_a_site_in_such_a_cell_is_reported(project):
    report = check(project, FREEZE, "%time pass\nfor name, parameter in model.named_parameters()\n    pass")
    assert report.verdicts == VERDICTS
    assert where(report.only("FZ001"))[:3] == ("tune.ipynb", 4, 2)
