"""Sites behind chains of `elif`, later steps of training, and branches that no option leads into."""

import pytest
from parts import PARTS, assert_typo_found, check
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


def test_a_later_epoch_is_reached(project):
    report = check(project, LOOP.format("print(epoch)"))
    assert_typo_found(report, project.root / "train.py")
    assert report.site("haed")["basis"] == "requested"
    assert [code for code, _ in report.problems] == ["FZ101"]


def test_the_epochs_in_between_take_effect(project):
    report = check(project, LOOP.format('if epoch == 2: model["haed"] = torch.nn.Linear(2, 2)'))
    assert (report.verdicts, report.problems) == ({"encoder": "matched", "haed": "matched"}, [])


@pytest.mark.parametrize(
    ("between", "verdict"), [("pass", "dead"), ('if epoch == 200: model["haed"] = torch.nn.Linear(2, 2)', "matched")]
)
def test_a_far_epoch_is_reached_by_way_of_those_that_change_the_model(project, between, verdict):
    script = LOOP.format(between).replace("range(10)", "range(900)").replace("== 5", "== 500")
    assert check(project, script).verdicts == {"encoder": "matched", "haed": verdict}


def test_a_method_that_nothing_calls_meets_the_object_that_is_built(project):
    script = """
        class Tuner:
            def __init__(self, arch):
                self.model = build(arch)

            def lock(self):
                return [p for n, p in self.model.named_parameters() if "neck" in n or "haed" in n]

        tuner = Tuner("large")
    """
    report = project.check_script(PARTS, script)
    assert (report.verdicts["neck"], report.verdicts["haed"], report.errors) == ("matched", "unverified", [])


@pytest.mark.parametrize(("asked", "verdict"), [("classifier", "spare"), ("clasifier", "unverified")])
def test_the_arm_for_a_part_that_the_script_asks_for(project, asked, verdict):
    script = f'model = build()\nif hasattr(model, "{asked}"):\n    model.classifier.requires_grad_(False)\n'
    assert check(project, script).verdicts == {asked: "spare", "model.classifier": verdict}


def test_a_branch_that_no_option_takes_gives_matches_and_no_error(project):
    report = check(project, f"model = build()\nif len(list(model.children())) > 5:\n    {FREEZE}\n")
    assert (report.verdicts, report.errors) == ({"encoder": "matched", "haed": "unverified"}, [])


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
    assert (report.verdicts["neck"], report.errors) == ("unverified", [])


def test_a_switch_that_the_caller_passes_under_another_name(project):
    script = f"LOCK_EARLY = False\ndef tune(lock=False):\n    if lock:\n        {FREEZE}\ntune(lock=LOCK_EARLY)\n"
    assert "LOCK_EARLY=True" in assert_typo_found(check(project, script), project.root / "train.py")["text"]


def test_the_config_files_of_an_option_that_is_empty_by_default(project):
    project.write("configs/large.yaml", "arch: large\n")
    script = 'import yaml\nfreeze(build(yaml.safe_load(open(args.config_file))["arch"]), ["neck"])\n'
    assert check(project, options('"--config-file", default=""'), script).verdicts == {"neck": "matched"}


def test_a_key_of_a_table_that_a_file_is_merged_into(project):
    project.write("run.yaml", "MODE: full\n")
    script = f"""
        import yaml

        class CfgNode(dict):
            def merge_from_file(self, filename):
                self.update(yaml.load(open(filename).read(), yaml.SafeLoader))

        cfg = CfgNode(MODE="full", STAGES=0)
        cfg.merge_from_file("run.yaml")
        if cfg["STAGES"] > 0:
            {FREEZE}
    """
    assert "STAGES: 1 in run.yaml" in assert_typo_found(check(project, script), project.root / "train.py")["text"]


def test_the_arm_for_a_list_is_not_held_against_a_string(project):
    script = """
        def lock(model, prefix="head"):
            for name, parameter in model.named_parameters():
                if isinstance(prefix, list):
                    parameter.requires_grad = any(name.startswith(each) for each in prefix)
                else:
                    parameter.requires_grad = name.startswith(prefix)
        lock(build())
    """
    report = check(project, script)
    assert (report.verdicts["head"], report.problems) == ("matched", [])


SECOND_CALL = 'model = build()\nfreeze(model, ["encoder"])\nif {}:\n    freeze(model, ["haed"])\n'


def test_a_second_call_of_a_helper_behind_an_option(project):
    report = check(project, options('"--probe", action="store_true"'), SECOND_CALL.format("args.probe"))
    assert "--probe" in assert_typo_found(report, project.root / "train.py")["text"]


def test_a_second_call_of_a_helper_that_no_option_leads_to(project):
    report = check(project, SECOND_CALL.format("len(model) > 5"))
    assert report.verdicts == {"encoder": "matched", "haed": "unverified"}


LEARNER = """
    from torch import nn

    class Learner:
        def __init__(self):
            self.net = nn.ModuleDict({"heads": nn.ModuleList([nn.Linear(2, 2)])})
            self.net.tasks = 0

        def learn(self):
            for name, parameter in self.net.named_parameters():
                try:
                    parameter.requires_grad = "heads." + str(self.net.module.tasks - 1) in name
                except AttributeError:
                    parameter.requires_grad = "heads." + str(self.net.tasks - 1) in name
"""
LEARNS = """
    import argparse
    from learner import Learner

    def other_corpus():
        return Learner().learn()

    parser = argparse.ArgumentParser()
    parser.add_argument("--corpus", default="small")
    if parser.parse_args().corpus == "large":
        other_corpus()
    learner = Learner()
    learner.net.tasks += 1
    learner.learn()
"""


def test_a_test_that_raises_is_blamed_on_its_try_and_not_on_a_far_branch(project):
    project.write("learner.py", LEARNER)
    project.write("train.py", LEARNS)
    (unverified,) = [site for site in project.check(".")["sites"] if site["line"] == 11]
    assert unverified["reason"] == "an error leads from the `try` at learner.py:10 to its handler"


def test_what_a_class_computes_alone_adds_no_site_where_a_script_matched(project):
    project.write("learner.py", LEARNER)
    project.write("train.py", "from learner import Learner\n", LEARNS[LEARNS.index("    learner = ") :])
    sites = [site for site in project.check(".")["sites"] if site["line"] == 13]
    assert [(site["pattern"], site["verdict"]) for site in sites] == [("heads.0", "matched")]


def test_a_number_from_a_counter_that_no_script_has_advanced_is_no_error(project):
    project.write("learner.py", LEARNER)
    assert project.check(".").verdicts["heads.-1"] == "unverified"
