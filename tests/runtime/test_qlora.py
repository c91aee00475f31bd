"""`run` on a model that bitsandbytes has loaded in 4 bits, with LoRA adapters."""

import os
from importlib.util import find_spec

import pytest
from hub_models import CONFIGS

pytest_plugins = ["command_line"]
pytestmark = pytest.mark.skipif(
    not os.environ.get("FREEZELINT_TEST_LIBRARIES") or not find_spec("bitsandbytes"),
    reason="needs bitsandbytes, and runs in `make test-libraries`",
)

JOB = """
    import os, torch
    from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig
    mistake = os.getenv("MISTAKE", "")
    model = AutoModelForCausalLM.from_pretrained("model", quantization_config=BitsAndBytesConfig(load_in_4bit=True))
    model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    model = get_peft_model(model, LoraConfig(target_modules=["q_proj", "k_proj" if mistake == "lock" else "v_proj"]))
    layers = model.base_model.model.model.layers
    if mistake == "flag":
        layers[0].requires_grad = False
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    for step in range(5):
        if step == 2 and mistake == "freeze":
            layers[0].self_attn.q_proj.lora_B.requires_grad_(False)
        if step == 2 and mistake == "thaw":
            layers[0].input_layernorm.requires_grad_(True)
        if step == 2 and mistake == "write":
            layers[0].mlp.up_proj.weight.data[0] += 1
        ids = torch.randint(0, 16, (2, 8))
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
"""


def test_each_check_works_and_a_correct_job_passes(jobs, freezelint):
    import transformers

    config = transformers.AutoConfig.for_model(**{**CONFIGS["llama"], "hidden_size": 64, "intermediate_size": 64})
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(jobs.root / "model")
    jobs.write("train.py", JOB)
    assert freezelint("lock", "train.py").status == 0
    assert (jobs.run("train.py").status, jobs.problems) == (0, [])
    assert (jobs.report["steps"], jobs.report["frozen_tensors"], jobs.report["unguarded"]) == (5, 21, [])
    for mistake, code in {
        "flag": "FZ201",
        "freeze": "FZ401",
        "thaw": "FZ206",
        "write": "FZ401",
        "lock": "FZ209",
    }.items():
        jobs.env["MISTAKE"] = mistake
        jobs.run("train.py")
        assert {found for found, _ in jobs.problems} == {code}, mistake
