"""Sites that the default options do not reach."""

import pytest
from parts import assert_typo_found, check

from freezelint.engine.budget import Budget, Candidate, Priority
from freezelint.locations import Location
from freezelint.records import codec
from freezelint.records.job import Job
from freezelint.records.variant import DocumentedCommand, LaterSteps, SetOption, Variant

FREEZE = 'freeze(build(), ["encoder", "haed"])'


def options(*declarations):
    added = "".join(f"parser.add_argument({declared})\n" for declared in declarations)
    return f"import argparse\nparser = argparse.ArgumentParser()\n{added}args = parser.parse_args()\n"


BRANCHES = {
    "--lock": options('"--lock", action="store_true"') + "if args.lock:\n    ",
    "--no-tune": options('"--no-tune", dest="tune", action="store_false"') + "if not args.tune:\n    ",
    "--mode probe": options('"--mode", default="full", choices=["full", "probe"]') + 'if args.mode == "probe":\n    ',
    "--stages 1": options('"--stages", type=int, default=0') + "if args.stages > 0:\n    ",
    "LOCK=True": "LOCK = False\nif LOCK:\n    ",
    "tuning.lock: True in run.yaml": 'import yaml\nif yaml.safe_load(open("run.yaml"))["tuning"]["lock"]:\n    ',
    "--outer --inner": options('"--outer", action="store_true"', '"--inner", action="store_true"')
    + "if args.outer:\n    if args.inner:\n        ",
}


@pytest.mark.parametrize("option", BRANCHES)
def test_the_message_names_the_option(project, option):
    project.write("run.yaml", "tuning:\n  lock: false\n")
    found = assert_typo_found(check(project, BRANCHES[option] + FREEZE), project.root / "train.py")
    assert option in found["text"]


def test_the_model_is_the_one_that_the_option_gives(project):
    script = 'model = build(args.arch)\nif args.arch == "large":\n    freeze(model, ["neck"])\n'
    assert check(project, options('"--arch", default="small"'), script).verdicts == {"neck": "matched"}


def test_a_pattern_for_another_choice_is_spare(project):
    declared = options('"--arch", default="small", choices=["small", "large"]')
    report = check(project, declared, 'freeze(build(args.arch), ["encoder", "neck", "haed"])')
    assert report.verdicts == {"encoder": "matched", "neck": "spare", "haed": "dead"}
    assert "--arch large" in report.only("FZ102")["text"]


def test_the_bound(project):
    project.write("pyproject.toml", "[tool.freezelint]\nmax-variants = 1\n")
    declared = options('"--first", action="store_true"', '"--second", action="store_true"')
    script = """
        model = build()
        if args.first:
            model.encoder.requires_grad_(False)
        if args.second:
            model.neck.requires_grad_(False)
    """
    report = check(project, declared, script)
    assert report.verdicts == {"model.encoder": "matched", "model.neck": "unverified"}
    assert '= "--second"' in report.only("FZ002")["text"]


@pytest.mark.parametrize(
    "script",
    [
        'if args.mode == "probe":\n    freeze(build(), ["encoder"])\nelse:\n    freeze(build(), ["haed"])',
        'patterns = ["encoder"] if args.mode == "probe" else ["haed"]\nfreeze(build(), patterns)',
        'LISTS = {"probe": ["encoder"], "reverse": ["haed"]}\nfreeze(build(), LISTS[args.mode])',
    ],
)
def test_every_arm_of_a_choice_of_lists(project, script):
    declared = options('"--mode", default="probe", choices=["probe", "reverse"]')
    assert_typo_found(check(project, declared, script), project.root / "train.py")


def test_a_list_for_another_architecture_is_not_tried_on_this_model(project):
    script = 'freeze(build(), ["encoder"] if args.model_type == "ours" else ["c_attn"])'
    assert check(project, options('"--model-type", default="ours", choices=["ours", "gpt"]'), script).problems == []


def test_every_arm_of_a_sweep(project):
    script = """
        import torch

        for patterns in [["encoder"], [], ["haed"]]:
            model = build()
            freeze(model, patterns)
            optimizer = torch.optim.SGD(model.parameters())
            for step in range(10**6):
                model.head(torch.ones(2)).sum().backward()
                optimizer.step()
    """
    assert_typo_found(check(project, script), project.root / "train.py")


def test_a_pattern_for_a_part_that_another_option_builds_is_no_error(project):
    report = project.check_script(
        """
        import os
        from torch import nn

        WITH_ANSWERS = False

        class Net(nn.Module):
            def __init__(self, with_answers=WITH_ANSWERS):
                super().__init__()
                self.body = nn.Linear(2, 2)
                if with_answers:
                    self.answer_head = nn.Linear(2, 2)
                if os.cpu_count() < 0:
                    self.rank_head = nn.Linear(2, 2)

        parts = ["body", "answer_head", "rank_head", "rank_haed"]
        fast = [p for n, p in Net().named_parameters() if any(part in n for part in parts)]
        """
    )
    assert report.verdicts == {
        "body": "matched",
        "answer_head": "spare",
        "rank_head": "unverified",
        "rank_haed": "dead",
    }


def test_a_miss_behind_a_required_choice_is_settled_by_trying_the_choices(project):
    report = project.check_script(
        """
        import argparse
        from torch import nn

        parser = argparse.ArgumentParser()
        parser.add_argument("--kind", required=True, choices=["full", "some"])
        model = nn.ModuleDict({"encoder": nn.Linear(2, 2), "neck": nn.Linear(2, 2)})
        if parser.parse_args().kind != "full":
            chosen = [p for n, p in model.named_parameters() if n.startswith(("neck", "encodre"))]
        """
    )
    assert report.verdicts == {"neck": "matched", "encodre": "dead"}


def test_a_variant_derives_its_label_and_standing_from_its_changes():
    command = DocumentedCommand(("--size", "2"), Location.of_line("run.sh", 4))
    lock, key = SetOption("lock", True, "--lock"), SetOption("lora", True, "lora: True in run.yaml", is_argument=False)
    variant = Variant((command, SetOption("arch", "cnn", "--arch cnn"), lock))
    assert (variant.is_forced, variant.picks_model) == (False, False)
    variant = variant.plus(SetOption("arch", "vit", "--arch vit", picks_model=True), key, LaterSteps())
    assert variant.label == f"{command.label} and --lock --arch vit and {key.label} and later steps of training"
    assert (variant.is_forced, variant.picks_model, variant.arguments) == (True, True, ["--size", "2"])
    assert {codec.loads(codec.dumps(variant))} == {variant}


def test_a_message_names_a_documented_command_and_two_options(project):
    project.write("README.md", "python train.py --arch large\n")
    declared = options('"--arch", required=True', '"--lock", action="store_true"', '"--all", action="store_true"')
    script = (
        'model = build(args.arch + "")\nif args.lock:\n    if args.all:\n        freeze(model, ["encoder", "haed"])\n'
    )
    text = check(project, declared, script).only("FZ101")["text"]
    assert "with the arguments at README.md:1 and --lock --all" in text


def candidate(script, flag, site, priority=Priority.NEAR):
    change = SetOption(flag, True, flag)
    job = Job(script, "", "", variant=Variant((change,)))
    return Candidate(job, priority, change=frozenset([change]), towards=[site], open_sites={site})


def batch(budget, *candidates):
    for each in candidates:
        budget.offer(each)
    return [each.job.variant.label for each in budget.next_batch()]


def test_the_best_way_to_a_site_goes_first_and_alone():
    budget, ways = Budget(60), [candidate("a.py", "--far", "site", Priority.FAR), candidate("a.py", "--near", "site")]
    assert [batch(budget, *ways) for _ in range(3)] == [["--near"], ["--far"], []]


def test_each_script_has_two_limits_of_its_own():
    budget, many = Budget(20), [candidate("tool.py", f"--{number}", f"site {number}") for number in range(30)]
    assert len(batch(budget, *many)) == 12
    assert "settled nothing" in budget.beyond_limit["site 29"]
    budget.got_further("tool.py")
    assert len(batch(budget, *many)) == 8
    assert "max-variants" in budget.beyond_limit["site 29"]
    assert batch(budget, candidate("train.py", "--0", "site 0")) == ["--0"]


def test_a_change_that_timed_out_is_not_tried_again():
    budget = Budget(60)
    budget.timed_out(candidate("train.py", "--eval", "site"))
    assert batch(budget, candidate("train.py", "--eval", "site"), candidate("train.py", "--lock", "site")) == ["--lock"]


def test_a_learning_rate_for_a_part_of_the_other_model(project):
    project.write("README.md", "python train.py --arch deformable\n")
    layers = """
        from torch import nn
        class Deformable(nn.Module):
            def __init__(self):
                super().__init__()
                self.offsets = nn.Linear(2, 2)
    """
    project.write("layers.py", layers)
    script = """
        model = build()
        if args.arch == "deformable":
            import layers
            model = layers.Deformable()
        slow = [p for n, p in model.named_parameters() if "offsets" in n]
        fast = [p for n, p in model.named_parameters() if "head" in n] if args.arch == "deformable" else []
    """
    assert check(project, options('"--arch", default="plain"'), script).verdicts["offsets"] == "spare"


def test_a_key_is_changed_by_naming_the_config_that_has_the_value(project):
    project.write("exps/plain.json", '{"method": "plain", "arch": "small"}')
    project.write("exps/tuned.json", '{"method": "necked", "arch": "large"}')
    script = """
        import json
        config = json.load(open(args.config))
        model = build(config["arch"])
        if config["method"] == "necked":
            freeze(model, ["neck", "haed"])
    """
    report = check(project, options('"--config", default="exps/plain.json"'), script)
    assert report.verdicts == {"neck": "matched", "haed": "dead"}
    assert "with --config exps/tuned.json" in report.only("FZ101")["text"]


@pytest.mark.parametrize("test", ["args.rate is not None", "args.rate", "args.rate is not None and args.rate != 0"])
def test_a_number_that_is_off_by_default_gets_a_real_value(project, test):
    report = check(project, options('"--rate", type=float'), f"if {test}:\n    {FREEZE}\n")
    assert "with --rate 1" in assert_typo_found(report, project.root / "train.py")["text"]


def test_a_switch_that_needs_another_option_to_build_its_part(project):
    stem = """
        from torch import nn
        class Stem(nn.Module):
            def __init__(self):
                super().__init__()
                self.stage4 = nn.Linear(2, 2)
    """
    project.write("stem.py", stem)
    script = "model = build()\nif args.lock:\n    freeze(model, ['stage4'])\n"
    declared = options('"--lock", action="store_true"')
    report = check(project, declared, script)
    assert report.verdicts == {"stage4": "unverified"} and "stem.py:" in report.only("FZ002")["text"]
    assert check(project, declared, script, arguments=["--lock"]).verdicts == {"stage4": "dead"}
