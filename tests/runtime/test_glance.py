"""A large model is read at a glance, and many optimizers share one survey. Neither hides anything."""

import gc
import weakref

import pytest
import torch
from torch import nn

from freezelint import FreezeError, Guard, freeze
from freezelint.runtime import moves

CHANGES = {
    "version": ("FZ401", lambda layer: layer.weight.detach().add_(1)),
    "address": ("FZ401", lambda layer: setattr(layer.weight, "data", layer.weight + 1)),
    "identity": ("FZ401", lambda layer: layer._parameters.update(weight=nn.Parameter(layer.weight.data.t(), False))),
    "flag": ("FZ402", lambda layer: torch.Tensor.requires_grad_(layer.weight)),
}


def layers(count):
    return nn.ModuleList(nn.Linear(4, 4) for _ in range(count))


@pytest.mark.parametrize("signal", CHANGES)
def test_each_signal_shows_at_the_next_step(signal):
    code, change = CHANGES[signal]
    model = freeze(layers(150), train_only="0")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model[0](torch.ones(4)).sum().backward()
    with pytest.raises(FreezeError) as caught, Guard(model):
        for step in range(1, 6):
            if step == 4:
                change(model[140])
            optimizer.step()
    assert [(each.code, each.step, each.names) for each in caught.value.findings] == [(code, 4, ("140.weight",))]


def test_a_glance_keeps_no_deleted_part_alive():
    model = layers(3)
    model[1:].requires_grad_(False)
    optimizer = torch.optim.SGD(model[0].parameters(), lr=0.1)
    model[0](torch.ones(4)).sum().backward()
    with Guard(model):
        optimizer.step()
        optimizer.step()
        weight = weakref.ref(model[2].weight)
        del model[2]
        gc.collect()
        assert weight() is None


def test_the_frozen_tensors_are_not_surveyed_for_each_optimizer(monkeypatch):
    model = layers(80)
    model[:40].requires_grad_(False)
    model[79].weight = nn.Parameter(model[0].weight.data)
    optimizers = [torch.optim.SGD(layer.parameters(), lr=0.1) for layer in model[40:]]
    sum(layer(torch.ones(4)).sum() for layer in model[40:]).backward()
    surveyed, extents = [], moves._extents
    monkeypatch.setattr(moves, "_extents", lambda tensor: surveyed.append(id(tensor)) or extents(tensor))
    with pytest.raises(FreezeError, match="shares its memory"), Guard(model):
        for optimizer in optimizers:
            optimizer.step()
    assert len(surveyed) == 160
