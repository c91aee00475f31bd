"""Unfreeze schedules are followed through their stages. `# FZ206` marks the line on which a finding is expected."""

import re
from textwrap import dedent, indent

import pytest

NET = """
    import torch
    from torch import nn, optim

    loader = torch.utils.data.DataLoader(torch.load("missing.pt"))

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
            self.head = nn.Linear(4, 2)
            self.blocks.requires_grad_(False)

    def trainable(model):
        return [p for p in model.parameters() if p.requires_grad]

    def thaw(model, prefix):
        for name, p in model.named_parameters():
            if name.startswith(prefix):
                p.requires_grad = True  # THAW
"""
PLAIN = """
    model = Net()
    optimizer = optim.SGD(HELD)

    def step(batch):
        loss = model(batch).sum()
        loss.backward()
        optimizer.step()
        return loss
"""
LIGHTNING = """
    import lightning as L
    from lightning.pytorch.callbacks import BackboneFinetuning, BaseFinetuning

    class Base(L.LightningModule):
        def __init__(self, **settings):
            super().__init__()
            self.save_hyperparameters()
            self.net = Net()

        def training_step(self, batch, index):
            return self.net(batch).sum()

        def configure_optimizers(self):
            model = self.net
            return optim.SGD(HELD)
"""
TRAINER = """
    from transformers import Trainer, TrainerCallback, TrainingArguments

    model = Net()

    def train(*callbacks, cls=Trainer, **limits):
        optimizers = (optim.SGD(HELD), None)
        arguments = TrainingArguments("out", **limits)
        cls(model, arguments, train_dataset=loader, callbacks=list(callbacks), optimizers=optimizers).train()
"""
SCHEDULES = {
    "an epoch, with early stopping": (
        PLAIN,
        """
        best, patience = 9.0, 0
        for epoch in range(100):
            if epoch == 70:
                thaw(model, "blocks.2")
            for batch in loader:
                loss = step(batch)
            if loss < best:
                best, patience = loss, 0
            else:
                patience += 1
            if patience > 3:
                break
        """,
    ),
    "a far step of a counter, with accumulation": (
        PLAIN,
        """
        settings = {"warm": 5000}
        done = 0
        for epoch in range(2):
            for index, batch in enumerate(loader):
                step(batch)
                if (index + 1) % 3 == 0:
                    done += 1
                    if done == 2 * settings["warm"]:
                        thaw(model, "blocks.2")
        """,
    ),
    "a table in an object that is called": (
        PLAIN,
        """
        class Thawing:
            stages = {3000: ["blocks.2"]}
            def __call__(self, now):
                for prefix in self.stages.get(now, []):
                    thaw(model, prefix)
        hooks, now = [Thawing()], 0
        while now < 9000:
            for hook in hooks:
                hook(now)
            step(next(iter(loader)))
            now = now + 1
        """,
    ),
    "a predicate, inside the function for one epoch": (
        PLAIN,
        """
        def is_due(epoch):
            return epoch + 1 == 45
        def train(epoch):
            if is_due(epoch):
                thaw(model, "blocks.2")
            for batch in loader:
                step(batch)
        for epoch in range(1, 60):
            train(epoch)
        """,
    ),
    "a share of the run": (
        PLAIN,
        """
        for now, batch in zip(range(800), loader):
            if now >= 0.5 * 800:
                thaw(model, "blocks.2")
            step(batch)
        """,
    ),
    "a list of stages": (
        PLAIN,
        """
        for stage in [{}, {}, {"thaw": "blocks.2"}]:
            if "thaw" in stage:
                thaw(model, stage["thaw"])
            for batch in loader:
                step(batch)
        """,
    ),
    "a Lightning hook with a table": (
        LIGHTNING,
        """
        class Module(Base):
            def on_train_epoch_start(self):
                for prefix in self.hparams.stages.get(self.current_epoch, []):
                    thaw(self.net, prefix)
        L.Trainer(max_epochs=90).fit(Module(stages={40: ["blocks.2"]}), loader)
        """,
    ),
    "a Lightning callback that counts steps": (
        LIGHTNING,
        """
        class Thawing(L.Callback):
            def on_train_batch_end(self, trainer, module, *others):
                if trainer.global_step == 2500:
                    thaw(module.net, "blocks.2")
        class Module(Base):
            def configure_callbacks(self):
                return Thawing()
        L.Trainer(max_steps=9000).fit(Module(), loader)
        """,
    ),
    "BaseFinetuning": (
        LIGHTNING,
        """
        class Thawing(BaseFinetuning):
            def freeze_before_training(self, module):
                pass
            def finetune_function(self, module, epoch, optimizer):
                if epoch == 30:
                    thaw(module.net, "blocks.2")
        L.Trainer(max_epochs=50, callbacks=[Thawing()]).fit(Base(), loader)
        """,
    ),
    "a TrainerCallback at the end of an epoch": (
        TRAINER,
        """
        class Thawing(TrainerCallback):
            def on_epoch_end(self, args, state, control, model=None, **kwargs):
                if state.epoch == 2:
                    thaw(model, "blocks.2")
        train(Thawing)
        """,
    ),
    "a TrainerCallback that waits for a step": (
        TRAINER,
        """
        class Thawing(TrainerCallback):
            def __init__(self, at):
                self.at = at
            def on_step_begin(self, args, state, control, **kwargs):
                if state.global_step < self.at:
                    return
                thaw(kwargs["model"], "blocks.2")
        train(Thawing(700))
        """,
    ),
    "a Trainer's own step": (
        TRAINER,
        """
        class Staged(Trainer):
            def training_step(self, model, inputs, *others):
                if self.state.global_step == 100:
                    thaw(model, "blocks.2")
                return super().training_step(model, inputs, *others)
        train(cls=Staged, max_steps=300)
        """,
    ),
}


def check(project, frame, script, held="trainable(model)"):
    text = "".join(dedent(part) for part in (NET, frame.replace("HELD", held), script))
    path = project.write("train.py", text)
    return project.check("train.py"), path.read_text().splitlines()


def marked(lines, mark=r"FZ\d+"):
    return [(found[1], number) for number, line in enumerate(lines, 1) if (found := re.search(f"# ({mark})", line))]


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_later_stage_that_no_optimizer_holds(project, name):
    report, lines = check(project, *SCHEDULES[name])
    assert report.problems == [("FZ206", marked(lines, "THAW")[0][1])], report["diagnostics"]
    assert report.errors == ["FZ206"]
    assert report.verdicts["blocks.2"] == "matched"


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_wrong_name_in_a_later_stage_is_all_that_is_wrong_if_the_optimizer_holds_everything(project, name):
    frame, script = SCHEDULES[name]
    script = script.replace('"blocks.2"', '("blocks.2", "layers.1")')
    report, _ = check(project, frame, script, held="model.parameters()")
    assert [code for code, _ in report.problems] == ["FZ101"], report["diagnostics"]
    assert (report.verdicts["blocks.2"], report.site("layers.1")["basis"]) == ("matched", "requested")


EPOCHS = """
for epoch in range(50):
{}
    for batch in loader:
        step(batch)
"""
CORRECT = {
    "a group is added": """
        if epoch == 30:
            thaw(model, "blocks.2")
            optimizer.add_param_group({"params": model.blocks[2].parameters()})
    """,
    "the optimizer is rebuilt": """
        if epoch % 20 == 19:
            thaw(model, "blocks.2")
        optimizer = optim.SGD(trainable(model))
    """,
    "the optimizer is rebuilt by a missing package": """
        if epoch == 3:
            from elsewhere import build
            thaw(model, "blocks.2")
            optimizer = build(trainable(model))
    """,
    "the schedule runs out of blocks": """
        thaw(model, "blocks.2")
        thaw(model, f"blocks.{3 - epoch}.")
        for block in model.blocks[3 - epoch : 3]:
            block.requires_grad_(True)
        optimizer = optim.SGD(trainable(model))
    """,
    "the stage lies past the last epoch": """
        if epoch == 0:
            thaw(model, "blocks.2")
            optimizer = optim.SGD(trainable(model))
        if epoch == 50:
            model.requires_grad_(True)
    """,
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_schedule_is_silent(project, name):
    report, _ = check(project, PLAIN, EPOCHS.format(indent(dedent(CORRECT[name]), "    ")))
    assert (report.problems, report.verdicts["blocks.2"]) == ([], "matched"), report["diagnostics"]


def test_a_flag_that_is_restated_in_each_step_is_a_stage_once_it_lasts(project):
    script = """
        for now, batch in enumerate(loader):
            model.blocks.requires_grad_(now >= 1000)  # FZ206
            step(batch)
    """
    report, lines = check(project, PLAIN, script)
    assert report.problems == marked(lines)


def test_parts_that_start_to_take_turns_later_are_no_stage(project):
    script = """
        for now, batch in enumerate(loader):
            if now > 100:
                model.blocks.requires_grad_(True)
                step(batch)
                model.blocks.requires_grad_(False)
            step(batch)
    """
    report, _ = check(project, PLAIN, script)
    assert (report.problems, set(report.verdicts.values())) == ([], {"matched"})


def test_a_norm_layer_that_trains_in_a_later_stage_does_not_drift_in_the_first(project):
    script = """
        model.blocks.append(nn.BatchNorm1d(4).requires_grad_(False)).eval()
        for epoch in range(5):
            if epoch == 3:
                thaw(model, "blocks")
                optimizer = optim.SGD(trainable(model))
                model.train()
            step(torch.ones(4))
    """
    report, _ = check(project, PLAIN, script)
    assert (report.problems, report.verdicts["blocks"]) == ([], "matched")


def test_drift_is_reported_once_and_an_empty_stage_hides_nothing(project):
    script = """
        model.blocks.append(nn.BatchNorm1d(4).requires_grad_(False))  # FZ205
        for epoch in range(5):
            for prefix in {2: ["blocks.2"]}.get(epoch, []):
                for name, p in model.named_parameters():
                    if name.startswith(prefix):
                        p.requires_grad = True  # FZ206
            model.train()
            step(torch.ones(4))
            model.eval()
    """
    report, lines = check(project, PLAIN, script)
    assert report.problems == marked(lines)


def test_a_later_stage_under_ddp(project):
    script = """
        model = nn.parallel.DistributedDataParallel(model)
        for epoch in range(5):
            if epoch == 3:
                model.module.blocks.requires_grad_(True)  # FZ208
            step(torch.ones(4))
    """
    report, lines = check(project, PLAIN, script, held="model.parameters()")
    assert report.problems == marked(lines)


def test_under_ddp_a_part_that_no_optimizer_holds_is_one_mistake(project):
    script = """
        model = nn.parallel.DistributedDataParallel(model)
        model.module.blocks.requires_grad_(True)  # FZ206
        step(torch.ones(4))
    """
    report, lines = check(project, PLAIN, script)
    assert report.problems == marked(lines)


def test_lightning_s_own_callback_and_a_rebuilt_optimizer_are_silent(project):
    script = """
        class Module(Base):
            def __init__(self):
                super().__init__()
                self.backbone = self.net.blocks[:2]
            def on_train_epoch_start(self):
                if self.current_epoch == 45:
                    thaw(self.net, "blocks.2")
                    self.trainer.strategy.setup_optimizers(self.trainer)
        L.Trainer(max_epochs=50, callbacks=[BackboneFinetuning(40)]).fit(Module(), loader)
    """
    report, _ = check(project, LIGHTNING, script)
    assert (report["diagnostics"], report.verdicts["blocks.2"]) == ([], "matched")


def test_a_loop_without_a_schedule_gets_one_turn(project):
    script = """
        turns = 0
        for epoch in range(50):
            for batch in loader:
                step(batch)
            turns += 1
        thaw(model, f"blocks.{turns}")
    """
    report, _ = check(project, PLAIN, script, held="model.parameters()")
    assert report.verdicts["blocks.1"] == "matched"
