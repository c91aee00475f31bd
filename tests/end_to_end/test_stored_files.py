"""A lock and a baseline that version 0.1.0 wrote for one project pass as they are."""

import shutil
import sys

from projects import REPOSITORY, needs_current_stack

STORED = REPOSITORY / "tests/stored/project-0.1"


@needs_current_stack
def test_they_pass_unchanged(project):
    shutil.copytree(STORED, project.root, dirs_exist_ok=True)
    words = ("check", "--python", sys.executable, "--strict", "--ignore", "FZ004")
    assert project.command(*words).returncode == 1
    done = project.command(*words, "--baseline", "baseline.json")
    assert done.returncode == 0, done.stdout
    assert "2 locked jobs train as the lock says" in done.stdout and "no longer found" not in done.stdout
    for name in ("baseline.json", "freezelint.lock"):
        assert (project.root / name).read_bytes() == (STORED / name).read_bytes()
