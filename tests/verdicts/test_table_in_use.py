"""The table on real scripts: each basis, what the project can build, and what the messages suggest."""

import json
import sys

import pytest
from toy import LLAMA, NET

OPTION = """
    import argparse
    from torch import nn
    parser = argparse.ArgumentParser()
    parser.add_argument("--freeze", action="store_true")
    model = nn.ModuleDict(dict(body=nn.Linear(2, 2), head=nn.Linear(2, 2)))
    if parser.parse_args().freeze:
        for name, parameter in model.named_parameters():
            parameter.requires_grad = not name.startswith("neck")
"""
STAND_IN = """
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM
    net = AutoModelForCausalLM.from_pretrained("./weights/llama-2-7b")
    get_peft_model(net, LoraConfig(target_modules=["q_proj", "out_proj"])){}
"""


@pytest.mark.parametrize(
    ("other_file", "verdict"),
    [
        ("", "dead"),
        ("# self.neck = FPN()\n'''self.neck = FPN()'''", "dead"),
        ("def grow(model):\n    model.neck = None", "dead"),
        ("def grow(model):\n    model.neck = FPN()", "unverified"),
        ("def grow(model):\n    model.add_module('neck', build())", "unverified"),
        ("parts = OrderedDict(neck=FPN())", "unverified"),
    ],
)
def test_under_an_option_a_miss_is_dead_unless_the_code_can_build_the_part(project, other_file, verdict):
    project.write("other.py", other_file)
    site = project.check_script(OPTION).site("neck")
    assert (site["verdict"], site["basis"]) == (verdict, "explored")


def test_in_a_job_a_miss_is_dead_whatever_the_code_can_build(project):
    project.write("other.py", "def grow(model):\n    model.neck = FPN()")
    site = project.check_script(OPTION, arguments=["--freeze"]).site("neck")
    assert (site["verdict"], site["basis"]) == ("dead", "requested")


def test_a_stand_in_gives_borrowed_matches_and_warnings(project):
    report = project.check_script(STAND_IN.format(""))
    assert (report.verdicts, report["borrowed"]) == ({"q_proj": "matched", "out_proj": "unverified"}, 1)
    assert report.site("q_proj")["basis"] == "borrowed" and report.only("FZ101")["severity"] == "warning"
    assert report.only("FZ101")["suggestions"] == ["o_proj"]
    done = project.command("check", "--python", sys.executable)
    assert done.returncode == 0 and "1 matched (1 on a borrowed model)" in done.stdout


def test_accepting_an_unverified_site_accepts_its_warning(project):
    report = project.check_script(STAND_IN.format("  # freezelint: ignore[FZ002]"), ignore=["FZ004"])
    assert (report.verdicts["out_proj"], report["diagnostics"]) == ("unverified", [])


@pytest.mark.parametrize(
    ("targets", "verdict"), [(["down_proj", "dense_4h_to_h"], "spare"), (["up_proj", "dense_4h_to_h"], "dead")]
)
def test_a_list_for_several_families(project, targets, verdict):
    script = f"import peft\npeft.get_peft_model(llama(), peft.LoraConfig(target_modules={targets}))"
    assert project.check_script(LLAMA, script).verdicts == {targets[0]: "matched", "dense_4h_to_h": verdict}


@pytest.mark.parametrize("word", ["rest", "res", "default"])
def test_no_word_is_excused_for_how_it_reads(project, word):
    line = f"slow = [p for n, p in model.named_parameters() if n.startswith(('neck', '{word}'))]"
    assert project.check_script(NET, line).verdicts == {"neck": "matched", word: "dead"}


OUTER = "model = nn.ModuleDict(dict(model=model, lm_head=nn.Linear(2, 2)))\n"


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("model.neck", "model.model.neck"),
        ("model.encoder[0].attention", "model.model.encoder[0].attention"),
        ("model.model.lm_head", "model.lm_head"),
    ],
)
def test_a_path_that_has_moved_suggests_its_new_place(project, path, meant):
    assert project.check_script(NET, OUTER, f"{path}.requires_grad_(False)").only("FZ103")["suggestions"] == [meant]


@pytest.mark.parametrize(
    ("pattern", "meant"),
    [
        ("model.neck.vision_model", "model.neck"),
        ("encoder.2.attention.proj", "encoder.2.attention"),
        ("model.attention", "attention"),
        ("net.neck", "net.model.neck"),
    ],
)
def test_a_pattern_with_a_level_too_many_or_too_few(project, pattern, meant):
    wrapped = "model = nn.ModuleDict(dict(net=model))\n"
    line = f"for n, p in model.named_parameters():\n    p.requires_grad = '{pattern}' not in n"
    suggestions = project.check_script(NET, OUTER, wrapped, line).only("FZ101")["suggestions"]
    assert suggestions == [meant]


def test_one_cause_gives_one_note(project):
    loop = "for n, p in model.named_parameters():\n    p.requires_grad = '{}' not in n\n"
    project.write("train.py", "from absent_models import build\nmodel = build()\n", *map(loop.format, "abc"))
    done = project.command("check", "--python", sys.executable, "--output-format", "json", "--strict", "train.py")
    report = json.loads(done.stdout)
    unchecked, note = report["diagnostics"]
    assert (done.returncode, unchecked["code"], report["summary"]["unverified"]) == (1, "FZ004", 3)
    assert [place["line"] for place in (note, *note["other_places"])] == [4, 6, 8]
    assert note["notes"][-1] == "the same holds at train.py:6 and train.py:8"


def test_a_variable_is_not_shown_as_a_pattern(project):
    script = """
        def hold(model, keys):
            for n, p in model.named_parameters():
                p.requires_grad = keys[0] in n
        hold(build(), load())
    """
    report = project.check_script(script, build=False)
    assert report.only("FZ002")["message"].startswith("the value of `keys[0]` is unverified")


@pytest.mark.parametrize("counter", ["epoch", "e"])
def test_a_later_epoch_is_reached_whatever_its_counter_is_called(project, counter):
    script = f"""
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for {counter} in range(9):
            if {counter} == 3:
                model.haed.requires_grad_(False)
            model.classifier(torch.ones(4)).sum().backward()
            optimizer.step()
    """
    assert project.check_script(NET, script).errors == ["FZ103"]


@pytest.mark.parametrize(("option", "problems"), [("resume", [("FZ203", 7)]), ("full_finetune", [])])
def test_only_an_option_for_a_stage_excuses_a_blanket_thaw(project, option, problems):
    script = f"""
        import argparse, torch
        args = argparse.Namespace({option}=True)
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
        model[0].requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        if args.{option}:
            model.requires_grad_(True)
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    """
    report = project.check_script(script)
    assert (report.verdicts, report.problems) == ({"model[0]": "matched"}, problems)
