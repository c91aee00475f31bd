"""The forms of FZ105 and FZ201 that need no model, and the filter that decides what is rehearsed."""

import time

import pytest

from freezelint.files.variables import Variables
from freezelint.scan.training import changes_training

NAMES = "for name, p in model.named_parameters():\n    "
TEST = NAMES + "if {}:\n        p.requires_grad = False\n"
KEPT = "params = model.parameters()\n"
EACH = "for p in model.parameters():\n    "
STATE = "for key, value in model.state_dict().items():\n    "


def scan(project, code):
    return project.check_script(code + "\nimport torch\n", build=False)


@pytest.mark.parametrize(
    ("code", "line", "advice"),
    [
        (TEST.format('"norm" or "head" in name'), 2, 'write "norm" in name'),
        (TEST.format('name == "fc.weight" or "fc.bias"'), 2, 'write name == "fc.bias"'),
        (TEST.format('"norm" and "head" not in name'), 2, 'write "norm" not in name'),
        (TEST.format('name != "fc.weight" or "fc.bias"'), 2, "each pattern"),
        (TEST.format('not "norm" in name or "head"'), 2, "each pattern"),
        (TEST.format('("norm" or "head") in name'), 2, 'just "norm"'),
        (NAMES + 'p.requires_grad = "norm" or "head" in name', 2, "every name"),
        ('keys = ("head")\n' + TEST.format("any(key in name for key in keys)"), 1, 'write ["head"]'),
        (KEPT + "size = sum(p.numel() for p in params)\nAdam(params)", 3, "line 2 has used it up"),
        (KEPT + 'list(params)\nSGD([{"params": params}])', 3, "list(model.parameters())"),
        (KEPT + "for i, p in enumerate(params):\n    print(p)\nAdam(params=params)", 4, "line 2"),
        (KEPT + "for x in data:\n    if clip:\n        clip_grad_norm_(params, 1)", 4, "first turn"),
        ("params = filter(\n    wanted,\n    model.parameters(),\n)\nAdam(params)\nSGD(params)", 6, "line 5"),
    ],
)
def test_constant_test(project, code, line, advice):
    report = scan(project, code)
    assert report.problems == [("FZ105", line)]
    assert advice in report.only("FZ105")["text"]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (EACH + "p.require_grad = False", "write requires_grad_(False)"),
        (EACH + "p.required_grad = args.tune", "write requires_grad_(args.tune)"),
        (EACH + "p.requires_grad_ = False", "replaces the method"),
        (EACH + "p.requires_grad == False", "write p.requires_grad = False"),
        (EACH + "p.data.requires_grad = False", "write p.requires_grad = False"),
        (EACH + "p.detach().requires_grad_(False)", "write p.requires_grad_(False)"),
        (STATE + "value.requires_grad = False", "detached copies"),
        (STATE + "value.requires_grad = True", "detached copies"),
        ('state = model.state_dict()\nstate["fc.bias"].requires_grad = False', "detached copies"),
        ("for child in model.children():\n    child.requires_grad = False", "on a module"),
        ("self.bert = AutoModel.from_pretrained(name)\nself.bert.requires_grad = False", "on a module"),
    ],
)
def test_no_op_freeze(project, code, advice):
    report = scan(project, code)
    assert report.problems == [("FZ201", 2)]
    assert advice in report.only("FZ201")["text"]


@pytest.mark.parametrize(
    "code",
    [
        TEST.format('"norm" in name or "head" in name'),
        TEST.format('(prefix or "head") in name'),
        TEST.format('any(digit in name for digit in "012")'),
        NAMES + 'groups["bias" in name and "plain" or "decay"].append(p)',
        'keys = "fc,head"\n' + TEST.format('any(key in name for key in keys.split(","))'),
        "params = list(model.parameters())\nAdam(params)\nSGD(params)",
        KEPT + "params = list(params)\nAdam(params)\nSGD(params)",
        KEPT + "Adam(params)\nSGD(params=others)",
        KEPT + "Adam(params)\nparams, rate = more()\nSGD(params)",
        KEPT + "group = dict(params=params)\nAdam(params)",
        KEPT + "if adam:\n    Adam(params)\nelse:\n    SGD(params)",
        KEPT + "try:\n    Adam(params, fused=True)\nexcept TypeError:\n    Adam(params)",
        KEPT + "for epoch in epochs:\n    if optimizer is None:\n        optimizer = Adam(params)",
        KEPT + "for kind in kinds:\n    optimizer = Adam(params)\n    break",
        KEPT + "for p in params:\n    break\nAdam(params)",
        "import paddle\n" + KEPT + "Adam(params)\nSGD(params)",
        "class Pair:\n    def parameters(self):\n        return []\n" + KEPT + "Adam(params)\nSGD(params)",
        "items = widget.children()\nlist(items)\nlist(items)",
        "args.require_grad = False",
        "node.require_grad = True\ndef wanted(node):\n    return node.require_grad",
        "model.requires_grad_ = lambda flag: None",
        "batch.data.requires_grad = True",
        "x = p.detach().requires_grad_(True)",
        STATE + "value.requires_grad = True\n    fast[key] = value",
        STATE + "value = own[key]\n    value.requires_grad = False",
        "for value in model.state_dict(keep_vars=True).values():\n    value.requires_grad = False",
        "table = torch.nn.Embedding.from_pretrained(vectors)\ntable.requires_grad = False",
        "model = torch.nn.Linear(2, 2)\nfreeze(model)\nmodel.requires_grad = False",
    ],
)
def test_near_miss(project, code):
    assert not scan(project, code).problems


@pytest.mark.parametrize(
    "code",
    [
        "model.load_state_dict(torch.load(path, map_location='cpu', weights_only=True), strict=False)",
        "model.load_state_dict(\n    state,  # the weights :)\n    False,\n)",
        "model.load_state_dict(state, **options)",
        "p.requires_grad=False",
        "model.requires_grad_(\n    False\n)",
        "setattr(p, 'requires_grad', False)",
        "from peft import PeftModel as Adapted",
        "model.load_adapter(path)",
        "model.freeze_feature_encoder()",
        "model.fc = ArcFace(\n    512, 10\n)",
        "import torch\nm.top = L(512, 10)",
        "import torch\nmodel.top = make(10)",
        "net.classifier[-1] = new",
        "self.model.fc = head",
        "model.fc.out_features = 10",
        "model.resize_token_embeddings(10)",
        "model.add_module('top', top)",
        "from torch.optim import Adam as A\nA(\n    [{'params': model.fc.parameters()}]\n)",
    ],
)
def test_changes_training(code):
    assert changes_training(Variables(code))


@pytest.mark.parametrize(
    "code",
    [
        "model.load_state_dict(torch.load(path, map_location='cpu'))",
        "model.load_state_dict(\n    state,\n    strict=True,\n)",
        "x = torch.zeros(2, requires_grad=True)",
        "if p.requires_grad == False: pass",
        "import torch\nself.fc = nn.Linear(2, 2)\nself.out_features = 2",
        "import torch\nargs.folder = Path(folder)\nmodel.config.use_cache = False",
        "torch.optim.Adam(self.model.parameters())",
        "window.title = Label('hello')",
    ],
)
def test_changes_nothing(code):
    assert not changes_training(Variables(code))


@pytest.mark.parametrize("piece", ["a.b = a\n", "a = a(a)\nAdam(b.parameters())\n", "a = b\nb = a\na.c = b\n"])
def test_filter_takes_linear_time(piece):
    start = time.process_time()
    changes_training(Variables(piece * (50_000 // len(piece))))
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    ("tensor", "value", "severity"),
    [
        ("torch.zeros(4, 2).float()", False, "warning"),
        ("torch.zeros(4, 2)", True, "error"),
        ("torch.zeros(4, requires_grad=True)", False, "error"),
        ("torch.nn.Parameter(torch.zeros(4))", False, "error"),
    ],
)
def test_a_misspelt_flag_that_asks_for_what_is_so_already(project, tensor, value, severity):
    project.write("table.py", f"import torch\ntable = {tensor}\ntable.require_grad = {value}\n")
    assert project.check(build=False).only("FZ201")["severity"] == severity
