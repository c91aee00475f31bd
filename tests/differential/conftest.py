"""Each job here is rehearsed and also really run on tiny models, and the two must agree at the first step."""

import json
import os
import socket
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace

HERE = Path(__file__).parent
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="session")
def really_run(tmp_path_factory):
    """Runs `python WORDS` in a folder, once for each rank."""
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    home = tmp_path_factory.mktemp("real")
    environment = {**os.environ, **OFFLINE, "HF_HOME": str(home)}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    with subprocess.Popen([sys.executable, HERE / "server.py"], **options) as server:

        def run(folder, words, processes=1):
            jobs = [
                {"cwd": str(folder), "words": list(map(str, words)), "env": variables}
                | {stream: str(home / f"{stream}{rank}") for stream in ("stdout", "stderr")}
                for rank, variables in enumerate(_ranks(processes))
            ]
            print(json.dumps(jobs), file=server.stdin, flush=True)
            statuses = json.loads(server.stdout.readline())
            assert statuses[0] == 0, Path(jobs[0]["stderr"]).read_text()[-3000:]

        yield run


def _ranks(processes):
    if processes == 1:
        return [{}]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "TORCHELASTIC_RUN_ID": "test"}
    shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(processes))
    return [{**shared, "GROUP_RANK": "0", "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(processes)]


@pytest.fixture(scope="session")
def models(really_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    really_run(folder, [HERE / "tiny_models.py", folder])
    return folder


@pytest.fixture
def agreed(project, really_run):
    """Writes a job, compares its rehearsal with the real run, and returns what both found."""

    def compare(*parts, processes=1, rehearsed_with=(), errors=()):
        project.write("train.py", *parts)
        really_run(project.root, [HERE / "observed.py", "train.py"], processes)
        real = json.loads((project.root / "observed0.json").read_text())
        project.write("train.py", *rehearsed_with, *parts)
        launcher = "python" if processes == 1 else f"torchrun --nproc_per_node {processes}"
        project.write("train.sh", f"{launcher} train.py\n")
        checking = Check(Workspace(Request(["."], python=sys.executable, offline=True), project.workers))
        findings = checking.run()
        assert not findings.faults, findings.faults[0]
        start = checking.evidence.runs[0].trace.state.starts[0]
        assert (start.has_begun, start.doubt, start.optimizer_doubt, start.models[0].doubt) == (True, None, None, None)
        for aspect, rehearsed in _described(start).items():
            assert rehearsed == real[aspect], aspect
        assert [each.code for each in findings.diagnostics if each.severity == "error"] == list(errors), findings
        return real

    return compare


def _described(start):
    (model,), (optimizer,) = start.models, start.optimizers
    names, modes = defaultdict(list), {}
    for row in model.tree.parameters:
        names[row.identity].append(row.name)
    for row in model.tree.modules:
        modes[row.name] = model.modes.get(row.name, modes.get(row.name.rpartition(".")[0]))
    return {
        "classes": {row.name: row.cls for row in model.tree.modules},
        "modes": modes,
        "flags": {row.name: model.of(row).trainable for row in model.tree.parameters},
        "sizes": {row.name: row.size for row in model.tree.parameters},
        "ties": sorted(same for same in names.values() if len(same) > 1),
        "groups": [
            [sorted(names[each][0] for each in group.tensors), group.weight_decay] for group in optimizer.groups
        ],
    }
