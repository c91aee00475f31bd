"""Whatever ends a rehearsal, its sites get a reason and nothing is left behind."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from environments import make_environment, site_packages
from scripts import CHECKED, FREEZE, MODEL, UNVERIFIED

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults and limits are those of Linux")

# A mutex that is locked twice waits for ever, and runs no signal handler.
DEADLOCK = """
import ctypes
mutex = ctypes.create_string_buffer(64)
ctypes.CDLL(None).pthread_mutex_lock(mutex)
ctypes.CDLL(None).pthread_mutex_lock(mutex)
"""
FAULTS = {
    "hang": ("import time\ntime.sleep(1000)\n", "timed out after 1 s"),
    "native hang": (DEADLOCK, "timed out after 1 s"),
    "segfault": ("import ctypes\nctypes.string_at(0)\n", "SIGSEGV"),
    "abort": ("import os\nos.abort()\n", "SIGABRT"),
    "native exit": ("import ctypes\nctypes.CDLL(None)._exit(7)\n", "status 7"),
    "exit": ('import sys\nsys.exit("no data")\n', "exits at train.py:6: no data"),
    "os._exit": ("import os\nos._exit(3)\n", "exits at train.py:6"),
    "stdin": ("model = nn.ModuleDict({input(): nn.Linear(2, 2)})\n", "reads from stdin"),
    "memory": ("hoard = bytearray(2**30)\n", "ran out of its 300 MB"),
}


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def leftovers():
    """What the shared workers hold between jobs. A worker's working folder is its scratch folder."""
    found = []
    for worker in filter(is_running, psutil.Process().children()):
        found += filter(is_running, worker.children(recursive=True))
        found += [name for name in os.listdir(worker.cwd()) if name.startswith("job-")]
    return found


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_unverified_sites_with_the_reason(project, fault):
    code, reason = FAULTS[fault]
    project.write("pyproject.toml", "[tool.freezelint]\nmemory-limit = 300\n")
    report = project.check_script(MODEL, code, FREEZE, timeout=1 if "hang" in fault else 120)
    assert report.verdicts == UNVERIFIED
    assert reason in report.site("haed")["reason"]
    assert leftovers() == []


def test_a_crash_spoils_no_other_script(project):
    project.write("crash.py", MODEL, "import os\nos.abort()\n", FREEZE)
    project.write("train.py", MODEL, FREEZE)
    sites = project.check("crash.py", "train.py")["sites"]
    assert {site["pattern"]: site["verdict"] for site in sites if site["path"] == "train.py"} == CHECKED


def test_a_torch_that_does_not_import_is_no_pass(project, tmp_path):
    python = make_environment(tmp_path / "broken", torch=False)
    (site_packages(tmp_path / "broken") / "torch.py").write_text('raise ImportError("libcudnn is missing")')
    project.write("train.py", MODEL, FREEZE)
    done = project.command("check", "--python", python)
    assert (done.returncode, "libcudnn is missing" in done.stderr) == (2, True)


def test_no_script_fills_the_disk_with_one_file(project):
    grow = 'try:\n    open("dump", "wb").truncate(2**31)\nexcept OSError:\n    model["haed"] = nn.Linear(2, 2)\n'
    assert project.check_script(MODEL, grow, FREEZE).verdicts["haed"] == "matched"


def test_a_timeout_is_not_cached(project):
    assert project.check_script(MODEL, "import time\ntime.sleep(1)\n", FREEZE, timeout=0.1).verdicts == UNVERIFIED
    assert project.check("train.py").verdicts == CHECKED


@pytest.mark.parametrize(
    ("stop", "status", "variables"),
    [
        (signal.SIGINT, 130, {}),
        (signal.SIGTERM, 143, {}),
        (signal.SIGHUP, -1, {}),
        (signal.SIGKILL, -9, {}),
        (signal.SIGKILL, -9, {"FREEZELINT_CONFINE": "none", "FREEZELINT_NO_FORK": "1"}),
    ],
    ids=["Ctrl-C", "SIGTERM", "a closed terminal", "SIGKILL", "SIGKILL with the fallbacks"],
)
def test_stopping_the_linter_stops_its_workers(project, tmp_path, stop, status, variables):
    project.write("train.py", 'import tempfile\ntempfile.mkstemp(".hanging")\n', DEADLOCK, MODEL, FREEZE)
    (scratch := tmp_path / "scratch").mkdir()
    # A test run that a shell started in the background ignores SIGINT, and would hand that down.
    program = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        "from freezelint.cli import main; sys.exit(main())"
    )
    linter = subprocess.Popen(
        [sys.executable, "-c", program, "check", "train.py", "--python", sys.executable],
        env={**os.environ, **variables, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
    )
    workers = []
    try:
        eventually(lambda: linter.poll() is not None or any(scratch.glob("*/*/*.hanging")))
        workers = psutil.Process(linter.pid).children(recursive=True)
        assert workers
        linter.send_signal(stop)
        assert (linter.communicate(timeout=120)[1], linter.returncode) == (b"", status)
        eventually(lambda: not any(map(is_running, workers)))
        assert not any(scratch.iterdir())
    finally:
        for process in (linter, *workers):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_an_exit_with_status_0_is_no_fault(project):
    unused = 'def unused(model):\n    return [n for n, _ in model.named_parameters() if n.startswith("encoder")]\n'
    report = project.check_script(MODEL, unused, "import sys\nsys.exit(0)\n")
    assert (report.site("encoder")["verdict"], report.site("encoder")["basis"]) == ("matched", "borrowed")
