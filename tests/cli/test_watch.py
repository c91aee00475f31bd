"""`check --watch`, as a real process."""

import os
import queue
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from environments import make_environment, site_packages
from scripts import FREEZE

NET = """
import json
import catalog
from torch import nn

model = nn.ModuleDict({name: nn.Linear(2, 2) for name in [*json.load(open("parts.json")), *catalog.EXTRA]})
"""


class Watcher:
    def __init__(self, *words):
        command = [sys.executable, "-m", "freezelint", "check", "--watch", *words]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self._lines = queue.Queue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in self.process.stdout], daemon=True).start()

    def expect(self, text):
        """Reads until a check has said this, and the watcher rests."""
        seen = ""
        while not (text in seen and seen.endswith("Ctrl-C stops\n")):
            try:
                seen += self._lines.get(timeout=120)
            except queue.Empty:
                pytest.fail(f"no {text!r} in {seen!r}")

    def workers(self):
        return psutil.Process(self.process.pid).children()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no worker is kept without fork")
def test_watching(project, tmp_path):
    python = make_environment(tmp_path / "environment")
    library = site_packages(tmp_path / "environment") / "catalog.py"
    library.write_text("EXTRA = []")
    project.write("parts.json", '["encoder", "neck"]')
    project.write("net.py", NET)
    project.write("train.py", "from net import model\n", FREEZE)
    watcher = Watcher("--python", python)
    try:
        watcher.expect("1 matched, 1 dead")
        first = watcher.workers()

        # Saved as editors do: under another name first.
        project.write(".train.py.new", "from net import model\n", FREEZE.replace("haed", "neck")).replace("train.py")
        watcher.expect("2 matched, 0 dead")
        project.write("parts.json", '["encoder"]')
        watcher.expect("1 matched, 1 dead")
        project.write("tools/new.py", "def broken(:\n    p.requires_grad = False")
        watcher.expect("FZ001")
        project.write("pyproject.toml", "[tool.freezelint]\nstrct = true")
        watcher.expect("unknown setting")
        project.write("pyproject.toml", '[tool.freezelint]\nexclude = ["tools"]')
        watcher.expect("2 sites in 2 files")
        assert first and watcher.workers() == first

        library.write_text("EXTRA = ['neck']")
        watcher.expect("2 matched, 0 dead")
        last = watcher.workers()
        assert last != first

        watcher.process.send_signal(signal.SIGINT)
        assert watcher.process.wait(60) == 130
        assert not any(worker.is_running() for worker in first + last)
    finally:
        watcher.process.terminate()
        watcher.process.wait()


def test_it_does_not_edit_files(project):
    done = project.command("check", "--watch", "--fix")
    assert done.returncode == 2 and "cannot be combined" in done.stderr
