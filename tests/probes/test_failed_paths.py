"""A path to parameters that leads nowhere is reported, also where it freezes nothing."""

import pytest
from toy import NET

GROUPS = """
    outer = nn.ModuleDict({"net": model})
    groups = [{"params": list(PATH.parameters()), "lr": 0.1}]
    torch.optim.SGD(groups, lr=0.1)
"""


def test_an_outdated_path_to_an_optimizers_group_suggests_its_new_place(project):
    report = project.check_script(NET, GROUPS.replace("PATH", "outer.neck"), "model.encoder.requires_grad_(False)\n")
    assert report.verdicts == {"outer.neck": "dead", "model.encoder": "matched"}
    assert report.only("FZ103")["suggestions"] == ["outer.net.neck"]


@pytest.mark.parametrize(
    "before", ["import absent\nabsent.extend(model)\n", "import absent\nmodel.extra = absent.Part()\n"]
)
def test_a_part_that_unknown_code_may_have_added_is_no_error(project, before):
    report = project.check_script(
        NET, before, GROUPS.replace("PATH", "model.extra"), "model.encoder.requires_grad_(False)\n"
    )
    assert (report.errors, report.verdicts["model.encoder"]) == ([], "matched")
