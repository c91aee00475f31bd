"""The real command line in this process, with the shared worker. Use `pytest_plugins = ["command_line"]`.

PYTEST_DONT_REWRITE, since tests import its scripts before pytest loads it as a plugin.
"""

import sys
from typing import NamedTuple

import pytest

from freezelint import cli

ENCODER = """
    import argparse
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self, width=8, depth=12):
            super().__init__()
            self.embed = nn.Linear(4, width)
            self.encoder = nn.Module()
            self.encoder.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
            self.head = nn.Linear(width, 2)

        def forward(self, x):
            x = self.embed(x)
            for layer in self.encoder.layers:
                x = layer(x)
            return self.head(x)

"""
TRAINING = """
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)
    for step in range(2):
        model(torch.ones(1, 4)).sum().backward()
        optimizer.step()
"""


def training(*prefixes, model="Net()"):
    """A script that trains these parts, and those that `--also` names."""
    selection = f"""
    parser = argparse.ArgumentParser()
    parser.add_argument("--also", nargs="*", default=[])
    parser.add_argument("--data")
    args = parser.parse_args()
    model = {model}
    for name, parameter in model.named_parameters():
        parameter.requires_grad = any(name.startswith(prefix) for prefix in {list(prefixes)!r} + args.also)
    """
    return ENCODER, selection, TRAINING


class Done(NamedTuple):
    status: int
    out: str
    err: str


class _Borrowed:
    def __init__(self, workers):
        self.pool = workers.pool

    def close(self):
        pass


@pytest.fixture
def freezelint(project, capsys, monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "COLUMNS", "CI", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("freezelint.engine.workspace.Workers", lambda: _Borrowed(project.workers))

    def run(command, *words):
        status = cli.main([command, "--python", sys.executable, *map(str, words)])
        return Done(status, *capsys.readouterr())

    return run
