"""Which misses are harmless (FZ102), and which only look so."""

import pytest
from toy import LLAMA, NET

DECAY = """
    import torch

    model = llama()
    no_decay = {}
    groups = [
        dict(params=[p for n, p in model.named_parameters() if not any(key in n for key in no_decay)]),
        dict(params=[p for n, p in model.named_parameters() if any(key in n for key in no_decay)], weight_decay=0.0),
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay={})
"""


def test_spellings_that_a_sibling_covers(project):
    report = project.check_script(LLAMA, DECAY.format(["bias", "LayerNorm.weight", "ln_f", "norm.weight"], 0.1))
    assert report.verdicts == {"bias": "spare", "LayerNorm.weight": "spare", "ln_f": "spare", "norm.weight": "matched"}
    assert not report.problems


@pytest.mark.parametrize(("decay", "severity"), [(0.1, "error"), (0, "warning")])
def test_role_that_is_only_partly_covered(project, decay, severity):
    report = project.check_script(LLAMA, DECAY.format(["bias", "LayerNorm.weight", "input_layernorm"], decay))
    assert report.verdicts == {"bias": "spare", "LayerNorm.weight": "dead", "input_layernorm": "matched"}
    assert report.only("FZ101")["severity"] == severity


def test_shape_test_covers_norms(project):
    line = 'no_decay = [p for n, p in llama().named_parameters() if p.ndim < 2 or "LayerNorm" in n]'
    assert project.check_script(LLAMA, line).verdicts == {"LayerNorm": "spare"}


def test_one_lora_list_for_several_architectures(project):
    report = project.check_script(
        LLAMA,
        """
        from peft import LoraConfig, get_peft_model
        get_peft_model(llama(), LoraConfig(target_modules=["q_proj", "query", "value"]))
        """,
    )
    assert report.verdicts == {"q_proj": "matched", "query": "spare", "value": "dead"}


SWEEP = """
    for net in (model, nn.ModuleDict(dict(stem=nn.Linear(2, 2)))):
        for name, p in net.named_parameters():
            p.requires_grad = not name.startswith(("encoder", "stem", "nekc"))
"""


def test_match_in_another_model(project):
    report = project.check_script(NET, SWEEP)
    assert [found["message"].split('"')[1] for found in report["diagnostics"] if found["code"] == "FZ101"] == ["nekc"]


HARMLESS = {
    "log": "for n, p in model.named_parameters():\n    if 'decoder' in n:\n        print(n)",
    "skip": "for n, p in model.named_parameters():\n    if 'decoder' in n:\n        continue\n    print(n)",
    "count": "size = sum(p.numel() for n, p in model.named_parameters() if 'decoder' in n)",
    "discard": "state = {k: v for k, v in model.state_dict().items() if not k.startswith('decoder')}",
    "delete": "state = model.state_dict()\nfor k in list(state):\n    if 'decoder' in k:\n        del state[k]",
    "wrapper": "names = [n[7:] if n.startswith('module.') else n for n, _ in model.named_parameters()]",
    "compiled": "names = [n[10:] if n.startswith('_orig_mod.') else n for n, _ in model.named_parameters()]",
}


@pytest.mark.parametrize("use", HARMLESS)
def test_harmless_uses(project, use):
    report = project.check_script(NET, HARMLESS[use])
    assert list(report.verdicts.values()) == ["spare"]
    assert report.only("FZ102")["severity"] == "note"


def test_logging_beside_a_freeze_is_not_harmless(project):
    loop = HARMLESS["log"] + "\n        p.requires_grad = False"
    assert project.check_script(NET, loop).verdicts == {"decoder": "dead"}


@pytest.mark.parametrize(
    ("pattern", "verdict"), [("logit_scale", "spare"), ("neck.mask_token", "spare"), ("nekc.mask_token", "dead")]
)
def test_parts_that_only_some_models_have(project, pattern, verdict):
    line = f"plain = [p for n, p in model.named_parameters() if n.startswith(('encoder', '{pattern}'))]"
    assert project.check_script(NET, line).verdicts == {"encoder": "matched", pattern: verdict}


def test_the_same_word_in_another_case(project):
    line = "tuned = [p for n, p in model.named_parameters() if 'neck' in n or 'Neck' in n or 'Encoder' in n]"
    assert project.check_script(NET, line).verdicts == {"neck": "matched", "Neck": "spare", "Encoder": "dead"}
