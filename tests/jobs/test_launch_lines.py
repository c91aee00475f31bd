"""Each launch line is a job, and its patterns and flags are judged where they are written."""

import json

import pytest
from hub_models import write_models
from toy import NET, position

from freezelint.engine.workers.rehearser import Rehearser
from freezelint.jobs.sweeps import without_incidentals
from freezelint.records.job import Job

FREEZE = """
    for name, parameter in model.named_parameters():
        if any(name.startswith(prefix) for prefix in frozen):
            parameter.requires_grad = False
    torch.optim.SGD(model.parameters(), lr=0.1)
"""
OPTIONS = """
    import argparse

    parser = argparse.ArgumentParser()
    parser.add_argument("--freeze", nargs="*", default=[])
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--tag")
    frozen = parser.parse_args().freeze
"""
LORA = """
    from dataclasses import dataclass, field

    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments

    @dataclass
    class Arguments:
        model_name_or_path: str = "models/mixtral"
        targets: list[str] = field(default_factory=lambda: ["q_proj", "w1"])

    own, training = HfArgumentParser((Arguments, TrainingArguments)).parse_args_into_dataclasses()
    model = AutoModelForCausalLM.from_pretrained(own.model_name_or_path)
    Trainer(get_peft_model(model, LoraConfig(target_modules=own.targets)), training).train()
"""


def test_a_pattern_is_reported_at_the_variable_that_holds_it(project):
    project.write("train.py", NET, OPTIONS, FREEZE)
    script = project.write(
        "run.sh", 'PARTS="neck. trunk."\ntorchrun --nproc_per_node 2 train.py \\\n --freeze $PARTS\n'
    )
    report = project.check()
    assert report.places == [("FZ101", "run.sh", *position(script, "trunk."))]
    assert report.site("neck.")["basis"] == "requested"
    [job] = [job for job in report["jobs"] if job["arguments"]]
    assert (job["found_at"], job["checked"], job["reason"]) == ({"path": "run.sh", "line": 2}, True, None)


def test_a_pattern_that_suits_one_job_is_dead_in_another(project):
    write_models(project)
    project.write("train.py", LORA)
    script = project.write(
        "run.sh",
        """
        python train.py --model_name_or_path models/llama --output_dir a --targets q_proj up_proj
        python train.py --model_name_or_path models/llama --output_dir b --targets k_proj fc1
        """,
    )
    report = project.check()
    assert report.places == [("FZ101", "run.sh", *position(script, "fc1"))]
    # Every job names another model, so the defaults are no job.
    assert len(report.jobs) == 2
    assert "w1" not in report.verdicts


def test_what_only_a_shell_could_tell_is_a_stand_in(project):
    project.write("train.py", NET, OPTIONS, FREEZE)
    project.write("run.sh", "python train.py --epochs $(cat n) --tag run-$(date +%s) $EXTRA --freeze trunk.\n")
    report = project.check()
    assert report.verdicts == {"trunk.": "dead"}
    assert report.unchecked == []


def test_a_word_that_another_option_holds_by_chance_stays_at_its_literal(project):
    script = project.write("train.py", NET, OPTIONS, '    frozen = ["trunk", "neck"]\n', FREEZE)
    project.write("run.sh", "python train.py --tag trunk\n")
    assert project.check().places == [("FZ101", "train.py", *position(script, '"trunk"'))]


def test_an_exported_variable_reaches_the_script(project):
    project.write("train.py", NET, '    import os\n    frozen = os.environ["FROZEN"].split(",")\n', FREEZE)
    script = project.write("run.sh", "export FROZEN=neck.,trunk.\nexport RANK=3\npython train.py\n")
    assert project.check().places == [("FZ101", "run.sh", *position(script, "trunk."))]


def test_python_c_and_a_console_script_call_the_function(project):
    project.write("kit/__init__.py", "")
    body = "\n".join(f"    {line}" for line in FREEZE.splitlines())
    project.write("kit/tune.py", NET, f"    def tune(frozen=('neck.', 'stem.')):{body}\n")
    project.write("pyproject.toml", '[project]\nname = "kit"\nscripts = { kit-tune = "kit.tune:tune" }\n')
    script = project.write("run.sh", "kit-tune\npython -c \"from kit.tune import tune; tune(['trunk.'])\"\n")
    report = project.check()
    assert report.verdicts == {"neck.": "matched", "stem.": "dead", "trunk.": "dead"}
    assert ("FZ101", "run.sh", *position(script, "trunk.")) in report.places


CLICK = """
    import click

    @click.command()
    @click.option("--freeze")
    @click.option("--epochs", default=1)
    def options(freeze, epochs):
        return [freeze]

    frozen = options(standalone_mode=False)
"""
FIRE = """
    import fire

    def options(freeze, epochs=1):
        return [freeze]

    frozen = fire.Fire(options)
"""


@pytest.mark.parametrize("options", [OPTIONS, CLICK, FIRE], ids=["argparse", "click", "fire"])
def test_a_refused_flag_is_reported_and_the_job_goes_on(project, options):
    project.write("train.py", NET, options, FREEZE)
    script = project.write("run.sh", "python train.py --epohcs 3 --freeze neck.\n")
    report = project.check()
    assert report.places == [("FZ301", "run.sh", *position(script, "--epohcs"))]
    assert report.only("FZ301")["suggestions"] == ["--epochs"]
    assert report.verdicts == {"neck.": "matched"}


def test_a_flag_that_another_version_of_the_library_may_have_is_a_warning(project):
    write_models(project)
    project.write("train.py", LORA)
    project.write("run.sh", "python train.py --model_name_or_path models/llama --targets q_proj --gone_option 1\n")
    report = project.check()
    assert (report.only("FZ301")["severity"], report.verdicts) == ("warning", {"q_proj": "matched"})


def test_a_flag_that_a_missing_package_may_add_is_not_reported(project):
    options = OPTIONS.replace("    frozen =", "    import absent\n    absent.add_options(parser)\n    frozen =")
    project.write("train.py", NET, options, FREEZE)
    project.write("run.sh", "python train.py --stage 3 --freeze neck.\n")
    report = project.check()
    assert (report.problems, report.verdicts) == ([], {"neck.": "matched"})


def test_a_named_launch_script_gives_its_own_jobs(project):
    project.write("train.py", NET, OPTIONS, FREEZE)
    project.write("good.sh", "python train.py --freeze neck.\n")
    project.write("bad.sh", "python train.py --freeze trunk.\n")
    assert project.check("good.sh").verdicts == {"neck.": "matched"}
    assert project.check("bad.sh").verdicts == {"trunk.": "dead"}


def test_an_edit_of_a_launch_script_is_seen_through_the_cache(project):
    project.write("train.py", NET, OPTIONS, FREEZE)
    project.write("parts.sh", "PARTS=neck.\n")
    project.write("run.sh", "source parts.sh\npython train.py --freeze $PARTS\n")
    assert project.check().verdicts == {"neck.": "matched"}
    project.write("parts.sh", "PARTS=trunk.\n")
    assert project.check().places == [("FZ101", "parts.sh", 1, 7)]


@pytest.mark.parametrize("guard", ["if True:", "if frozen:"])
def test_a_list_that_every_job_leaves_empty_is_no_site(project, guard):
    body = "\n".join(f"    {line}" for line in FREEZE.splitlines())
    project.write("train.py", NET, OPTIONS, f"    {guard}{body}\n")
    project.write("run.sh", "python train.py --epochs 2\n")
    report = project.check()
    assert (report["sites"], report["diagnostics"]) == ([], [])
    assert [job["checked"] for job in report["jobs"]] == [True, True]


def test_the_command_lists_the_jobs_without_their_secrets(project):
    project.write("train.py", NET, OPTIONS.replace("--tag", "--hf_token"), FREEZE)
    project.write(
        "run.sh", "for part in neck. encoder.; do\npython train.py --hf_token s3cr3t-9x --freeze $part\ndone\n"
    )
    listing = project.command("jobs").stdout
    assert "run.sh:2: train.py --hf_token '***' --freeze encoder." in listing
    assert listing.endswith("3 jobs\n")
    jobs = json.loads(project.command("jobs", "run.sh", "--output-format", "json").stdout)["jobs"]
    assert [job["arguments"][-1] for job in jobs] == ["neck.", "encoder."]


def test_a_default_list_may_also_serve_the_default_model(project):
    write_models(project)
    script = LORA.replace('["q_proj", "w1"]', '["q_proj", "linear_1", "wqkv"]').replace("mixtral", "llava")
    project.write("train.py", script.replace("AutoModelForCausalLM", "AutoModel"))
    project.write("run.sh", "python train.py --model_name_or_path models/llama\n")
    assert project.check().verdicts == {"q_proj": "matched", "linear_1": "spare", "wqkv": "dead"}


def test_a_sweep_over_seeds_is_rehearsed_once_for_each_list(project, monkeypatch):
    project.write("train.py", NET, OPTIONS.replace("--epochs", "--seed"), FREEZE)
    project.write(
        "run.sh", "for p in neck. trunk.; do for s in 1 2 3; do python train.py --seed $s --freeze $p; done; done"
    )
    rehearsed, rehearse = [], Rehearser.rehearse
    monkeypatch.setattr(
        Rehearser, "rehearse", lambda self, jobs, *more: rehearsed.extend(jobs) or rehearse(self, jobs, *more)
    )
    report = project.check("run.sh")
    assert (len(report.jobs), report.verdicts) == (6, {"neck.": "matched", "trunk.": "dead"})
    assert [job.arguments[-1] for job in rehearsed if job.arguments] == ["neck.", "trunk."]


def test_a_required_choice_of_stage_takes_the_one_that_trains(project):
    options = OPTIONS.replace('"--tag"', '"--stage", required=True, choices=["export", "train"]')
    body = "\n".join(f"    {line}" for line in FREEZE.splitlines())
    stages = '    {"train": train, "export": print}[parser.parse_args().stage](["trunk."])\n'
    project.write("train.py", NET, options, f"    def train(frozen):{body}\n", stages)
    site = project.check().site("trunk.")
    assert (site["verdict"], site["basis"]) == ("dead", "requested")


def test_a_lora_config_that_a_parser_makes_is_judged(project):
    write_models(project)
    script = """
        from jsonargparse import ArgumentParser
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM

        parser = ArgumentParser()
        parser.add_class_arguments(LoraConfig, "lora", skip={"loftq_config"})
        lora = parser.instantiate_classes(parser.parse_args()).lora
        get_peft_model(AutoModelForCausalLM.from_pretrained("models/llama"), lora)
    """
    project.write("train.py", script)
    launch = project.write("run.sh", "python train.py --lora.target_modules '[q_proj, wv]'\n")
    assert project.check().places == [("FZ101", "run.sh", *position(launch, "wv"))]


def test_the_rate_of_a_part_is_incidental_unless_it_is_zero():
    def key(*arguments):
        return without_incidentals(Job("train.py", ".", ".", arguments=list(arguments), is_launched=True)).arguments

    assert key("--lr_backbone", "1e-4") == key("--lr_backbone", "0.005") != key("--lr_backbone", "0.00")
    assert key("--lr_scheduler", "cosine") != key("--lr_scheduler", "linear")
