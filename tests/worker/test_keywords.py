"""An unknown keyword of a config puts the model in doubt, unless it is listed as one that changes no name."""

import pytest
from hub_models import write_models

BEIT = "BeitModel(BeitConfig(num_hidden_layers=1, hidden_size=12, {}))"
LLAMA = "AutoModelForSequenceClassification.from_pretrained('models/llama', {})"
LORA = "get_peft_model(AutoModel.from_pretrained('models/llama'), LoraConfig(target_modules=['q_proj'], {}))"
SET_LATER = "configured(BeitConfig(num_hidden_layers=1, hidden_size=12), {})"
SCRIPT = """
import json, timm
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoModelForSequenceClassification, BeitConfig, BeitModel

def configured(config, **settings):
    for name, value in settings.items():
        setattr(config, name, value)
    return BeitModel(config)

unknown = json.load(open("absent.json"))["value"]
model = {}
chosen = [p for n, p in model.named_parameters() if "extra_head" in n or "weight" in n]
"""


def verdicts(project, build, keywords):
    write_models(project)
    given = ", ".join(keyword if "=" in keyword else f"{keyword}=unknown" for keyword in keywords.split())
    found = project.check_script(SCRIPT.format(build.format(given)), offline=True).verdicts
    return found["weight"], found["extra_head"]


@pytest.mark.parametrize(
    ("build", "keywords"),
    [
        (BEIT, "hidden_dropout_prob drop_path_rate layer_norm_eps num_labels"),
        (LLAMA, "id2label label2id torch_dtype cache_dir token revision pad_token_id use_cache attention_dropout"),
        (LORA, "r lora_alpha lora_dropout task_type"),
        (SET_LATER, "pad_token_id hidden_dropout_prob"),
        ("timm.create_model('resnet10t', {})", "num_classes drop_rate pretrained"),
    ],
)
def test_listed_keywords_leave_the_names_certain(project, build, keywords):
    assert verdicts(project, build, keywords) == ("matched", "dead")


@pytest.mark.parametrize(
    ("build", "keywords"),
    [
        (BEIT, "use_mean_pooling"),
        (BEIT, "use_mask_token"),
        (LORA, "use_dora"),
        (SET_LATER, "use_mask_token"),
        ("timm.create_model('resnet10t', {})", "features_only"),
        ("BeitModel(BeitConfig(num_hidden_layers=1, hidden_size=12), {})", "use_pooler=True"),
    ],
)
def test_any_other_keyword_is_a_doubt(project, build, keywords):
    assert verdicts(project, build, keywords) == ("matched", "unverified")


def test_a_made_up_width_that_does_not_fit_gives_way_to_the_default(project):
    build = "timm.create_model('vit_tiny_patch16_224', depth=1, {})"
    assert verdicts(project, build, "embed_dim") == ("matched", "unverified")
