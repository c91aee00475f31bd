"""Sites behind chains of `elif`, later steps of training, and branches that no option leads into."""

import pytest
from parts import assert_typo_found, check
from test_variants import FREEZE, options

LOOP = """
    import torch
    model = build()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for epoch in range(10):
        {}
        if epoch == 5:
            freeze(model, ["encoder", "haed"])
        optimizer.step()
"""


def test_the_last_arm_of_a_long_chain_takes_one_variant(project):
    project.write("pyproject.toml", "[tool.freezelint]\nmax-variants = 1\n")
    arms = "".join(f'elif args.mode == "mode{number}":\n    pass\n' for number in range(5))
    script = f'if args.mode.startswith("full"):\n    pass\n{arms}elif "probe" in args.mode:\n    {FREEZE}\n'
    report = check(project, options('"--mode", default="full"'), script)
    assert "--mode probe" in assert_typo_found(report, project.root / "train.py")["text"]


def test_the_arm_for_choices_without_a_prefix(project):
    declared = options('"--arch", default="small", choices=["small", "smaller", "large"]')
    script = 'if args.arch.startswith("small"):\n    pass\nelse:\n    freeze(build(args.arch), ["neck"])\n'
    assert check(project, declared, script).verdicts == {"neck": "matched"}


def test_the_note_names_the_bound(project):
    project.write("pyproject.toml", "[tool.freezelint]\nmax-variants = 0\n")
    script = "if args.lock:\n    build().head.requires_grad_(False)\n"
    project.write("parts.py", "def build(): ...\n")
    report = project.check_script("from parts import build\n", options('"--lock", action="store_true"'), script)
    assert "max-variants" in report.only("FZ002")["text"]


def test_a_later_epoch_has_the_names_of_the_first(project):
    report = check(project, LOOP.format("print(epoch)"))
    assert "epoch == 5" in assert_typo_found(report, project.root / "train.py")["text"]
    assert [code for code, _ in report.problems] == ["FZ101"]


@pytest.mark.parametrize(
    "change",
    ['if epoch == 2: model["haed"] = torch.nn.Linear(2, 2)', 'model.add_module(f"haed{epoch}"[epoch - 1 :], None)'],
)
def test_epochs_in_between_may_change_the_names(project, change):
    report = check(project, LOOP.format(change))
    assert (report.verdicts, report.problems) == ({"encoder": "matched", "haed": "unverified"}, [])


def test_a_branch_that_no_option_takes_gives_matches_and_no_error(project):
    report = check(project, f"model = build()\nif len(list(model.children())) > 5:\n    {FREEZE}\n")
    assert (report.verdicts, report.problems) == ({"encoder": "matched", "haed": "unverified"}, [])


def test_arguments_in_the_settings_do_not_hide_what_the_defaults_reach(project):
    project.write("pyproject.toml", '[tool.freezelint]\nmax-variants = 0\nscripts."train.py".tuned = "--tune"\n')
    script = """
        model = build()
        if args.tune:
            model.head.requires_grad_(False)
        else:
            model.encoder.requires_grad_(False)
    """
    report = check(project, options('"--tune", action="store_true"'), script)
    assert report.verdicts == {"model.head": "matched", "model.encoder": "matched"}


def test_defaults_under_a_required_config_file_are_not_the_model(project):
    script = """
        import json
        settings = argparse.Namespace(arch="small")
        settings.__dict__.update(json.load(open(args.config)))
        freeze(build(settings.arch), ["encoder", "neck"])
    """
    report = check(project, options('"--config", required=True'), script)
    assert (report.verdicts["neck"], report.problems) == ("unverified", [])


def test_a_switch_that_the_caller_passes_under_another_name(project):
    script = f"LOCK_EARLY = False\ndef tune(lock=False):\n    if lock:\n        {FREEZE}\ntune(lock=LOCK_EARLY)\n"
    assert "LOCK_EARLY=True" in assert_typo_found(check(project, script), project.root / "train.py")["text"]
