"""What the worker reads in the project's code comes from its syntax, and what it says uses the project's names."""

import pytest
import toy
from hub_models import write_models


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("# model = nn.DataParallel(model)", "dead"),
        ("'''Not for DataParallel.'''", "dead"),
        ("from torch.nn.parallel import DistributedDataParallel as DDP", "unverified"),
    ],
)
def test_only_code_shows_that_a_model_may_be_wrapped(project, line, verdict):
    site = 'chosen = [p for n, p in model.named_parameters() if n.startswith("module.neck")]'
    assert project.check_script(toy.NET, line + "\n", site).verdicts == {"module.neck": verdict}


@pytest.mark.parametrize("variable", ["model_type", "value"])
@pytest.mark.parametrize(("option", "verdict"), [("arch", "unverified"), ("split", "dead")])
def test_a_refusal_is_about_the_option_behind_a_variable(project, variable, option, verdict):
    refusal = f"""
        import types
        options = types.SimpleNamespace({option}="a")
        {variable} = options.{option}
        assert {variable} == "b"
        chosen = [p for n, p in model.named_parameters() if "pooler" in n]
    """
    assert project.check_script(toy.NET, refusal).verdicts == {"pooler": verdict}


def test_a_message_names_the_trainer_that_the_script_calls(project):
    write_models(project)
    script = """
        from peft import LoraConfig
        from transformers import AutoModelForCausalLM
        from trl import SFTTrainer
        model = AutoModelForCausalLM.from_pretrained("models/llama")
        for name, parameter in model.named_parameters():
            parameter.requires_grad = "norm" in name
        SFTTrainer(model, peft_config=LoraConfig(target_modules=["q_proj"])).train()
    """
    assert project.check_script(script).only("FZ203")["message"].startswith("SFTTrainer ")


def test_a_wrong_call_of_a_replaced_function_names_no_adapter(project):
    build = "import torch\nmodel = torch.nn.Embedding.from_pretrained()\nmodel.neck.requires_grad_(False)\n"
    assert "TypeError: the call missing" in project.check_script(build).site("model.neck")["reason"]
