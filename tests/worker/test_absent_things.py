"""Checkpoints, folders, libraries and data that are not on the machine which runs the check."""

import pytest
from parts import check

from freezelint.names.families import model_type_of

FROM_SHAPES = """
    import torch
    from torch import nn

    def build_clip(path):
        state = torch.jit.load(path, map_location="cpu").eval().state_dict()
        is_transformer = "visual.proj" in state
        prefix = "visual.transformer.resblocks." if is_transformer else "visual.layer3."
        depth = len({key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix)})
        width = state["ln_final.weight"].shape[0]
        return nn.ModuleDict({"blocks": nn.ModuleList(nn.Linear(width, 2) for _ in range(depth))})
"""


@pytest.mark.parametrize(("file", "depth"), [("ViT-B-16.pt", 12), ("ViT-L-14.pt", 24), ("RN101.pt", 23)])
def test_a_clip_checkpoint_is_known_by_its_name(project, file, depth):
    last, beyond = f"blocks.{depth - 1}.", f"blocks.{depth}."
    report = check(project, FROM_SHAPES, f"freeze(build_clip('weights/{file}'), {[last, beyond]})")
    assert report.verdicts == {last: "matched", beyond: "dead"}


def test_a_loader_that_looks_for_the_clip_checkpoint_first(project):
    script = """
        import os
        if os.path.isfile("weights/ViT-B-16.pt"):
            with open("weights/ViT-B-16.pt", "rb") as file:
                model = build_clip(file)
        freeze(model, ["blocks.11.", "blocks.12."])
    """
    assert check(project, FROM_SHAPES, script).verdicts == {"blocks.11.": "matched", "blocks.12.": "dead"}
    assert not (project.root / "weights").exists()


def test_any_other_archive_gives_no_error(project):
    assert check(project, FROM_SHAPES, "freeze(build_clip('mine.pt'), ['blocks.12.'])").problems == []


def test_a_missing_folder_that_is_called_after_its_architecture(project):
    script = """
        from transformers import AutoModel
        freeze(AutoModel.from_pretrained("/data/models/Bert-Base-Chinese/"), ["pooler", "q_proj", "layer.3."])
    """
    report = check(project, script)
    assert report.verdicts == {"pooler": "matched", "q_proj": "unverified", "layer.3.": "unverified"}
    assert report.errors == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("/mnt/Meta-Llama-3-8B/checkpoint-500", "llama"),
        ("hub/models--Qwen--Qwen2.5-7B/snapshots/abc", "qwen2"),
        ("./chinese_roberta_wwm_ext", "bert"),
        ("../input/llama-3/transformers/8b-chat-hf/1", "llama"),
        ("/home/robert/weights", None),
        ("./Qwen2-VL-7B", None),
    ],
)
def test_the_architecture_behind_a_name(name, kind):
    assert model_type_of(name) == kind


def test_a_function_that_returns_when_its_data_is_missing(project):
    script = """
        import os
        def main():
            if not os.path.exists("data/train.json"):
                return
            freeze(build(), ["encoder"])
        if __name__ == "__main__":
            main()
    """
    assert check(project, script).verdicts == {"encoder": "matched"}


def test_deepspeed_keeps_the_model_as_module(project):
    script = """
        import deepspeed
        engine, optimizer, _, _ = deepspeed.initialize(model=build(), config="zero.json")
        freeze(engine, ["module.encoder", "module.haed"])
        engine.head.requires_grad_(True)
        engine.backward(engine(1))
    """
    report = check(project, script)
    assert report.verdicts == {"module.encoder": "matched", "module.haed": "dead", "engine.head": "matched"}
    assert report.errors == ["FZ101"]


@pytest.mark.parametrize("module", ["ruamel.yaml", "ruamel_yaml"])
def test_functions_that_ruamel_has_dropped(project, module):
    project.write("run.yaml", "frozen: [encoder, haed]\n")
    script = f'import {module} as yaml\nfreeze(build(), yaml.load(open("run.yaml"), Loader=yaml.Loader)["frozen"])'
    assert check(project, script).verdicts == {"encoder": "matched", "haed": "dead"}


def test_a_moved_module_that_is_imported_by_its_full_name(project):
    project.write("run.yaml", "frozen: [encoder, haed]\n")
    script = 'import ruamel.yaml\nfreeze(build(), ruamel.yaml.safe_load(open("run.yaml"))["frozen"])'
    assert check(project, script).verdicts == {"encoder": "matched", "haed": "dead"}


def test_a_missing_yaml_default_under_any_name(project):
    project.write("configs/tune.yaml", "arch: large\n")
    script = """
        import argparse, yaml
        parser = argparse.ArgumentParser()
        parser.add_argument("--fname", default="mine.yaml")
        freeze(build(yaml.safe_load(open(parser.parse_args().fname))["arch"]), ["neck"])
    """
    assert check(project, script).verdicts == {"neck": "matched"}


def test_data_that_from_pretrained_hands_to_the_projects_constructor(project):
    project.write("saved/config.json", '{"model_type": "bert", "num_hidden_layers": 1}')
    script = """
        from transformers import AutoTokenizer, BertModel, BertPreTrainedModel

        class Tagger(BertPreTrainedModel):
            def __init__(self, config, cls_token):
                super().__init__(config)
                self.encoder, self.cls_token = BertModel(config), cls_token

        first = AutoTokenizer.from_pretrained("saved").convert_tokens_to_ids("[CLS]")
        freeze(Tagger.from_pretrained("saved", cls_token=first), ["encoder", "haed"])
    """
    assert check(project, script).verdicts == {"encoder": "matched", "haed": "dead"}


def test_a_module_of_the_library_that_became_transformers(project):
    script = """
        from pytorch_pretrained_bert.modeling import BertConfig, BertModel
        freeze(BertModel(BertConfig(num_hidden_layers=1)), ["pooler", "haed"])
    """
    assert check(project, script).verdicts == {"pooler": "matched", "haed": "dead"}


def test_a_default_that_a_table_refuses(project):
    script = """
        import argparse
        SIZES = {"base": "small"}
        def create_model(name):
            if name not in SIZES.keys():
                raise RuntimeError(name)
            return build(SIZES.get(name))
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", default="gone")
        freeze(create_model(parser.parse_args().size), ["encoder"])
    """
    assert check(project, script).verdicts == {"encoder": "matched"}


def test_a_function_that_nothing_calls_meets_a_model_that_is_never_trained(project):
    script = """
        def groups(model):
            return [p for n, p in model.named_parameters() if "head" in n]
        net = build()
        freeze(net, ["encoder"])
    """
    assert check(project, script).verdicts == {"encoder": "matched", "head": "matched"}


LLAMA = """
    import peft, transformers
    config = transformers.LlamaConfig(num_hidden_layers=1)
    model = transformers.LlamaForCausalLM(config)
"""
UNKNOWN_ADAPTERS = {
    "a saved adapter": 'model = peft.PeftModel.from_pretrained(model, "/runs/adapter")\n',
    "quantized layers": """
        import bitsandbytes as bnb
        found = {name.split(".")[-1] for name, part in model.named_modules() if type(part) is bnb.nn.Linear4bit}
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=list(found)))
    """,
}


@pytest.mark.parametrize("case", UNKNOWN_ADAPTERS)
def test_adapters_at_unknown_places_give_matches_and_no_error(project, case):
    report = check(project, LLAMA, UNKNOWN_ADAPTERS[case], 'freeze(model, ["lora_A", "norm", "pooler"])')
    assert (report.verdicts, report.errors) == ({"lora_A": "matched", "norm": "matched", "pooler": "unverified"}, [])


def test_dora_computes_no_weight(project):
    project.write("pyproject.toml", "[tool.freezelint]\nmemory-limit = 256\n")
    adapt = 'model = peft.get_peft_model(model, peft.LoraConfig(use_dora=True, target_modules=["up_proj"]))\n'
    report = check(project, LLAMA, adapt, 'freeze(model, ["magnitude"])')
    assert report.verdicts == {"up_proj": "matched", "magnitude": "matched"}


def test_a_rehearsal_that_fills_its_memory_with_small_pieces_still_reports(project):
    project.write("pyproject.toml", "[tool.freezelint]\nmemory-limit = 128\n")
    script = """
        import torch
        freeze(torch.nn.Sequential(*[torch.nn.Linear(2, 2) for _ in range(3000)]), ["bias"])
        pieces = []
        pieces += (b"%9999d" % number for number in range(10**5))
    """
    assert check(project, script).verdicts == {"bias": "matched"}


def test_code_for_the_other_kind_of_clip(project):
    script = """
        import torch
        from torch import nn
        class ModifiedResNet(nn.Module):
            def __init__(self):
                super().__init__()
                self.bn3 = nn.BatchNorm2d(2)
        class CLIP(nn.Module):
            def __init__(self, state):
                super().__init__()
                self.visual = nn.Linear(2, 2) if "visual.proj" in state else ModifiedResNet()
                if isinstance(self.visual, ModifiedResNet):
                    zeroed = [p for n, p in self.visual.named_parameters() if n.endswith("bn3.weight")]
        CLIP(torch.jit.load("ViT-B-32.pt").state_dict())
    """
    assert check(project, script).verdicts == {"bn3.weight": "matched"}


def test_a_part_whose_base_class_never_sets_itself_up(project):
    script = """
        import torch
        class Scorer(torch.nn.Module):
            def __init__(self):
                pass
        model = build()
        freeze(model, ["encoder"])
        model["scorer"] = Scorer()
        model["head"](torch.ones(2)).sum().backward()
    """
    assert check(project, script).verdicts == {"encoder": "matched"}


def test_a_part_that_lacks_the_attention_of_its_outer_model(project):
    script = """
        import transformers
        class Tagger(transformers.BertPreTrainedModel):
            def __init__(self, config):
                super().__init__(config)
                self.encoder = transformers.LongformerModel(config)
        freeze(Tagger(transformers.LongformerConfig(num_hidden_layers=1)), ["query_global", "querry"])
    """
    assert check(project, script).verdicts == {"query_global": "matched", "querry": "dead"}


STAGES = """
    import argparse
    import lightning

    class Base(lightning.LightningModule):
        @staticmethod
        def add_model_specific_args(parent):
            parser = argparse.ArgumentParser(parents=[parent], add_help=False)
            parser.add_argument("--arch", default="large")
            return parser

        def __init__(self, SIGNATURE):
            super().__init__()
            self.net = build(ARCH)

    freeze(Base.load_from_checkpoint("runs/last.ckpt", strict=False), ["neck", "adapter"])
"""


@pytest.mark.parametrize(
    ("signature", "arch"),
    [("**settings", "settings['arch']"), ("hparams", "hparams.arch"), ("arch", "arch"), ("size='large'", "size")],
)
def test_a_lightning_checkpoint_that_is_not_there(project, signature, arch):
    report = check(project, STAGES.replace("SIGNATURE", signature).replace("ARCH", arch))
    assert report.verdicts == {"neck": "matched", "adapter": "unverified"}
    assert "runs/last.ckpt" in report.site("adapter")["reason"] and report.errors == []


def test_a_size_that_cannot_be_computed_leaves_the_model_certain(project):
    script = """
        from torch import nn

        class Net(nn.Module):
            def __init__(self, data):
                super().__init__()
                self.classes = len(data.class_names)
                self.head = nn.Linear(2, self.classes)

        freeze(Net(object()), ["head", "pooler"])
    """
    assert check(project, script).verdicts == {"head": "matched", "pooler": "dead"}


def test_a_folder_that_an_installed_package_hides(project):
    project.write("peft/prompts/pool.py", "from parts import build\nmake = lambda: build('large')\n")
    report = check(project, "from peft.prompts.pool import make\nfreeze(make(), ['neck', 'haed'])")
    assert report.verdicts == {"neck": "matched", "haed": "dead"}


@pytest.mark.parametrize(
    "filling",
    [
        "known = {key: value for key, value in saved.items() if key in ('width', 'depth')}",
        "known = {}\nfor key, value in saved.items():\n    if key in ('width', 'depth'):\n        known[key] = value",
    ],
)
def test_fields_sifted_from_a_missing_file_are_not_missing(project, filling):
    start = """
        import json
        from dataclasses import dataclass

        @dataclass
        class ModelConfig:
            width: int
            depth: int

        saved = json.load(open("weights/config.json"))
    """
    report = check(project, start, filling + "\n", "ModelConfig(**known)\nfreeze(build(), ['head'])")
    assert (report.verdicts, report.problems) == ({"head": "matched"}, [])


def test_names_that_a_star_import_no_longer_gives(project):
    script = """
        from transformers.models.bert.modeling_bert import *

        @add_start_docstrings("With a neck.", BERT_START_DOCSTRING)
        class Necked(BertPreTrainedModel):
            def __init__(self, config):
                super().__init__(config)
                self.neck = nn.Linear(2, 2)

        freeze(Necked(BertConfig()), ["neck", "haed"])
    """
    assert check(project, script).verdicts == {"neck": "matched", "haed": "dead"}


def test_a_helper_that_exits_when_it_finds_no_data(project):
    script = """
        import os, sys
        def locate(name):
            for folder in ("data", "/datasets"):
                if os.path.exists(os.path.join(folder, name)):
                    return os.path.join(folder, name)
            print("no", name)
            sys.exit(1)
        annotations = locate("absent-train.json")
        freeze(build(), ["encoder", "haed"])
    """
    assert check(project, script).verdicts == {"encoder": "matched", "haed": "dead"}


COUNT = """
    def count(model, skipped):
        print([count(child, skipped) for child in model.children()])
        return [p for name, p in model.named_parameters() if skipped not in name]
"""


@pytest.mark.parametrize(("other", "verdicts"), [("", {}), ("helper: helpers.count", {"skipped": "unverified"})])
def test_a_helper_that_nothing_names_has_no_pattern_to_verify(project, other, verdicts):
    project.write("helpers.py", COUNT)
    project.write("run.yaml", other)
    assert project.check().verdicts == verdicts


def test_a_pattern_made_from_an_option_that_is_not_set(project):
    script = """
        from torch import nn
        model, layer = nn.Sequential(nn.Linear(2, 2)), None
        chosen = [p for name, p in model.named_parameters() if f"{layer}.weight" in name]
    """
    assert project.check_script(script).verdicts == {"None.weight": "unverified"}


def test_an_unknown_value_in_the_name_of_a_part_shows_as_dots(project):
    script = """
        import absent_library
        from torch import nn
        model = nn.Sequential(nn.Linear(2, 2))
        model.requires_grad_(False)
        setattr(model[0], f"norm{absent_library.size()}", nn.LayerNorm(2))
        torch.optim.SGD(model.parameters(), lr=1).step()
    """
    assert "norm..." in project.check_script("import torch\n", script).only("FZ207")["text"]


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [
        ("dino_vitb16", "blocks.11.attn.qkv", "ls1"),
        ("dino_resnet50", "layer4.2.", "fc."),
        ("dinov2_vitl14", "blocks.23.ls1.gamma", "register_tokens"),
        ("dinov2_vits14_reg", "register_tokens", "reg_token"),
    ],
)
def test_dino_from_torch_hub_gives_matches_and_no_error(project, name, present, absent):
    load = f"torch.hub.load('facebookresearch/{name.partition('_')[0]}:main', '{name}')"
    report = check(project, f"import torch\nfreeze({load}, {[present, absent]})")
    assert (report.verdicts, report.errors) == ({present: "matched", absent: "unverified"}, [])


def test_the_name_of_a_part_that_cannot_be_built(project):
    script = """
        import absent_library
        from torch import nn
        class Painter(absent_library.Segmentor):
            def __init__(self):
                super().__init__()
                self.unet, self.normaliser = absent_library.unet(), absent_library.normaliser()
                self.head = nn.Linear(2, 2)

            def forward(self, image): ...
        freeze(nn.ModuleDict({"net": Painter()}), ["net.unet.", "head", "unet.down", "norm", "vae"])
    """
    report = check(project, script)
    assert [text for text, verdict in report.verdicts.items() if verdict == "matched"] == ["net.unet.", "head"]
    assert (len(report.verdicts), report.errors) == (5, [])


def test_settings_that_default_to_none_and_are_read_anyway(project):
    model = """
        from torch import nn
        class Net(nn.Module):
            def __init__(self, args=None):
                super().__init__()
                self.parts = nn.ModuleDict({"stem": nn.Linear(args.width, 2)})
                self.parts["stem"].requires_grad_(False)
    """
    project.write("net.py", model)
    assert project.check("net.py").verdicts == {'self.parts["stem"]': "matched"}


def test_an_unknown_argument_takes_the_arm_that_does_not_raise(project):
    model = """
        from torch import nn
        class Net(nn.Module):
            def __init__(self, kind):
                super().__init__()
                if kind == "linear":
                    self.stem = nn.Linear(2, 2)
                else:
                    raise ValueError(kind)
                self.stem.requires_grad_(False)
    """
    project.write("net.py", model)
    assert project.check("net.py").verdicts == {"self.stem": "matched"}


INITIALISE = """
    from functools import partial
    from torch import nn

    def initialise(module, depth):
        for name, parameter in module.named_parameters():
            if name in ["out.weight", "gate.weight"]:
                nn.init.zeros_(parameter)

    class Stack(nn.Module):
        def __init__(self, depth):
            super().__init__()
            self.norm, self.mixer = nn.LayerNorm(2), {}
            self.apply(partial(initialise, depth=depth))
"""
MIXER = "nn.ModuleDict({'out': nn.Linear(2, 2)})"


def test_a_function_for_each_module_when_one_cannot_be_built(project):
    report = project.check_script("import absent_library\n", INITIALISE.format("absent_library.Mixer()"), "Stack(2)\n")
    assert report.verdicts == {"out.weight": "unverified", "gate.weight": "unverified"}


def test_a_hint_for_a_function_that_is_applied_to_each_module(project):
    project.write("stack.py", INITIALISE.format("absent.Mixer()"), f"def build():\n    return nn.Sequential({MIXER})\n")
    project.write("pyproject.toml", '[tool.freezelint]\nmodels."stack.py" = "stack:build"\n')
    assert project.check("stack.py").verdicts == {"out.weight": "unverified", "gate.weight": "unverified"}


def test_an_attribute_that_an_absent_base_would_set_names_the_package(project):
    trainer = """
        from absent_engine import Engine
        class Tuner(Engine):
            def build(self):
                model = build(self.settings.arch)
                freeze(model, ["encoder"])
        Tuner().build()
    """
    (site,) = check(project, trainer)["sites"]
    assert "absent_engine, which is not installed" in site["reason"]


def test_an_unknown_value_among_the_parameters_of_a_module(project):
    report = project.check_script(
        """
        import absent_kit, torch
        from torch import nn

        model = nn.ModuleDict({"body": nn.Linear(2, 2), "head": nn.Linear(2, 2)})
        model.body.requires_grad_(False)
        optimizer = torch.optim.SGD(model.head.parameters(), lr=0.1)
        model.head._parameters["bias"] = absent_kit.shard(2)
        model.head(torch.ones(2)).sum().backward()
        optimizer.step()
        """
    )
    assert (list(report.verdicts.values()), report.problems) == (["matched"], [])
