"""Findings appear as jobs finish, and an interrupted check reports what it has."""

import json
import os
import signal
import time

import pytest
from command_line import ENCODER, TRAINING

pytest_plugins = ["command_line"]

SCRIPT = """
    parser = argparse.ArgumentParser()
    parser.add_argument("--frozen", nargs="*", default=[])
    parser.add_argument("--slow", action="store_true")
    args = parser.parse_args()
    model = Net()
    if args.slow:
        import pathlib
        if pathlib.Path("hang").exists():
            sum(range(10**12))
        model.adapter = nn.Linear(2, 2).requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.startswith(tuple(args.frozen)):
            parameter.requires_grad = False
    for name, parameter in model.named_parameters():
        if name.startswith(("embed", "adapter")):
            parameter.requires_grad = False
"""
LAUNCHES = """
python train.py --frozen embed encodr
python train.py --frozen encoder --slow
"""


@pytest.fixture
def jobs(project, monkeypatch):
    monkeypatch.setattr("freezelint.engine.interim.PATIENCE_SECONDS", 0)
    project.write("train.py", ENCODER, SCRIPT, TRAINING)
    project.write("train.sh", LAUNCHES)
    hang = project.write("hang", "")
    time.sleep(0.03)  # A file written just now counts as saved during the rehearsal.
    return hang


def stop_at_first_finding(monkeypatch):
    from freezelint.cli import check

    report = check._report_early
    monkeypatch.setattr(check, "_report_early", lambda *given: (report(*given), os.kill(os.getpid(), signal.SIGTERM)))


def test_an_interrupted_check_reports_what_is_sure_and_keeps_it(project, freezelint, jobs, monkeypatch):
    with monkeypatch.context() as patch:
        stop_at_first_finding(patch)
        done = freezelint("check", "--output-format", "json")
    assert done.status == 143
    assert (
        done.err.startswith('so far: train.sh:1:32: error FZ101 freeze pattern "encodr"') and done.err.count("\n") == 1
    )
    report = json.loads(done.out)
    verdicts = {site["pattern"]: site["verdict"] for site in report["sites"]}
    # The unfinished job has the adapter.
    assert (verdicts["encodr"], verdicts["adapter"]) == ("dead", "unverified")
    assert [(job["checked"], job["reason"]) for job in report["jobs"]] == [
        (True, None),
        (False, "the check was interrupted"),
    ]
    assert "the check was interrupted, so this report is incomplete" in report["remarks"]

    jobs.unlink()
    rehearsed = set()
    monkeypatch.setattr(
        "freezelint.report.progress.Progress.__call__",
        lambda self, running: rehearsed.update(tuple(job.arguments) for job in running if not job.variant.changes),
    )
    verdicts = {
        site["pattern"]: site["verdict"]
        for site in json.loads(freezelint("check", "--output-format", "json").out)["sites"]
    }
    assert (verdicts["encodr"], verdicts["adapter"]) == ("dead", "spare")
    assert ("--frozen", "encoder", "--slow") in rehearsed and ("--frozen", "embed", "encodr") not in rehearsed


def test_what_a_baseline_accepts_does_not_appear_early(project, freezelint, jobs):
    jobs.unlink()
    assert freezelint("check", "--baseline", "accepted.json").status == 0
    done = freezelint("check", "--baseline", "accepted.json", "--no-cache")
    assert (done.status, done.err) == (0, "") and "1 dead" in done.out
