"""FZ101 says why a pattern misses and what to write instead."""

import pytest
from toy import NET

TIED = "model.twin = nn.Linear(4, 2, bias=False)\nmodel.twin.weight = model.classifier.weight"
CAUSES = {
    "typo": ("", '"atention" in name', 'did you mean "attention"? It matches 6 parameters', ["attention"]),
    "case": ("", '"Encoder" in name', "did you mean", ["encoder"]),
    "wrapped": ("model = nn.DataParallel(model)", 'name.startswith("neck")', "DataParallel", ["module.neck"]),
    "compiled": ("model = torch.compile(model)", 'name.startswith("neck")', "torch.compile", ["_orig_mod.neck"]),
    "not wrapped": ("", 'name.startswith("module.neck")', "not wrapped", ["neck"]),
    "tie": (TIED, '"twin" in name', "twin.weight is tied to classifier.weight", ["classifier.weight"]),
    "lost comma": ("", 'any(k in name for k in ["neck" "encoder"])', "comma is missing", ["neck", "encoder"]),
    "one string": ("", 'any(k in name for k in ["neck,encoder"])', "as a list", ["neck", "encoder"]),
    "stray space": ("", '"neck " in name', "stray space", ["neck"]),
    "whole names": ("", 'name in ["classifier"]', "compared with whole names", ["classifier.weight"]),
    "start": ("", 'name.startswith("attention")', "the start of names", ["encoder.0.attention"]),
    "regex as text": ("", '"encoder.*" in name', "plain text", []),
    "index": ("", '"encoder.3." in name', "from 0 to 2", []),
    "buffer": ("", '"running_mean" in name', "is a buffer", []),
    "no parameters": ("model.pool = nn.Identity()", '"pool" in name', "holds no parameters", []),
    "role": ("", '"RMSNorm" in name', "spells its norm layers", None),
    "invalid": ("import re", 're.search("*neck", name)', "not a valid pattern", []),
    "unknown": ("", '"zzz" in name', "the names here start with encoder.0", []),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_cause(project, cause):
    before, test, explanation, suggestions = CAUSES[cause]
    loop = f"{before}\nfor name, p in model.named_parameters():\n    if {test}:\n        p.requires_grad = False\n"
    found = project.check_script(NET, loop).only("FZ101")
    assert explanation in found["text"]
    assert suggestions is None or found["suggestions"] == suggestions


def test_a_name_that_the_list_already_has_is_suggested_only_for_a_slip(project):
    script = """
        from torch import nn
        model = nn.ModuleDict({"k_proj": nn.Linear(2, 2)})
        for name, parameter in model.named_parameters():
            parameter.requires_grad = any(key in name for key in ["k_proj", "zq_proj", "k_prjo"])
    """
    dead = [each for each in project.check_script(script)["diagnostics"] if each["code"] == "FZ101"]
    found = {each["message"].split('"')[1]: each["suggestions"] for each in dead}
    assert "k_proj" not in found["zq_proj"]
    assert found["k_prjo"] == ["k_proj"]
