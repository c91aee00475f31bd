"""A full or read-only disk, a kill in the middle of a write, and runs at once leave every user file whole."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
from scripts import FREEZE, MODEL

pytest_plugins = ["command_line"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's namespaces and signals")

STEP = "torch.optim.SGD(model.parameters(), lr=1).step()\n"
FIXABLE = "import torch\nmodel = torch.nn.Linear(2, 2)\nmodel.requires_grad = False\n"
FIX = ["check", "--no-build", "--fix", "--unsafe-fixes"]
FREEZELINT = f"{shlex.quote(sys.executable)} -m freezelint"
PYTHON = f"--python {shlex.quote(sys.executable)}"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_own_mounts(script):
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*command, "mount -t tmpfs none ."]).returncode:
        pytest.skip("this system allows no mount namespace")
    return subprocess.run([*command, script], capture_output=True, text=True, timeout=300)


def test_a_read_only_checkout_and_cache(project):
    project.write("train.py", MODEL, FREEZE, STEP)
    done = with_own_mounts(
        'mount --bind . . && mount -o remount,ro,bind "$PWD" && cd "$PWD" && export FREEZELINT_CACHE_DIR=cache && '
        f"{FREEZELINT} check {PYTHON}; {FREEZELINT} check --no-build --baseline known.json --update-baseline"
    )
    assert "1 matched, 1 dead" in done.stdout
    assert "known.json cannot be written, and is unchanged: Read-only file system" in done.stderr


def test_a_disk_with_room_for_only_one_of_two_fixes(project):
    for name in ("a.py", "b.py"):
        project.write(name, FIXABLE)
    page = os.sysconf("SC_PAGE_SIZE")
    done = with_own_mounts(
        f"mkdir ../small && mount -t tmpfs -o size={3 * page} none ../small && cp * ../small && cd ../small && "
        f"FREEZELINT_CACHE_DIR=cache {FREEZELINT} {' '.join(FIX)} --no-cache; diff -r . ../project && echo whole"
    )
    assert "nothing there was fixed: No space left" in done.stderr
    assert done.stdout == "whole\n"


def test_a_full_temporary_folder_is_named_and_not_cached(project):
    project.write("train.py", MODEL, 'open("dump", "wb").write(bytes(2**23))\n', FREEZE)
    done = with_own_mounts(
        "mkdir ../small && mount -t tmpfs -o size=4m none ../small && "
        f"TMPDIR=$PWD/../small {FREEZELINT} check {PYTHON}; ls -A ../small >&2"
    )
    assert ("the disk of the temporary folder is full" in done.stdout, done.stderr) == (True, "")
    assert project.check().verdicts["haed"] == "dead"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
@pytest.mark.parametrize("words", [FIX, ["lock", *shlex.split(PYTHON)]], ids=["fix", "lock"])
def test_a_signal_in_the_middle_of_a_write(project, freezelint, words, stop):
    project.write("train.py", FIXABLE, STEP)
    project.write("freezelint.lock", "version = 1\n")
    time.sleep(0.03)
    assert freezelint("lock").status == 0  # So that the command below finds its rehearsal in the cache.
    project.write("freezelint.lock", "version = 1\n")
    before = contents(project.root)
    program = (
        "import os, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"os.fsync = lambda _: signal.raise_signal({stop.value}); from freezelint.cli import main; sys.exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True)
    assert (done.returncode, done.stderr) == (-9 if stop == signal.SIGKILL else 128 + stop, b"")
    after = contents(project.root)
    assert {name: after[name] for name in (before if stop == signal.SIGKILL else after)} == before


def test_runs_at_once_lose_no_entry_of_the_lock(project, freezelint):
    scripts = [project.write(f"job{number}.py", MODEL, STEP).name for number in range(4)]
    time.sleep(0.03)
    assert freezelint("lock").status == 0
    (lock := project.root / "freezelint.lock").rename(expected := project.root.parent / "expected")
    running = [subprocess.Popen(shlex.split(f"{FREEZELINT} lock {script} {PYTHON}")) for script in scripts]
    assert [process.wait() for process in running] == [0] * 4
    assert lock.read_text() == expected.read_text()
