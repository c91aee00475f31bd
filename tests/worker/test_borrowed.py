"""A site that no run reaches meets the model at hand, on the `borrowed` basis."""

import pytest
from toy import NET

NAMES = "[p for n, p in {}.named_parameters() if '{}' in n]"
UNREACHED = {
    "arm": (f"if len(''):\n    x = {NAMES.format('model', 'neck')}", "neck"),
    "path": ("if len(''):\n    model.encoder[-1].attention.requires_grad_(False)", "model.encoder[-1].attention"),
    "handler": (f"try:\n    pass\nexcept KeyError:\n    x = {NAMES.format('model', 'neck')}", "neck"),
    "function": (f"def groups(m):\n    return {NAMES.format('m', 'neck')}", "neck"),
    "method": (f"class Tuner:\n    def lock(self):\n        return {NAMES.format('self.net', 'neck')}", "neck"),
    "earlier test": ("x = [p for n, p in model.named_parameters() if p.dim() == 9 and 'neck' in n]", "neck"),
    "config": ("import peft\nconfig = peft.LoraConfig(target_modules=['classifier'])", "classifier"),
}


def check(project, code):
    project.write("pyproject.toml", "[tool.freezelint]\nmax-variants = 0\n")
    return project.check_script(NET, code + "\n")


@pytest.mark.parametrize("case", UNREACHED)
def test_a_match_is_marked_as_borrowed(project, case):
    code, pattern = UNREACHED[case]
    site = check(project, code).site(pattern)
    assert (site["verdict"], site["basis"]) == ("matched", "borrowed")


@pytest.mark.parametrize(("pattern", "warnings"), [("decoder_stem", 0), ("calssifier", 1)])
def test_a_miss_is_no_error_and_a_slip_gets_a_warning(project, pattern, warnings):
    report = check(project, f"if len(''):\n    x = {NAMES.format('model', pattern)}")
    assert (report.verdicts[pattern], report.errors, len(report.problems)) == ("unverified", [], warnings)


FOR_ANOTHER_MODEL = {
    "part": f"if len(''):\n    part = model.encoder\n    x = {NAMES.format('part', 'neck')}",
    "applied": f"def lock(m):\n    return {NAMES.format('m', 'neck')}\nif len(''):\n    model.apply(lock)",
    "architecture": f"ARCH = 'small'\nif ARCH == 'large':\n    x = {NAMES.format('model', 'neck')}",
    "class": "class Other(nn.Module):\n    def __init__(self, trunk):\n        super().__init__()\n"
    f"        self.trunk = trunk\n        x = {NAMES.format('self', 'neck')}\n    def forward(self): ...",
}


@pytest.mark.parametrize("case", FOR_ANOTHER_MODEL)
def test_a_site_for_a_part_or_another_model_does_not_meet_this_one(project, case):
    assert check(project, FOR_ANOTHER_MODEL[case]).verdicts["neck"] == "unverified"
