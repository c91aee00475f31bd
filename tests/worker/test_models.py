"""Models from each library are built without weights, with the names that they have at the site."""

import json

import pytest

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 128256,
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_hidden_layers": 2,
    "num_attention_heads": 128,
}
UNET = {
    "_class_name": "UNet2DConditionModel",
    "block_out_channels": [32, 64],
    "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
    "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
}
NET = "model = nn.Sequential(OrderedDict(stem=nn.Linear(2, 2)))\n"

BUILDS = {
    "torchvision weights": ("model = models.resnet18(weights='DEFAULT')", "layer4.1.", "layer5."),
    "torchvision pretrained": ("model = models.densenet121(pretrained=True)", "features.norm5", "fc."),
    "torchvision regnet": ("model = models.regnet_y_400mf(weights='DEFAULT')", "trunk_output.", "features."),
    "pretrained drops a part": ("model = models.googlenet(weights='DEFAULT')", "inception3a.", "aux1."),
    "detection": ("model = models.detection.fasterrcnn_resnet50_fpn(weights='DEFAULT')", "rpn.head.", "neck."),
    "torchvision by hub name": ("model = torch.hub.load('pytorch/vision:v0.10.0', 'resnet18')", "layer1.", "stem."),
    "timm": (
        "import timm\nmodel = timm.create_model('vit_tiny_patch16_224', pretrained=True)",
        "blocks.11.",
        "blocks.12.",
    ),
    "head swap": ("model = models.resnet18()\nmodel.fc = nn.Sequential(nn.Linear(2, 2))", "fc.0.", "fc.1."),
    "auto class": (
        "from transformers import AutoModelForCausalLM\n"
        "model = AutoModelForCausalLM.from_pretrained('llama', device_map='auto', torch_dtype='auto',"
        " attn_implementation='flash_attention_2', num_hidden_layers=3)",
        "model.layers.2.",
        "model.layers.3.",
    ),
    "quantized": (
        "from transformers import AutoModel, BitsAndBytesConfig\n"
        "model = AutoModel.from_pretrained('llama', quantization_config=BitsAndBytesConfig(load_in_4bit=True))",
        "layers.1.",
        "model.layers.",
    ),
    "labels from data": (
        "from datasets import load_dataset\nfrom transformers import LlamaForSequenceClassification as Model\n"
        "labels = load_dataset('x')['train'].features['label'].names\n"
        "model = Model.from_pretrained('llama', num_labels=len(labels), id2label=dict(enumerate(labels)))",
        "score.",
        "pooler.",
    ),
    "saved and loaded": (
        "from transformers import AutoModel, BertConfig, BertModel\n"
        "BertModel(BertConfig(num_hidden_layers=1)).save_pretrained('out')\nmodel = AutoModel.from_pretrained('out')",
        "encoder.layer.0.",
        "encoder.layer.1.",
    ),
    "diffusers": (
        "from diffusers import UNet2DConditionModel\n"
        "model = UNet2DConditionModel.from_pretrained('pipe', subfolder='unet')",
        "mid_block.",
        "middle_block.",
    ),
    "diffusers pipeline": (
        "from diffusers import DiffusionPipeline\nmodel = DiffusionPipeline.from_pretrained('pipe').to('cuda').unet",
        "conv_in.",
        "conv_first.",
    ),
    "ddp": (
        NET + "torch.distributed.init_process_group('nccl')\n"
        "model = nn.parallel.DistributedDataParallel(model, device_ids=[int(os.environ['LOCAL_RANK'])])",
        "module.stem.",
        "stem.",
    ),
    "compile": (NET + "model = torch.compile(model, mode='max-autotune')", "_orig_mod.stem.", "stem."),
    "constructor probes a shape": (
        "class Probe(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.trunk = nn.Conv2d(3, 4096, 3)\n"
        "        width = self.trunk(torch.zeros(1, 3, 8, 8)).flatten(1).shape[1]\n"
        "        self.table = nn.Parameter(torch.Tensor(width, 4096))\n"
        "        self.rates = [rate.item() for rate in torch.linspace(0, 1, 4)]\nmodel = Probe()",
        "table",
        "tables",
    ),
}


def script(build, *patterns):
    imports = "import os\nfrom collections import OrderedDict\n"
    imports += "import torch\nfrom torch import nn\nfrom torchvision import models\n"
    return f"{imports}{build}\nchosen = [p for n, p in model.named_parameters() if n.startswith({patterns!r})]\n"


@pytest.fixture
def configs(project):
    project.write("llama/config.json", json.dumps(LLAMA))
    project.write("pipe/unet/config.json", json.dumps(UNET))
    project.write("pipe/model_index.json", json.dumps({"unet": ["diffusers", "UNet2DConditionModel"]}))


@pytest.mark.parametrize(("build", "live", "dead"), BUILDS.values(), ids=BUILDS)
def test_names_are_those_of_the_real_model(project, configs, build, live, dead):
    report = project.check_script(script(build, live, dead), offline=True)
    assert report.verdicts == {live: "matched", dead: "dead"}


@pytest.mark.parametrize("model_type", ["llama", "only_on_the_hub"])
def test_hub_code_does_not_run_and_leaves_names_uncertain(project, model_type):
    config = {**LLAMA, "model_type": model_type, "auto_map": {"AutoModel": "own.Model", "AutoConfig": "own.Config"}}
    project.write("remote/config.json", json.dumps(config))
    project.write("remote/own.py", "import os\nos.abort()\n")
    build = "from transformers import AutoModel\nmodel = AutoModel.from_pretrained('remote', trust_remote_code=True)"
    report = project.check_script(script(build, "transformer."))
    assert report.verdicts == {"transformer.": "unverified"}
    assert "code on the hub" in report.site("transformer.")["reason"]
