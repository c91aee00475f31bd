"""Patterns in the calls, keywords and attributes of libraries."""

import pytest
from hub_models import write_models
from toy import LLAMA, NET

RESNET = "import torchvision\nmodel = torchvision.models.resnet18()\n"
TRAINER = "from transformers import Trainer, TrainingArguments\nTrainer(llama(), TrainingArguments({})).train()"
LOADED = "import transformers\ntransformers.AutoModelForCausalLM.from_pretrained('models/llama', {})"
VEOMNI = "from veomni.distributed.utils import *\nimport veomni.distributed.utils as utils\n"
EACH = "for name, _ in model.named_parameters():\n    if utils.{}:\n        print(name)\n"
# Each is a script with LIVE and DEAD in it, and the two patterns.
CALLS = {
    "no split": (LLAMA, "llama()._no_split_modules = [LIVE, DEAD]", "LlamaDecoderLayer", "LlamaDecoder"),
    "fp32": (LLAMA, "llama()._keep_in_fp32_modules = [LIVE, DEAD]", "layers.*.mlp", "lm_heda"),
    "tp_plan": (
        LLAMA,
        "llama().tp_plan = {LIVE: 'colwise', DEAD: 'colwise'}",
        "model.layers.*.mlp",
        "model.layers.0.mlp",
    ),
    "tp_plan on loading": ("", LOADED.format("tp_plan={LIVE: 1, DEAD: 1}"), "lm_head", "layers.*.mlp"),
    "optimizer targets": (LLAMA, TRAINER.format("optim_target_modules=[LIVE, DEAD]"), ".*attn.*", "input_layernorm1"),
    "wrap classes": (
        LLAMA,
        TRAINER.format("fsdp_config={'transformer_layer_cls_to_wrap': [LIVE, DEAD]}"),
        *("LlamaMLP", "LlamaBlock"),
    ),
    "wrap classes of a plugin": (
        LLAMA,
        "import accelerate\n"
        "plugin = accelerate.FullyShardedDataParallelPlugin(transformer_cls_names_to_wrap=[LIVE, DEAD])\n"
        "model = accelerate.Accelerator(fsdp_plugin=plugin).prepare(llama())",
        *("LlamaMLP", "LlamaBlock"),
    ),
    "int8": (
        "",
        LOADED.format("quantization_config=transformers.BitsAndBytesConfig(llm_int8_skip_modules=[LIVE, DEAD])"),
        *("down_proj", "layers.0.mlp.dow"),
    ),
    "parallelize_module": (
        NET,
        "from torch.distributed.tensor.parallel import parallelize_module, ColwiseParallel as Col\n"
        "mesh = torch.distributed.init_device_mesh('cuda', (8,))\n"
        "model = parallelize_module(model, mesh, {LIVE: Col()})\nparallelize_module(model, mesh, {DEAD: Col()})",
        *("encoder.*.attention", "*.attention"),
    ),
    "timm freeze": (NET, "import timm.utils\ntimm.utils.freeze(model, [LIVE, DEAD])", "encoder.0", "encoder.*"),
    "feature nodes": (
        RESNET,
        "from torchvision.models import feature_extraction as fx\n"
        "fx.create_feature_extractor(model, {LIVE: 1, DEAD: 2})",
        *("layer1.0.add", "layer[23]"),
    ),
    "return layers": (
        RESNET,
        "torchvision.models._utils.IntermediateLayerGetter(model, {LIVE: 'a', DEAD: 'b'})",
        *("layer1", "layer2.0"),
    ),
    "custom_keys": (
        NET,
        "from mmengine.optim import build_optim_wrapper\n"
        "build_optim_wrapper(model, dict(optimizer=dict(type='SGD', lr=1),"
        " paramwise_cfg=dict(custom_keys={LIVE: dict(lr_mult=0), DEAD: dict(lr_mult=0)})))",
        *("neck", "backbone"),
    ),
    "plan": (
        NET,
        "from veomni.distributed.parallel_plan import ParallelPlan\n"
        "keys = {LIVE: 0, DEAD: 0}\nParallelPlan(extra_parallel_plan={'ep': keys}).apply(model, {})",
        *("*.attention.weight", "encoder.*.attention"),
    ),
    "any": (
        NET,
        VEOMNI + EACH.format("check_any_fqn_match([LIVE, DEAD], name, prefix='encoder')"),
        "*.attention.bias",
        "*.bias",
    ),
    "one": (
        NET,
        VEOMNI + EACH.format("check_fqn_match(LIVE, name)") + EACH.format("check_fqn_match(DEAD, name)"),
        *("*.bias", "neck"),
    ),
    "all": (
        NET,
        VEOMNI + "utils.check_all_fqn_match([LIVE, DEAD], [name for name, _ in model.named_parameters()][:2])",
        *("encoder.*.attention.weight", "classifier.bias"),
    ),
    "get": (
        NET,
        VEOMNI + "for path in (LIVE, DEAD):\n    utils.get_module_from_path(model, path)",
        "neck.0.in_features",
        "neck.3",
    ),
    "set": (
        NET,
        VEOMNI + "utils.set_module_from_path(model, LIVE, 1), utils.set_module_from_path(Net(), DEAD, 1)",
        "neck.0",
        "neck.0.wieght",
    ),
    "freeze": (NET, "import freezelint\nfreezelint.freeze(model, [LIVE], exclude=DEAD)", "tag:norm", "tag:bais"),
    "own tag": (
        NET,
        "from freezelint import add_tag, freeze\nadd_tag(model, 'top', 'neck')\nfreeze(model, train_only=[LIVE, DEAD])",
        *("tag:top", "encoder.3"),
    ),
    "dialect": (
        NET,
        "import freezelint\nfreezelint.unfreeze(model, [LIVE, DEAD], dialect='layer-index', prefix='encoder')",
        *("*.attention", "*.bias"),
    ),
    "groups": (NET, "import freezelint\nfreezelint.param_groups(model, {(LIVE, DEAD): {'lr': 1}})", "neck.*", "nekc"),
}


@pytest.mark.parametrize(("setup", "code", "live", "dead"), CALLS.values(), ids=CALLS)
def test_call(project, setup, code, live, dead):
    write_models(project)
    report = project.check_script(setup, code.replace("LIVE", repr(live)).replace("DEAD", repr(dead)))
    assert (report.verdicts[live], report.verdicts[dead]) == ("matched", "dead"), report
    assert len(report.problems) == 1, report["diagnostics"]


def test_a_class_declares_its_own_lists(project):
    report = project.check_script(
        LLAMA,
        """
        class VisionLayer: ...

        class Mine(LlamaForCausalLM):
            _no_split_modules = ["LlamaDecoderLayer", "VisionLayer", "LlamaDecoderLayr"]
            _keep_in_fp32_modules = LlamaForCausalLM._keep_in_fp32_modules or ["lm_head"]

        Mine(llama().config)
        """,
    )
    assert report.verdicts == {
        "LlamaDecoderLayer": "matched",
        "VisionLayer": "spare",
        "LlamaDecoderLayr": "dead",
        "lm_head": "matched",
    }


def test_a_stock_models_entries_are_not_the_users(project):
    report = project.check_script(
        LLAMA,
        "model = llama()\nmodel._no_split_modules.add(llama.__name__)\n",
        "model._no_split_modules = [*model._no_split_modules, 'LlamaMLP']",
    )
    assert report.verdicts == {"LlamaMLP": "matched"}


def test_no_weight_decay(project):
    report = project.check_script(
        NET,
        """
        class Tokens(Net):
            def __init__(self, distilled=False):
                super().__init__()
                self.pos_embed = nn.Parameter(torch.zeros(4))
                self.cls_token = nn.Parameter(torch.zeros(4))
                if distilled:
                    self.dist_token = nn.Parameter(torch.zeros(4))

            def no_weight_decay(self):
                return {"pos_embed", "cls_tokne", "dist_token", "time_embed", "neck.*", "classifier"}

        Tokens()
        """,
    )
    assert report.verdicts == {
        **dict.fromkeys(("pos_embed", "neck.*"), "matched"),
        **dict.fromkeys(("dist_token", "time_embed"), "spare"),
        **dict.fromkeys(("cls_tokne", "classifier"), "dead"),
    }


def test_patterns_are_checked_beside_an_unknown_argument(project):
    script = "import peft\nconfig = peft.LoraConfig(r=open('absent').rank, target_modules=['q_proj', 'v_porj'])\n"
    report = project.check_script(LLAMA, script, "peft.get_peft_model(llama(), config)")
    assert report.verdicts == {"q_proj": "matched", "v_porj": "dead"}


def test_a_new_submodule_is_not_a_mistake(project):
    report = project.check_script(NET, "model.set_submodule('neck.adapter', nn.Identity())")
    assert report.verdicts == {"neck.adapter": "spare"}


def test_a_plan_for_an_unknown_model_is_unverified(project):
    script = LOADED.format("tp_plan={'x': 1}").replace("models/llama", "nobody/nothing")
    assert project.check_script(NET, script, offline=True).verdicts == {"x": "unverified"}


def test_the_library_wants_what_it_negates_to_exist(project):
    report = project.check_script(NET, "import freezelint\nfreezelint.freeze(model, '!(clasifier)', eval_mode=True)")
    assert [code for code, _ in report.problems] == ["FZ101"]


def test_an_absent_role_is_spare_in_parameter_groups(project):
    report = project.check_script(LLAMA, "import freezelint\nfreezelint.param_groups(llama(), no_decay=['tag:bias'])")
    assert report.verdicts == {"tag:bias": "spare"}


def test_a_copied_function_that_calls_itself_is_no_site(project):
    copied = """
        def get_module_from_path(model, path):
            first, _, rest = path.partition(".")
            return get_module_from_path(getattr(model, first), rest) if rest else getattr(model, first)
    """
    assert project.check_script(NET, copied, "get_module_from_path(model, 'neck.0')").verdicts == {"neck.0": "matched"}
