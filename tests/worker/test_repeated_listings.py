"""A listing that is kept for speed still follows each change of the model."""

import pytest
from torch import nn

from freezelint.worker.models.repeated_listings import keep_repeated_listings

CHANGES = [
    lambda model: None,
    lambda model: model[0].register_parameter("scale", nn.Parameter(model[0].bias.data)),
    lambda model: setattr(model[1][0], "weight", model[0].weight),
    lambda model: model[1].append(nn.Linear(2, 2)),
    lambda model: model[1]._modules.update(renamed=model[1]._modules.pop("0")),
    lambda model: delattr(model, "0"),
]


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change(monkeypatch, change):
    real = nn.Module.named_parameters
    monkeypatch.setattr(nn.Module, "named_parameters", real)
    keep_repeated_listings()
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2)))
    listings = [list(model.named_parameters()) for _ in range(40)]
    assert listings[-1][0] is listings[-2][0]
    change(model)
    assert [(name, id(each)) for name, each in model.named_parameters()] == [
        (name, id(each)) for name, each in real(model)
    ]
