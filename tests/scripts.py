"""Parts of the smallest script that has one live and one dead pattern."""

MODEL = """
import torch
from torch import nn

model = nn.ModuleDict({"encoder": nn.Linear(2, 2), "head": nn.Linear(2, 2)})
"""
FREEZE = """
for name, parameter in model.named_parameters():
    if name.startswith(("encoder", "haed")):
        parameter.requires_grad = False
"""
CHECKED = {"encoder": "matched", "haed": "dead"}
UNVERIFIED = {"encoder": "unverified", "haed": "unverified"}
