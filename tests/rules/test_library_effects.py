"""FZ106 for a pattern that matches, and that its library refuses or applies to nothing."""

import pytest
from projects import needs_current_stack
from toy import LLAMA

ADAPT = """
    from peft import LoraConfig, get_peft_model

    def adapt():
        return get_peft_model(llama(), LoraConfig({}))
"""
QUANTIZE = """
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    llama().save_pretrained("saved")
    bits = BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=["lm_head", "embed_tokens", {!r}])
    model = AutoModelForCausalLM.from_pretrained("saved", quantization_config=bits)
"""


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ('target_modules=["q_proj", "mlp"]', '"gate_proj"'),
        ('target_modules=["q_proj", "lm_head"], modules_to_save=["layers"]', "a ModuleList"),
        pytest.param(
            'target_modules=["q_proj"], modules_to_save=["self_attn"]', "no module", marks=needs_current_stack
        ),
    ],
)
def test_a_container_that_peft_refuses_is_an_error(project, fields, words):
    report = project.check_script(LLAMA, ADAPT.format(fields), "adapt()")
    assert (report.only("FZ106")["severity"], report.verdicts["q_proj"]) == ("error", "matched")
    assert words in report.only("FZ106")["text"]


def test_unless_the_script_expects_that(project):
    script = "try:\n    adapt()\nexcept ValueError:\n    pass\n"
    report = project.check_script(LLAMA, ADAPT.format('target_modules=["mlp"]'), script)
    assert (report.problems, report.verdicts) == ([], {"mlp": "matched"})


def test_a_copy_of_a_quantized_model_needs_no_memory(project):
    pytest.importorskip("bitsandbytes")
    project.write("pyproject.toml", "[tool.freezelint]\nmemory-limit = 1024\n")
    script = """
        import copy
        from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig

        LlamaConfig(num_hidden_layers=2, intermediate_size=2**17).save_pretrained("saved")
        model = AutoModelForCausalLM.from_pretrained("saved", quantization_config=BitsAndBytesConfig(load_in_4bit=True))
        copy.deepcopy(model).lm_head.requires_grad_(False)
    """
    report = project.check_script(script)
    assert (report.problems, set(report.verdicts.values())) == ([], {"matched"})


@needs_current_stack
@pytest.mark.parametrize(("entry", "codes"), [("mlp", ["FZ106"]), ("model.layers.0.mlp", []), ("up_proj", [])])
def test_a_parent_in_the_skip_list_must_be_named_from_the_top(project, entry, codes):
    pytest.importorskip("bitsandbytes")
    report = project.check_script(LLAMA, QUANTIZE.format(entry))
    assert ([code for code, _ in report.problems], report.verdicts[entry]) == (codes, "matched")
