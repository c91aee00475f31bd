"""Attribute and index paths that get frozen (FZ103)."""

import pytest
from toy import NET, place, position

FORMS = [
    ("PATH.requires_grad_(False)", "model.neck", "model.nekc"),
    ("PATH.requires_grad = False", "model.classifier.weight", "model.classifier.wieght"),
    ("for p in PATH.parameters():\n    p.requires_grad = False", "model.encoder[-1]", "model.encoder[3]"),
    ("for block in PATH:\n    block.requires_grad_(False)", "model.encoder[:6]", "model.encoder[6:]"),
    ("part = PATH\npart.requires_grad_(False)", "model.encoder[0].attention", "model.encoder[0].attn"),
    ("for part in [PATH]:\n    part.requires_grad_(False)", "model.neck[1]", "model.classifier[1]"),
    ("def stop(part):\n    part.requires_grad_(False)\nstop(PATH)", "model.neck", "model.attention"),
    ("PATH.requires_grad_(False)", 'getattr(model, "neck")', 'getattr(model, "nekc")'),
]


@pytest.mark.parametrize(("form", "live", "dead"), FORMS, ids=[dead for *_, dead in FORMS])
def test_forms(project, form, live, dead):
    report = project.check_script(NET, form.replace("PATH", live) + "\n", form.replace("PATH", dead))
    assert report.verdicts == {live: "matched", dead: "dead"}
    assert place(report.only("FZ103")) == position(project.root / "train.py", dead)


def test_messages(project):
    report = project.check_script(
        NET,
        """
        model.nekc.requires_grad_(False)
        model.attention.requires_grad_(False)
        model.encoder[5].requires_grad_(False)
        """,
    )
    typo, deeper, index = report["diagnostics"]
    assert typo["suggestions"] == ["neck"]
    assert deeper["suggestions"][0] == "encoder.0.attention"
    assert "3 entries" in index["message"]


def test_getters(project):
    report = project.check_script(
        NET,
        """
        model.get_submodule("encoder.0.attention").requires_grad_(False)
        model.get_parameter("classifier.bias").requires_grad = False
        model.get_submodule("encoder.0.atention").requires_grad_(False)
        model.get_parameter("neck.1.running_mean").requires_grad = False
        """,
    )
    assert list(report.verdicts.values()) == ["matched", "matched", "dead", "dead"]
    assert [code for code, _ in report.problems] == ["FZ103", "FZ103"]


def test_wrapper_hides_attributes(project):
    report = project.check_script(
        NET,
        """
        model = nn.DataParallel(model)
        model.module.neck.requires_grad_(False)
        model.classifier.requires_grad_(False)
        """,
    )
    assert report.verdicts == {"model.module.neck": "matched", "model.classifier": "dead"}
    assert report.only("FZ103")["suggestions"] == ["module.classifier"]


def test_correct_code_is_no_error(project):
    report = project.check_script(
        NET,
        """
        if hasattr(model, "pooler"):
            model.pooler.requires_grad_(False)
        try:
            model.backbone.requires_grad_(False)
        except AttributeError:
            model.encoder.requires_grad_(False)
        count = 0
        for block in model.encoder[:count]:
            block.requires_grad_(False)
        torch.compile(model).neck.requires_grad_(False)
        batch = {"image": torch.zeros(2)}
        batch["image"].requires_grad = True
        """,
    )
    assert not report.problems
    assert report.verdicts["model.backbone"] == "spare"
    assert 'batch["image"]' not in report.verdicts


def test_a_list_of_pairs_of_parts_holds_their_parameters(project):
    script = """
        from torch import nn

        model = nn.ModuleDict({"student": nn.Linear(2, 2), "teacher": nn.Linear(2, 2)})
        model.pairs = [[model.student, model.teacher]]
        for pair in model.pairs:
            for parameter in pair[1].parameters():
                parameter.requires_grad = False
    """
    report = project.check_script(script)
    assert (report.verdicts["model.pairs"], report.problems) == ("matched", [])


def test_a_part_that_is_empty_in_a_model_in_doubt_gets_no_warning(project):
    script = """
        import absent_library
        from torch import nn

        model = nn.Linear(2, 2)
        model.trunk = None
        absent_library.attach(model)
        model.trunk.requires_grad_(False)
    """
    assert project.check_script(script).problems == []


def test_taking_off_the_wrapper_is_no_site(project):
    script = """
        import os, torch
        model = bare = torch.nn.ModuleDict({"neck": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 2)})
        if "RANK" in os.environ:
            model = torch.nn.parallel.DistributedDataParallel(model)
            bare = model.module
        bare.neck.requires_grad_(False)
    """
    assert project.check_script(script).verdicts == {"bare.neck": "matched"}
