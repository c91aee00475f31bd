"""`freezelint lock`, and FZ209 in `check`."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command_line import ENCODER, TRAINING, training
from pages import examples
from toy import LLAMA

pytest_plugins = ["command_line"]

VERSION_1 = Path(__file__).parent.parent / "stored" / "version-1.lock"
HEAD = training("head.")


@pytest.fixture
def lock(project):
    return project.root / "freezelint.lock"


def mismatches(project, *paths, **request):
    return [found["message"] for found in project.check(*paths, **request)["diagnostics"] if found["code"] == "FZ209"]


def scripts_in(lock):
    return [line for line in lock.read_text().splitlines() if line.startswith(("script", "arguments"))]


def test_version_1_is_read_and_written(project, freezelint, lock):
    project.write("train.py", *HEAD)
    project.write("pyproject.toml", '[tool.freezelint]\nscripts."train.py".top = "--also encoder.layers.11."')
    assert freezelint("lock").status == 0
    assert freezelint("lock", "train.py", "--", "--data", project.root / "data").status == 0
    assert lock.read_text() == VERSION_1.read_text()

    shutil.copy(VERSION_1, lock)
    assert project.check()["remarks"] == ["2 locked jobs train as the lock says"]
    written = lock.stat().st_mtime_ns
    assert freezelint("lock").out.count("unchanged") == 2
    assert lock.stat().st_mtime_ns == written


LAYERS = ("head.", "encoder.layers.10.", "encoder.layers.11.")


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        (HEAD, training(*LAYERS), "encoder.layers.{10,11} are now trainable: +144 parameters"),
        (training(*LAYERS), training(*LAYERS[1:]), "head is now frozen: -18 parameters"),
        (HEAD, training("head.", "embed.bias"), "embed.bias is now trainable: +8 parameters"),
        (
            training("encoder."),
            training("encoder.", model="Net(depth=14)"),
            "encoder.layers.{12,13} are new and trainable: +144 parameters",
        ),
        (
            training("encoder."),
            training("encoder.", model="Net(depth=11)"),
            "encoder.layers.11 is gone and no longer trained: -72 parameters",
        ),
        (HEAD, training("head.", model="Net(width=16)"), "trainable head changed size: +16 parameters"),
        (HEAD, training("head.", model="Net(depth=13)"), "encoder.layers.12 is new and frozen: 72 parameters"),
        (HEAD, training("head.", model="Net(depth=11)"), "frozen encoder.layers.11 is gone"),
        (
            HEAD,
            training("head.", model="Net(); model.head = nn.Linear(8, 2, bias=False)"),
            "head now holds 1 trainable tensor, not 2: -2 parameters",
        ),
    ],
)
def test_a_difference_in_words(project, freezelint, before, after, sentence):
    project.write("train.py", *before)
    freezelint("lock", "train.py")
    project.write("train.py", *after)
    assert mismatches(project) == [sentence]
    assert f"  {sentence}\n" in freezelint("lock").out
    assert mismatches(project) == []


def test_the_rule_page(project, freezelint):
    project.write("train.py", *examples("FZ209", "Locked"))
    freezelint("lock", "train.py")
    for block in examples("FZ209", "Bad"):
        assert {code for code, _ in project.check_script(block).problems} == {"FZ209"}
    for block in examples("FZ209", "Good", "Also fine"):
        report = project.check_script(block)
        assert (report.problems, report["remarks"]) == ([], ["1 locked job trains as the lock says"])


def test_lora_targets_and_rank(project, freezelint):
    def write(options):
        lora = f"import peft\nmodel = peft.get_peft_model(llama(), peft.LoraConfig({options}))\n"
        project.write("train.py", LLAMA, lora)

    write('r=2, target_modules=["q_proj", "v_proj"]')
    freezelint("lock")
    write('r=2, target_modules=["q_proj"]')
    (sentence,) = mismatches(project)
    assert "layers.{0,1}.self_attn.v_proj.lora_A" in sentence and sentence.endswith("trained: -64 parameters")
    write('r=4, target_modules=["q_proj", "v_proj"]')
    (sentence,) = mismatches(project)
    assert sentence.endswith("changed size: +128 parameters")


def test_a_script_without_sites_is_compared_when_its_model_changes(project, freezelint):
    project.write("net.py", ENCODER)
    project.write("train.py", "import torch\nfrom net import Net\nmodel = Net()\n", TRAINING)
    project.write("predict.py", "import torch\nfrom net import Net\nprint(Net()(torch.ones(1, 4)))\n")
    assert freezelint("lock").out == "train.py: locked: 922 of 922 parameters train\n"
    project.write("net.py", ENCODER.replace("depth=12", "depth=13"))
    expected = ["encoder.layers.12 is new and trainable: +72 parameters"]
    assert mismatches(project) == mismatches(project, "net.py") == mismatches(project, "train.py") == expected
    assert mismatches(project, "predict.py") == mismatches(project, ignore=["FZ209"]) == []


def test_each_set_of_arguments_has_its_entry(project, freezelint, lock):
    project.write("train.py", *HEAD)
    project.write("other.py", *HEAD)
    freezelint("lock", "other.py")
    other = lock.read_text()
    freezelint("lock", "train.py", "--", "--also", "embed.")
    freezelint("lock", "train.py", "--", "--also", "encoder.")
    assert lock.read_text().startswith(other) and len(scripts_in(lock)) == 6
    assert freezelint("lock").out.count("unchanged") == 3

    project.write("train.py", *training("head.", "embed."))
    assert mismatches(project) == ["embed is now trainable: +40 parameters (in `train.py --also encoder.`)"]
    assert mismatches(project, "train.py", arguments=["--also", "embed."]) == []
    (remark,) = project.check("train.py", arguments=["--also", "head."])["remarks"]
    assert remark.endswith("`freezelint lock train.py -- --also head.` adds one")


def test_editing_a_set_in_the_settings_is_a_change(project, freezelint, lock):
    project.write("train.py", *HEAD)
    project.write("pyproject.toml", '[tool.freezelint]\nscripts."train.py" = {a = "", b = "--also embed."}')
    freezelint("lock")
    project.write("pyproject.toml", '[tool.freezelint]\nscripts."train.py" = {a = "--also encoder."}')
    (sentence,) = mismatches(project)
    assert sentence.startswith("encoder.layers.{0..11} are now trainable")
    freezelint("lock")
    assert scripts_in(lock)[1::2] == ['arguments = ["--also", "encoder."]', 'arguments = ["--also", "embed."]']
    freezelint("lock", "--prune")
    assert scripts_in(lock)[1::2] == ['arguments = ["--also", "encoder."]']


@pytest.mark.parametrize(
    "broken",
    [
        ("import absent_package\n", *training("head.", model="absent_package.build()")),
        ("import absent_package\n", *training("head.", model="Net(depth=absent_package.depth())")),
        (ENCODER, "model = Net()\nraise SystemExit('no data')\n"),
        ("def broken(:\n",),
    ],
    ids=["no model", "guessed depth", "leaves early", "syntax"],
)
def test_an_entry_that_cannot_be_verified_is_kept(project, freezelint, lock, broken):
    project.write("train.py", *HEAD)
    freezelint("lock")
    before = lock.read_bytes()
    project.write("train.py", *broken)
    for words in (["train.py"], [], ["--prune"]):
        done = freezelint("lock", *words)
        assert (done.status, lock.read_bytes()) == (1, before)
        assert done.out.startswith("train.py: kept: ")
    diagnostics = project.check()["diagnostics"]
    assert [found["code"] for found in diagnostics if found["path"] == "freezelint.lock"] == ["FZ002"]
    assert "FZ209" not in [found["code"] for found in diagnostics]
    assert freezelint("check", "--strict").status == 1


def test_a_script_that_is_gone(project, freezelint, lock):
    script = project.write("train.py", *HEAD)
    freezelint("lock")
    script.rename("tune.py")
    assert mismatches(project) == ["train.py is locked, and no longer exists"]
    assert freezelint("lock").status == 1
    assert scripts_in(lock)[::2] == ['script = "train.py"', 'script = "tune.py"']
    assert freezelint("lock", "--prune").status == 0
    assert scripts_in(lock)[::2] == ['script = "tune.py"']


@pytest.mark.parametrize("layer", ["nn.Linear(8, len(torch.load('classes.pt')))", "nn.LazyLinear(2)"])
def test_stand_in_sizes_are_not_locked(project, freezelint, lock, layer):
    head = f"Net(); model.head = {layer}"
    project.write("train.py", *training("head.", model=head))
    freezelint("lock")
    assert '"head" = { tensors = 2 }' in lock.read_text()
    project.write("train.py", *training("head.", model="Net(); model.head = nn.Linear(8, 1000)"))
    assert mismatches(project) == []


def test_no_path_of_this_machine_is_kept(project, freezelint, lock, tmp_path, monkeypatch):
    project.write("pyproject.toml", "")
    project.write("jobs/train.py", *HEAD)
    monkeypatch.chdir("jobs")
    freezelint("lock", "train.py", "--", f"--data={tmp_path}/images")
    freezelint("lock", "train.py", "--", "--data", project.root / "my données")
    assert str(tmp_path) not in lock.read_text(encoding="utf-8")
    assert '["--data=/.../images"]' in lock.read_text(encoding="utf-8")

    clone = shutil.copytree(project.root, tmp_path / "clone")
    monkeypatch.chdir(clone)
    assert freezelint("lock").out.count("unchanged") == 2
    assert (clone / lock.name).read_bytes() == lock.read_bytes()


def test_a_model_outside_the_project_is_never_guessed_at(project, freezelint, tmp_path):
    (tmp_path / "deep").touch()
    project.write("train.py", "import os\n", *training("head.", model="Net(depth=2 + os.path.exists(args.data))"))
    given = ["--data", str(tmp_path / "deep")]
    assert freezelint("lock", "train.py", "--", *given).status == 0
    assert "outside the project" in project.check().only("FZ002")["message"]
    assert project.check("train.py", arguments=given)["remarks"] == ["1 locked job trains as the lock says"]


def test_both_models_of_a_gan_and_only_the_first_stage(project, freezelint, lock):
    loop = """
        generator, critic = Net(), nn.Sequential(nn.Linear(2, 1))
        generator.embed.requires_grad_({})
        optimizer = torch.optim.SGD([*generator.parameters(), *critic.parameters()], lr=0.1)
        critic(torch.ones(1, 2)).sum().backward()
        critic(generator(torch.ones(1, 4))).sum().backward()
        optimizer.step()
        generator.requires_grad_(True)
        generator(torch.ones(1, 4)).sum().backward()
    """
    project.write("train.py", ENCODER, loop.format(False))
    freezelint("lock")
    assert lock.read_text().count("class = ") == 2
    project.write("train.py", ENCODER, loop.format(True))
    assert mismatches(project) == ["in Net, embed is now trainable: +40 parameters"]


GOOD = VERSION_1.read_text()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (GOOD.replace('"head"', '<<<<<<< HEAD\n=======\n>>>>>>> main\n"head"', 1), "merge conflict markers at line 11"),
        (GOOD.replace("version = 1", "version = 3\nnovelty = true"), "written by a newer freezelint"),
        (GOOD[:300], "is damaged"),
        ("", "states no version"),
        (GOOD.replace("tensors = 2,", 'tensors = "2",'), 'the key "tensors"'),
        (GOOD.replace("{0..11}", "{0..99999999999}"), "cannot hold"),
        (GOOD.replace('"train.py"', '"../train.py"'), "not a path inside the project"),
        ("\udcff", "cannot be read"),
    ],
    ids=["merge", "newer", "cut", "empty", "type", "range", "path", "bytes"],
)
def test_a_bad_lock_is_reported_and_left_alone(project, freezelint, lock, content, complaint):
    project.write("train.py", *HEAD)
    lock.write_bytes(data := content.encode(errors="surrogateescape"))
    for words in (["lock"], ["lock", "train.py"], ["check"], ["check", "--no-build"]):
        done = freezelint(*words)
        assert (done.status, lock.read_bytes()) == (2, data)
        assert done.err.startswith("freezelint: error: ") and complaint in done.err


def test_line_ends_and_permissions_are_kept(project, freezelint, lock):
    project.write("train.py", *HEAD)
    lock.write_bytes(b"\xef\xbb\xbf" + GOOD.replace("\n", "\r\n").encode())
    lock.chmod(0o640)
    assert freezelint("lock", "train.py").status == 0
    assert lock.read_bytes().count(b"\r\n") == lock.read_bytes().count(b"\n") > GOOD.count("\n")
    assert lock.stat().st_mode & 0o777 == 0o640


def test_without_building_entries_are_unverified(project, freezelint):
    project.write("train.py", ENCODER, "model = Net()\n", TRAINING)
    freezelint("lock")
    done = freezelint("check", "--no-build", "--strict", "--output-format", "json")
    assert (done.status, json.loads(done.out)["diagnostics"][0]["path"]) == (1, "freezelint.lock")


def test_nothing_to_lock(project, freezelint, lock):
    project.write("tool.py", "print('hello')")
    assert freezelint("lock").status == freezelint("lock", "tool.py").status == 1
    assert not lock.exists()


INTERRUPTED = """
import os, resource, signal, sys
from freezelint import cli
{}
sys.exit(cli.main(["lock", "train.py", "--python", sys.executable]))
"""


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)", -9),
        ("os.fsync = lambda file: signal.default_int_handler(signal.SIGINT, None)", 130),
        ("os.fsync = lambda file: os.kill(os.getpid(), signal.SIGTERM)", 143),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))", 2),
    ],
    ids=["kill", "ctrl-c", "terminate", "full disk"],
)
def test_a_fault_while_writing_leaves_the_lock_whole(project, freezelint, lock, fault, status):
    project.write("train.py", *HEAD)
    lock.write_text(before := GOOD.replace("train.py", "other.py"))
    time.sleep(0.02)  # A trace is not cached when its script may have changed while it ran.
    freezelint("show", "train.py")
    done = subprocess.run([sys.executable, "-B", "-c", INTERRUPTED.format(fault)], capture_output=True, text=True)
    assert (done.returncode, lock.read_text()) == (status, before)
    assert "Traceback" not in done.stderr and ("is unchanged" in done.stderr) == (status == 2)
    assert status == -9 or sorted(os.listdir()) == ["freezelint.lock", "train.py"]
    assert freezelint("lock", "train.py").status == 0
