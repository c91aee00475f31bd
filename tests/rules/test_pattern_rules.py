"""FZ104, FZ105, FZ106 and FZ201 where it takes the model to tell."""

import pytest
from toy import FREEZE_MODULES, LLAMA, NET

DEEP = """
    import re
    import torch
    from torch import nn

    model = nn.ModuleDict({"layer": nn.ModuleList(nn.Linear(4, 4) for _ in range(12)), "act": nn.ReLU()})
    model.layer.register_parameter("scale", nn.Parameter(torch.ones(7)))
"""


def freezing(test):
    return f"for name, p in model.named_parameters():\n    if {test}:\n        p.requires_grad = False\n"


@pytest.mark.parametrize(
    ("test", "selected", "suggestion"),
    [
        ('"layer.1" in name', "layer.{10,11}: 40 parameters more", "layer.1."),
        ('name.startswith(("layer.1", "layer.10"))', "layer.11: 20 parameters more", None),
        ('"1.weight" in name', "layer.11: 16 parameters more", ".1.weight"),
        ('re.match(r"layer.[0-3]", name)', "layer.{10,11}", r"layer.[0-3]\."),
    ],
)
def test_longer_numbers(project, test, selected, suggestion):
    found = project.check_script(DEEP, freezing(test)).only("FZ104")
    assert selected in found["message"]
    assert found["suggestions"] == ([suggestion] if suggestion else [])


@pytest.mark.parametrize(
    "code",
    [
        freezing('"layer.1." in name or "layer.2" in name'),
        freezing('any(f"layer.{i}" in name for i in range(12))'),
        freezing('name.startswith(("layer.1", "layer.10", "layer.11"))'),
        freezing(r're.match(r"layer\.\d+", name) or re.match(r"layer\.1[01]", name)'),
        'for name, p in model.named_parameters():\n    if "layer.1" in name:\n        print(name)\n',
        'freeze_modules(model, ["layer"])',
        'freeze_modules(model, ["layer.*", "layer"])',
        "model.layer.requires_grad_(True)\nmodel.layer.requires_grad_(True)",
        "model.layer.requires_grad_(False)\nmodel.layer.requires_grad = False",
        "model.layer.scale.requires_grad = False",
    ],
)
def test_near_miss(project, code):
    project.write("freezing.py", FREEZE_MODULES)
    assert not project.check_script("from freezing import freeze_modules\n", DEEP, code).problems


@pytest.mark.parametrize(
    ("code", "rule", "text"),
    [
        ('freeze_modules(model, "layer")', "FZ105", 'write ["layer"]'),
        ('freeze_modules(model, ["layer.*"])', "FZ106", "leaves out layer.scale (7 parameters)"),
        ('freeze_modules(model, ["act"])', "FZ106", "matches only act, with no parameters"),
        ("model.act.requires_grad_(False)", "FZ106", "holds no parameters"),
        ("model.layer.requires_grad = False", "FZ201", "247 parameters keep training"),
        ("model.requires_grad_(False)\nmodel.layer[0].requires_grad = True", "FZ201", "20 parameters stay frozen"),
    ],
)
def test_match_that_misleads(project, code, rule, text):
    project.write("freezing.py", FREEZE_MODULES)
    assert text in project.check_script("from freezing import freeze_modules\n", DEEP, code).only(rule)["text"]


@pytest.mark.parametrize(
    ("pattern", "options", "is_reported"),
    [("!(classifier)", "", True), ("!(classifier)", "recurse=False", False), ("*", "", False)],
)
def test_glob_that_selects_the_root(project, pattern, options, is_reported):
    code = f"""
        from wcmatch import fnmatch

        for name, module in model.named_modules():
            if fnmatch.fnmatch(name, "{pattern}", flags=fnmatch.EXTMATCH):
                for p in module.parameters({options}):
                    p.requires_grad = False
    """
    report = project.check_script(NET, code)
    assert ("FZ104" in dict(report.problems)) == is_reported
    if is_reported:
        assert "with it classifier: 10 parameters more" in report.only("FZ104")["message"]


def test_empty_child_in_a_stem(project):
    code = """
        for name, child in model.named_children():
            if name in ("layer", "act"):
                child.requires_grad_(False)
    """
    assert "FZ106" not in dict(project.check_script(DEEP, code).problems)


def test_bare_string_through_a_call(project):
    code = """
        def freeze(model, keys):
            for name, p in model.named_parameters():
                if any(key in name for key in keys):
                    p.requires_grad = False

        freeze(model, "neck")
    """
    assert "of 18 parameters" in project.check_script(NET, code).only("FZ105")["text"]


@pytest.mark.parametrize(
    ("excluded", "is_reported"),
    [('["layers.0.self_attn"]', True), ('["layers.0.self_attn.q_proj"]', False), ('r".*layers.0.*"', False)],
)
def test_excluded_parent(project, excluded, is_reported):
    code = f"""
        from peft import LoraConfig, get_peft_model

        get_peft_model(llama(), LoraConfig(target_modules=["q_proj", "v_proj"], exclude_modules={excluded}))
    """
    report = project.check_script(LLAMA, code)
    assert [code for code, _ in report.problems] == ["FZ106"] * is_reported
    if is_reported:
        assert "2 targets inside it" in report.only("FZ106")["message"]
