"""FZ214 in `check`, without data. `# FZ214` marks each line on which a finding is expected."""

import pytest
from projects import marked_lines

SETUP = """
    import argparse
    import copy
    import torch
    from torch import nn, optim

    loader = torch.utils.data.DataLoader(torch.load("data.pt"))

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.neck, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2)

        def forward(self, x):
            return self.head(self.neck(self.encoder(x)))

    def fit(model, penalty=lambda: 0):
        optimizer = optim.SGD(model.parameters())
        for batch in loader:
            (model(batch).sum() + penalty()).backward()
            optimizer.step()
"""
CASES = {
    "copies": """
        original = Net()
        model = copy.deepcopy(original)
        original.encoder.requires_grad_(False)  # FZ214
        model.neck.requires_grad_(False)  # FZ214
        model.neck = nn.Linear(8, 8)

        def penalty_for(reference):
            reference.encoder.requires_grad_(False)
            return lambda: reference.encoder.weight.sum()

        penalty = penalty_for(Net())
        teacher = Net().requires_grad_(False)
        features = Net()
        features.encoder.requires_grad_(False)
        cached = features.encoder(torch.ones(8))
        later = Net()
        later.encoder.requires_grad_(False)
        fit(model, penalty)
        fit(later)
    """,
    "frozen again, with a new head": """
        model = Net()
        model.encoder.requires_grad_(False)
        model = Net()
        model.requires_grad_(False)
        model.head = nn.Linear(8, 2)
        fit(model)
    """,
    "frozen by a constructor": """
        class Probe(Net):
            def __init__(self, linear=False):
                super().__init__()
                self.encoder.requires_grad_(False) if linear is True else None  # FZ214
                self.neck.requires_grad_(False) if linear == "neck" else None

        source = Probe("neck")
        model = Probe(True)
        model = Probe()
        model.load_state_dict(source.state_dict())
        fit(model)
    """,
    "resumed under the Trainer": """
        from transformers import Trainer, TrainingArguments

        def build():
            model = Net()
            for parameter in model.parameters():
                parameter.requires_grad = False  # FZ214
            model.head = nn.Linear(8, 2)
            return model

        def main():
            model = build()
            model = Net()
            model.load_state_dict(torch.load("last.pt"))
            Trainer(model, TrainingArguments("out")).train()

        main()
    """,
    "options": """
        def build(options, freeze_head=False):
            model = Net()
            if options.freeze_encoder:  # FZ214
                model.encoder.requires_grad_(False)
            model.neck.requires_grad_(options.train_neck)  # FZ214
            if freeze_head:  # FZ214
                model.head.requires_grad_(False)
            if options.fixed:
                model.head.bias.requires_grad_(False)
            return model

        args = argparse.Namespace(freeze_encoder=False, train_neck=True, freeze_head=True, fixed=False)
        model = build(args)
        args.freeze_encoder, args.train_neck, args.fixed = True, False, True
        model.train(not args.fixed or True)
        fit(model)
    """,
    "an option for the next stage": """
        def build(options):
            model = Net()
            if options["freeze_encoder"]:
                model.encoder.requires_grad_(False)
            return model

        first, second = {"freeze_encoder": False}, {"freeze_encoder": True}
        fit(build(first))
        fit(build(second))
    """,
    "defaults and presets": """
        DEFAULTS = {"freeze_encoder": True}
        PRESETS = {"probe": {"freeze_neck": True}, "full": {}}

        def build(freeze_encoder, freeze_neck=False):
            model = Net()
            if freeze_encoder:
                model.encoder.requires_grad_(False)
            if freeze_neck:
                model.neck.requires_grad_(False)
            return model

        def main(preset, **overrides):
            fit(build(**{**DEFAULTS, **PRESETS[preset], **overrides}))

        main("full", freeze_encoder=False)
    """,
    "Lightning's callback": """
        import lightning as L
        from lightning.pytorch.callbacks import BackboneFinetuning

        class Task(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.backbone, self.head = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)), nn.Linear(8, 2)

            def configure_optimizers(self):
                return optim.SGD(p for p in self.parameters() if p.requires_grad)

        with_norms = BackboneFinetuning(5)
        without_norms = BackboneFinetuning(5, train_bn=False)  # FZ214
        L.Trainer(max_epochs=1, callbacks=[with_norms, without_norms]).fit(Task(), loader)
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_case(project, case):
    report = project.check_script(SETUP, CASES[case])
    assert report.problems == marked_lines(project.root / "train.py"), report["diagnostics"]
    assert not report.unchecked


def test_type_bool_in_a_launch_line(project):
    script = """
        def build(whole):
            model = Net()
            model.encoder.requires_grad_(whole)
            return model

        parser = argparse.ArgumentParser()
        parser.add_argument("--everything", type=bool, default=False)  # FZ214
        parser.add_argument("--freeze-neck", type=bool, default=False)
        parser.add_argument("--verbose", type=bool, default=False)
        args = parser.parse_args()
        if args.verbose:
            print(args)
        fit(build(args.everything))
    """
    project.write("train.py", SETUP, script)
    project.write("train.sh", "python train.py --everything false --freeze-neck True --verbose False\n")
    report = project.check()
    assert report.problems == marked_lines(project.root / "train.py"), report["diagnostics"]
    assert report.errors == ["FZ214"]
    assert 'type=bool turns "false" into True for --everything' in report.only("FZ214")["message"]
