"""The guard under Lightning and under the Trainer with PEFT."""

import contextlib
import copy

import lightning
import pytest
import torch
from torch import nn
from training import Net, freeze_by_hand, loss_of, summary

from freezelint import FreezeError, freeze, unfreeze
from freezelint.callbacks.lightning import GuardCallback

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.filterwarnings("error::freezelint.FreezeWarning")]


class Module(lightning.LightningModule):
    def __init__(self, change=lambda net: None, set_to_none=True):
        super().__init__()
        self.net, self.change, self.set_to_none = Net(), change, set_to_none

    def on_train_batch_start(self, batch, index):
        if (self.global_step, index % 2) == (2, 0):
            self.change(self.net)

    def training_step(self, batch):
        return loss_of(self.net)

    def validation_step(self, batch):
        return loss_of(self.net)

    def optimizer_zero_grad(self, epoch, index, optimizer):
        optimizer.zero_grad(self.set_to_none)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class Gan(Module):
    def __init__(self):
        super().__init__()
        self.critic, self.automatic_optimization = Net(), False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            with self.toggled_optimizer(optimizer):
                optimizer.zero_grad()
                self.manual_backward(loss_of(self.net) + loss_of(self.critic))
                optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.Adam(net.parameters()) for net in (self.net, self.critic)]


def fit(module, device, **options):
    callback = GuardCallback()
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(accelerator=device, devices=1, max_epochs=3, callbacks=[callback], **quiet, **options)
    try:
        trainer.fit(module, [0, 1, 2, 3], [0])
    finally:
        assert "requires_grad" not in vars(nn.Parameter)
    return callback


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda net: None, None),
        (lambda net: unfreeze(net, "body"), None),
        (lambda net: net.body[0].weight.data.add_(1), "FZ401 net.body.0.weight"),
        (lambda net: net.requires_grad_(True), "FZ402 .* at step 3"),
    ],
)
def test_lightning_with_a_declared_freeze(device, change, expected):
    module = Module(change)
    freeze(module, "net.body")
    with pytest.raises(FreezeError, match=expected) if expected else contextlib.nullcontext():
        assert not fit(module, device, accumulate_grad_batches=2, precision="bf16-mixed").findings


def test_lightning_with_a_stale_gradient(device):
    assert not fit(Module(lambda net: freeze_by_hand(net.body)), device).findings
    with pytest.raises(FreezeError, match="changed at step 3"):
        fit(Module(lambda net: freeze_by_hand(net.body), set_to_none=False), device)


def test_lightning_toggles_optimizers(device):
    assert not fit(Gan(), device).findings


@pytest.mark.parametrize("fault", [None, "write", "stale", "inference"])
def test_trainer_with_peft(device, tmp_path, fault):
    import peft
    import transformers

    from freezelint.callbacks.transformers import GuardCallback

    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 16, "pad_token_id": 0}
    base = freeze(transformers.GPT2ForSequenceClassification(transformers.GPT2Config(**sizes)))
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="SEQ_CLS"))
    attention = base.transformer.h[0].attn.c_attn
    if fault == "inference":
        model.requires_grad_(False).enable_input_require_grads()

    class Fault(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **kwargs):
            if state.global_step == 2 and fault == "write":
                attention.base_layer.weight.data += 1
            if state.global_step == 2 and fault == "stale":
                attention.lora_B.requires_grad_(False)

    guard = GuardCallback()
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=5,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        use_cpu=device == "cpu",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    data = [{"input_ids": [1, 2, index + 1], "labels": index % 2} for index in range(8)]
    trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Fault(), guard])
    with pytest.raises(FreezeError) if fault else contextlib.nullcontext():
        trainer.train()
    assert summary(guard) == ([("FZ202" if fault == "inference" else "FZ401", "error")] if fault else [])
    assert copy.deepcopy(guard).findings == guard.findings
    assert "requires_grad" not in vars(nn.Parameter)
