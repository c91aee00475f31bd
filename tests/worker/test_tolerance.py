"""A rehearsal gets past what the names do not depend on, and never calls a pattern dead on a guess."""

import pytest
import toy

HEADER = """
import argparse, os, sys
import torch
from torch import nn
from missing_library import load_data, add_adapters, Block

class Net(nn.Module):
    def __init__(self, classes=3, depth=2):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(depth))
        self.head = nn.Linear(4, classes) if classes > 0 else nn.Identity()

data = load_data()
"""
FREEZE = """
for name, parameter in model.named_parameters():
    if "extra" in name or "blocks" in name:
        parameter.requires_grad = False
"""

CERTAIN = {
    "size from data": "model = Net(classes=len(data.classes))",
    "size by arithmetic": "model = Net(classes=int(data.labels.max()) + 1)",
    "unpacking": "train, (valid, test), *rest = data.split()\nmodel = Net(len(train))",
    "gpu": "assert torch.cuda.is_available()\ntorch.cuda.set_device(0)\nmodel = Net().cuda().to('cuda:0').half()",
    "missing data folder": "if not os.path.isdir('/no/data'):\n    sys.exit('no data')\nmodel = Net()",
    "missing checkpoint": "model = Net()\nmodel.load_state_dict(torch.load('best.pt')['model'])",
    "tracker": "import wandb\nmodel = Net()\nwandb.init(project='x')\nwandb.watch(model)",
    "environment": "rank = int(os.environ['LOCAL_RANK'])\nmodel = Net().to(rank)",
    "outdated import": "from transformers import AdamW\nmodel = Net()\nAdamW(model.parameters(), correct_bias=False)",
    "tokenizer": (
        "from transformers import AutoTokenizer\n"
        "model = Net(classes=len(AutoTokenizer.from_pretrained('nobody/nothing')))"
    ),
    "guess about something else": "model = Net()\nif data.is_large:\n    print(model)\n    batch = 2",
    "own handler": "try:\n    import not_installed\n    model = None\nexcept ImportError:\n    model = Net()",
    "handler of last resort": (
        "def main():\n    global model\n    open('absent.txt')\n    model = Net()\n"
        "try:\n    main()\nexcept Exception:\n    print('failed')"
    ),
    "data generation": "samples = []\nfor i in range(10**9):\n    samples.append(i * i)\nmodel = Net()",
    "own dataset": (
        "class Images(torch.utils.data.Dataset):\n    def __init__(self):\n        while True: pass\n"
        "loader = torch.utils.data.DataLoader(Images(), num_workers=8)\nmodel = Net(len(loader.dataset.classes))"
    ),
    "after training": (
        "model = Net()\noptimizer = torch.optim.SGD(model.parameters(), lr=1)\nwhile True:\n"
        "    for x, y in data:\n        model(x).sum().backward()\n        optimizer.step()"
    ),
    "stand-in decorator": "@load_data.cached(3)\ndef build():\n    return Net()\nmodel = build()",
    "whole model in a loop over folds": "for fold in data.folds():\n    model = Net()",
}

UNCERTAIN = {
    "layer count": "model = Net(depth=len(data.stages))",
    "layer count by option": (
        "parser = argparse.ArgumentParser()\nparser.add_argument('--depth', type=int, required=True)\n"
        "model = Net(depth=parser.parse_args().depth)"
    ),
    "skipped change": "model = Net()\nadd_adapters(model)",
    "failed change": "model = Net()\nmodel.part = Block(4)",
    "unknown part": "model = nn.ModuleDict({'blocks': nn.Sequential(nn.Linear(2, 2), Block())})",
    "branch adds a part": "model = Net()\nif data.kind == 'big':\n    model.extra = nn.Linear(2, 2)",
    "branch picks the model": "if data.kind == 'big':\n    model = Block()\nelse:\n    model = Net()",
    "branch picks a count": "depth = 2\nif data.kind == 'big':\n    depth = 9\nmodel = Net(depth=depth)",
    "expression picks the model": "model = Block() if data.kind == 'big' else Net()",
    "early return": (
        "def build():\n    if data.kind == 'big':\n        return Block()\n    return Net()\nmodel = build()"
    ),
    "branch in a constructor": (
        "class Big(Net):\n    def __init__(self):\n        super().__init__()\n"
        "        if data.kind == 'big':\n            self.extra = nn.Linear(2, 2)\nmodel = Big()"
    ),
    "branch fills a list of layers": (
        "from collections import OrderedDict\nparts = OrderedDict(blocks=nn.Linear(2, 2))\n"
        "if data.kind == 'big':\n    parts['extra'] = nn.Linear(2, 2)\nmodel = nn.Sequential(parts)"
    ),
    "branch appends a layer": (
        "layers = [nn.Linear(2, 2)]\nif data.kind == 'big':\n    layers.append(nn.Linear(2, 2))\n"
        "model = nn.ModuleDict({'blocks': nn.Sequential(*layers)})"
    ),
    "parts named by data": (
        "model = nn.ModuleDict({'blocks': nn.Linear(2, 2), **{task: nn.Linear(2, 2) for task in data.tasks}})"
    ),
    "copy of an uncertain model": "import copy\nfirst = Net()\nadd_adapters(first)\nmodel = copy.deepcopy(first)",
    "missing base class": (
        "from missing_library import BaseModel\nclass Own(BaseModel):\n    def __init__(self):\n"
        "        super().__init__()\n        self.blocks = nn.Linear(2, 2)\nmodel = Own()"
    ),
    "failure inside a helper": "def grow(net):\n    net.add_module('extra', Block())\nmodel = Net()\ngrow(model)",
    "change in a loop that did not run": "model = Net()\nfor part in undefined_name:\n    add_adapters(model, part)",
    "name from a missing file": (
        "import json\nsettings = json.load(open('absent.json'))\nmodel = Net(depth=settings['depth'])"
    ),
}


@pytest.mark.parametrize("setup", CERTAIN.values(), ids=CERTAIN)
def test_what_names_do_not_depend_on_is_passed(project, setup):
    report = project.check_script(HEADER, setup + "\n", FREEZE)
    assert report.verdicts == {"blocks": "matched", "extra": "dead"}


@pytest.mark.parametrize("setup", UNCERTAIN.values(), ids=UNCERTAIN)
def test_a_guess_is_never_an_error(project, setup):
    report = project.check_script(HEADER, setup + "\n", FREEZE)
    assert report.errors == []
    assert report.site("extra")["verdict"] == "unverified"
    assert report.site("extra")["reason"]


def test_a_model_wrapped_only_on_several_gpus_is_not_called_unwrapped(project):
    report = project.check_script(
        HEADER,
        """
        model = Net()
        if torch.cuda.device_count() > 1:
            model = nn.DataParallel(model)
        kept = [p for n, p in model.named_parameters() if n.startswith("module.head")]
        """,
    )
    assert report.verdicts == {"module.head": "unverified"}


def test_a_script_that_fails_early_does_not_pass_for_the_files_it_imports(project):
    project.write(
        "setup_model.py", "def freeze(model):\n    return [p for n, p in model.named_parameters() if 'a' in n]\n"
    )
    report = project.check_script("from setup_model import freeze\nimport sys\nsys.exit(1)\nfreeze(None)\n")
    assert report.verdicts == {"a": "unverified"}


def test_a_slip_in_an_uncertain_model_is_pointed_out(project):
    site = 'chosen = [name for name, _ in model.named_parameters() if "clasifier" in name]'
    found = project.check_script(toy.NET, "import absent\nabsent.add_parts(model)\n", site).only("FZ002")
    assert found["suggestions"] == ["classifier"]


@pytest.mark.parametrize(
    "reader",
    [
        "while True:\n    chunk = source.read(8192)\n    if not chunk:\n        break\n",
        "import yaml\nclass Stream:\n    def read(self, size):\n        return source\nyaml.safe_load(Stream())\n",
    ],
    ids=["own-loop", "library-loop"],
)
def test_reading_a_download_to_its_end_does_not_hang(project, reader):
    opening = "import urllib.request\nsource = urllib.request.urlopen('http://127.0.0.1:9/weights')\n"
    site = 'chosen = [name for name, _ in model.named_parameters() if "neck" in name]'
    assert project.check_script(opening, reader, toy.NET, site, timeout=20).verdicts == {"neck": "matched"}


@pytest.mark.parametrize("size", ["None", "-1"])
def test_a_placeholder_for_a_size_changes_no_name(project, size):
    site = 'chosen = [name for name, _ in model.named_parameters() if "classifier" in name or "pooler" in name]'
    report = project.check_script(toy.NET.replace("nn.Linear(4, 2)", f"nn.Linear(4, {size})"), site)
    assert report.verdicts == {"classifier": "matched", "pooler": "dead"}


@pytest.mark.parametrize(
    "load",
    [
        'BertForTokenClassification.from_pretrained("./absent/bert", num_labels=3)',
        'BertForTokenClassification(BertConfig.from_json_file("absent.json"))',
    ],
)
def test_a_class_gives_its_names_when_its_config_is_not_there(project, load):
    script = f"""
        from transformers import BertConfig, BertForTokenClassification
        model = {load}
        for name, parameter in model.named_parameters():
            parameter.requires_grad = any(part in name for part in ["LayerNorm", "layer.11.", "adapter"])
        model.bert.embeddings.requires_grad_(False)
        model.bert.encoder.layer[11].requires_grad_(False)
    """
    report = project.check_script(script)
    assert [text for text, verdict in report.verdicts.items() if verdict != "unverified"] == [
        "LayerNorm",
        "model.bert.embeddings",
    ]
    assert (len(report.verdicts), report.errors) == (5, [])


def test_names_taken_from_a_checkpoint_are_no_patterns(project):
    script = """
        def restore(model, checkpoint, skipped):
            return [name for name in model.state_dict() if name in checkpoint and name not in skipped]

        def missing(model, state_dict):
            return [name for name in model.state_dict() if name not in list(state_dict)]

        HELPERS = [restore, missing]
    """
    project.write("restore.py", script)
    assert list(project.check(build=False).verdicts) == ["skipped"]


@pytest.mark.parametrize("text", ["", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"])
def test_a_file_that_holds_no_notebook_yet_is_no_error_in_a_folder(project, text):
    project.write("new.ipynb", text)
    assert project.check().problems == []
    assert project.check("new.ipynb").problems == [("FZ001", 1)]


@pytest.mark.parametrize(
    ("base", "call"),
    [
        ("transformers.BertPreTrainedModel", "super().__init__(absent.config())"),
        ("torchmetrics.Metric", "super(nn.Linear, self).__init__()"),
    ],
)
def test_a_module_whose_base_fails_to_initialise(project, base, call):
    script = f"""
        import absent, {base.partition(".")[0]}
        from torch import nn
        class Part({base}):
            def __init__(self):
                {call}
                self.stem = nn.Linear(2, 2)
            update = compute = None
        model = nn.ModuleDict(dict(part=Part()))
        model.part.requires_grad_(False)
        chosen = [name for name, _ in model.named_parameters() if "stem" in name or "pooler" in name]
    """
    assert project.check_script(script).verdicts == {"model.part": "matched", "stem": "matched", "pooler": "unverified"}


def test_an_own_layer_with_the_constructor_of_torch_takes_an_unknown_size(project):
    script = """
        import absent
        from torch import nn
        class HalfNorm(nn.LayerNorm):
            pass
        model = nn.ModuleDict(dict(norm=HalfNorm(absent.width), head=nn.Linear(2, 2)))
        model.norm.requires_grad_(False)
    """
    report = project.check_script(script)
    assert (report.site("model.norm")["matches"], report.problems) == (2, [])


def test_a_backslash_before_a_blank_line(project):
    script = "from torch import nn \\\n\nmodel = nn.Linear(2, 2)\nmodel.bias.requires_grad_(False)\n"
    (project.root / "train.py").write_text(script)
    assert project.check("train.py").verdicts == {"model.bias": "matched"}


def test_a_project_that_replaces_the_import_function(project):
    script = """
        import builtins
        from torch import nn
        real, model = builtins.__import__, nn.ModuleDict({"head": nn.Linear(2, 2)})
        def patched(name, *rest, **keywords):
            if name.startswith("settings"):
                model.head.requires_grad_(False)
            return real(name, *rest, **keywords)
        builtins.__import__ = patched
        import json
        builtins.__import__ = real
    """
    assert project.check_script(script).verdicts == {"model.head": "matched"}


def test_sets_of_a_models_own_names_are_no_patterns(project):
    script = """
        def groups(model):
            plain, decayed = set(), set()
            for name, parameter in model.named_parameters():
                if name.endswith("bias"):
                    plain.add(name)
                else:
                    decayed.add(name)
            table = dict(model.named_parameters())
            return [table[name] for name in sorted(plain | decayed)]
    """
    project.write("groups.py", script)
    assert list(project.check(build=False).verdicts) == ["bias"]


def test_a_config_that_is_imported_from_a_temporary_copy(project):
    project.write("configs/small.py", "width = 2\npart = 'head'\n")
    script = """
        import importlib, os, shutil, sys, tempfile, torch
        with tempfile.TemporaryDirectory() as folder:
            copy = os.path.join(folder, "copied.py")
            open(copy, "w").close()
            shutil.copyfile("configs/small.py", copy)
            sys.path.insert(0, folder)
            config = importlib.import_module("copied")
        shutil.copy("configs/small.py", "backup.py")
        model = torch.nn.ModuleDict({config.part: torch.nn.Linear(config.width, 2)})
        tuned = [p for n, p in model.named_parameters() if "nekc" in n or "head" in n]
    """
    assert project.check_script(script).verdicts == {"head": "matched", "nekc": "dead"}
    assert not (project.root / "backup.py").exists()


def test_a_mixin_on_a_model_that_could_not_be_built(project):
    script = """
        import absent_zoo, torch
        from torch import nn
        class Mixin(nn.Module):
            pass
        language = absent_zoo.load()
        language.__class__ = type(language.__class__.__name__, (Mixin, language.__class__), {})
        model = nn.Module()
        model.head, model.language = nn.Linear(2, 2), language
        tuned = [p for n, p in model.named_parameters() if "head" in n]
        torch.optim.SGD(tuned, lr=1).step()
    """
    assert project.check_script(script).verdicts == {"head": "matched"}
