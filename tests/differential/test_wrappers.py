"""accelerate and Fabric on one and two processes, and Lightning's callbacks."""

import pytest

NET = """
    import torch
    from torch import nn

    def net():
        parts = {"backbone": nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), "head": nn.Linear(4, 2)}
        model = nn.Sequential()
        for name, part in parts.items():
            model.add_module(name, part)
        model.head.bias.requires_grad_(False)
        return model
"""
ACCELERATE = """
    from accelerate import Accelerator

    engine = Accelerator(cpu=True)
    model = net()
    model, optimizer = engine.prepare(model, torch.optim.SGD(model.parameters()))
"""
FABRIC = """
    import lightning

    engine = lightning.Fabric(accelerator="cpu", devices={})
    engine.launch()
    model = net()
    model, optimizer = engine.setup(model, torch.optim.SGD(model.parameters()))
"""
STEP = """
    engine.backward(model(torch.randn(2, 4)).sum())
    optimizer.step()
"""
MODULE = """
    import lightning
    from lightning.pytorch.callbacks import BackboneFinetuning, BaseFinetuning

    class Own(BaseFinetuning):
        def freeze_before_training(self, module):
            self.freeze(module.backbone, train_bn=False)

        def finetune_function(self, module, epoch, optimizer):
            self.unfreeze_and_add_param_group(module.backbone[0], optimizer)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = net()
            self.head.eval()

        def configure_callbacks(self):
            return {}

        def training_step(self, batch, index):
            return self.head(self.backbone(batch)).sum()

        def configure_optimizers(self):
            return torch.optim.SGD([p for p in self.parameters() if p.requires_grad])

    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=9, callbacks={}, **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4))
"""


@pytest.mark.parametrize(("processes", "name"), [(1, "head.weight"), (2, "module.head.weight")])
def test_accelerate(agreed, processes, name):
    assert agreed(NET, ACCELERATE, STEP, processes=processes)["flags"][name]


@pytest.mark.parametrize(
    ("processes", "name"), [(1, "_forward_module.head.weight"), (2, "_forward_module.module.head.weight")]
)
def test_fabric(agreed, processes, name):
    assert agreed(NET, FABRIC.format(processes), STEP, processes=processes)["flags"][name]


@pytest.mark.parametrize(
    ("of_module", "of_trainer", "trainable"),
    [
        ("[BackboneFinetuning(5)]", "None", ["backbone.1"]),
        ("[]", "[Own()]", ["backbone.0"]),
        ("BackboneFinetuning(0)", "[BackboneFinetuning(5)]", ["backbone.0", "backbone.1"]),
    ],
    ids=["configure_callbacks", "a subclass", "the module's callback takes the place of the trainer's"],
)
def test_lightning_s_fine_tuning_callbacks(agreed, of_module, of_trainer, trainable):
    flags = agreed(NET, MODULE.format(of_module, of_trainer))["flags"]
    assert [layer for layer in ("backbone.0", "backbone.1") if flags[f"{layer}.weight"]] == trainable
