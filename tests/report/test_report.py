"""What the command prints and how it exits."""

import json
import os
import subprocess
import sys
import time

import pytest
from toy import NET, position

from freezelint import cli

SELECT = 'chosen = [p for n, p in model.named_parameters() if "encoder" in n or "{}" in n]\n'


@pytest.fixture
def run(project, capsys, monkeypatch):
    """The real command line in this process. A check with the shared worker first fills the cache for it."""
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments):
        time.sleep(0.02)  # A trace is not cached when its script may have changed while it ran.
        project.check("train.py")
        status = cli.main(["check", "train.py", "--python", sys.executable, *arguments])
        return status, capsys.readouterr().out

    return run


def test_formats(project, run):
    line, column = position(project.write("train.py", NET, SELECT.format("nekc")), '"nekc"')
    headline = f'train.py:{line}:{column}: error FZ101 pattern "nekc" matches nothing in Net'
    summary = "2 sites in 1 file: 1 matched, 1 dead, 0 spare, 0 unverified; 1 job checked; 1 error"
    advice = "note: 1 problem can be fixed with --fix --unsafe-fixes, which changes what trains"
    assert run("--output-format", "concise") == (1, f"{headline}\n{advice}\n{summary}\n")

    lines = run()[1].splitlines()
    assert lines[:3] == [headline, f"{line} | {SELECT.format('nekc').strip()}", "   |" + " " * column + "^^^^^^"]
    assert lines[-4:] == ['   = did you mean "neck"? It matches 4 parameters', "", advice, summary]

    report = json.loads(run("--output-format", "json")[1])
    where = {"path": "train.py", "line": line, "column": column, "cell": None}
    diagnostic = {**where, "code": "FZ101", "severity": "error", "suggestions": ["neck"]}
    site = {**where, "pattern": "nekc", "verdict": "dead", "matches": 0, "model": "Net", "reason": None}
    assert report["version"] == 1
    assert report["diagnostics"][0].items() >= diagnostic.items()
    assert report["diagnostics"][0]["message"] in headline
    assert report["sites"][1].items() >= site.items()
    assert report["summary"] == {"matched": 1, "dead": 1, "spare": 0, "unverified": 0}


@pytest.mark.parametrize(
    ("parts", "usual", "strict"),
    [
        ((NET, SELECT.format("neck")), 0, 0),
        ((NET, SELECT.format("module.")), 0, 0),
        ((NET, "# freezelint: ignore[FZ101]\n", SELECT.format("neck")), 0, 1),
        (("from absent_package import model\n", SELECT.format("neck")), 1, 1),
        (("def broken(:\n",), 1, 1),
    ],
    ids=["matched", "spare", "warning", "unchecked", "unreadable"],
)
def test_exit_status(project, run, parts, usual, strict):
    project.write("train.py", *parts)
    assert (run()[0], run("--strict")[0]) == (usual, strict)


def test_bad_usage(project):
    project.write("train.py", "")
    done = project.command("check", "trian.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'did you mean "train.py"' in done.stderr
    assert project.command("check", "--select", "FZ9").returncode == 2


def test_rule_command(project):
    assert "FZ101  dead-pattern" in project.command("rule").stdout
    assert project.command("rule", "dead-pattern").stdout.startswith("# FZ101 dead-pattern\n")


def test_control_characters_are_escaped(project, run):
    project.write("train.py", NET, SELECT.format("ne\x1b[2Jck\x07"))
    status, output = run()
    assert status == 1
    assert r"ne\x1b[2Jck\x07" in output
    assert output.replace("\n", "").isprintable()


def test_carets_follow_wide_characters(project, run):
    project.write("train.py", NET, "模型 = " + SELECT.format("nekc"))
    source, carets = run()[1].splitlines()[1:3]
    assert carets.index("^") == source.index('"nekc"') + 2


def test_progress_on_a_terminal(project):
    pty = pytest.importorskip("pty")
    project.write("train.py", NET, SELECT.format("neck"))
    ours, theirs = pty.openpty()
    options = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": theirs, "env": {"TERM": "xterm"}}
    try:
        done = project.command("check", "train.py", "--python", sys.executable, **options)
        os.set_blocking(ours, False)
        shown = os.read(ours, 65536).decode()
    finally:
        os.close(ours)
        os.close(theirs)
    assert "building models for train.py" in shown
    assert shown.endswith("\r\x1b[K")
    assert done.stdout == "2 sites in 1 file: 2 matched, 0 dead, 0 spare, 0 unverified; 1 job checked\n"
