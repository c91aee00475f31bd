"""FZ210 and FZ213, with no weights and no data. Each script marks the lines that must be reported, and no other is."""

import json
import re
from textwrap import dedent

from hub_models import CONFIGS, write_models
from projects import needs_current_stack

PRELUDE = """
    import copy, timm, torch
    from peft import LoraConfig, get_peft_model
    from torch import nn
    from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

    def train(model):
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
        model(torch.load("missing.pt")).backward()
        optimizer.step()

    def lora(**options):
        return LoraConfig(target_modules=["q_proj"], **options)

    def init(module):
        if isinstance(module, nn.Linear):
            module.weight.data.normal_()

    def layers(*names):
        return nn.ModuleDict({name: nn.Linear(8, 8) for name in names})
"""


def messages(project, script):
    write_models(project)
    tuned = {**CONFIGS["llama"], "architectures": ["LlamaForSequenceClassification"]}
    project.write("models/tuned/config.json", json.dumps(tuned))
    report = project.check_script(PRELUDE, script)
    lines = (dedent(PRELUDE).lstrip() + dedent(script).lstrip()).splitlines()
    marks = [(mark[1], number) for number, line in enumerate(lines, 1) if (mark := re.search(r"# (FZ\d+)", line))]
    found = [each for each in report["diagnostics"] if re.search("FZ21[03]", each["code"] + each["message"])]
    assert [(each["code"], each["line"]) for each in found] == marks
    return [" ".join([each["message"], *each["notes"]]) for each in found]


def test_head_that_the_checkpoint_lacks(project):
    script = """
        load = AutoModelForSequenceClassification.from_pretrained
        train(get_peft_model(load("models/llama"), lora()))  # FZ210
        train(get_peft_model(load("models/llama"), lora(task_type="SEQ_CLS")))
        train(get_peft_model(load("models/tuned"), lora()))
        train(get_peft_model(load("models/tuned", num_labels=5, ignore_mismatched_sizes=True), lora()))  # FZ210
        vit = timm.create_model("test_vit", pretrained=True, num_classes=3)
        train(get_peft_model(vit, LoraConfig(target_modules=["qkv"])))  # FZ210
    """
    assert 'models/llama has no weights for it: add "score" to modules_to_save' in messages(project, script)[0]


def test_new_layer_beside_a_backbone(project):
    script = """
        def build():
            model = layers("body", "neck", "head")
            model.body.load_state_dict(torch.load("missing.pt"))
            return model

        forgotten = build()
        for name, parameter in forgotten.named_parameters():
            parameter.requires_grad = name.startswith("head")  # FZ210
        train(forgotten)

        fixed = build()
        for name, parameter in fixed.named_parameters():
            if name.startswith("neck"):
                parameter.requires_grad = False
        train(fixed)

        table = build()
        table.neck.weight.data.copy_(torch.arange(8.0).sin().expand(8, 8))
        table.requires_grad_(False).head.requires_grad_(True)
        train(table)

        staged = build()
        staged.requires_grad_(False).head.requires_grad_(True)
        train(staged)
        staged.neck.requires_grad_(True)
        train(staged)

        toy = layers("body", "neck", "head")
        toy.requires_grad_(False).head.requires_grad_(True)
        train(toy)
    """
    assert "freezes neck (72 parameters) at its random values" in messages(project, script)[0]


def test_rows_for_added_tokens(project):
    script = """
        tokenizer = AutoTokenizer.from_pretrained("models/llama")
        tokenizer.add_special_tokens({"pad_token": "[PAD]"})
        tokenizer.add_tokens("<image>")
        padded = AutoModelForCausalLM.from_pretrained("models/llama")
        padded.resize_token_embeddings(len(tokenizer))
        train(get_peft_model(padded, lora()))

        toy = AutoModelForCausalLM.from_config(padded.config)
        toy.resize_token_embeddings(17)
        train(get_peft_model(toy, lora()))

        tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>", "<tool>"]})
        frozen = AutoModelForCausalLM.from_pretrained("models/llama")
        frozen.resize_token_embeddings(len(tokenizer))  # FZ210
        train(get_peft_model(frozen, lora()))

        for options in ({"modules_to_save": ["embed_tokens"]}, {"trainable_token_indices": [1, 2]}):
            trained = AutoModelForCausalLM.from_pretrained("models/llama")
            trained.resize_token_embeddings(len(tokenizer))
            train(get_peft_model(trained, lora(**options)))
    """
    assert "the rows for 2 new tokens never train" in messages(project, script)[0]


def test_initialised_again(project):
    script = """
        swept = nn.Sequential(AutoModel.from_pretrained("models/llama"), nn.Linear(8, 2))
        swept.apply(init)  # FZ213
        train(swept)

        looped = nn.Sequential(timm.create_model("test_vit", pretrained=True), nn.Linear(8, 2))
        for module in looped.modules():
            if isinstance(module, nn.Linear):
                timm.layers.trunc_normal_(module.weight)  # FZ213
        train(looped)

        top = AutoModelForCausalLM.from_pretrained("models/llama")
        top.model.layers[-1].apply(init)
        top.lm_head.apply(init)
        train(top)

        asked, from_scratch = AutoModel.from_pretrained("models/llama"), True
        if from_scratch:
            asked.apply(init)
        train(asked)

        restored = AutoModel.from_pretrained("models/llama")
        kept = copy.deepcopy(restored.state_dict())
        restored.apply(init).load_state_dict(kept)
        train(restored)
    """
    assert "initialises 14 of the 20 tensors of 0 again" in messages(project, script)[0]


@needs_current_stack
def test_transformers_protects_only_what_it_loaded(project):
    script = """
        from transformers import PretrainedConfig, PreTrainedModel

        class Net(PreTrainedModel):
            def __init__(self, body):
                super().__init__(PretrainedConfig())
                self.body, self.head = body, nn.Linear(8, 2)

        safe = Net(AutoModel.from_pretrained("models/llama"))
        safe.post_init()
        safe.apply(safe._init_weights)
        train(safe)
        lost = Net(timm.create_model("test_vit", pretrained=True))
        lost.post_init()  # FZ213
        train(lost)
    """
    assert "post_init initialises" in messages(project, script)[0]


def test_part_under_another_name(project):
    script = """
        torch.save({"model": nn.DataParallel(layers("stem", "attn", "mlp", "fc")).state_dict()}, "old.pt")
        saved = {key.removeprefix("module."): value for key, value in torch.load("old.pt")["model"].items()}
        layers("stem", "attention", "mlp", "fc").load_state_dict(saved, strict=False)  # FZ213

        filtered = layers("stem", "mixer", "mlp", "fc")
        state = filtered.state_dict()
        state.update({key: value for key, value in saved.items() if key in state})
        filtered.load_state_dict(state)  # FZ213

        twice = layers("stem", "attention", "mlp", "fc")
        twice.load_state_dict(saved, strict=False)
        twice.attention.load_state_dict({"weight": saved["attn.weight"], "bias": saved["attn.bias"]})

        headless = {key: value for key, value in saved.items() if not key.startswith("fc")}
        layers("stem", "attn", "mlp", "head").load_state_dict(headless, strict=False)
        layers("stem", "refine", "attn", "mlp").load_state_dict(saved, strict=False)
    """
    assert 'replace "attn." with "attention."' in messages(project, script)[0]
