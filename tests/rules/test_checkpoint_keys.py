"""FZ107 against real checkpoint files."""

import subprocess
import sys
from textwrap import dedent

import pytest
from toy import NET

SAVE = """
    import argparse
    from safetensors.torch import save_file

    state = model.state_dict()
    wrapped = nn.DataParallel(model).state_dict()
    torch.save(state, "plain.pt")
    torch.save(wrapped, "wrapped.pt")
    torch.save(model.encoder.state_dict(), "encoder.pt")
    torch.save({"epoch": 3, "state_dict": state}, "nested.pt")
    torch.save({"args": argparse.ArgumentError, "model": wrapped}, "pickled.pt")
    save_file(wrapped, "wrapped.safetensors")
    save_file(state, "plain.safetensors")
"""
LOAD = "from safetensors.torch import load_file\n"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    subprocess.run([sys.executable, "-c", dedent(NET) + dedent(SAVE)], cwd=folder, check=True)
    return folder


@pytest.fixture
def load(project, saved):
    for file in saved.iterdir():
        (project.root / file.name).write_bytes(file.read_bytes())

    def check(state, before=""):
        return project.check_script(LOAD, NET, before, f"model.load_state_dict({state}, strict=False)\n")

    return check


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ('torch.load("wrapped.pt", map_location="cuda")', 'start with "module.": without it, 21 tensors'),
        ('load_file("wrapped.safetensors")', 'start with "module."'),
        ('torch.load("encoder.pt")', 'start with "encoder.": with it, 12 tensors'),
        ('torch.load("nested.pt")', 'pass its ["state_dict"] entry'),
        ('{k: v for k, v in torch.load("wrapped.pt").items() if k in model.state_dict()}', "is empty"),
    ],
)
def test_nothing_loads(load, state, cause):
    text = load(state).only("FZ107")["text"]
    assert "none of the 21 tensors of Net" in text
    assert cause in text


@pytest.mark.parametrize(
    "state",
    [
        'load_file("plain.safetensors")',
        'torch.load("nested.pt")["state_dict"]',
        '{k.removeprefix("module."): v for k, v in torch.load("wrapped.pt").items()}',
        '{k: v for k, v in torch.load("plain.pt").items() if "classifier" not in k}',
        'torch.load("missing.pt")',
        '{k: v for k, v in torch.load("missing.pt").items() if k in model.state_dict()}',
        'torch.load("pickled.pt", weights_only=False)["model"]',
    ],
)
def test_loads_or_is_unknown(load, state):
    assert not load(state).problems


def test_hook_may_rename_the_keys(load):
    hook = """
        def strip(module, state, *rest):
            nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")

        model.register_load_state_dict_pre_hook(strip)
    """
    assert not load('torch.load("wrapped.pt")', hook).problems


def test_second_attempt_succeeds(load):
    first = 'model.load_state_dict(torch.load("nested.pt"), strict=False)\n'
    assert not load('torch.load("nested.pt")["state_dict"]', first).problems
