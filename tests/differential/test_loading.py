"""What `from_pretrained` of transformers and diffusers makes of its options."""

import pytest
from projects import needs_current_stack

pytestmark = needs_current_stack
START = """
    import torch
    from peft import LoraConfig, PeftModel, get_peft_model, prepare_model_for_kbit_training
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    def load(name, **options):
        return AutoModelForCausalLM.from_pretrained(f"{}/{{name}}", **options)
"""
STEP = """
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    ids = torch.randint(0, 6, (2, 4))
    model(ids, labels=ids).loss.backward()
    optimizer.step()
"""
QUANTIZED = {
    "4 bits": """
        model = load("text", quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"))
        model.model.norm.requires_grad_(False)
    """,
    "8 bits, with a list to skip": """
        bits = BitsAndBytesConfig(load_in_8bit=True, llm_int8_skip_modules=["lm_head", "model.layers.0"])
        model = get_peft_model(load("text", quantization_config=bits), LoraConfig(target_modules=["q_proj"]))
    """,
    "QLoRA on the layers that are found by class": """
        import bitsandbytes as bnb
        bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
        model = prepare_model_for_kbit_training(load("text", quantization_config=bits))
        found = {name.split(".")[-1] for name, layer in model.named_modules() if isinstance(layer, bnb.nn.Linear4bit)}
        model = get_peft_model(model, LoraConfig(target_modules=sorted(found), use_dora=True))
    """,
    "a checkpoint that is quantized already": """
        model = get_peft_model(load("packed"), LoraConfig(target_modules="all-linear"))
    """,
}
THAW_ADAPTERS = """
    for name, parameter in model.named_parameters():
        parameter.requires_grad = "lora_" in name
"""


@pytest.mark.parametrize("name", QUANTIZED)
def test_bitsandbytes(agreed, models, name):
    pytest.importorskip("bitsandbytes")
    found = agreed(START.format(models), QUANTIZED[name], STEP)
    assert {"Linear4bit", "Linear8bitLt"} & set(found["classes"].values())


@pytest.mark.parametrize(
    "loading",
    [
        'model = load("adapter")\n',
        'model = load("both")\n',
        'model = load("text")\nmodel.load_adapter("{}/adapter", "other")\n',
        'model = PeftModel.from_pretrained(load("text"), "{}/adapter")\n',
    ],
    ids=["alone", "beside its model", "load_adapter", "PeftModel"],
)
def test_an_adapter_folder(agreed, models, loading):
    found = agreed(START.format(models), loading.format(models), THAW_ADAPTERS, STEP)
    assert sum(found["flags"].values()) == 4


def test_an_adapter_is_loaded_frozen(agreed, models):
    found = agreed(START.format(models), 'model = load("adapter")\nmodel.model.norm.requires_grad_(True)\n', STEP)
    assert [name for name, flag in found["flags"].items() if flag] == ["model.norm.weight"]


def test_resizing_with_padding(agreed, models):
    script = 'model = load("text")\nmodel.resize_token_embeddings(70, pad_to_multiple_of=32)\n'
    found = agreed(START.format(models), script, STEP)
    assert (found["sizes"]["lm_head.weight"], len(found["ties"])) == (96 * 64, 1)


def test_a_token_and_a_cache_folder(agreed, models):
    script = f"""
        model = AutoModelForCausalLM.from_pretrained("nobody/tiny", token="made-up", cache_dir="{models}/cache")
        model.model.norm.requires_grad_(False)
    """
    assert agreed(START.format(models), script, STEP)["classes"][""] == "Qwen2ForCausalLM"


@pytest.mark.parametrize("adapting", ["model.add_adapter(lora)", "model = get_peft_model(model, lora)"])
def test_diffusers_with_lora(agreed, models, adapting):
    script = f"""
        import torch
        from diffusers import UNet2DConditionModel
        from peft import LoraConfig, get_peft_model

        model = UNet2DConditionModel.from_pretrained("{models}/diffusion", subfolder="unet").requires_grad_(False)
        lora = LoraConfig(init_lora_weights="gaussian", target_modules=["to_q", "to_out.0", "conv_in"])
        {adapting}
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
        model(torch.ones(1, 4, 8, 8), 1, torch.ones(1, 2, 8)).sample.sum().backward()
        optimizer.step()
    """
    flags = agreed(script)["flags"]
    assert any(flags.values())
    assert all(flag == ("lora_" in name) for name, flag in flags.items())
