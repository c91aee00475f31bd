"""`freezelint show` on a hub id or a model folder."""

import json

import pytest
from hub_models import CONFIGS, write_models
from torch import nn

from freezelint.probes.snapshot import Identities, take_tree
from freezelint.show.lora_targets import lora_targets

pytest_plugins = ["command_line", "mock_hub"]


def test_a_folder_lists_the_lora_targets_and_their_layers(project, freezelint):
    write_models(project)
    done = freezelint("show", "models/llava")
    rows = [line.split() for line in done.out.splitlines()]
    position = next(index for index, row in enumerate(rows) if row[:2] == ["q_proj", "3"])
    assert "vision_tower" in rows[position][2]
    assert rows[position + 1][0].endswith("layers.{0,1}.self_attn.q_proj")
    assert (done.status, "trainable" in done.out) == (0, False)
    assert "matches 3 modules" in freezelint("show", "models/llava", "--match", "q_proj", "--dialect", "lora").out


def test_a_hub_id(project, freezelint, hub):
    hub.answers["/team/tiny/resolve/main/config.json"] = (200, json.dumps(CONFIGS["llama"]))
    (run,) = json.loads(freezelint("show", "team/tiny", "--output-format", "json").out)["runs"]
    targets = {target["name"]: target["reaches"] for target in run["models"][0]["lora_targets"]}
    assert targets["up_proj"] == ["model.layers.0.mlp.up_proj", "model.layers.1.mlp.up_proj"]
    hub.answers["/team/gated/resolve/main/config.json"] = (403, "")
    done = freezelint("show", "team/gated")
    assert (done.status, "`freezelint pin team/gated`" in done.out) == (1, True)
    assert "did you mean" in freezelint("show", project.write("train.py").with_name("trian.py")).err


def test_peft_agrees_on_each_name():
    peft = pytest.importorskip("peft")

    def build():
        inner = {"to_out": nn.Sequential(nn.Linear(4, 4), nn.Dropout()), "proj": nn.LayerNorm(4)}
        parts = {"embed": nn.Embedding(4, 4), "stem": nn.Conv2d(1, 4, 1), "up": nn.ConvTranspose2d(4, 4, 1)}
        parts |= {"proj": nn.Linear(4, 4), "attention": nn.MultiheadAttention(4, 1), "block": nn.ModuleDict(inner)}
        return nn.ModuleDict(parts)

    targets = lora_targets(take_tree(build(), Identities()))
    assert [target.name for target in targets] == ["embed", "stem", "proj", "attention", "to_out.0"]
    for target in targets:
        config = peft.LoraConfig(target_modules=[target.name])
        if target.refused:
            with pytest.raises(ValueError, match="not supported"):
                peft.get_peft_model(build(), config)
        else:
            assert peft.get_peft_model(build(), config).targeted_module_names == target.reaches
