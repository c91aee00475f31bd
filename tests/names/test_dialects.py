"""The matchers agree with the libraries' own on seeded random models, names and patterns."""

import random
import re
import warnings
from types import SimpleNamespace

import pytest
from differential import WORDS, accepts, compare, name, names_of, near, random_model, with_own_parameter
from projects import needs_current_stack
from torch import nn
from wcmatch import fnmatch

from freezelint.names.alternatives import alternatives
from freezelint.names.dialects import matcher
from freezelint.probes.views import graph_nodes

REGEX = (".*", r"\d+", "(q|h)", "q_.+")
GLOB = ("*", "?", "[01]", "q*")


def matches(dialect, pattern, subject, **options):
    return any(matcher(dialect, each.pattern, options)(subject) for each in alternatives(dialect, pattern))


def test_peft():
    from peft.tuners.tuners_utils import check_target_module_exists
    from peft.utils.other import get_pattern_key

    def targeted(subject, **fields):
        return bool(check_target_module_exists(SimpleNamespace(**fields), subject))

    rng = random.Random(0)
    for _ in range(1000):
        subject, entry = name(rng, 6), name(rng, 2)
        assert matches("dot-suffix", entry, subject) == targeted(subject, target_modules=[entry])
        regex = "|".join(rng.choice(["", ".*", r".*\."]) + name(rng, 2) for _ in range(2))
        assert matches("regex-fullmatch", regex, subject) == targeted(subject, target_modules=regex)
        key = rng.choice(["", "^"]) + entry
        is_ranked = get_pattern_key([key], subject) == key and (key != subject or matches("dot-suffix", key, subject))
        assert matches("regex-dot-suffix", key, subject) == is_ranked, (key, subject)


@needs_current_stack
def test_peft_layers():
    from peft.tuners.tuners_utils import check_target_module_exists

    def targeted(subject, **fields):
        return bool(check_target_module_exists(SimpleNamespace(**fields), subject))

    rng = random.Random(0)
    for _ in range(1000):
        subject = name(rng, 6)
        index, lists = rng.choice([0, 1, 10]), rng.choice([[], ["layers"], ["h", "layers"]])
        fields = {"target_modules": ["leaf"], "layers_to_transform": [index], "layers_pattern": lists}
        ours = matches("peft-layer-index", str(index), subject + ".leaf", layers_pattern=lists)
        assert ours == targeted(subject + ".leaf", **fields), (subject, fields)


def test_glob_alternatives():
    flags = fnmatch.CASE | fnmatch.DOTMATCH | fnmatch.EXTMATCH | fnmatch.SPLIT
    pieces = [*WORDS, "*", "*", "?", ".", "|", "[01|]", r"\|", "@(q|h)", "!(attn|h)", "*(0|1)", "+(q|proj)"]
    rng = random.Random(0)
    for _ in range(1000):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        for subject in (name(rng, 1), name(rng, 2)):
            assert matches("glob", pattern, subject) == fnmatch.fnmatch(subject, pattern, flags=flags), pattern


@pytest.mark.parametrize("field", ["dialect", "string_dialect"])
def test_transformers_optimizer_targets(field):
    from transformers.trainer_utils import check_target_module_exists

    def real(model, pattern):
        given = [pattern] if field == "dialect" else pattern
        linear = (key for key, module in model.named_modules() if isinstance(module, nn.Linear))
        return [key for key in linear if check_target_module_exists(given, key)]

    compare("transformers.training.optim_target_modules", real, REGEX, field=field)


@needs_current_stack
def test_transformers_skipped_modules():
    from transformers.quantizers.quantizers_utils import should_convert_module

    def real(model, pattern):
        return [key for key, _ in model.named_modules() if not should_convert_module(key, [pattern])]

    compare("transformers.training.llm_int8_skip_modules", real, REGEX)


@needs_current_stack
def test_transformers_full_precision_modules():
    from transformers.core_model_loading import build_glob_alternation

    def real(model, pattern):
        return filter(build_glob_alternation([pattern])[0].search, model.state_dict())

    compare("transformers.model._keep_in_fp32_modules", real, ("*", "q*"))


def test_transformers_tensor_parallel_plan(monkeypatch):
    mixin = pytest.importorskip("transformers.distributed.mixin")
    owner = next(
        cls for cls in vars(mixin).values() if isinstance(cls, type) and "_validate_parallel_plan" in vars(cls)
    )

    def real(model, pattern):
        warned = []
        monkeypatch.setattr(mixin.logger, "warning", warned.append)
        owner._validate_parallel_plan(model, {pattern: "colwise"}, ["colwise"], "tp_plan")
        return not warned

    compare("transformers.model._tp_plan", real, ("*",), as_outcome=bool)


def test_accelerate_wrap_classes():
    from accelerate.utils.dataclasses import get_module_class_from_name

    def pattern_for(rng, names):
        return rng.choice([*names[:3], "Module", "linear", "Block.", "nn.Linear", "Lin"])

    described = "accelerate.launcher.fsdp_transformer_layer_cls_to_wrap"
    compare(described, get_module_class_from_name, pattern_for=pattern_for, as_outcome=bool)


def test_torch_parallel_plan():
    from torch.distributed.tensor.parallel import ParallelStyle, parallelize_module

    class Noting(ParallelStyle, list):
        def _apply(self, module, device_mesh):
            self.append(module)
            return module

    def real(model, pattern):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parallelize_module(model, SimpleNamespace(ndim=1), {pattern: (noted := Noting())})
        return names_of(model, noted)

    compare("torch.parallelize_module.parallelize_plan", real, GLOB)


@pytest.mark.parametrize("method", ["get_submodule", "get_parameter"])
def test_torch_paths(method):
    compare(f"torch.{method}.target", accepts(getattr(nn.Module, method), AttributeError), ("*",), as_outcome=bool)


def test_timm_freeze():
    from timm.utils import freeze

    compare("timm.freeze.submodules", accepts(freeze, AttributeError), ("*",), as_outcome=bool)


def test_timm_weight_decay():
    from timm.optim import param_groups_weight_decay

    def real(model, pattern):
        groups = param_groups_weight_decay(model, 0.1, no_weight_decay_list=[pattern])
        return names_of(model, [part for group in groups if not group["weight_decay"] for part in group["params"]])

    def without_vectors(rng):
        """timm exempts every vector from decay, whatever its name."""
        model = random_model(rng)
        for module in model.modules():
            module.bias = None
        return model

    compare("timm.model.no_weight_decay", real, GLOB, build=without_vectors)


def test_torchvision_intermediate_layers():
    from torchvision.models._utils import IntermediateLayerGetter

    real = accepts(lambda model, pattern: IntermediateLayerGetter(model, {pattern: "out"}), ValueError)
    compare("torchvision.IntermediateLayerGetter.return_layers", real, as_outcome=bool)


def test_torchvision_feature_extractor():
    from torchvision.models.feature_extraction import create_feature_extractor

    rng, outcomes = random.Random(0), set()
    real = accepts(lambda model, pattern: create_feature_extractor(model, [pattern]), ValueError)
    for _ in range(6):
        model = random_model(rng, depth=2)
        nodes, _ = graph_nodes(model)
        for pattern in (near(rng, nodes) for _ in range(8)):
            ours = any(map(matcher("dot-prefix", pattern), nodes))
            # torchvision reads the dots as wildcards while it validates, and drops such a name afterwards.
            is_dropped = not ours and any(re.match(rf"{pattern}(\.|$)", node) for node in nodes)
            assert is_dropped or ours == real(model, pattern), pattern
            outcomes.add(ours)
    assert outcomes == {True, False}


def test_mmengine():
    from mmengine.optim import DefaultOptimWrapperConstructor

    def real(model, pattern):
        wrapper, keys = {"optimizer": {"type": "SGD", "lr": 1.0}}, {"custom_keys": {pattern: {"lr_mult": 0}}}
        DefaultOptimWrapperConstructor(wrapper, keys).add_params(groups := [], model)
        return names_of(model, [group["params"][0] for group in groups if group.get("lr") == 0])

    def pattern_for(rng, names):
        return rng.choice(["", "", "."]) + near(rng, names)

    compare("mmengine.paramwise.custom_keys", real, build=with_own_parameter, pattern_for=pattern_for)
