"""Which literal, or which variable of the environment, a pattern is credited to, and which model it meets."""

import json

import pytest
from toy import NET, place, position

FROM_ENVIRONMENT = """
    import os
    for name, p in model.named_parameters():
        if name.startswith(tuple(os.environ.get("VARIABLE", "encoder,neck").split(","))):
            p.requires_grad = False
"""
WALK = """
    def walk(module, path=""):
        for name, child in module.named_children():
            full = f"{path}.{name}" if path else name
            if full == "PATTERN":
                child.requires_grad_(False)
            walk(child, full)
    walk(model)
"""


def test_a_pattern_from_the_environment_is_given(project, monkeypatch):
    monkeypatch.setenv("FREEZE", "trunk,neck")
    report = project.check_script(NET, FROM_ENVIRONMENT.replace("VARIABLE", "FREEZE"))
    assert report.verdicts == {"trunk": "dead", "neck": "matched"}
    assert "environment" in report.only("FZ101")["text"]


def test_no_piece_of_a_credential_becomes_a_pattern(project, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "zq81kfirst,zq81ksecond")
    report = project.check_script(NET, FROM_ENVIRONMENT.replace("VARIABLE", "HUB_TOKEN"))
    assert set(report.verdicts.values()) == {"unverified"}
    assert "zq81k" not in json.dumps(report)


@pytest.mark.parametrize(("given", "written"), [("'neck,classifier'.split(',')", "'neck,"), ("None", '"neck"')])
def test_a_fallback_is_credited_only_when_it_is_used(project, given, written):
    script = f"""
        def freeze(parts):
            chosen = parts or ["neck", "classifier"]
            for name, p in model.named_parameters():
                if any(part in name for part in chosen):
                    p.requires_grad = False
        freeze(parts={given})
    """
    report = project.check_script(NET, script)
    assert place(report.site("neck")) == position(project.root / "train.py", written)


@pytest.mark.parametrize(("pattern", "verdict", "codes"), [("neck.0", "matched", []), ("nekc.0", "dead", ["FZ101"])])
def test_names_that_a_walk_puts_together_are_those_of_the_whole_model(project, pattern, verdict, codes):
    report = project.check_script(NET, WALK.replace("PATTERN", pattern))
    assert (report.site(pattern)["verdict"], report.site(pattern)["model"]) == (verdict, "Net")
    assert [code for code, _ in report.problems] == codes


def test_names_that_a_walk_returns_are_those_of_the_whole_model(project):
    script = """
        def walk(module):
            found = []
            for name, child in module.named_children():
                found += [f"{name}.{rest}" for rest in walk(child)]
            return found + list(module._parameters)
        decayed = [name for name in walk(model) if "bias" not in name]
        torch.optim.AdamW([{"params": [p for n, p in model.named_parameters() if n in decayed]}])
    """
    site = project.check_script(NET, script).site("bias")
    assert (site["verdict"], site["model"]) == ("matched", "Net")
