"""A small model, and a loop that really trains it."""

import inspect

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.body(x))


def loss_of(model):
    parameter = next(model.parameters())
    return model(torch.randn(6, 8, device=parameter.device, dtype=parameter.dtype)).square().mean()


def train(model, optimizer, steps=4, at=None, set_to_none=True):
    """`at` maps a step, counted from 1, to what happens just before it."""
    for step in range(1, steps + 1):
        (at or {}).get(step, lambda: None)()
        optimizer.zero_grad(set_to_none=set_to_none)
        loss_of(model).backward()
        optimizer.step()


def freeze_by_hand(module):
    module.requires_grad_(False).eval()


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def summary(guard):
    return [(finding.code, finding.severity) for finding in guard.findings]
