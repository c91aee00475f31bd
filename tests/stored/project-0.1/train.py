import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--frozen", default="blocks.0.")
parser.add_argument("--probe", action="store_true")
args = parser.parse_args()
blocks = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)) for _ in range(12)))
model = nn.Sequential()
model.add_module("blocks", blocks)
model.add_module("head", nn.Linear(4, 2))
for name, parameter in model.named_parameters():
    if name.startswith((args.frozen, "blocks.1", "stem", "cls_token")):
        parameter.requires_grad = False
model.head.requires_grad = False
if args.probe:
    model.haed.requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.randn(3, 4)).sum().backward()
optimizer.step()
