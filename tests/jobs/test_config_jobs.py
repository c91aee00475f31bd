"""Each config that a script's option takes is a job, and other files are not."""

import pytest
from hub_models import write_models
from toy import NET, position

TRAIN = """
    import argparse, yaml

    parser = argparse.ArgumentParser()
    parser.add_argument("--config", OPTION)
    settings = yaml.safe_load(open(PATH))
    for name, parameter in model.named_parameters():
        if name.startswith(tuple(settings["frozen"])):
            parameter.requires_grad = False
    torch.optim.SGD(model.parameters(), lr=settings["rate"])
"""
GIVEN = "parser.parse_args().config"


def write_script(project, option="required=True", path=GIVEN, name="train.py", more=""):
    project.write(name, NET, TRAIN.replace("OPTION", option).replace("PATH", path), more)


def write_configs(project):
    project.write("configs/good.yaml", "frozen: [neck.]\nrate: 0.1\n")
    return project.write("configs/deep/bad.yaml", "frozen: [neck., trunk.]\nrate: 0.1\n")


@pytest.mark.parametrize(
    ("option", "path"),
    [
        ('default="configs/good.yaml"', GIVEN),
        ("required=True", GIVEN),
        ('default="good"', f'f"configs/{{{GIVEN}}}.yaml"'),
    ],
    ids=["default", "required", "bare name"],
)
def test_every_config_is_a_job(project, option, path):
    write_script(project, option, path)
    bad = write_configs(project)
    project.write("environment.yml", "name: kit\nchannels: [pytorch]\ndependencies: [python]\n")
    project.write("configs/zero.yaml", "zero_optimization: {stage: 2}\nrate: 0.1\n")
    project.write(".tool.yaml", "frozen: [docs.]\nrate: 1\n")
    report = project.check()
    assert report.places == [("FZ101", "configs/deep/bad.yaml", *position(bad, "trunk."))]
    assert [job["checked"] for job in report["jobs"]] == [True, True]


def test_a_launch_line_that_leaves_the_config_open_takes_each(project):
    write_script(project)
    write_configs(project)
    project.write("run.sh", "python train.py --config $1\n")
    report = project.check()
    assert report.jobs == ["train.py --config configs/deep/bad.yaml", "train.py --config configs/good.yaml"]
    assert (report.errors, report.unchecked) == (["FZ101"], [])


def test_a_named_config_gives_its_own_job(project):
    write_script(project)
    write_configs(project)
    assert project.check("configs/good.yaml").verdicts == {"neck.": "matched"}
    assert project.check("configs/deep").verdicts == {"neck.": "matched", "trunk.": "dead"}


def test_the_config_of_another_script_is_not_judged_against_this_model(project):
    write_script(project, 'default="configs/good.yaml"')
    project.write("configs/good.yaml", "frozen: [neck.]\nrate: 0.1\n")
    project.write(
        "distil.py",
        NET.replace("self.neck", "self.student"),
        TRAIN.replace("OPTION", "required=True").replace("PATH", GIVEN),
        '    print(settings["temperature"])\n',
    )
    project.write("configs/small.yaml", "frozen: [student.]\nrate: 0.1\ntemperature: 2\n")
    assert project.check("train.py").verdicts == {"neck.": "matched"}
    assert project.check().verdicts == {"neck.": "matched", "student.": "matched"}


def test_a_part_that_others_include_is_no_job(project):
    script = TRAIN.replace(
        "    for name", '    settings = {**yaml.safe_load(open("configs/base.yaml")), **settings}\n    for name'
    )
    project.write("train.py", NET, script.replace("OPTION", "required=True").replace("PATH", GIVEN))
    project.write("configs/base.yaml", "rate: 0.1\n")
    project.write("configs/a.yaml", "frozen: [neck.]\n")
    report = project.check()
    assert (report.jobs, report.verdicts) == (["train.py --config configs/a.yaml"], {"neck.": "matched"})


def test_a_glob_in_the_settings_gives_a_job_for_each_file(project):
    write_script(project)
    write_configs(project)
    project.write("pyproject.toml", '[tool.freezelint]\nscripts."train.py" = "--config=configs/**/*.yaml"\n')
    report = project.check()
    assert report.jobs == ["train.py --config=configs/deep/bad.yaml", "train.py --config=configs/good.yaml"]
    assert {job["found_at"]["path"] for job in report["jobs"]} == {"pyproject.toml"}
    assert report.errors == ["FZ101"]


PARSED = """
    import sys
    from dataclasses import dataclass, field

    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments
    from trl import TrlParser

    @dataclass
    class Arguments:
        base: str = "/cluster/base"
        adapted: list[str] = field(default_factory=list)

    own, training = PARSE
    model = AutoModelForCausalLM.from_pretrained(own.base)
    Trainer(get_peft_model(model, LoraConfig(target_modules=own.adapted)), training).train()
"""
CLASSES = "(Arguments, TrainingArguments)"
BY_TRL = f"TrlParser({CLASSES}).parse_args_and_config()"
BY_FILE = (
    f"HfArgumentParser({CLASSES}).parse_yaml_file(sys.argv[1]) if len(sys.argv) == 2 "
    f"else HfArgumentParser({CLASSES}).parse_args_into_dataclasses()"
)


@pytest.mark.parametrize("parse", [BY_TRL, BY_FILE], ids=["TrlParser", "parse_yaml_file"])
def test_a_key_that_the_parser_refuses_is_reported_and_the_job_goes_on(project, parse):
    write_models(project)
    project.write("train.py", PARSED.replace("PARSE", parse))
    config = project.write("a.yaml", "base: models/llama\nadapted: [q_proj, fc1]\noutput_dir: out\nlearning_rte: 0.1\n")
    report = project.check()
    assert report.places == [
        ("FZ101", "a.yaml", *position(config, "fc1")),
        ("FZ301", "a.yaml", *position(config, "learning_rte")),
    ]
    assert len(report.jobs) == 1


HYDRA = """
    import hydra

    @hydra.main(config_path="conf", config_name="train", version_base=None)
    def main(settings):
        for name, parameter in model.named_parameters():
            if name.startswith(tuple(settings.frozen)):
                parameter.requires_grad = False
        torch.optim.SGD(model.parameters(), lr=settings.rate)

    if __name__ == "__main__":
        main()
"""


@pytest.mark.parametrize(("defaults", "sign"), [("[_self_, experiment: null]", ""), ("[_self_]", "+")])
def test_every_hydra_experiment_is_a_job(project, defaults, sign):
    project.write("train.py", NET, HYDRA)
    project.write("conf/train.yaml", f"defaults: {defaults}\nfrozen: [neck.]\nrate: 0.1\n")
    project.write("conf/experiment/a.yaml", "# @package _global_\nfrozen: [encoder.]\n")
    project.write("conf/experiment/vision/b.yaml", "# @package _global_\nfrozen: [trunk.]\n")
    report = project.check()
    assert report.jobs == [f"train.py {sign}experiment=a", f"train.py {sign}experiment=vision/b", "train.py"]
    assert report.places == [("FZ101", "conf/experiment/vision/b.yaml", 2, 10)]


def test_hydra_overrides_are_judged_on_their_launch_line(project):
    project.write("train.py", NET, HYDRA)
    project.write("conf/train.yaml", "frozen: [neck.]\nrate: 0.1\nname: a\n")
    script = project.write("run.sh", "python train.py -m frozen=[encoder.],[neck.,trunk.] rtae=0.2 name=$(date)\n")
    report = project.check()
    assert report.places == [
        ("FZ101", "run.sh", *position(script, "trunk.")),
        ("FZ301", "run.sh", *position(script, "rtae")),
    ]
    assert len(report.jobs) == 3


def test_a_global_group_outside_the_defaults_list_holds_experiments(project):
    project.write("train.py", NET, HYDRA)
    project.write("conf/train.yaml", "frozen: [neck.]\nrate: 0.1\n")
    project.write("conf/stage/a.yaml", "# @package _global_\nfrozen: [trunk.]\n")
    report = project.check()
    assert (report.jobs[0], report.places) == ("train.py +stage=a", [("FZ101", "conf/stage/a.yaml", 2, 10)])


def test_a_readme_says_which_of_two_like_scripts_takes_a_config(project):
    write_script(project, name="train_a.py")
    other = TRAIN.replace("OPTION", "required=True").replace("PATH", GIVEN)
    project.write("train_b.py", NET.replace("self.neck", "self.student"), other)
    project.write("configs/b.yaml", "frozen: [neck.]\nrate: 0.1\n")
    project.write("README.md", "```sh\npython train_a.py --config configs/b.yaml\n```\n")
    report = project.check()
    assert ("train_a.py --config configs/b.yaml" in report.jobs, report.errors) == (True, [])


def test_a_job_that_never_uses_its_list_of_names_is_pointed_out(project):
    project.write(
        "train.py",
        NET,
        TRAIN.replace("OPTION", "required=True").replace("PATH", GIVEN).replace('settings["frozen"]', '["neck."]'),
    )
    project.write("configs/a.yaml", "frozen: [trunk.]\nrate: 0.1\n")
    report = project.check()
    assert report.verdicts == {"neck.": "matched"}
    assert report["remarks"] == ["the jobs of configs/a.yaml brought none of the names in them to a model"]


def test_a_config_that_does_not_parse_is_not_passed_over(project):
    write_script(project, 'default="configs/good.yaml"')
    project.write("configs/good.yaml", "frozen: [neck.]\nrate: 0.1\n")
    project.write("configs/pasted.yaml", "```yaml\nfrozen: [trunk.]\nrate: 0.1\n```\n")
    report = project.check()
    assert "train.py --config configs/pasted.yaml" in report.jobs
    assert "ScannerError" in str(report["diagnostics"])
