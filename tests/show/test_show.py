"""`freezelint show`, on real architectures."""

import json
import re
import time

import pytest
from command_line import ENCODER, TRAINING, training
from projects import needs_current_stack

pytest_plugins = ["command_line"]

RESNET = """
    import torch, torchvision
    from torch import nn

    data = torchvision.datasets.ImageFolder("data")
    model = torchvision.models.resnet18(weights="DEFAULT")
    model.requires_grad_(False)
    model.layer4.requires_grad_(True)
    model.fc = nn.Linear(512, len(data.classes))
    groups = [{"params": model.layer4[1].parameters(), "lr": 1e-4}, {"params": model.fc.parameters()}]
    optimizer = torch.optim.SGD(groups, lr=0.01, weight_decay=5e-4)
    for images, labels in torch.utils.data.DataLoader(data):
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
"""
LORA = """
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("llama")
    model = get_peft_model(model, LoraConfig(target_modules="all-linear"))
"""
LLAMA_405B = {
    "model_type": "llama",
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_hidden_layers": 126,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


def rows(text):
    """The words of each line, by its first one."""
    lines = (re.sub("^[│├└─ ]*", "", line).split() for line in text.splitlines())
    return {words[0]: " ".join(words[1:]) for words in lines if words}


def write(project, *parts):
    project.write("train.py", *parts)
    time.sleep(0.02)  # A trace is not cached when its script may have changed while it ran.


def test_resnet(project, freezelint):
    write(project, RESNET)
    done = freezelint("show", "train.py")
    shown = rows(done.out)
    assert done.status == 0 and "\x1b" not in done.out
    assert shown["ResNet:"].startswith("~8.4M of ~11.2M parameters train")
    assert shown["layer1.{0,1}"] == "frozen 148.0K 1.3% line 6"
    assert shown["layer4.0"] == "trainable 3.7M 32.9% line 7 in no optimizer"
    assert shown["layer4.1"] == "trainable 4.7M 42.2% line 7 1e-4 5e-4"
    assert re.fullmatch(r"trainable ~\S+ \S+ line 8 0.01 5e-4", shown["fc"])
    assert "stand-in" in shown["~"]
    assert "downsample.0" in rows(freezelint("show", "train.py", "--depth", 2).out)


def test_405b_fits_on_one_screen(project, freezelint, monkeypatch):
    project.write("llama/config.json", json.dumps(LLAMA_405B))
    write(project, LORA)
    monkeypatch.setenv("COLUMNS", "80")
    text = freezelint("show", "train.py").out
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80
    assert rows(text)["layers.{0..125}"] == "mixed 402.0B 99.0%"
    assert rows(text)["lora_{A,B}"].startswith("trainable")

    for columns in (60, 40, 24):
        monkeypatch.setenv("COLUMNS", str(columns))
        text = freezelint("show", "train.py").out
        assert max(map(len, text.splitlines())) <= columns and "trainable" in text


@needs_current_stack
def test_vision_language_model_with_a_tie(project, freezelint):
    config = {
        "model_type": "llava",
        "tie_word_embeddings": True,
        "text_config": {"model_type": "llama", "num_hidden_layers": 4, "tie_word_embeddings": True},
    }
    project.write("llava/config.json", json.dumps(config))
    script = """
        from transformers import LlavaForConditionalGeneration
        model = LlavaForConditionalGeneration.from_pretrained("llava")
        model.model.vision_tower.requires_grad_(False)
        model.model.language_model.layers[:3].requires_grad_(False)
    """
    write(project, script)
    shown = rows(freezelint("show", "train.py").out)
    assert [shown[name].split()[0] for name in ("vision_tower", "language_model", "layers.{0..2}", "layers.3")] == [
        *("frozen", "mixed", "frozen", "trainable")
    ]
    assert shown["lm_head"] == "trainable (131.1M) tied"

    (model,) = json.loads(freezelint("show", "train.py", "--output-format", "json").out)["runs"][0]["models"]
    assert model["ties"] == [["model.language_model.embed_tokens.weight", "lm_head.weight"]]
    assert model["parameters"] == sum(parameter["size"] for parameter in model["named_parameters"])


def test_layers_with_a_rate_each_stay_folded(project, freezelint):
    groups = """
        model = Net(depth=40)
        groups = [{"params": layer.parameters(), "lr": 1e-5 * (n + 1)} for n, layer in enumerate(model.encoder.layers)]
        optimizer = torch.optim.SGD(groups)
    """
    write(project, ENCODER, groups)
    assert rows(freezelint("show", "train.py").out)["encoder.layers.{0..39}"].endswith("1e-5..4e-4 0")


def test_each_parameter_is_in_one_row(project, freezelint):
    nested = """
        import torchvision
        from torch import nn
        model = nn.Sequential(*list(torchvision.models.resnet18().children())[:-2])
        model[:6].requires_grad_(False)
        model[7][1].bn2.requires_grad_(False)
    """
    write(project, nested)

    def ends(parts):
        return [end for part in parts for end in ends(part["parts"]) or [part]]

    for options in ([], ["--depth", 2], ["--depth", 9]):
        report = json.loads(freezelint("show", "train.py", "--output-format", "json", *options).out)
        (model,) = report["runs"][0]["models"]
        for count in ("tensors", "parameters", "trainable"):
            assert sum(part[count] for part in ends(model["parts"])) == model[count]


def test_json(project, freezelint):
    write(project, *training("head."))
    report = json.loads(freezelint("show", "train.py", "--output-format", "json", "--", "--also", "embed.").out)
    ((run,), version) = report["runs"], report["version"]
    (model,) = run["models"]
    assert (version, run["script"], run["arguments"], run["unverified"]) == (1, "train.py", ["--also", "embed."], None)
    assert (model["class"], model["parameters"], model["trainable"]) == ("Net", 922, 58)
    assert [(part["names"], part["state"]) for part in model["parts"]] == [
        (["embed"], "trainable"),
        (["encoder.layers.{0..11}"], "frozen"),
        (["head"], "trainable"),
    ]
    last = model["named_parameters"][-1]
    assert model["optimizers"][last["optimizer"]]["groups"][last["group"]] == {"lr": 0.1, "weight_decay": 0}
    line = (project.root / "train.py").read_text().splitlines()[last["decided_at"]["line"] - 1]
    assert "parameter.requires_grad =" in line


def test_trying_a_pattern(project, freezelint):
    write(project, *training("head.", "encoder.layers.11."))
    done = freezelint("show", "train.py", "--match", "layers.1")
    assert 'substring "layers.1" matches 6 tensors in Net: 216 parameters' in done.out
    assert rows(done.out)["encoder.layers.{1,10}"].startswith("frozen 144")
    assert rows(done.out)["encoder.layers.11"].startswith("trainable 72")
    assert "matches 1 module " in freezelint("show", "train.py", "--match", "head", "--dialect", "lora").out

    done = freezelint("show", "train.py", "--match", "haed")
    assert done.status == 1 and 'did you mean "head"?' in done.out
    assert "would match with --dialect glob" in freezelint("show", "train.py", "--match", "*.bias").out
    done = freezelint("show", "train.py", "--match", "(", "--dialect", "regex")
    assert done.status == 2 and "not a valid regex" in done.err


def test_colour_and_odd_names(project, freezelint, monkeypatch):
    write(project, ENCODER, 'model = Net()\nmodel.add_module("a\\x1b[2J模型", nn.Linear(1, 1))\n', TRAINING)
    monkeypatch.setenv("FORCE_COLOR", "1")
    coloured = freezelint("show", "train.py").out
    monkeypatch.setenv("NO_COLOR", "1")
    plain = freezelint("show", "train.py").out
    assert "\x1b[32mtrainable" in coloured and re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain
    assert "\x1b" not in plain and r"a\x1b[2J模型" in plain


@pytest.mark.parametrize(
    ("model", "status", "words"),
    [("Net(depth=absent_package.depth())", 0, "unverified: "), ("absent_package.build()", 1, "no model to show")],
)
def test_doubts_are_said(project, freezelint, model, status, words):
    write(project, "import absent_package\n", *training("head.", model=model))
    done = freezelint("show", "train.py")
    assert done.status == status
    assert words in done.out and "absent_package" in done.out


def test_each_part_shows_where_it_stops(project, freezelint):
    script = """
        import torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.eye, self.body, self.neck, self.gate = (nn.Linear(4, 4) for _ in range(4))
            def forward(self, x):
                return self.head(self.gate(self.neck(self.body(self.eye(x).detach()))))

        model = Net()
        model.load_state_dict(torch.load("missing.pt"))
        model.head = nn.Linear(4, 2).requires_grad_(False)
        optimizer = torch.optim.SGD([p for part in (model.eye, model.body, model.neck) for p in part.parameters()])
        model(torch.load("batch.pt")).sum().backward()
        optimizer.step()
        torch.save(model.body.state_dict(), "body.pt")
    """
    write(project, script)
    stops = {"eye": "no gradient", "neck": "not saved", "gate": "in no optimizer", "head": "new and frozen"}
    shown = rows(freezelint("show", "train.py").out)
    assert all(shown[part].endswith(stop) for part, stop in stops.items()), shown
    (model,) = json.loads(freezelint("show", "train.py", "--output-format", "json").out)["runs"][0]["models"]
    found = {each["name"].partition(".")[0]: each["stop"] for each in model["named_parameters"]}
    assert found == {**stops, "body": None}
    assert [part["stops"] for part in model["parts"]][:2] == [["no gradient"], []]


def test_learning_rates_under_trl_with_an_optimizer_that_is_not_installed(project, freezelint):
    script = """
        import transformers
        from trl import SFTConfig, SFTTrainer

        config = transformers.LlamaConfig(vocab_size=32, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
        settings = SFTConfig("out", learning_rate=3e-4, optim="adamw_apex_fused")
        SFTTrainer(transformers.LlamaForCausalLM(config), args=settings).train()
    """
    write(project, script)
    assert "3e-4" in rows(freezelint("show", "train.py").out)["lm_head"]
