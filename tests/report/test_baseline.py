"""`check --baseline`."""

import json
import shutil
from pathlib import Path

import pytest
from command_line import training
from scripts import FREEZE, MODEL

pytest_plugins = ["command_line"]

VERSION_1 = Path(__file__).parent.parent / "stored" / "baseline-version-1.json"


@pytest.fixture
def check(freezelint):
    def run(*words):
        done = freezelint("check", "--baseline", "known.json", "--output-format", "json", *words)
        report = json.loads(done.out)
        return done.status, [(found["code"], found["line"]) for found in report["diagnostics"]], report["remarks"]

    return run


def test_only_new_findings_fail(project, check):
    project.write("train.py", MODEL, FREEZE)
    assert check() == (0, [], ["wrote 1 finding to known.json; commit it"])
    assert Path("known.json").read_text() == VERSION_1.read_text()

    shutil.copy(VERSION_1, "known.json")
    reformatted = FREEZE.replace('("encoder", "haed")', "(\n        'encoder',\n        'haed',\n    )")
    project.write("train.py", "# Moved\n" * 5, MODEL, reformatted)
    assert check() == (0, [], ["known.json accepts 1 finding"])

    project.write("train.py", MODEL, FREEZE.replace("haed", "hed"))
    assert check()[:2] == (1, [("FZ101", 6)])

    # The same mistake once more, above the old one.
    project.write("train.py", MODEL, FREEZE.replace('"encoder", ', '"head", '), FREEZE)
    assert check()[:2] == (1, [("FZ101", 6)])
    assert Path("known.json").read_text() == VERSION_1.read_text()


def test_updating_keeps_what_was_not_checked(project, check):
    project.write("train.py", MODEL, FREEZE)
    project.write("other.py", MODEL, FREEZE)
    check()
    project.write("train.py", MODEL, FREEZE.replace("haed", "head"))
    assert "1 finding no longer found" in check("train.py")[2][0]
    check("train.py", "--update-baseline")
    check("--select", "FZ2", "--update-baseline")
    check("--no-build", "--ignore", "FZ002", "--update-baseline")
    assert [found["path"] for found in json.loads(Path("known.json").read_text())["findings"]] == ["other.py"]


def test_from_a_subfolder(project, freezelint, check, monkeypatch):
    project.write("pyproject.toml", "")
    project.write("jobs/train.py", MODEL, FREEZE)
    check()
    monkeypatch.chdir("jobs")
    assert freezelint("check", "--baseline", "../known.json").status == 0


def test_strict_accepts_known_unverified_sites(project, check):
    project.write("train.py", "from absent_package import model\n", FREEZE)
    check("--strict")
    assert check("--strict")[:2] == (0, [])
    project.write("other.py", "from absent_package import model\n", FREEZE)
    assert check("--strict")[:2] == (1, [("FZ004", 1), ("FZ002", 3)])


def test_a_lock_mismatch_is_never_accepted(project, freezelint, check):
    project.write("train.py", *training("head."))
    freezelint("lock")
    project.write("train.py", *training("head.", "embed."))
    assert check()[0] == check()[0] == 1


def test_a_build_does_not_write_a_missing_baseline(project, freezelint, monkeypatch):
    monkeypatch.setenv("CI", "true")
    done = freezelint("check", "--baseline", "knwon.json")
    assert (done.status, list(project.root.iterdir())) == (2, [])
    assert "no such baseline" in done.err


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("{", "is damaged"),
        ("[]", "states no version"),
        ('{"version": 1, "findings": [3]}', "each finding needs"),
        ('{"version": 1, "diagnostics": []}', 'no list of "findings"'),
        ('{"version": 2}', "newer freezelint"),
        ("<<<<<<< HEAD\n", "merge conflict"),
    ],
)
def test_a_bad_baseline_is_left_alone(project, freezelint, content, complaint):
    path = project.write("known.json", content)
    done = freezelint("check", "--baseline", path, "--update-baseline")
    assert (done.status, path.read_text()) == (2, content)
    assert complaint in done.err


def accepted_codes():
    return [found["code"] for found in json.loads(Path("known.json").read_text())["findings"]]


LEFT_OUT_OF_THE_OPTIMIZER = """
optimizer = torch.optim.SGD(model.head.parameters(), lr=0.1)
model.encoder.requires_grad_(False)
model.encoder.requires_grad_(True)
model(torch.ones(1, 2)).sum().backward()
optimizer.step()
"""
NET = "import torch\nfrom torch import nn\nmodel = nn.Sequential()\n"
NET += "model.encoder = nn.Linear(2, 2)\nmodel.head = nn.Linear(2, 2)\n"


@pytest.mark.parametrize("mistake", [FREEZE, LEFT_OUT_OF_THE_OPTIMIZER], ids=["pattern", "state"])
@pytest.mark.parametrize(
    ("net", "words"),
    [
        (NET, ["--no-build"]),
        ("import time\ntime.sleep(100)\n" + NET, ["--timeout", "0.5"]),
        ("from absent_package import model\n", []),
    ],
    ids=["no build", "timeout", "missing package"],
)
def test_updating_keeps_what_could_not_be_verified(project, check, mistake, net, words):
    project.write("net.py", NET)
    project.write("train.py", "import torch\nfrom net import model\n", mistake)
    check()
    (code,) = accepted_codes()
    project.write("net.py", net)
    assert not any("no longer found" in remark for remark in check(*words)[2])
    check("--update-baseline", *words)
    assert code in accepted_codes()
    project.write("net.py", NET)
    assert check()[:2] == (0, [])
    check("--update-baseline")
    assert accepted_codes() == [code]


def test_updating_keeps_a_config_s_entry_when_its_script_is_cut_short(project, check):
    project.write("parts.json", '{"frozen": ["encoder", "haed"]}')
    read = 'import json\nfrozen = tuple(json.load(open("parts.json"))["frozen"])\n'
    freeze = FREEZE.replace('("encoder", "haed")', "frozen")
    project.write("train.py", read, MODEL, freeze)
    check()
    project.write("train.py", "raise SystemExit\n", read, MODEL, freeze)
    check("--update-baseline")
    assert "FZ101" in accepted_codes()


def test_updating_drops_what_was_fixed_beside_an_unverified_site(project, check):
    unknown = "from absent_package import model\n" + FREEZE.replace('"encoder", "haed"', '"neck",')
    project.write("train.py", MODEL, FREEZE, unknown)
    check()
    assert accepted_codes() == ["FZ002", "FZ101"]
    project.write("train.py", MODEL.replace("head", "haed"), FREEZE, unknown)
    check("--update-baseline")
    assert accepted_codes() == ["FZ002"]


def test_updating_drops_a_finding_that_another_line_has_fixed(project, check):
    project.write("train.py", NET, LEFT_OUT_OF_THE_OPTIMIZER)
    check()
    assert accepted_codes() == ["FZ206"]
    added = 'optimizer.add_param_group({"params": model.encoder.parameters()})\nmodel(torch'
    project.write("train.py", NET, LEFT_OUT_OF_THE_OPTIMIZER.replace("model(torch", added))
    check("--update-baseline")
    assert accepted_codes() == []
