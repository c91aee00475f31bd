"""Where a rehearsal takes each parameter's values to come from."""

from dataclasses import replace

import pytest
from hub_models import write_models

from freezelint.rules.registry import RULES
from freezelint.verdicts.lives import Lives
from freezelint.verdicts.moments import Moment

SCRIPT = """
import copy, os, timm, torch, torchvision
from torch import nn
from transformers import AutoModelForSequenceClassification
import absent_package

names = "plain saved missing lenient filtered looped by_hand if_there handed_over again".split()
model = nn.ModuleDict({name: nn.Linear(300, 300) for name in names})
torch.save(nn.Linear(300, 300).state_dict(), "saved.pt")
model.saved.load_state_dict(torch.load("saved.pt"))
model.again.load_state_dict(torch.load("saved.pt"))
model.again.weight.data.normal_()
model.twin = copy.deepcopy(model.saved)
model.prompt = nn.Parameter(torch.randn(4, 4) * 0.02)
model.table = nn.Parameter(torch.arange(4.0).sin())

model.missing.load_state_dict(torch.load("missing.pt"))
model.lenient.load_state_dict(torch.load("missing.pt")["model"], strict=False)
own = model.filtered.state_dict()
own.update({key: value for key, value in torch.load("missing.pt").items() if key in own})
model.filtered.load_state_dict(own)
tensors = dict(model.looped.named_parameters())
for key, value in torch.load("missing.pt").items():
    if key in tensors:
        tensors[key].data.copy_(value)
model.by_hand.weight.data.copy_(torch.load("missing.pt"))
if os.path.exists("missing.pt"):
    model.if_there.load_state_dict(torch.load("missing.pt"))
absent_package.load_checkpoint(model.handed_over, "missing.pt")

model.vision = torchvision.models.squeezenet1_1(weights="DEFAULT")
model.timm = timm.create_model("test_vit", pretrained=True, num_classes=3)
model.text = AutoModelForSequenceClassification.from_pretrained("models/llama")
model.plain.requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters())
model(torch.load("batch.pt")).backward()
optimizer.step()
"""
EXPECTED = {
    "plain.weight": "new",
    "saved.weight": "loaded",
    "again.weight": "new",
    "again.bias": "loaded",
    "twin.weight": "copied",
    "prompt": "new",
    "table": "unknown",
    "missing.weight": "loaded",
    "lenient.weight": "loaded",
    "looped.weight": "unknown",
    "by_hand.weight": "unknown",
    "by_hand.bias": "new",
    "if_there.weight": "unknown",
    "handed_over.weight": "unknown",
    "vision.features.0.weight": "loaded",
    "timm.blocks.0.attn.qkv.weight": "loaded",
    "timm.head.weight": "new",
    "text.model.embed_tokens.weight": "loaded",
    "text.score.weight": "new",
}


@pytest.fixture
def states(monkeypatch):
    """Those that the rules are given."""
    seen = []

    def keep(context):
        seen.extend(run.trace.state for run in context.evidence.runs)
        return []

    monkeypatch.setitem(RULES, "FZ107", replace(RULES["FZ107"], check=keep))
    return seen


def test_only_what_no_load_can_have_reached_is_new(project, states):
    write_models(project)
    project.check_script(SCRIPT)
    start = states[0].starts[0]
    births = {life.row.name: life.birth for life in Lives(Moment(states[0], start)).of(start.models[0])}
    assert {name: births[name].kind for name in EXPECTED} == EXPECTED
    assert births["filtered.weight"].kind != "new"
    assert births["twin.weight"].origin == "loaded"
    assert births["saved.weight"].place.span.line == 9
    assert births["text.score.weight"].lacking == "models/llama"
