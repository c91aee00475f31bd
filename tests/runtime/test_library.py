"""freeze, unfreeze, freeze_modules, tags, groups, select and paths, on real models."""

import copy
import io
import pickle
import random
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn

import freezelint
from freezelint import DeadPatternError, freeze, freeze_modules, param_groups, select, unfreeze


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.zeros(4))
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()) for _ in "ab"))

    def forward(self, x):
        return self.layers(x + self.token)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()
        self.dropout = nn.Dropout()
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(4, 2))

    def forward(self, x):
        return self.head(self.dropout(self.encoder(x)))


HEAD = {"head.1.weight", "head.1.bias"}


def trainable(model):
    return {name for name, parameter in model.named_parameters() if parameter.requires_grad}


def in_training(model):
    return {name for name, module in model.train().named_modules() if module.training}


def state(model):
    return trainable(model), [(module.training, sorted(vars(module))) for module in model.modules()]


def tiny(model_type, **sizes):
    import transformers

    config = transformers.AutoConfig.for_model(model_type, vocab_size=32, **sizes)
    auto = transformers.AutoModelForSeq2SeqLM if model_type == "t5" else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        return auto.from_config(config)


def test_importing_is_cheap_and_the_library_needs_no_libcst():
    code = (
        "import sys, freezelint; assert not {'torch', 'libcst'} & set(sys.modules)\n"
        "import torch; from freezelint import *\n"
        "model = freeze(torch.nn.Linear(1, 1), 'bias')\n"
        "assert not {'libcst', 'lightning', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("function", [freeze, freeze_modules])
@pytest.mark.parametrize(
    "patterns", [["encoder"], "encoder", ["encoder.*"], "*encoder*", ["!(head|dropout)"], ["encoder.layers|*.token"]]
)
def test_the_encoder_is_frozen_and_locked(function, patterns):
    model = Net()
    assert function(model, patterns if isinstance(patterns, str) else iter(patterns)) is model
    assert trainable(model) == HEAD
    assert in_training(model) == {"", "dropout", "head", "head.0", "head.1"}
    assert not model.encoder.layers[0][1].train().training


@pytest.mark.parametrize("function", [freeze, unfreeze, freeze_modules, select])
@pytest.mark.parametrize(
    ("pattern", "dead", "nearest"),
    [
        ("haed", "haed", "head"),
        ("head|encodr", "encodr", "encoder"),
        ("encoder.@(token|layres)", "layres", "layers"),
        ("!(haed)", "@(haed)", "@(head)"),
        ("token", "token", "*.token"),
        ("tag:bais", "tag:bais", "tag:bias"),
        ("tag:embedding", "tag:embedding", "tag:norm"),
        ("", "", "encoder"),
    ],
)
def test_a_dead_pattern_changes_nothing(function, pattern, dead, nearest):
    model = freeze(Net(), "head")
    before = state(model)
    with pytest.raises(DeadPatternError, match="nothing was changed") as caught:
        function(model, ["encoder", "head", pattern])
    assert list(caught.value.patterns) == [dead]
    assert nearest in caught.value.patterns[dead] or nearest.replace("*", "encoder") in caught.value.patterns[dead]
    assert state(model) == before
    assert pickle.loads(pickle.dumps(caught.value)).patterns == caught.value.patterns


def test_all_dead_patterns_are_listed_together():
    with pytest.raises(ValueError, match=r'2 patterns(.|\n)*"encodr": nearest "encoder"\n.*"haed" \(exclude\)'):
        freeze(Net(), "encodr", exclude="haed")
    with pytest.raises(DeadPatternError, match=r'"module\.head"'):
        freeze(nn.DataParallel(Net()), "head")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"patterns": None}, TypeError, "not NoneType"),
        ({"patterns": [3]}, TypeError, "must hold strings"),
        ({"patterns": nn.Sequential()}, TypeError, "not Sequential"),
        ({"patterns": "head", "train_only": "head"}, TypeError, "either"),
        ({"patterns": "head", "dialect": "regex"}, ValueError, "regex-match"),
        ({"patterns": "(", "dialect": "regex-search"}, ValueError, "not valid"),
        ({"patterns": "head", "prefix": "a"}, ValueError, "layer-index"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        freeze(Net(), **arguments)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        (r"layers\.\d\.0$", {"dialect": "regex-search"}),
        ("encoder.layers.*.0", {"dialect": "veomni"}),
        ("layers.*.0", {"dialect": "layer-index", "prefix": "encoder"}),
    ],
)
def test_other_dialects(pattern, options):
    assert select(Net(), pattern, **options) == ["encoder.layers.0.0", "encoder.layers.1.0"]


def test_patterns_of_one_layer():
    model = Net()
    del model.encoder.layers[0][2]
    found = select(model, ["layers.*.0", "layers.*.2"], dialect="same-layer-index", prefix="encoder")
    assert found == ["encoder.layers.1.0", "encoder.layers.1.2"]


def test_exclude():
    model = freeze(Net(), "encoder", exclude="encoder.layers.1")
    assert trainable(model) == HEAD | {f"encoder.layers.1.{i}.{key}" for i in "01" for key in ("weight", "bias")}
    assert {"encoder.layers.1.1", "encoder.layers.1.2"} <= in_training(model)
    assert not any(name.startswith("encoder.layers.0") for name in in_training(model))


def test_statistics_follow_what_is_named():
    norm = "encoder.layers.0.1"
    assert norm not in in_training(freeze(Net(), "encoder", exclude="tag:bias"))
    assert norm not in in_training(freeze(Net(), train_only="tag:bias"))
    assert norm not in in_training(freeze(Net(), [f"{norm}.weight", f"{norm}.bias"]))
    assert norm in in_training(freeze(Net(), "encoder", exclude="tag:norm"))
    assert norm in in_training(freeze(Net(), "encoder", exclude="tag:computed"))
    assert norm in in_training(freeze(Net(), "tag:bias"))
    assert norm in in_training(freeze(Net(), "encoder", eval_mode=False))
    model = freeze(Net(), "tag:computed")
    assert norm not in in_training(model) and trainable(model) == trainable(Net())


def test_train_only_keeps_the_dropout_beside_the_head():
    model = freeze(freeze(Net()), train_only="head")
    assert trainable(model) == HEAD
    model = freeze(Net().requires_grad_(False), train_only="head")
    assert trainable(model) == HEAD
    assert in_training(model) == {"", "dropout", "head", "head.0", "head.1"}


def test_a_stale_gradient_is_dropped():
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()
    before = copy.deepcopy(freeze(model, "encoder").encoder.state_dict())
    optimizer.zero_grad(set_to_none=False)
    model.train()(torch.randn(3, 4)).sum().backward()
    optimizer.step()
    torch.testing.assert_close(model.encoder.state_dict(), before, rtol=0, atol=0)


def test_unfreeze_restores_what_was_there():
    model = Net()
    model.encoder.token.requires_grad = False
    model.encoder.layers[0][2].eval()
    before = state(model)
    assert state(unfreeze(freeze(freeze(model, "encoder"), "*"), "*")) == before
    freeze(model, "encoder").eval()
    assert not any(module.training for module in unfreeze(model, "encoder").modules())
    freeze(model, "encoder").train()
    assert all(module.training for module in unfreeze(model, "encoder").modules())


def test_part_of_a_frozen_module_is_unfrozen():
    for thaw in (lambda model: unfreeze(model, "*.layers.1"), lambda model: unfreeze(model.encoder.layers[1])):
        model = freeze(Net(), "encoder")
        thaw(model)
        assert len(trainable(model)) == 6
        assert "encoder.layers.1.1" in in_training(model) and "encoder.layers.0.1" not in in_training(model)
    assert trainable(unfreeze(Net().requires_grad_(False), "head")) == HEAD


def test_the_lock_lapses_when_gradients_are_switched_on_by_hand():
    model = freeze_modules(Net(), ["encoder"]).requires_grad_(True)
    assert in_training(model) == in_training(Net())


def test_without_recursion():
    model = freeze_modules(Net(), ["encoder"], recursive=False)
    assert trainable(Net()) - trainable(model) == {"encoder.token"}
    assert in_training(Net()) - in_training(model) == {"encoder"}
    twin = copy.deepcopy(model).eval()
    assert model.encoder.layers.training and not twin.encoder.layers.training
    with pytest.raises(DeadPatternError, match="no parameters of their own"):
        freeze_modules(model, ["head"], False)


def saved(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved])
def test_a_copy_has_locks_of_its_own(duplicate):
    model = freeze(Net(), "encoder")
    assert list(model.state_dict()) == list(Net().state_dict())
    twin = duplicate(model)
    assert twin.encoder.eval() is twin.encoder and twin.encoder.train() is twin.encoder
    assert in_training(twin) == in_training(model)
    assert in_training(unfreeze(twin)) == in_training(Net())
    assert trainable(model) == HEAD and not model.encoder.training


def test_the_lock_survives_conversion_and_compilation():
    model = nn.SyncBatchNorm.convert_sync_batchnorm(freeze(Net(), "encoder"))
    assert "encoder.layers.0.1" not in in_training(model)
    compiled = torch.compile(freeze(Net(), "encoder"), backend="eager", fullgraph=True).train()
    compiled(torch.randn(3, 4)).sum().backward()
    assert compiled.encoder.layers[0][1].num_batches_tracked == 0


def test_a_head_added_later_trains():
    model = freeze(Net())
    model.head = nn.Sequential(nn.Dropout(), nn.Linear(4, 3))
    assert in_training(model) == {"", "head", "head.0", "head.1"}


def test_tied_weights_are_found_under_either_name_and_announced():
    model = tiny("gpt2", n_layer=1)
    with pytest.warns(UserWarning, match="lm_head.weight and transformer.wte.weight are one tensor, so both") as seen:
        freeze_modules(model, ["lm_head"])
    assert seen[0].filename == __file__
    assert not model.transformer.wte.weight.requires_grad
    with pytest.warns(UserWarning, match="both are trainable"):
        assert trainable(freeze(model, train_only="lm_head")) == {"transformer.wte.weight"}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not trainable(freeze(model, "tag:embedding"))


class Steady(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps, self.g = 1e-6, nn.Parameter(torch.ones(4))


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.c = nn.Parameter(torch.ones(4, 3)), nn.Parameter(torch.ones(3))


def test_tags_come_from_the_owner():
    model = nn.ModuleDict(
        {
            "norm": nn.Linear(4, 4, bias=False),
            "bias": nn.Embedding(4, 4),
            "a": Steady(),
            "b": Affine(),
            "c": nn.LSTM(4, 4),
            "d": nn.BatchNorm1d(4),
            "e": nn.utils.parametrizations.weight_norm(nn.Embedding(4, 4)),
            "f": nn.LazyLinear(4),
        }
    )
    assert select(model, "tag:norm", kind="parameters") == ["a.g", "d.weight", "d.bias"]
    assert select(model, "tag:bias") == ["b.c", "c.bias_ih_l0", "c.bias_hh_l0", "d.bias", "f.bias"]
    assert select(model, "tag:embedding", kind="modules") == ["bias", "e.parametrizations.weight"]
    assert select(model, "tag:computed") == ["d.running_mean", "d.running_var", "d.num_batches_tracked"]
    assert set(select(model, "tag:weight|tag:bias")) == trainable(model)
    assert not trainable(freeze(model))


def test_own_tags_travel_with_the_model():
    model = Net()
    freezelint.add_tag(model, "stem", ["encoder.token", "*.layers.0"], exclude="tag:norm")
    model = freeze(nn.Sequential(saved(model)), ["tag:stem"])
    assert len(trainable(Net())) - len(trainable(model)) == 3
    with pytest.raises(ValueError, match="a tag is a word"):
        freezelint.add_tag(model, "a|b", "*")


@pytest.mark.parametrize(
    "build",
    [
        lambda: tiny("llama", num_hidden_layers=1),
        lambda: tiny("gpt2", n_layer=1),
        lambda: tiny("t5", num_layers=1),
        lambda: tiny("bert", num_hidden_layers=1, is_decoder=True),
        Net,
    ],
)
def test_no_decay_is_right_on_every_architecture(build):
    model = build()
    decayed, undecayed = param_groups(model, weight_decay=0.1)
    assert (decayed["weight_decay"], undecayed["weight_decay"]) == (0.1, 0)
    vectors = [tensor for name, tensor in model.named_parameters() if tensor.dim() == 1 and name != "encoder.token"]
    assert list(map(id, undecayed["params"])) == list(map(id, vectors))
    assert sorted(map(id, decayed["params"] + vectors)) == sorted(map(id, model.parameters()))


def test_options_of_groups_combine():
    model = freeze(Net(), "*.layers.0")
    freezelint.add_tag(model, "computed", "encoder.token")
    groups = param_groups(model, {"encoder": {"lr": 0.1}, ("*.1.1", "head"): {"lr": 0.2}}, no_decay="tag:bias")
    names = {id(tensor): name.removeprefix("encoder.layers.") for name, tensor in model.named_parameters()}
    optimizer = torch.optim.AdamW(groups, weight_decay=0.5)
    found = [(g["lr"], g["weight_decay"], [names[id(each)] for each in g["params"]]) for g in optimizer.param_groups]
    assert found == [
        (0.1, 0.5, ["1.0.weight"]),
        (0.1, 0, ["1.0.bias"]),
        (0.2, 0.5, ["1.1.weight", "head.1.weight"]),
        (0.2, 0, ["1.1.bias", "head.1.bias"]),
    ]
    with pytest.raises(DeadPatternError, match="tag:nrom"):
        param_groups(model, no_decay=["tag:bias", "tag:nrom"])


def test_children_come_first_in_any_graph():
    chance = random.Random(0)
    for _ in range(30):
        modules = [nn.Module() for _ in range(14)]
        for index, module in enumerate(modules[1:], 1):
            for parent in chance.sample(modules[:index], min(index, chance.choice([1, 1, 2]))):
                parent.add_module(str(index), module)
        names = [name for name, _ in modules[0].named_modules(remove_duplicate=False) if name]
        patterns = chance.sample(names, 8)
        order = [*map(modules[0].get_submodule, select(modules[0], patterns, kind="modules", children_first=True))]
        assert set(order) == set(map(modules[0].get_submodule, patterns)) and len(order) == len(set(order))
        for position, module in enumerate(order):
            assert set(module.modules()).isdisjoint(order[position + 1 :])


def test_paths_refuse_a_misspelt_leaf():
    model, layer = Net(), nn.Linear(4, 9)
    freezelint.set_by_path(model, "head.1", layer)
    assert freezelint.get_by_path(model, "head.1.weight") is layer.weight
    with pytest.raises(AttributeError, match=r'head\.1 has no "wieght"; nearest "weight"'):
        freezelint.set_by_path(model, "head.1.wieght", nn.Parameter(torch.ones(1)))
    with pytest.raises(AttributeError, match='Net has no "haed"; nearest "head"'):
        freezelint.get_by_path(model, "haed.1")
    assert not hasattr(layer, "wieght")
