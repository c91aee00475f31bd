"""Past a limit, or at a fault of freezelint's own, one file or pattern is refused and the others keep their results."""

import json
import os
import signal
import sys

import pytest
import yaml
from scripts import CHECKED, FREEZE, MODEL

from freezelint.names import limit
from freezelint.rules import overmatch
from freezelint.scan import scanner

pytest_plugins = ["command_line"]

IN_A_SITE = 'for name, p in model.named_parameters():\n    p.requires_grad = "head" in name or {}\n'
BAD = {
    "brackets": ("bad.py", IN_A_SITE.format("(" * 5000 + ")" * 5000), "too many nested"),
    "long chain": ("bad.py", IN_A_SITE.format("a or " * 20_000 + "a"), "more than 1,000 operations"),
    "long chain in newer syntax": ("bad.py", "x = t''\n" + IN_A_SITE.format("1+" * 50_000 + "1"), "operations|deeply"),
    "huge site": ("bad.py", IN_A_SITE.format(repr("a" * 2**21)), "larger than the limit of 1 MB"),
    "huge file": ("bad.py", FREEZE + "#" * 21 * 2**20, "larger than the limit of 20 MB"),
    "binary": ("bad.py", "\0\1" + FREEZE, "null bytes|syntax error"),
    "conflict": ("bad.py", "<<<<<<< HEAD" + FREEZE, "syntax error"),
    "cut notebook": ("bad.ipynb", '{"cells": [{"cell_type": "co', "not a notebook"),
    "deep notebook": ("bad.ipynb", "[" * 100_000, "not a notebook"),
    "untyped cell": ("bad.ipynb", json.dumps({"cells": [{"source": FREEZE}]}), "cell 1 is not of the type"),
}


def verdicts_of(report, path):
    return {site["pattern"]: site["verdict"] for site in report["sites"] if site["path"] == path}


@pytest.mark.parametrize("bad", BAD)
def test_a_bad_file_hides_no_other(project, bad):
    name, text, reasons = BAD[bad]
    (project.root / name).write_text(text)
    project.write("train.py", MODEL, FREEZE)
    report = project.check()
    assert any(reason in report.only("FZ001")["message"] for reason in reasons.split("|"))
    assert report.verdicts == CHECKED


@pytest.mark.skipif(sys.platform == "win32", reason="no such files")
def test_what_is_no_file_is_never_opened(project):
    for name in ("pipe.py", "pipe.yaml", "pipe.ipynb"):
        os.mkfifo(name)
    for target, name in (("gone", "dangling.py"), ("loop.py", "loop.py"), (".", "here")):
        os.symlink(target, name)
    project.write("train.py", MODEL, FREEZE)
    assert project.check().verdicts == CHECKED
    assert "not a regular file" in project.check("pipe.py").only("FZ001")["message"]


def test_long_and_repetitive_text_is_read(project):
    """An expression of ours that took quadratic time on one of these would not finish."""
    blob = "\n" * 300_000 + f'blob = "{"a" * 300_000}"\n# {"self.a = " * 30_000}\n# {"freeze" * 50_000}\n'
    project.write("train.py", MODEL, "pass" + blob, "total = " + "1 + " * 300 + "1\n", FREEZE)
    project.write("README.md", "python train.py --help" + blob)
    assert project.check().verdicts == CHECKED


@pytest.mark.parametrize("part", ["scanner", "rule"])
def test_an_internal_fault_hides_no_other_script(project, freezelint, monkeypatch, part):
    owner, name, paths_of = {
        "scanner": (scanner, "find_paths", lambda syntax: [syntax.source.path]),
        "rule": (overmatch, "_root", lambda match: [match.use.path]),
    }[part]
    sound = getattr(owner, name)

    def faulty(*arguments):
        if any(path.endswith("odd.py") for path in paths_of(*arguments)):
            raise KeyError("planted")
        return sound(*arguments)

    monkeypatch.setattr(owner, name, faulty)
    for script in ("odd.py", "train.py"):
        project.write(script, MODEL, FREEZE)
    done = freezelint("check", "--output-format", "json")
    assert (done.status, "planted" in done.err) == (2, True)
    report = json.loads(done.out)
    assert verdicts_of(report, "train.py") == CHECKED
    assert any(found["path"] == "odd.py" and "internal error" in found["message"] for found in report["diagnostics"])


REGEX = 'import re\nchosen = [p for n, p in model.named_parameters() if "enc" in n and re.match("(a+)+b", n)]'
GLOB = 'import freezelint\nfreezelint.freeze(model, "*(*(a)*(a))b")'


@pytest.mark.parametrize(
    ("site", "has_timer"), [(REGEX, True), (REGEX, False), (GLOB, True)], ids=["regex", "as on Windows", "glob"]
)
def test_a_pattern_that_backtracks_is_unverified(project, monkeypatch, site, has_timer):
    monkeypatch.setattr(limit, "MOST_SECONDS", 0.3)
    if not has_timer:
        monkeypatch.delattr(signal, "setitimer", raising=False)
    report = project.check_script(MODEL.replace("head", "a" * 60), FREEZE, site)
    assert "the pattern backtracks" in report.only("FZ002")["message"]
    assert report.site("haed")["verdict"] == "dead"


def test_a_script_that_backtracks_is_stopped(project):
    report = project.check_script(MODEL, 'import re\nre.match("(a+)+b", "a" * 60)\n', FREEZE, timeout=0.5)
    assert "timed out after 0.5 s" in report.site("haed")["reason"]


RECIPE = "model:\n  _component_: torchtune.models.llama3.lora_llama3_8b\n  lora_attn_modules: [q_proj, value]\n"


@pytest.mark.parametrize(
    "site",
    [
        "for name, p in model.named_parameters():\n    p.requires_grad = name not in FROZEN\n",
        "for name, p in model.named_parameters():\n    p.requires_grad = not any(key in name for key in FROZEN)\n",
        "import freezelint\nfreezelint.freeze(model, FROZEN)\n",
    ],
    ids=["member", "any", "library"],
)
def test_every_pattern_of_a_long_list_is_checked(project, site):
    # Repeats keep the model small.
    patterns = ["encoder.weight"] * 2000 + ["haed.weight"]
    report = project.check_script(MODEL, f"FROZEN = {patterns}\n", site)
    assert report.verdicts == {"encoder.weight": "matched", "haed.weight": "dead"}


def test_a_miss_among_many_computed_patterns_is_unverified(project):
    project.write("frozen.lst", " ".join([*(f"{index}.weight" for index in range(20)), "haed.weight"]))
    script = """
    from torch import nn
    model = nn.Sequential(*[nn.Linear(1, 1) for _ in range(20)])
    frozen = tuple(open("frozen.lst").read().split())
    for name, p in model.named_parameters():
        p.requires_grad = not name.startswith(frozen)
    """
    assert project.check_script(script).verdicts == {"haed.weight": "unverified"}


def test_every_arm_of_a_long_sweep_is_checked(project):
    script = f"""
    from collections import OrderedDict
    import torch
    from torch import nn
    for part in {[f"p{index}x" for index in range(70)] + ["haed"]}:
        model = nn.Sequential(OrderedDict((f"p{{index}}x", nn.Linear(1, 1)) for index in range(70)))
        for name, p in model.named_parameters():
            p.requires_grad = part in name
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model(torch.ones(1, 1)).sum().backward()
        optimizer.step()
    """
    report = project.check_script(script)
    assert (report.verdicts["p69x"], report.verdicts["haed"]) == ("matched", "dead")


def test_a_late_stage_of_training_is_checked(project):
    stage = """
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    model[0].requires_grad_(False)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)
    {}
    model(torch.ones(1, 1)).sum().backward()
    optimizer.step()
    """
    stages = [stage.format("")] * 20 + [stage.format("model[0].requires_grad_(True)")]
    assert project.check_script("import torch\nfrom torch import nn\n", *stages).errors == ["FZ206"]


def test_a_large_config_in_a_folder_is_read(project):
    project.write("lora.yaml", RECIPE, "# data\n" * 400_000)
    assert project.check().verdicts == {"q_proj": "matched", "value": "dead"}


def test_a_config_past_the_limit_is_named(project):
    project.write("lora.yaml", RECIPE, "#" * 21 * 2**20)
    assert "did not read lora.yaml: larger than the limit of 20 MB" in project.check()["remarks"][0]
    assert project.check("lora.yaml").errors == ["FZ001"]


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("name", ["LORA.YAML", "lora.Json", "TRAIN.PY", "train.IPYNB"])
def test_a_suffix_in_capitals(project, name, is_named):
    cell = {"cell_type": "code", "source": MODEL + FREEZE}
    texts = {
        "LORA.YAML": RECIPE,
        "lora.Json": json.dumps(yaml.safe_load(RECIPE)),
        "TRAIN.PY": MODEL + FREEZE,
        "train.IPYNB": json.dumps({"cells": [cell], "nbformat": 4}),
    }
    project.write(name, texts[name])
    report = project.check(name if is_named else ".")
    assert (sorted(report.verdicts.values()), report.errors) == (["dead", "matched"], ["FZ101"])


def test_a_name_is_followed_through_many_functions(project):
    helpers = 'def step0(name):\n    return name.startswith(("encoder", "haed"))\n'
    helpers += "".join(f"def step{index + 1}(name):\n    return step{index}(name)\n" for index in range(8))
    freeze = "for key, p in model.named_parameters():\n    p.requires_grad = not step8(key)\n"
    assert project.check_script(MODEL, helpers, freeze).verdicts == CHECKED
