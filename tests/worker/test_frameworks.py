"""Sites in functions that only a framework calls."""

import pytest
from parts import assert_typo_found, check

TASK = """
    import lightning

    class Task(lightning.LightningModule):
        def setup(self, stage):
            self.net = build()
            IN_SETUP

        def configure_model(self):
            IN_CONFIGURE_MODEL

        def configure_optimizers(self):
            IN_CONFIGURE_OPTIMIZERS

    lightning.Trainer(accelerator="gpu", devices=8, strategy="ddp").fit(Task())
"""
SCRIPTS = {
    "model_init": """
        from transformers import Trainer, TrainingArguments

        def model_init():
            model = build()
            freeze(model, ["encoder", "haed"])
            return model

        Trainer(model_init=model_init, args=TrainingArguments("out", bf16=True)).train()
    """,
    "create_optimizer": """
        from transformers import Trainer, TrainingArguments

        class Partial(Trainer):
            def create_optimizer(self):
                freeze(self.model, ["encoder", "haed"])
                return super().create_optimizer()

        Partial(build(), TrainingArguments("out")).train()
    """,
    "spawn": """
        import torch.multiprocessing as mp

        def work(rank, patterns):
            freeze(build().cuda(rank), patterns)

        if __name__ == "__main__":
            mp.spawn(work, args=(["encoder", "haed"],), nprocs=8)
    """,
    "process": """
        import multiprocessing as mp

        def process_main(rank, patterns):
            freeze(build(), patterns)

        for rank in range(2):
            mp.Process(target=process_main, args=(rank, ["encoder", "haed"])).start()
    """,
    "accelerate": """
        import torch
        from accelerate import Accelerator

        accelerator = Accelerator(mixed_precision="fp16")
        model = build()
        model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
        freeze(accelerator.unwrap_model(model), ["encoder", "haed"])
    """,
}


@pytest.mark.parametrize("hook", ["SETUP", "CONFIGURE_MODEL", "CONFIGURE_OPTIMIZERS"])
def test_lightning_hooks(project, hook):
    script = TASK.replace(f"IN_{hook}", 'freeze(self.net, ["encoder", "haed"])').replace("IN_", "pass  # ")
    assert_typo_found(check(project, script), project.root / "train.py")


@pytest.mark.parametrize("call", SCRIPTS)
def test_calls(project, call):
    assert_typo_found(check(project, SCRIPTS[call]), project.root / "train.py")
