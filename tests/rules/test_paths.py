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
    assert deeper["suggestions"][0] == "model.encoder[0].attention"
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
    assert report.only("FZ103")["suggestions"] == ["model.module.classifier"]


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


def test_what_an_autograd_function_keeps_is_no_site(project):
    script = """
        import torch
        class Recompute(torch.autograd.Function):
            @staticmethod
            def backward(ctx, gradient):
                ctx.inputs[0].requires_grad = True
        model = torch.nn.ModuleDict({"neck": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 2)})
        model.neck.requires_grad_(False)
    """
    assert project.check_script(script).verdicts == {"model.neck": "matched"}


TRUNKS = {
    "container": """
        def plain():
            return nn.Sequential(OrderedDict([("body", nn.Linear(2, 2))]))
        def with_pyramid(pyramid):
            return nn.Sequential(OrderedDict([("body", nn.Linear(2, 2)), ("pyramid", pyramid)]))
    """,
    "tested for": """
        class plain(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Linear(2, 2)
        def with_pyramid(trunk):
            if not hasattr(trunk, "pyramid"):
                trunk.pyramid = nn.Linear(2, 2)
    """,
}


@pytest.mark.parametrize("trunk", TRUNKS)
@pytest.mark.parametrize(("part", "verdict"), [("pyramid", "unverified"), ("pyarmid", "dead")])
def test_an_option_for_a_part_that_only_another_trunk_has(project, trunk, part, verdict):
    project.write("trunks.py", "from collections import OrderedDict\nfrom torch import nn\n", TRUNKS[trunk])
    script = f"""
        import argparse, trunks
        parser = argparse.ArgumentParser()
        parser.add_argument("--freeze-top", action="store_true")
        trunk = trunks.plain()
        if parser.parse_args().freeze_top:
            trunk.{part}.requires_grad_(False)
    """
    assert project.check_script(script).verdicts == {f"trunk.{part}": verdict}


SOLVER = """
    import torch
    class Solver:
        def prepare(self):
            self.guess.requires_grad_(True)
        def slope(self, loss):
            return torch.autograd.grad(loss, {variable})
"""


def test_a_path_beside_another_variable_of_autograd(project):
    project.write("tune.py", SOLVER.format(variable="self.noise"))
    assert list(project.check(build=False).verdicts) == ["self.guess"]


@pytest.mark.parametrize(
    "code",
    [
        "for pair in model.named_parameters():\n    pair[1].requires_grad = False\n",
        "outputs.hidden_states[-1].requires_grad_(True)\n",
        "last = outputs.hidden_states[-1]\nshift = last[mask]\nshift.requires_grad = False\n",
        SOLVER.format(variable="self.guess"),
    ],
)
def test_pairs_and_activations_are_no_paths(project, code):
    project.write("tune.py", code)
    assert project.check(build=False).verdicts == {}
