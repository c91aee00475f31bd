"""Idioms of research code: older libraries, optional tokens and helpers that arrive as arguments."""

import pytest
from parts import PARTS, assert_typo_found, check
from toy import NET

TOKENS = """
    import torch
    from torch import nn

    model = nn.ModuleDict({"blocks": nn.Linear(2, 2)})
    model.class_token = nn.Parameter(torch.zeros(2))
    first = [p for n, p in model.named_parameters() if n in ("blocks.bias", "cls_token", "mask_token", "mask_tokn")]
"""


def test_a_token_that_the_model_lacks_is_spare_unless_it_has_another_name(project):
    verdicts = project.check_script(TOKENS).verdicts
    assert verdicts == {"blocks.bias": "matched", "cls_token": "dead", "mask_token": "spare", "mask_tokn": "dead"}


@pytest.mark.parametrize(("part", "verdicts"), [("neck", ["spare", "matched"]), ("nekc", ["dead", "dead"])])
def test_a_part_and_what_is_under_it(project, part, verdicts):
    line = f'kept = [p for n, p in model.named_parameters() if n == "{part}" or n.startswith("{part}.")]\n'
    report = project.check_script(NET, line)
    assert [report.verdicts[part], report.verdicts[part + "."]] == verdicts


def test_a_helper_that_arrives_as_an_argument(project):
    script = """
        from functools import partial

        def depth_of(name, most):
            return 0 if name.startswith("encoder") else 1 if name.startswith("haed") else most

        def make_groups(model, measure):
            return [dict(params=[p], depth=measure(name)) for name, p in model.named_parameters()]

        def main():
            make_groups(build(), partial(depth_of, most=3))

        main()
    """
    assert_typo_found(check(project, script), project.root / "train.py")


def test_a_builder_registered_for_an_older_timm(project):
    script = """
        import timm

        @timm.models.register_model
        def own_net(pretrained=False, **options):
            return build(**options)

        freeze(timm.create_model("own_net"), ["encoder", "haed"])
    """
    assert_typo_found(check(project, script), project.root / "train.py")


def test_a_star_import_with_names_that_are_gone(project):
    script = """
        from transformers import *

        KINDS = {"bert": BertModel, "language": AutoModelWithLMHead}
        model = KINDS["bert"](BertConfig(num_hidden_layers=1))
        freeze(model, ["encoder", "haed"])
    """
    assert_typo_found(check(project, script), project.root / "train.py")


def test_a_size_that_lightning_links_from_the_data(project):
    script = """
        from lightning.pytorch import LightningDataModule, LightningModule
        from lightning.pytorch.cli import LightningCLI
        from torch import nn

        class Task(LightningModule):
            def __init__(self, classes: int = 2):
                super().__init__()
                self.encoder, self.head = nn.Linear(2, 2), nn.Linear(2, classes)

        class Data(LightningDataModule):
            classes = 5

        class Command(LightningCLI):
            def add_arguments_to_parser(self, parser):
                parser.link_arguments("data.classes", "model.classes", apply_on="instantiate")

        freeze(Command(Task, Data, run=False).model, ["encoder", "haed"])
    """
    report = check(project, script)
    assert (report.verdicts["encoder"], report.verdicts["haed"]) == ("matched", "dead")


def test_a_part_that_could_not_be_built_is_not_called_empty(project):
    script = """
        from missing_library import Head
        from torch import nn

        model = nn.ModuleDict({"head": nn.Sequential(nn.ReLU(), Head())})
        model.head.requires_grad_(True)
    """
    assert project.check_script(script).problems == []


def test_a_reason_names_a_saved_file_by_the_path_in_the_script(project):
    script = """
        import torch
        with open("net.pt", "w") as file:
            file.write("")
        freeze(torch.load("net.pt"), ["encoder"])
    """
    reason = check(project, script).site("encoder")["reason"]
    assert "net.pt" in reason
    assert "overlay" not in reason


def test_a_container_that_is_filled_later_is_not_called_empty(project):
    script = """
        from torch import nn

        model = nn.ModuleDict({"experts": nn.ModuleList()})
        model.experts.requires_grad_(False)
    """
    assert project.check_script(script).problems == []


def test_settings_that_go_through_wandb(project):
    script = """
        import wandb

        wandb.init(project="tuning", config={"arch": "small"})
        wandb.config.update({"locked": ["encoder", "haed"]})
        freeze(build(wandb.config.arch), wandb.config["locked"])
    """
    assert_typo_found(check(project, script), project.root / "train.py")


@pytest.mark.parametrize("count", ["len(data)", "data.depth"])
def test_a_count_of_layers_from_data_leaves_a_config_uncertain(project, count):
    script = f"""
        from missing_library import data
        from transformers import LlamaConfig, LlamaModel

        config = LlamaConfig(num_hidden_layers=1)
        config.num_hidden_layers = {count}
        freeze(LlamaModel(config), ["layers.20."])
    """
    assert check(project, script).verdicts == {"layers.20.": "unverified"}


def test_tables_of_labels_from_a_dataset(project):
    script = """
        from datasets import load_dataset
        from transformers import BertConfig, BertForSequenceClassification

        BertConfig(num_hidden_layers=1).save_pretrained("tiny")
        labels = load_dataset("reviews")["train"].features["label"].names
        model = BertForSequenceClassification.from_pretrained(
            "tiny",
            id2label={str(number): label for number, label in enumerate(labels)},
            label2id={label: str(number) for number, label in enumerate(labels)},
        )
        freeze(model, ["encoder", "haed"])
    """
    assert_typo_found(check(project, script), project.root / "train.py")


def test_a_model_file_copied_from_an_older_timm(project):
    script = """
        from timm.models import build_model_with_cfg

        def own_net(num_classes, in_chans=3):
            return build()

        model = build_model_with_cfg(own_net, "own_net", False, default_cfg={"num_classes": 2})
        freeze(model, ["encoder", "haed"])
    """
    assert_typo_found(check(project, script), project.root / "train.py")


@pytest.mark.parametrize("loader", ["BertForSequenceClassification", "AutoModelForSequenceClassification"])
def test_a_hinted_encoder_gets_the_head_that_the_script_loads(project, loader):
    project.write(
        "encoder/config.json", '{"model_type": "bert", "architectures": ["BertModel"], "num_hidden_layers": 1}'
    )
    script = f"""
        # freezelint: model=encoder
        from transformers import {loader}

        def load(name):
            return {loader}.from_pretrained(name)

        def thaw(model):
            model.classifier.requires_grad_(True)
    """
    assert project.check_script(script).verdicts == {"model.classifier": "matched"}


def test_a_hint_for_the_whole_model_is_not_taken_for_a_part(project):
    project.write("parts.py", PARTS)
    script = """
        # freezelint: model=parts:build
        def thaw(model, kind):
            raise SystemExit(kind)
            inner = model.encoder
            inner.bias.requires_grad_(True)
            for child in model.children():
                print(child.state_dict()["weight"])
    """
    report = project.check_script(script)
    assert report.problems == []
    assert report.verdicts["inner.bias"] == "unverified"


def test_a_hint_settles_patterns_that_another_script_does_not_pass(project):
    project.write("parts.py", PARTS)
    project.write("pyproject.toml", '[tool.freezelint]\nmodels."parts.py" = "parts:build"\n')
    project.write("first.py", 'from parts import build, freeze\nfreeze(build(), ["head"])\n')
    project.write("second.py", 'from absent import load\nfrom parts import freeze\nfreeze(load(), ["encoder"])\n')
    assert project.check().verdicts == {"head": "matched", "encoder": "matched"}
