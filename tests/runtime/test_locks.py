"""`freeze` holds weights, statistics and dropout still, and changes nothing else about training."""

import copy
import gc
import warnings
import weakref
from pathlib import Path

import peft
import pytest
import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint
from training import Net

from freezelint import FreezeError, Guard, freeze, freeze_modules, unfreeze

TOKENS = torch.arange(64).view(2, 32) % 32
SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "use_cache": False}
MODELS = {
    "llama": ({"intermediate_size": 32, "attention_dropout": 0.5}, "q_proj"),
    "opt": ({"ffn_dim": 32, "word_embed_proj_dim": 16, "dropout": 0.5, "attention_dropout": 0.5}, "q_proj"),
    "gpt2": ({"bos_token_id": 0, "eos_token_id": 0}, "c_attn"),
    "bert": ({"intermediate_size": 32, "is_decoder": True}, "query"),
}


def language_model(kind):
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **SIZES, **MODELS[kind][0])
    )


def with_adapters(model, kind, dropout=0.0):
    options = {"lora_dropout": dropout, "init_lora_weights": False, "fan_in_fan_out": kind == "gpt2"}
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=[MODELS[kind][1]], **options)).train()


def saved_for_backward(model):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.numel()) or tensor, lambda x: x):
        model(TOKENS, labels=TOKENS)
    return sum(saved)


def is_steady(run):
    return torch.equal(run(), run())


def in_training(model):
    return {name for name, module in model.train().named_modules() if module.training}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("enabled", ["before", "after"])
def test_checkpointing_stays_on_and_dropout_stays_off(kind, enabled):
    plain = language_model(kind)
    frozen, unchecked = copy.deepcopy(plain), with_adapters(freeze(copy.deepcopy(plain)), kind)
    plain.gradient_checkpointing_enable()
    if enabled == "before":
        frozen.gradient_checkpointing_enable()
    frozen = with_adapters(freeze(frozen), kind)
    if enabled == "after":
        frozen.base_model.model.gradient_checkpointing_enable()
    assert saved_for_backward(frozen) <= saved_for_backward(with_adapters(plain, kind)) < saved_for_backward(unchecked)
    assert is_steady(lambda: frozen(TOKENS).logits)
    assert not is_steady(lambda: unfreeze(frozen).train()(TOKENS).logits)


def test_a_frozen_language_model_behind_a_projector_still_checkpoints():
    model = nn.ModuleDict({"projector": nn.Linear(16, 16), "llm": language_model("opt")})
    model.llm.gradient_checkpointing_enable()
    calls = []
    model.llm.model.decoder.layers[0].fc1.register_forward_hook(lambda *_: calls.append(1))
    freeze(model, "llm").train()
    model.llm(inputs_embeds=model.projector(torch.ones(1, 4, 16))).logits.sum().backward()
    assert len(calls) == 2 and model.projector.weight.grad.any()


def test_adapters_added_later_have_their_dropout():
    model = with_adapters(freeze(language_model("llama")), "llama", dropout=0.5)
    assert model.training and model.base_model.model.training and model.base_model.model.model.layers[0].training
    assert not is_steady(lambda: model(TOKENS).logits)
    assert is_steady(lambda: model.eval()(TOKENS).logits)


def test_a_detector_with_a_new_head_returns_all_its_losses():
    from torchvision.models.detection import faster_rcnn, fasterrcnn_mobilenet_v3_large_320_fpn

    model = freeze(fasterrcnn_mobilenet_v3_large_320_fpn(weights=None, weights_backbone=None))
    model.roi_heads.box_predictor = faster_rcnn.FastRCNNPredictor(1024, 3)
    before = copy.deepcopy(model.backbone.state_dict())
    target = {"boxes": torch.tensor([[1.0, 1, 30, 30]]), "labels": torch.tensor([1])}
    losses = model.train()([torch.rand(3, 64, 64)], [target])
    assert set(losses) == {"loss_classifier", "loss_box_reg", "loss_objectness", "loss_rpn_box_reg"}
    torch.testing.assert_close(model.backbone.state_dict(), before, rtol=0, atol=0)


def test_gradients_pass_through_a_frozen_rnn(device):
    model = nn.ModuleDict({"stem": nn.Linear(4, 4), "rnn": nn.LSTM(4, 4, 2, dropout=0.5)}).to(device)
    optimizer, x = torch.optim.SGD(model.stem.parameters()), torch.ones(3, 4, device=device)
    with Guard(freeze(model, "rnn").train()) as guard:
        model.rnn(model.stem(x))[0].sum().backward()
        optimizer.step()
    assert model.rnn.training and model.stem.weight.grad.any() and not guard.findings
    assert is_steady(lambda: model.rnn(x)[0])
    assert unfreeze(model).rnn.dropout == 0.5


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return nn.functional.dropout(self.layer(x), 0.5, self.training)


class Counting(Noisy):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        if self.training:
            self._count(x)
        return self.layer(x) + self.total

    def _count(self, x):
        self.total.add_(x.mean(0))


class Stubborn(Noisy):
    def train(self, mode=True):
        self.training = mode
        return self


@pytest.mark.parametrize(
    "build", [Noisy, Counting, Stubborn, lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.5, batch_first=True)]
)
def test_home_made_noise_and_statistics_are_held(build):
    model, x = nn.Sequential(build(), nn.Linear(4, 4)), torch.ones(16, 4)
    assert not is_steady(lambda: model(x))
    assert is_steady(lambda: freeze(model, "0").train()(x))


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return checkpoint(self.layer, x, use_reentrant=False) if self.training else self.layer(x)


def test_freeze_modules_means_eval_mode_and_says_what_that_switches_off():
    with pytest.warns(UserWarning, match="Checkpointed is held in eval mode.*checkpointing off") as seen:
        model = freeze_modules(nn.Sequential(Checkpointed(), Checkpointed(), nn.Linear(4, 4)), ["0", "1"]).train()
    assert in_training(model) == {"", "2"} and [each.filename for each in seen] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        llm = freeze_modules(language_model("llama"), ["model"]).train()
    llm.gradient_checkpointing_enable()
    with pytest.warns(UserWarning, match="checkpointing off"):
        assert not llm.train().model.layers[0].training


@pytest.mark.parametrize("trained", ["classifier", "tag:bias", "tag:norm", "*.layer.3.output.dense", "*.query"])
def test_exclude_and_train_only_agree(trained):
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES, intermediate_size=8))
    twins = [
        freeze(copy.deepcopy(model), train_only=trained),
        freeze(copy.deepcopy(model), exclude=trained),
        freeze(copy.deepcopy(model), "*", exclude=trained),
    ]
    states = [(in_training(twin), [each.requires_grad for each in twin.parameters()]) for twin in twins]
    assert states[0] == states[1] == states[2] and "dropout" in states[0][0]


@pytest.mark.parametrize("frozen", ["body", "body.1", "tag:computed"])
def test_the_lock_survives_conversion_to_sync_batchnorm(frozen):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(freeze(Net(), frozen).double())
    assert isinstance(model.body[1], nn.SyncBatchNorm) and "body.1" not in in_training(model)
    with pytest.raises(FreezeError, match=r"body\.1\.running_mean"), Guard(model):
        model.body[1].running_mean.add_(1)
    assert "body.1" in in_training(unfreeze(model))


@pytest.mark.parametrize("function", [freeze, freeze_modules])
def test_a_deleted_model_is_freed_at_once(function):
    gc.disable()
    try:
        model = copy.deepcopy(function(Net(), "body").train()).train()
        original = function(Net(), "body").train()
        references = [weakref.ref(part) for each in (model, original) for part in each.modules()]
        del model, original
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


def test_unfreezing_after_modes_were_restored_by_assignment():
    """As Lightning restores them after validation."""
    model = freeze(Net(), "body")
    modes = {module: module.training for module in model.modules()}
    model.eval()
    for module, mode in modes.items():
        module.training = mode
    assert all(module.training for module in unfreeze(model, "body").modules())


def test_a_model_that_version_0_1_pickled_keeps_its_locks():
    model = torch.load(Path(__file__).parent.parent / "stored/frozen-model-0.1.pt", weights_only=False)
    assert in_training(model) == {"", "1"} and not model[0][0].weight.requires_grad
    assert in_training(unfreeze(model)) == {"", "0", "0.0", "0.1", "1"} and model[0][0].weight.requires_grad
