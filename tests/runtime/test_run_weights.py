"""FZ210 and FZ213 on the real values of a job."""

import re
from textwrap import dedent

import torch

SCRIPT = """
import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification

def layers(*names):
    return nn.ModuleDict({name: nn.Linear(8, 8) for name in names})

def init(module):
    if isinstance(module, nn.Linear):
        module.weight.data.normal_()

sizes = dict(vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
LlamaForCausalLM(LlamaConfig(**sizes)).save_pretrained("base")
torch.save(layers("stem", "attn", "out").state_dict(), "old.pt")
model = nn.ModuleDict()

text = LlamaForSequenceClassification.from_pretrained("base").to(torch.bfloat16)
text.resize_token_embeddings(19, mean_resizing=False)  # FZ210
model.text = get_peft_model(text, LoraConfig(target_modules=["q_proj"]))  # FZ210

by_hand = LlamaForSequenceClassification.from_pretrained("base")
by_hand.score.weight.data[:] = torch.load("old.pt")["out.weight"][:2]
model.by_hand = get_peft_model(by_hand, LoraConfig(target_modules=["q_proj"]))

model.swept = layers("stem", "attn", "out")
model.swept.load_state_dict(torch.load("old.pt"))
model.swept.double().apply(init)  # FZ213

model.renamed = layers("stem", "attention", "out")
known = {key: value for key, value in torch.load("old.pt").items() if key in model.renamed.state_dict()}
model.renamed.load_state_dict(known, strict=False)  # FZ213

trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.SGD(trainable, lr=0.1)
sum(parameter.float().sum() for parameter in trainable).backward()
optimizer.step()
"""


def found_in(jobs, script):
    assert jobs.run_script(script).status == 0
    return [(code, line) for code, line in jobs.problems if code in ("FZ210", "FZ213")]


def test_new_parts_and_lost_weights(jobs):
    lines = enumerate(SCRIPT.lstrip().splitlines(), 1)
    marks = [(mark[1], number) for number, line in lines if (mark := re.search(r"# (FZ\d+)", line))]
    assert found_in(jobs, SCRIPT) == marks


def test_part_that_a_later_epoch_unfreezes(jobs):
    script = """
        import torch
        from torch import nn

        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2))
        model[0].load_state_dict({"weight": torch.eye(8), "bias": torch.zeros(8)})
        model.requires_grad_(False)[2].requires_grad_(True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for epoch in range(2):
            if epoch == 1:
                {}
            model(torch.ones(8)).sum().backward()
            optimizer.step()
    """
    before, _, after = script.partition("{}")
    assert found_in(jobs, f"{before}model[1].requires_grad_(True){after}") == []
    assert found_in(jobs, f"{before}pass{after}") == [("FZ210", 6)]


def test_initialisers_and_loads_work_as_without_the_probes(jobs):
    build = """
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 8), nn.Linear(8, 8), nn.LayerNorm(8))
        nn.init.trunc_normal_(model[1].weight)
        nn.init.orthogonal_(model[2].weight)
        kept = [torch.load, nn.init.orthogonal_]
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        model(torch.arange(9)).sum().backward()
        optimizer.step()
    """
    save = """
        torch.save((model.state_dict(), kept), "saved.pt")
    """
    assert jobs.run_script("import torch\nfrom torch import nn\n", build, save).status == 0
    plain = {"torch": torch, "nn": torch.nn}
    exec(dedent(build), plain)
    state, _ = torch.load(jobs.root / "saved.pt", weights_only=False)
    torch.testing.assert_close(state, plain["model"].state_dict(), rtol=0, atol=0)
