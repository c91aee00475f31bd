"""TRL's trainers, with the model as an object and as a string, for text and for vision-language models."""

import os

import pytest
from projects import needs_current_stack

pytestmark = needs_current_stack
THOROUGH = pytest.mark.skipif(not os.environ.get("FREEZELINT_TEST_LIBRARIES"), reason="for `make test-libraries`")
JOB = """
    import transformers, trl
    from datasets import Dataset
    from peft import LoraConfig, get_peft_model

    def reward(completions, **others):
        return [float(number) for number in range(len(completions))]

    name = "{name}"
    lora = LoraConfig(target_modules=["q_proj"])
    rows = {{"prompt": ["a b"] * 4, "chosen": [" a"] * 4, "rejected": [" b c"] * 4, "completion": [" c"] * 4}}
    given = dict(train_dataset=Dataset.from_dict(rows))
    given["processing_class"] = transformers.AutoTokenizer.from_pretrained(name)
    given["args"] = trl.{kind}Config("out", use_cpu=True, bf16=False, report_to="none", weight_decay=0.1, {settings})
"""
SETTINGS = {"GRPO": "beta=0.1, num_generations=2, per_device_train_batch_size=2, max_completion_length=2"}
CLASSES = {"text": "AutoModelForCausalLM", "vision": "AutoModelForImageTextToText"}
FORMS = {
    "string": "name, peft_config=lora",
    "object": "load()",
    "adapted": "get_peft_model(load(), lora)",
}
QUICK = {
    ("SFT", "vision", "string"),
    ("DPO", "text", "adapted"),
    ("GRPO", "text", "string"),
    ("Reward", "text", "string"),
}
CASES = [
    pytest.param(kind, model, form, marks=() if (kind, model, form) in QUICK else THOROUGH)
    for kind in ("SFT", "DPO", "GRPO", "Reward")
    for model in CLASSES
    for form in FORMS
    if (kind, model) != ("Reward", "vision")
]
WITHOUT_TRL = 'import sys\nsys.modules["trl"] = None\n'


def job(models, kind, model, form, trainer=""):
    loader = "AutoModelForSequenceClassification" if kind == "Reward" else CLASSES[model]
    labels = ", num_labels=1" if kind == "Reward" else ""
    rewards = "reward_funcs=reward, " if kind == "GRPO" else ""
    return (
        JOB.format(name=models / model, kind=kind, settings=SETTINGS.get(kind, "")),
        f"def load():\n    return transformers.{loader}.from_pretrained(name{labels})\n",
        trainer or f"Trainer = trl.{kind}Trainer\n",
        f"trainer = Trainer({FORMS[form]}, {rewards}**given)\ntrainer.train()\n",
    )


@pytest.fixture(autouse=True)
def has_trl():
    pytest.importorskip("trl")


@pytest.mark.parametrize(("kind", "model", "form"), CASES)
def test_a_trainer(agreed, models, kind, model, form):
    found = agreed(*job(models, kind, model, form))
    classes = set(found["classes"].values())
    assert ("Qwen2ForSequenceClassification" in classes) == (kind == "Reward")
    assert ("LlavaForConditionalGeneration" in classes) == (model == "vision")
    assert any(".ref." in name for name in found["flags"]) == (form == "adapted" and kind in ("DPO", "GRPO"))


SUBCLASS = """
    class Trainer(trl.SFTTrainer):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.model.base_model.model.model.norm.requires_grad_(True)
"""


@pytest.mark.parametrize("preamble", [(), (WITHOUT_TRL,)], ids=["installed", "missing"])
def test_a_subclass_whether_or_not_the_rehearsal_has_trl(agreed, models, preamble):
    # The norm trains, and the adapter that the trainer saves does not hold it.
    found = agreed(*job(models, "SFT", "text", "string", SUBCLASS), rehearsed_with=preamble, errors=["FZ211"])
    assert found["flags"]["base_model.model.model.norm.weight"]


def test_quantization_in_the_trainer_s_settings(agreed, models):
    pytest.importorskip("bitsandbytes")
    settings = """
        bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        given["args"].model_init_kwargs = {"quantization_config": bits}
        Trainer = trl.SFTTrainer
    """
    assert "Linear4bit" in agreed(*job(models, "SFT", "text", "string", settings))["classes"].values()
