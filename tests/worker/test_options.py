"""Each way of reading options is followed to the model, and a pattern is reported where it is written."""

from textwrap import dedent

import pytest
from parts import assert_typo_found, check

SCRIPTS = {
    "argparse-parents": """
        import argparse

        def add_model_options(parser):
            parser.add_argument_group("model").add_argument("--frozen", nargs="+", default=["encoder", "haed"])

        common = argparse.ArgumentParser(add_help=False)
        common.add_argument("data")
        common.add_argument("--output", required=True)
        add_model_options(common)
        args = argparse.ArgumentParser(parents=[common]).parse_args()
        freeze(build(), args.frozen)
    """,
    "argparse-commands": """
        import argparse

        def train(args):
            freeze(build(), args.frozen.split(","))

        parser = argparse.ArgumentParser()
        commands = parser.add_subparsers(required=True)
        commands.add_parser("export").set_defaults(run=print)
        training = commands.add_parser("train")
        training.add_argument("--data", required=True)
        training.add_argument("--frozen", default="encoder,haed")
        training.set_defaults(run=train)
        args = parser.parse_args()
        args.run(args)
    """,
    "dataclasses": """
        from dataclasses import dataclass, field
        from transformers import HfArgumentParser

        @dataclass
        class Options:
            data: str
            frozen: list[str] = field(default_factory=lambda: ["encoder", "haed"])

        (options,) = HfArgumentParser(Options).parse_args_into_dataclasses()
        freeze(build(), options.frozen)
    """,
    "click": """
        import click

        @click.command()
        @click.argument("data", type=click.Path(exists=True))
        @click.option("--frozen", multiple=True, default=["encoder", "haed"])
        def main(data, frozen):
            freeze(build(), frozen)

        main()
    """,
    "click-group": """
        import click

        @click.group()
        def main():
            pass

        @main.command()
        def export():
            pass

        @main.command()
        @click.option("--data", required=True)
        def adapt(data):
            freeze(build(), ["encoder", "haed"])

        @main.command()
        def train():
            pass

        main()
    """,
    "typer": """
        import typer

        def main(data: str, frozen: list[str] = ["encoder", "haed"]):
            freeze(build(), frozen)

        typer.run(main)
    """,
    "typer-app": """
        from pathlib import Path
        import typer

        app = typer.Typer()

        @app.command()
        def export():
            pass

        @app.command()
        def train(data: Path, cache: Path = typer.Option("absent", exists=True), lock: bool = False):
            if lock:
                freeze(build(), ["encoder", "haed"])

        app()
    """,
    "fire": """
        import fire

        def main(data, frozen=("encoder", "haed")):
            freeze(build(), frozen)

        fire.Fire(main)
    """,
    "absl": """
        from absl import app, flags

        flags.DEFINE_string("data", None, "")
        flags.DEFINE_list("frozen", ["encoder", "haed"], "")
        flags.mark_flag_as_required("data")
        app.run(lambda _: freeze(build(), flags.FLAGS.frozen))
    """,
}
HYDRA = """
    import hydra

    @hydra.main(config_path="conf", config_name="config", version_base=None)
    def main(config):
        open(config.data)
        freeze(hydra.utils.instantiate(config.model), config.tuning.frozen)

    main()
"""
LIGHTNING = """
    import lightning
    from lightning.pytorch.cli import LightningCLI

    class Task(lightning.LightningModule):
        def __init__(self, rate: float, frozen: list[str] = ["encoder", "haed"]):
            super().__init__()
            self.net = build()
            self.frozen = frozen

        def configure_optimizers(self):
            freeze(self.net, self.frozen)

    LightningCLI(Task)
"""
CHOSEN = """
    import argparse
    import parts

    parser = argparse.ArgumentParser()
    parser.add_argument("--maker", required=True)
    parser.add_argument("--data")
    freeze(getattr(parts, parser.parse_args().maker)(), ["encoder", "haed"])
"""


@pytest.mark.parametrize("library", SCRIPTS)
def test_defaults(project, library):
    report = check(project, SCRIPTS[library])
    if library == "argparse-commands":
        assert report.verdicts == {"encoder": "matched", "haed": "dead"}
        assert report.only("FZ101")["line"] == 12
    else:
        assert_typo_found(report, project.root / "train.py")


@pytest.mark.parametrize(
    ("library", "arguments"),
    [
        ("argparse-commands", ["train", "--frozen", "head"]),
        ("click", ["--frozen", "head"]),
        ("typer", ["--frozen", "head"]),
        ("fire", ["--frozen", "[head]"]),
        ("absl", ["--frozen=head"]),
    ],
)
def test_given_arguments(project, library, arguments):
    assert check(project, SCRIPTS[library], arguments=arguments).verdicts == {"head": "matched"}


def test_hydra(project):
    project.write("conf/config.yaml", "defaults:\n  - model: small\n  - tuning: probe\n  - _self_\ndata: ???\n")
    project.write("conf/model/small.yaml", "_target_: parts.build\narch: small\n")
    path = project.write("conf/tuning/probe.yaml", "frozen:\n  - encoder\n  - haed\n")
    assert_typo_found(check(project, HYDRA), path)
    report = project.check("train.py", arguments=["model.arch=large", "tuning.frozen=[neck]"])
    assert report.verdicts == {"neck": "matched"}


def test_a_required_group_whose_choices_lie_in_subfolders(project):
    project.write("conf/config.yaml", "defaults:\n  - model: small\n  - tuning: ???\n  - _self_\n")
    project.write("conf/model/small.yaml", "_target_: parts.build\narch: small\n")
    path = project.write("conf/tuning/vision/probe.yaml", "# @package tuning\nfrozen:\n  - encoder\n  - haed\n")
    assert_typo_found(check(project, HYDRA), path)


@pytest.mark.parametrize("data", ["", "data:\n  batch_size: 2\n"])
def test_lightning_cli_of_an_older_release(project, data):
    path = project.write("fit.yaml", f"trainer:\n  gpus: 1\n{data}model:\n  rate: 0.1\n  frozen: [encoder, haed]\n")
    call = """
    from absent import Data
    cli = LightningCLI(Task, datamodule_class=Data, run=False, save_config_overwrite=True, auto_registry=True)
    cli.trainer.fit(cli.model)
    """
    script = LIGHTNING.replace('["encoder", "haed"]', "[]").replace("\n    LightningCLI(Task)\n", call)
    arguments = ["--config", "fit.yaml", *["--data.batch_size=4"] * bool(data)]
    assert_typo_found(check(project, script, arguments=arguments), path)


def test_lightning_cli_with_a_class_whose_parameters_have_no_types(project):
    project.write(
        "nets.py",
        """
        import torch
        class Net(torch.nn.ModuleDict):
            def __init__(self, parts):
                super().__init__({part: torch.nn.Linear(2, 2) for part in parts})
        """,
    )
    project.write(
        "fit.yaml", "model:\n  net:\n    class_path: nets.Net\n    init_args:\n      parts: [encoder, head]\n"
    )
    script = "import torch\n" + dedent(LIGHTNING).replace("rate: float", "net: torch.nn.Module").replace(
        "build()", "net"
    )
    assert_typo_found(check(project, script, arguments=["fit", "--config", "fit.yaml"]), project.root / "train.py")


def test_lightning_cli(project):
    assert_typo_found(check(project, LIGHTNING), project.root / "train.py")
    path = project.write("fit.yaml", "model:\n  rate: 0.1\n  frozen: [encoder, haed]\n")
    script = LIGHTNING.replace('["encoder", "haed"]', "[]")
    assert_typo_found(check(project, script, arguments=["fit", "--config", "fit.yaml"]), path)


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("run.yaml", "yaml.safe_load(open('run.yaml'))"),
        ("run.yaml", "omegaconf.OmegaConf.load('run.yaml')"),
        ("run.json", "json.load(open('run.json'))"),
    ],
)
def test_settings_files(project, name, load):
    path = project.write(name, '{"tuning": {\n  "frozen": ["encoder", "haed"]}}\n')
    script = f"import {load.partition('.')[0]}\nfreeze(build(), {load}['tuning']['frozen'])\n"
    assert_typo_found(check(project, script), path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.md", "Train:\n\n```\npython train.py --data <folder> --maker build\n```\n"),
        ("run.sh", "MAKER=build\ntorchrun --nproc_per_node 8 train.py \\\n  --maker $MAKER --data $1 > log\n"),
    ],
)
def test_documented_command_lines(project, name, text):
    project.write(name, text)
    assert name in assert_typo_found(check(project, CHOSEN), project.root / "train.py")["text"]


def test_a_field_that_two_dataclasses_share(project):
    script = """
        from dataclasses import dataclass
        from transformers import HfArgumentParser

        @dataclass
        class Training:
            use_cache: int = 0

        @dataclass
        class Generation:
            use_cache: int = 1
            arch: str = "small"

        training, generation = HfArgumentParser((Training, Generation)).parse_args_into_dataclasses()
        freeze(build(generation.arch), ["encoder", "haed"])
    """
    assert_typo_found(check(project, script), project.root / "train.py")


def test_a_named_config_of_sacred_gives_another_model(project):
    models = """
        from torch import nn

        class Windowed(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder = nn.Linear(2, 2)
                self.shift = nn.Linear(2, 2)

        def windowed_base():
            return Windowed()
    """
    script = """
        import models
        from sacred import Experiment

        experiment = Experiment("tuning")

        @experiment.config
        def config():
            vision = "Plain/32"

        @experiment.named_config
        def with_windows():
            vision = "windowed_base"

        @experiment.automain
        def main(_config):
            model = getattr(models, _config["vision"], build)()
            freeze(model, ["encoder", "shift", "haed"])
    """
    project.write("models.py", models)
    report = check(project, script)
    assert report.verdicts == {"encoder": "matched", "shift": "spare", "haed": "dead"}
    assert "vision=windowed_base" in report.site("shift")["reason"]
