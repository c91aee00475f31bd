"""A training framework's command lines and recipes are jobs, each judged against its own model."""

import sys

import pytest
from hub_models import write_models
from toy import place, position

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace

TRL = "trl sft --model_name_or_path models/llama --use_peft"
FACTORY = "model_name_or_path: models/llama\nstage: sft\ndo_train: true\n"
AXOLOTL = "base_model: models/llama\nadapter: lora\ndatasets: [{path: a}]\n"
TUNE = "model:\n  _component_: torchtune.models.llama3.lora_llama3_8b\n  lora_attn_modules: [q_proj]\n"


@pytest.fixture(autouse=True)
def models(project):
    write_models(project)


def jobs_of(project):
    check = Check(Workspace(Request(["."], python=sys.executable), project.workers))
    check.run()
    return check.evidence.recipe_jobs


def test_a_pattern_on_each_command_line(project):
    project.write("trl.yaml", "model_name_or_path: models/llama\nuse_peft: true")
    project.write("swift.yaml", "model: models/llama\ntuner_type: lora")
    project.write("factory.yaml", FACTORY)
    project.write("axolotl.yaml", AXOLOTL)
    project.write("tune.yaml", TUNE)
    script = project.write(
        "run.sh",
        f"""
        {TRL} --lora_target_modules q_proj v_porj --output_dir out
        trl dpo --config trl.yaml --lora-target-modules q_proj v_porj
        trl reward --config trl.yaml --lora_target_modules score v_porj
        swift sft --model models/llama --target_modules q_proj v_porj --lora_rank 8
        swift rlhf swift.yaml --target_modules q_proj v_porj
        llamafactory-cli train --model_name_or_path=models/llama --lora_target q_proj,v_porj
        llamafactory-cli train factory.yaml lora_target=q_proj,v_porj
        axolotl train axolotl.yaml --lora-target-modules '[q_proj,v_porj]' -- --nproc_per_node=2
        axolotl train --debug axolotl.yaml --lora-target-modules=q_proj,v_porj
        tune run --nnodes=1 lora --config tune.yaml model.lora_attn_modules=[q_proj,v_porj]
        """,
    )
    report, lines = project.check(), script.read_text().splitlines()
    errors = [(each["code"], *place(each)) for each in report["diagnostics"] if each["severity"] == "error"]
    assert errors == [("FZ101", number, line.index("v_porj") + 1) for number, line in enumerate(lines, 1)]
    assert {site["verdict"] for site in report["sites"] if site["pattern"] != "v_porj"} == {"matched"}


def test_a_recipe_is_judged_as_its_launch_changes_it(project):
    project.write("a.yaml", AXOLOTL, "lora_target_modules: [q_proj, linear_1]")
    project.write("b.yaml", AXOLOTL.replace("llama", "llava"), "lora_target_modules: [q_proj, linear_2]")
    project.write("c.yaml", "base_model: models/llama\nlora_target_modules: [q_proj, v_porj]")
    project.write(
        "run.sh",
        """
        axolotl train a.yaml --base-model models/llava
        axolotl train b.yaml --base-model models/llama
        axolotl train c.yaml --adapter lora
        """,
    )
    report = project.check()
    assert report.verdicts == {"q_proj": "matched", "linear_1": "matched", "linear_2": "dead", "v_porj": "dead"}
    assert report.errors == ["FZ101", "FZ101"]
    dead = next(found for found in report["diagnostics"] if found["code"] == "FZ101")
    assert "LlamaForCausalLM with the command at run.sh:2" in dead["message"]


def test_what_only_a_run_can_tell_gives_no_error(project):
    project.write(
        "run.sh",
        """
        swift sft --model $(pick) --target_modules c_attn
        swift sft --model models/llama --target_modules c_attn $(more)
        swift sft $(pick) --model models/llama --target_modules c_attn
        swift sft --model models/llama --tuner_type $(pick) --target_modules c_attn
        """,
    )
    report = project.check()
    assert [site["verdict"] for site in report["sites"]] == ["unverified"] * 4 and not report.errors


def test_what_the_parser_refuses(project):
    recipe = project.write("a.yaml", "env: {A: b}\nlearning_rte: 0.1\nnum_processes: 2\n")
    script = project.write(
        "run.sh", f"{TRL} --config a.yaml --nproc_per_node 2 --lora_alpa 8 --num_generations 1 --max_step 3"
    )
    # Nothing launches this one, so it may be for any command, or for a script with options of its own.
    alone = project.write("b.yaml", "model_name_or_path: a\ndataset_name: a\nbeta: 1\nour_own: 1\nuse_petf: true")
    found = {each["message"]: (each["severity"], place(each)) for each in project.check()["diagnostics"]}
    assert found == {
        '`trl sft` has no field "learning_rte"': ("error", position(recipe, "learning_rte")),
        '`trl sft` has no field "lora_alpa"': ("error", position(script, "lora_alpa")),
        '`trl sft` has no field "num_generations"': ("warning", position(script, "num_generations")),
        'a recipe of trl has no field "use_petf"': ("error", position(alone, "use_petf")),
    }


def test_the_list_of_jobs(project):
    project.write("launched.yaml", FACTORY, "lora_target: q_proj")
    project.write("alone.yaml", AXOLOTL.replace("models/llama", "/cluster/model"), "lora_target_modules: [q_proj]")
    project.write("full.yaml", FACTORY)
    project.write("chat.yaml", "model_name_or_path: models/llama\ntemplate: a")
    project.write(
        "run.sh",
        """
        llamafactory-cli train launched.yaml hf_hub_token=abcdef123456
        llamafactory-cli train absent.yaml
        llamafactory-cli chat chat.yaml
        """,
    )
    jobs = jobs_of(project)
    assert [(job.command, job.recipe.rpartition("/")[2], job.arguments, job.is_checked) for job in jobs] == [
        ("llamafactory-cli train", "launched.yaml", ["launched.yaml", "hf_hub_token=***"], True),
        ("llamafactory-cli train", "", ["absent.yaml"], False),
        ("axolotl train", "alone.yaml", [], False),
        ("llamafactory-cli train", "full.yaml", [], True),
    ]
    assert [bool(job.doubt) for job in jobs] == [False, True, True, False]


SCRIPT = """
    from transformers import AutoModelForCausalLM
    from trl import ModelConfig, SFTTrainer, TrlParser, get_peft_config

    (model_args,) = TrlParser([ModelConfig]).parse_args_and_config()
    model = AutoModelForCausalLM.from_pretrained(model_args.model_name_or_path)
    SFTTrainer(model=model, peft_config=get_peft_config(model_args)).train()
    """


@pytest.mark.parametrize(("flags", "severity"), [(["--use_peft"], "error"), ([], "warning")])
def test_a_script_that_calls_get_peft_config(project, flags, severity):
    arguments = ["--model_name_or_path", "models/llama", *flags, "--lora_target_modules", "q_proj", "v_porj"]
    report = project.check_script(SCRIPT, arguments=[*arguments, "--lora_modules_to_save", "lm_head"])
    assert report.verdicts == {"q_proj": "matched", "v_porj": "dead", "lm_head": "matched"}
    assert report.only("FZ101")["severity"] == severity
