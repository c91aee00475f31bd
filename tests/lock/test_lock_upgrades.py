"""A lock under renamed parts, other versions of a library, and model hints."""

import json
import re

import pytest
from command_line import training
from hub_models import CONFIGS, write_models

pytest_plugins = ["command_line"]

WRAPPED = "nn.ModuleDict({'model': Net()}); model.forward = model.model.forward"
LORA = """
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, Trainer
    model = AutoModelForCausalLM.from_pretrained("/no-such-cluster/big")
    Trainer(model=get_peft_model(model, LoraConfig(target_modules=["q_proj"]))).train()
"""


def mismatches(project):
    return [found for found in project.check()["diagnostics"] if found["code"] == "FZ209"]


@pytest.mark.parametrize(
    ("prefixes", "further"),
    [(["model.head."], []), (["model.head.", "model.embed."], ["model.embed is now trainable: +40 parameters"])],
)
def test_a_rename_is_told_from_a_change(project, freezelint, prefixes, further):
    project.write("train.py", *training("head."))
    freezelint("lock")
    project.write("train.py", *training(*prefixes, model=WRAPPED))
    renamed, *others = sorted((found["message"] for found in mismatches(project)), reverse=True)
    assert renamed.startswith(
        "parts were renamed, head to model.head, embed to model.embed and encoder to model.encoder"
    )
    assert (renamed.endswith("the same parameters train"), others) == (not further, further)


def test_an_upgrade_is_named_and_is_no_change_by_itself(project, freezelint):
    write_models(project)
    project.write("train.py", LORA.replace("/no-such-cluster/big", "models/llama"))
    freezelint("lock")
    lock = project.root / "freezelint.lock"
    older = re.sub(r'transformers = "[^"]+"', 'transformers = "4.1.0"', lock.read_text())
    lock.write_text(older)
    assert (mismatches(project), "unchanged" in freezelint("lock").out, lock.read_text()) == ([], True, older)

    lock.write_text(older.replace("self_attn", "attention"))
    (found,) = mismatches(project)
    assert "attention to base_model.model.model.layers.{0,1}.self_attn" in found["message"]
    assert any("transformers 4.1.0 is now" in note for note in found["notes"])
    assert "transformers 4.1.0 is now" in freezelint("lock").out
    assert "4.1.0" not in lock.read_text()


def test_a_hint_serves_show_and_lock_and_never_replaces_the_real_model(project, freezelint):
    write_models(project)
    project.write("train.py", LORA)
    assert "freezelint pin /no-such-cluster/big --from SOURCE" in freezelint("lock", "train.py").out
    project.write("train.py", "# freezelint: model=models/llama\n", LORA)
    shown = freezelint("show", "train.py")
    assert (shown.status, "with the hint models/llama" in shown.out, "unverified" in shown.out) == (0, True, False)
    assert "with the hint" in freezelint("lock").out
    assert project.check()["remarks"] == ["1 locked job trains as the lock says"]

    project.write("../big/config.json", json.dumps({**CONFIGS["llama"], "num_hidden_layers": 3}))
    freezelint("pin", "/no-such-cluster/big", "--from", "../big")
    assert "locked with the hint" in project.check().only("FZ002")["message"]
    assert "updated" in freezelint("lock").out
    (project.root / ".freezelint-pins" / "no-such-cluster--big.json").unlink()
    assert (mismatches(project), "kept" in freezelint("lock").out) == ([], True)


def test_a_factory_hint(project, freezelint):
    net, *rest = training("head.", model="torch.load('whole.pt')")
    project.write("nets.py", net)
    project.write("train.py", "# freezelint: model=nets:Net\nimport argparse, torch\n", *rest)
    assert "18 of 922 parameters train" in freezelint("show", "train.py").out
    assert freezelint("lock", "train.py").status == 0
    project.write("train.py", (project.root / "train.py").read_text().replace("'head.'", "'embed.'"))
    assert len(mismatches(project)) == 2
