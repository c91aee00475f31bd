"""The matchers agree with those of training frameworks whose pins conflict with ours: `make test-libraries`."""

import os
import random
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from types import SimpleNamespace

import pytest
from differential import Block, accepts, compare, near, random_model, trainable
from torch import nn

from freezelint.configs.frozen_parts import dropped_names
from freezelint.files.catalogue import Catalogue, libraries
from freezelint.names.dialects import matcher, shared_indexes

REGEX = (".*", ".+", "[0-9]+", "(q|h)")


def library(module):
    """Where the frameworks were installed on purpose, one that does not import is a failure."""
    if os.environ.get("FREEZELINT_TEST_LIBRARIES"):
        return import_module(module)
    if not find_spec(module.partition(".")[0]):
        pytest.skip(f"{module} is installed by `make test-libraries`")
    return pytest.importorskip(module, exc_type=ImportError)


def test_axolotl():
    freeze = library("axolotl.utils.freeze")

    def real(model, pattern):
        freeze.freeze_layers_except(model, [pattern])
        return trainable(model)

    def pattern_for(rng, names):
        return rng.choice(["", "^"]) + near(rng, names, REGEX) + rng.choice(["", "", "$", "$[:1]", "[0]"])

    compare("axolotl.training.unfrozen_parameters", real, pattern_for=pattern_for)


def layered(rng):
    model = Block()
    model.model, model.config = random_model(rng), SimpleNamespace(num_hidden_layers=2, model_type="llama")
    model.model.layers = nn.ModuleList(random_model(rng, depth=2) for _ in range(2))
    return model


@pytest.mark.parametrize("key", ["freeze_trainable_modules", "freeze_extra_modules"])
def test_llama_factory_freeze(key):
    adapter, hparams = library("llamafactory.model.adapter"), library("llamafactory.hparams")

    def set_up(model, pattern):
        adapter._setup_freeze_tuning(model, hparams.FinetuningArguments(**{key: pattern}), True, False)

    def pattern_for(rng, names):
        return rng.choice(near(rng, names).split("."))

    real = accepts(set_up, ValueError)
    compare(f"llamafactory.training.{key}", real, build=layered, pattern_for=pattern_for, as_outcome=bool)


def test_llama_factory_multimodal_targets():
    visual, hparams = library("llamafactory.model.model_utils.visual"), library("llamafactory.hparams")

    def real(model, pattern):
        model.config = SimpleNamespace(model_type="llava")
        return visual.patch_target_modules(model, hparams.FinetuningArguments(), [pattern])

    compare("llamafactory.training.target_modules", real, ("*",), field="multimodal_dialect")


@pytest.mark.parametrize("suffix", ["", "_regex"])
def test_swift(suffix):
    utils = library("swift.utils.transformers_utils")

    def given(pattern):
        return ([], pattern) if suffix else ([pattern], None)

    def frozen(model, pattern):
        utils.freeze_parameters(model, 0, *given(pattern))
        return trainable(model, False)

    def activated(model, pattern):
        utils.activate_parameters(model.requires_grad_(False), *given(pattern))
        return trainable(model)

    compare(f"swift.training.freeze_parameters{suffix}", frozen, REGEX)
    compare(f"swift.training.trainable_parameters{suffix}", activated, REGEX)


def test_torchtune():
    build, peft = library("torchtune.models.llama3_1").lora_llama3_1, library("torchtune.modules.peft")
    choices = Catalogue().consumers["torchtune.recipe"].argument("lora_attn_modules").choices
    sizes = {"vocab_size": 4, "num_layers": 1, "num_heads": 1, "num_kv_heads": 1, "embed_dim": 4, "max_seq_len": 4}
    rng = random.Random(0)
    for _ in range(40):
        given = rng.sample([*choices, "o_proj", "proj", "attn.q_proj", "q_.*", "w1"], rng.randint(1, 4))
        model = build(given, **sizes, lora_rank=1, lora_alpha=1)
        adapted = {name.split(".")[-3] for name in peft.get_adapter_params(model)}
        assert adapted == {choice for choice in choices if any(matcher("equals", each)(choice) for each in given)}


def test_veomni():
    utils = library("veomni.distributed.utils")

    def every_name(model):
        return [name for name, _ in (*model.named_modules(), *model.named_parameters())]

    def one(model, pattern):
        return [name for name, _ in model.named_parameters() if utils.check_fqn_match(pattern, name)]

    def any_of(model, pattern):
        return [name for name in every_name(model) if utils.check_any_fqn_match([pattern], name)]

    compare("veomni.ParallelPlan.extra_parallel_plan", one, ("*", "q*"))
    compare("veomni.check_any_fqn_match.path_patterns", any_of, ("*",))
    compare("veomni.get_module_from_path.path", accepts(utils.get_module_from_path, AttributeError), as_outcome=bool)


def test_veomni_prefix_and_shared_index():
    utils = library("veomni.distributed.utils")
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        names = [f"layers.{rng.choice('012x')}.{rng.choice('qkv')}" for _ in range(4)]
        pattern, prefix = rng.choice(["*.q", "layers.*.k", "*"]), rng.choice([None, "layers"])
        ours = matcher("layer-index", pattern, {"prefix": prefix})
        assert all(bool(ours(name)) == utils.check_any_fqn_match([pattern], name, prefix=prefix) for name in names)
        patterns = [f"layers.*.{leaf}" for leaf in rng.sample("qkv", 2)]
        options = {"indexes": shared_indexes(patterns, names, {})}
        is_live = all(any(map(matcher("same-layer-index", each, options), names)) for each in patterns)
        assert is_live == any(utils.check_all_fqn_match(patterns, [one, other]) for one in names for other in names)
        outcomes.add(is_live)
    assert outcomes == {True, False}


def test_llama_factory_frozen_parts():
    visual, hparams = library("llamafactory.model.model_utils.visual"), library("llamafactory.hparams")
    keys = list(libraries()["llamafactory"]["switches"])
    assert {key: getattr(hparams.FinetuningArguments(), key) for key in keys} == libraries()["llamafactory"]["switches"]
    for model_type, values in product([*visual.COMPOSITE_MODELS, "llama"], product([True, False], repeat=len(keys))):
        switches = dict(zip(keys, values, strict=True))
        real = visual.get_forbidden_modules(SimpleNamespace(model_type=model_type), SimpleNamespace(**switches))
        real.update(getattr(visual.COMPOSITE_MODELS.get(model_type), "lora_conflict_keys", []))
        assert set(dropped_names(switches, model_type)) == real


def test_veomni_no_decay():
    optimizer = library("veomni.optim.optimizer")

    def without_decay(model, pattern):
        decayed = optimizer.get_parameter_names(model, [], [pattern])
        return [name for name, _ in model.named_parameters() if name not in decayed]

    compare("veomni.training.no_decay_params", without_decay)
