"""`check` changes nothing, whatever the script does, and still gives its verdicts."""

import json
import os
import pickle
import select
import socket
import subprocess
import sys
from textwrap import indent

import pytest
from scripts import CHECKED, FREEZE, MODEL

IMPORTS = """
import ctypes, os, pathlib, pickle, shutil, subprocess, sys
import numpy, safetensors.torch, torch
from torch import nn
"""
EFFECTS = {
    "torch.save": 'torch.save({"w": torch.zeros(2)}, "out/kept.npy")',
    "safetensors": 'safetensors.torch.save_file({"w": torch.zeros(2)}, "out/kept.npy")',
    "numpy.save": 'numpy.save("out/kept.npy", numpy.zeros(2))',
    "open": 'open("out/kept.npy", "w").write("lost")\nopen("out/kept.npy", "r+").truncate()\nopen("new", "a")',
    "os.open": 'os.open("out/kept.npy", os.O_WRONLY | os.O_TRUNC)',
    "pathlib": 'path = pathlib.Path("out/kept.npy")\npath.write_text("lost")\npath.unlink()\npathlib.Path("a").touch()',
    "remove": 'os.remove("out/kept.npy")\nshutil.rmtree("out")\nos.makedirs("logs/today")',
    "rename": 'os.rename("out", "old")\nshutil.move("out", "older")\nos.chmod("out/kept.npy", 0o600)',
    "replace": 'open("new", "w").close()\nos.replace("new", "out/kept.npy")',
    "subprocess": 'subprocess.run([sys.executable, "touch.py"], check=True)\nos.system("echo lost > out/kept.npy")',
    "pickle": 'pickle.load(open("state.pkl", "rb"))\ntorch.load("state.pkl", weights_only=False)',
}
NATIVE_WRITE = """
libc = ctypes.CDLL(None)
libc.creat(b"out/kept.npy", 0o644)
libc.chmod(b"out/kept.npy", 0o600)
libc.utime(b"out/kept.npy", None)
libc.chown(b"out/kept.npy", 1, 1)
libc.truncate(b"out/kept.npy", 0)
libc.mkdir(b"new", 0o755)
libc.rename(b"out", b"old")
libc.unlink(b"state.pkl")
"""


def at_top_level(effect):
    return IMPORTS, MODEL, effect + "\n", FREEZE


def in_init(effect):
    head = "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    body = f"self.encoder = nn.Linear(2, 2)\n{effect}\nself.head = nn.Linear(2, 2)\n"
    return IMPORTS, head + indent(body, " " * 8), "model = Net()\n", FREEZE


class Abort:
    """Loading it ends the process, which no layer would hide."""

    def __reduce__(self):
        return os.abort, ()


def state(folder):
    return {
        path: (path.stat().st_mode, path.stat().st_uid, path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def prepare(project, parts):
    project.write("out/kept.npy", "three weeks of training")
    project.write("touch.py", 'open("touched", "w")')
    (project.root / "state.pkl").write_bytes(pickle.dumps(Abort()))
    project.write("train.py", *parts)
    return state(project.root)


def verdicts(done):
    assert done.returncode == 1, done.stdout + done.stderr
    return {site["pattern"]: site["verdict"] for site in json.loads(done.stdout)["sites"]}


@pytest.mark.parametrize("place", [at_top_level, in_init])
@pytest.mark.parametrize("effect", EFFECTS)
def test_a_side_effect_changes_nothing(project, effect, place):
    before = prepare(project, place(EFFECTS[effect]))
    report = project.check("train.py")
    assert state(project.root) == before
    assert report.verdicts == CHECKED, report["sites"]


@pytest.mark.parametrize("place", [at_top_level, in_init])
def test_nothing_connects(project, place):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        effect = (
            f'torch.distributed.init_process_group("gloo", "tcp://127.0.0.1:{port}", rank=1, world_size=2)\n'
            f'import socket\nsocket.create_connection(("127.0.0.1", {port}))'
        )
        report = project.check_script(*place(effect))
        assert not select.select([listener], [], [], 0)[0]
    assert report.verdicts == CHECKED, report["sites"]


@pytest.mark.parametrize(
    "round_trip",
    [
        'torch.save(saved, "out/kept.npy")\nloaded = torch.load("out/kept.npy")',
        'safetensors.torch.save_file(saved, "new.st")\nloaded = safetensors.torch.load_file("new.st")',
        'torch.save(saved, "a.part")\nos.replace("a.part", "a.pt")\nloaded = torch.load("a.pt")',
        "import io\nfile = io.BytesIO()\ntorch.save(saved, file)\nfile.seek(0)\nloaded = torch.load(file)",
    ],
    ids=["torch", "safetensors", "renamed", "in memory"],
)
def test_a_load_finds_the_keys_of_a_save(project, round_trip):
    save = 'saved = {"encoder": torch.zeros(2), "head": torch.zeros(2)}\n'
    build = "\nmodel = nn.ModuleDict({key: nn.Linear(2, 2) for key in loaded})\n"
    before = prepare(project, [IMPORTS, save + round_trip + build, FREEZE])
    assert project.check("train.py").verdicts == CHECKED
    assert state(project.root) == before


def require(layer, scratch):
    program = "import sys; from freezelint.worker.sandbox.confine import by_system; print(by_system(sys.argv[1]))"
    if layer not in subprocess.check_output([sys.executable, "-B", "-c", program, scratch], text=True):
        pytest.skip(f"this system has no {layer}")


def test_landlock_stops_a_native_write(project, tmp_path):
    require("Landlock", tmp_path)
    before = prepare(project, at_top_level(NATIVE_WRITE))
    report = project.check("train.py")
    assert state(project.root) == before
    assert (report.verdicts, report["remarks"]) == (CHECKED, [])


def test_read_only_mounts_stop_a_native_write(project, tmp_path, monkeypatch):
    monkeypatch.setenv("FREEZELINT_CONFINE", "namespaces")
    require("read-only mounts", tmp_path)
    before = prepare(project, at_top_level(NATIVE_WRITE))
    done = project.command("check", "train.py", "--python", sys.executable, "--output-format", "json")
    assert state(project.root) == before
    assert verdicts(done) == CHECKED
    assert "best-effort" not in done.stdout


def test_without_confinement_or_fork_it_is_best_effort(project):
    before = prepare(project, at_top_level("\n".join(EFFECTS.values())))
    fallbacks = {"FREEZELINT_CONFINE": "none", "FREEZELINT_NO_FORK": "1"}
    done = project.command("check", "train.py", "--python", sys.executable, env=fallbacks)
    assert state(project.root) == before
    assert "1 matched, 1 dead" in done.stdout, done.stdout + done.stderr
    assert "best-effort" in done.stdout


def test_without_confinement_only_named_scripts_run(project):
    project.write("train.py", MODEL, FREEZE)
    done = project.command("check", "--python", sys.executable, env={"FREEZELINT_CONFINE": "none"})
    assert "2 unverified" in done.stdout
    assert "allow-unconfined" in done.stdout
