"""Sites in an arm that no run enters meet the model that is at hand at the branch."""

import pytest
from toy import NET

HELPERS = """
    import absent_library
    def lock(net, keys=("classifier",)):
        for name, p in net.named_parameters():
            p.requires_grad = any(key in name for key in keys)
    wanted, arch = False, "small"
"""
ARMS = {
    "test": ("x = [p for n, p in model.named_parameters() if 'neck' in n]", {"neck": "matched"}),
    "miss": ("x = [p for n, p in model.named_parameters() if 'decoder' in n]", {"decoder": "unverified"}),
    "part": (
        "part = model.encoder\n    x = [p for n, p in part.named_parameters() if 'neck' in n]",
        {"neck": "unverified"},
    ),
    "path": ("model.encoder[-1].attention.requires_grad_(False)", {"model.encoder[-1].attention": "matched"}),
    "too deep": ("model.encoder[7].requires_grad_(False)", {"model.encoder[7]": "unverified"}),
    "loop": (
        "for block in model.encoder:\n        block.attention.requires_grad_(False)",
        {"model.encoder": "matched", "block.attention": "matched"},
    ),
    "replaced": ("model = absent_library.load()\n    model.neck.requires_grad_(False)", {"model.neck": "unverified"}),
    "call": ("lock(model, ['neck'])", {"neck": "matched"}),
}


def check(project, condition, arm):
    project.write("pyproject.toml", "[tool.freezelint]\nmax-variants = 0\n")
    return project.check_script(NET, HELPERS, f"if {condition}:\n    {arm}\n")


@pytest.mark.parametrize("case", ARMS)
def test_an_arm_beyond_the_bound(project, case):
    arm, verdicts = ARMS[case]
    report = check(project, "wanted", arm)
    assert report.verdicts.items() >= verdicts.items()
    assert not report.errors


@pytest.mark.parametrize("condition", ["arch == 'large'", "'large' in arch", "isinstance(model, list)"])
def test_an_arm_for_another_model_does_not_meet_this_one(project, condition):
    assert check(project, condition, ARMS["test"][0]).verdicts["neck"] == "unverified"


def test_a_function_that_no_run_calls_meets_the_trained_model(project):
    script = """
        def layer_of(param_name):
            return int(param_name.startswith("encoder")) + int("stem" in param_name)
        def in_part(block):
            return [p for n, p in block.named_parameters() if "classifier" in n]
        def groups(net):
            return [layer_of(n) for n, p in net.named_parameters() if "neck" in n]
        torch.optim.SGD(model.parameters(), lr=1).step()
    """
    project.write("pyproject.toml", "[tool.freezelint]\nmax-variants = 0\n")
    verdicts = project.check_script(NET, script).verdicts
    assert verdicts == {"encoder": "matched", "stem": "unverified", "classifier": "unverified", "neck": "matched"}


def test_a_slip_in_an_arm_beyond_the_bound_gets_a_warning(project):
    report = check(project, "wanted", "x = [p for n, p in model.named_parameters() if 'calssifier' in n]")
    assert (report.only("FZ101")["severity"], report.only("FZ101")["suggestions"]) == ("warning", ["classifier"])


def test_the_names_of_one_kind_of_layer_need_no_model(project):
    script = """
        import absent_zoo
        from torch import nn
        for m in absent_zoo.load().modules():
            if isinstance(m, (nn.BatchNorm2d, nn.GroupNorm)):
                adapted = [p for n, p in m.named_parameters() if n in ["weight", "gamma"]]
    """
    assert project.check_script(script).verdicts == {"weight": "matched", "gamma": "unverified"}
