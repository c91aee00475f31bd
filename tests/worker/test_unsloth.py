"""unsloth's scripts are checked on a machine that cannot import it."""

import pytest
from hub_models import write_models
from projects import needs_current_stack

SCRIPT = """
    from unsloth import FastLanguageModel

    model, tokenizer = FastLanguageModel.from_pretrained(model_name="{model}", max_seq_length=8, load_in_4bit=True)
    model = FastLanguageModel.get_peft_model(
        model, r=4, target_modules=["q_proj", "v_porj", "up_proj", "lm_head"], use_gradient_checkpointing="unsloth"
    )
"""


@pytest.mark.parametrize("model", ["llama", pytest.param("mixtral", marks=needs_current_stack)])
def test_targets(project, model):
    write_models(project)
    report = project.check_script(SCRIPT.format(model=f"models/{model}"))
    assert report.verdicts == {"q_proj": "matched", "v_porj": "dead", "up_proj": "matched", "lm_head": "matched"}
    assert report.only("FZ101")["suggestions"] == ["v_proj"]


def test_later_lines_see_the_adapters(project):
    write_models(project)
    later = "kept = [key for key, _ in model.named_parameters() if 'lora_A' in key or 'lm_head.lora_B' in key]"
    verdicts = project.check_script(SCRIPT.format(model="models/llama"), later).verdicts
    assert (verdicts["lora_A"], verdicts["lm_head.lora_B"]) == ("matched", "dead")


def test_an_unreachable_model_is_unverified_until_a_hint_names_one(project):
    write_models(project)
    script = SCRIPT.format(model="nobody/nothing")
    assert "offline" in project.check_script(script, offline=True).only("FZ002")["text"]
    hinted = script.replace("get_peft_model(", "get_peft_model(  # freezelint: model=models/llama")
    assert project.check_script(hinted, offline=True).verdicts["v_porj"] == "dead"
