import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest
import torch


@pytest.fixture(autouse=True)
def faults_are_raised(monkeypatch):
    """A guard that hid its own fault would pass every test of a deliberate change."""
    monkeypatch.setenv("FREEZELINT_DEBUG", "1")
    torch.manual_seed(0)


NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    return request.param


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str


class Jobs:
    """A project folder, and real processes that run in it."""

    def __init__(self, root, server):
        self.root, self._server = root, server
        self.env = {"FREEZELINT_CACHE_DIR": str(root.parent / "cache"), "FREEZELINT_DEBUG": "1", "OMP_NUM_THREADS": "1"}
        self.env["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"

    @staticmethod
    def free_port():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return str(probe.getsockname()[1])

    def write(self, name, *parts):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text("".join(dedent(part).lstrip("\n") for part in parts))

    def fork(self, words, environments=({},)):
        jobs = [
            {"cwd": str(self.root), "words": words, "env": {**self.env, **env}}
            | {stream: str(self.root.parent / f"{stream}{index}") for stream in ("stdout", "stderr")}
            for index, env in enumerate(environments)
        ]
        print(json.dumps(jobs), file=self._server.stdin, flush=True)
        return [
            Outcome(status, Path(job["stdout"]).read_text(), Path(job["stderr"]).read_text())
            for job, status in zip(jobs, json.loads(self._server.stdout.readline()), strict=True)
        ]

    def run(self, *words, has_fault=False):
        (outcome,) = self.fork(["run", "--report", "report.json", *words])
        assert ("internal error" in outcome.stderr) == has_fault, outcome.stderr
        return outcome

    def run_script(self, *parts, options=()):
        self.write("train.py", *parts)
        return self.run(*options, "train.py")

    def on_two_ranks(self, *words):
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.free_port(), "WORLD_SIZE": "2"}
        outcomes = self.fork(words, [{**shared, "RANK": rank, "LOCAL_RANK": rank} for rank in "01"])
        assert not any("internal error" in outcome.stderr for outcome in outcomes), outcomes
        return outcomes

    def python(self, *words):
        """A new interpreter, for what a fork cannot show."""
        options = {"cwd": self.root, "env": {**os.environ, **self.env}, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, *words], timeout=280, **options)
        assert "internal error" not in done.stderr, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    @property
    def report(self):
        return json.loads((self.root / "report.json").read_text())

    @property
    def problems(self):
        return [(found["code"], found["line"]) for found in self.report["diagnostics"] if found["severity"] != "note"]


@pytest.fixture(scope="session")
def forkserver():
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    command = [sys.executable, Path(__file__).with_name("forkserver.py")]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, **options) as server:
        yield server


@pytest.fixture
def jobs(project, forkserver):
    return Jobs(project.root, forkserver)
