"""FZ202 to FZ208 on scripts as users write them. `# FZ203` marks the line on which a finding is expected."""

import re

import pytest
from projects import needs_current_stack

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace

PLAIN = """
    import copy
    import json
    import torch
    from torch import nn, optim
    from torch.nn.parallel import DistributedDataParallel as DDP

    loader = torch.utils.data.DataLoader(torch.load("data.pt"))

    def mlp():
        return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))

    def cnn():
        return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8))

    class Net(nn.Module):
        def __init__(self, body=mlp):
            super().__init__()
            self.backbone = body()
            self.neck = nn.Linear(8, 8)
            self.head = nn.Linear(8, 2)

        def forward(self, x):
            return self.head(self.neck(self.backbone(x)))

    def trainable(model):
        return [p for p in model.parameters() if p.requires_grad]

    def fit(model, optimizer):
        for epoch in range(3):
            model.train()
            for x in loader:
                model(x).sum().backward()
                optimizer.step()
"""
HF = """
    from peft import LoraConfig, PeftModel, get_peft_model, prepare_model_for_kbit_training
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    sizes = dict(vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=2)
    config = LlamaConfig(**sizes, tie_word_embeddings=True)
    model = LlamaForCausalLM(config)
    lora = LoraConfig(r=2, target_modules=["q_proj"])

    def train(model):
        Trainer(model=model, args=TrainingArguments("out")).train()
"""
LIGHTNING = """
    import lightning as L

    class Task(L.LightningModule):
        def __init__(self, net):
            super().__init__()
            self.net = net

        def training_step(self, batch, index):
            return self.net(batch).sum()

        def configure_optimizers(self):
            return optim.Adam(trainable(self))
"""
MISTAKES = {
    "head replaced before the freeze": (
        """
    model = Net()
    model.head = nn.Linear(8, 3)
    model.requires_grad_(False)  # FZ202
    fit(model, optim.SGD(trainable(model)))
    """,
        "all 8 tensors of Net (243 parameters)",
    ),
    "frozen student beside an unfrozen teacher": (
        """
    model, teacher = Net(), Net()
    model.requires_grad_(False)  # FZ202
    optimizer = optim.SGD(model.parameters())
    with torch.no_grad():
        target = teacher(torch.ones(8))
    (model(torch.ones(8)) - target).sum().backward()
    optimizer.step()
    """,
        "nothing trainable",
    ),
    "closure": (
        """
    model = Net().requires_grad_(False)  # FZ202
    optimizer = optim.LBFGS(model.parameters())
    optimizer.step(lambda: model(torch.ones(8)).sum().backward())
    """,
        "nothing trainable",
    ),
    "adapter frozen for quantized training": (
        HF
        + """
    model = get_peft_model(model, lora)
    model = prepare_model_for_kbit_training(model)  # FZ202
    train(model)
    """,
        "call it before get_peft_model",
    ),
    "adapter reloaded for a trainer that makes its own optimizer": (
        HF
        + """
    from trl import SFTTrainer
    get_peft_model(copy.deepcopy(model), lora).save_pretrained("adapter")
    model = PeftModel.from_pretrained(model, "adapter")  # FZ202
    SFTTrainer(model=model).train()
    """,
        "is_trainable=True",
    ),
    "one helper for both": (
        """
    def set_flags(part, flag):
        for p in part.parameters():
            p.requires_grad = flag
    model = Net()
    set_flags(model.backbone, False)
    set_flags(model, True)  # FZ203
    fit(model, optim.SGD(model.parameters()))
    """,
        "unfreezes backbone (144 parameters), frozen at train.py:",
    ),
    "one pattern after another": (
        """
    model = Net()
    for key in ["neck", "head"]:
        for name, p in model.named_parameters():
            p.requires_grad = key in name  # FZ203
    fit(model, optim.SGD(model.parameters()))
    """,
        "freezes neck (72 parameters)",
    ),
    "toggle that overrides a freeze": (
        """
    model = Net()
    model.backbone.requires_grad_(False)
    optimizer = optim.SGD(model.parameters())
    for x in loader:
        model.requires_grad_(True)  # FZ203
        model(x).sum().backward()
        optimizer.step()
    """,
        "unfreezes backbone (144 parameters)",
    ),
    "tied head before PEFT": (
        HF
        + """
    model.lm_head.requires_grad_(True)
    train(get_peft_model(model, lora))  # FZ203
    """,
        "get_peft_model freezes",
    ),
    "adapters in a frozen layer": (
        HF
        + """
    model.model.layers[0].requires_grad_(False)
    train(get_peft_model(model, lora))  # FZ203
    """,
        "2 adapter tensors (32 parameters)",
    ),
    "loading undoes a constructor": (
        HF
        + """
    class Tuned(LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.model.layers.requires_grad_(False)
    model.save_pretrained("base")
    train(Tuned.from_pretrained("base"))  # FZ203
    """,
        "freeze after from_pretrained",
    ),
    "trunk and tied head": (
        HF
        + """
    model.model.requires_grad_(False)
    model.lm_head.requires_grad_(True)  # FZ204
    train(model)
    """,
        "one tensor of 128 parameters",
    ),
    "embedding picked by name": (
        HF
        + """
    for name, p in model.named_parameters():
        if "embed_tokens" in name:
            p.requires_grad = False
    model.lm_head.weight.requires_grad = True  # FZ204
    train(model)
    """,
        "model.embed_tokens.weight is frozen at train.py:",
    ),
    "timm backbone": (
        """
    import timm
    model = timm.create_model("resnet18", pretrained=True, num_classes=3)
    for name, p in model.named_parameters():
        p.requires_grad = name.startswith("fc")  # FZ205
    fit(model, optim.SGD(trainable(model)))
    """,
        "20 frozen norm layers of ResNet",
    ),
    "train after validation": (
        """
    model = Net(cnn)
    model.backbone.requires_grad_(False).eval()
    optimizer = optim.SGD(trainable(model))
    for epoch in range(3):
        for x in loader:
            model(x).sum().backward()
            optimizer.step()
        model.eval()
        model.train()  # FZ205
    """,
        "undoes eval() at train.py:",
    ),
    "teacher that is never updated": (
        """
    model = nn.ModuleDict({"student": Net(cnn), "teacher": Net(cnn)})
    model.teacher.requires_grad_(False)  # FZ205
    fit(model, optim.SGD(trainable(model)))
    """,
        "teacher.backbone.{1,3}",
    ),
    "layers shared with an unused whole": (
        """
    class Features(nn.Module):
        def __init__(self):
            super().__init__()
            self.whole = Net(cnn)
            self.trunk = nn.Sequential(*list(self.whole.children())[:-1])
        def forward(self, x):
            return self.trunk(x)
    model = Features()
    model.trunk[0].requires_grad_(False)  # FZ205
    fit(model, optim.SGD(trainable(model)))
    """,
        "2 frozen norm layers",
    ),
    "head of a subclass": (
        """
    from torchvision.models.resnet import BasicBlock, ResNet
    class Small(ResNet):
        def __init__(self):
            super().__init__(BasicBlock, [1, 1, 1, 1])
            self.classifier = nn.Linear(512, 3)  # FZ207
    Small().layer1.requires_grad_(False)
    """,
        "the model still ends in fc",
    ),
    "freeze in the first step": (
        """
    model = DDP(Net())
    optimizer = optim.SGD(model.parameters())
    for step in range(3):
        if step == 0:
            model.module.backbone.requires_grad_(False)  # FZ208
        model(torch.ones(8)).sum().backward()
        optimizer.step()
    """,
        "find_unused_parameters=True",
    ),
    "freeze in the first step, by a counter that is handed on": (
        """
    model = DDP(Net())
    optimizer = optim.SGD(model.parameters())
    def schedule(t):
        if t == 0:
            model.module.backbone.requires_grad_(False)  # FZ208
    for i, x in enumerate(loader):
        schedule(i)
        model(x).sum().backward()
        optimizer.step()
    """,
        "find_unused_parameters=True",
    ),
    "thaw of parts that are chosen by a test": (
        """
    model = Net()
    model.neck.requires_grad_(False)
    for stage, part in model.named_children():
        if stage != "head":
            part.requires_grad_(True)  # FZ203
    fit(model, optim.SGD(model.parameters()))
    """,
        "unfreezes neck",
    ),
    "comments that speak of eval and of a head": (
        """
    class Noted(Net):
        def forward(self, x):
            # self.backbone.eval(); getattr(self, name); self.fc(x)
            return super().forward(x)
    model = Noted()
    model.fc = nn.Linear(8, 3)  # FZ207
    print(getattr(torch, "__ver" + "sion__"))
    """,
        "the model still ends in head",
    ),
    "backbone under Lightning": (
        LIGHTNING
        + """
    net = Net(cnn)
    net.backbone.requires_grad_(False)  # FZ205
    L.Trainer().fit(Task(net), loader)
    """,
        "net.backbone.{1,3}",
    ),
    "head reset by timm": (
        """
    import timm
    model = timm.create_model("resnet18")
    optimizer = optim.SGD(model.parameters())
    model.reset_classifier(3)  # FZ206
    fit(model, optimizer)
    """,
        "fc (1,539 parameters), added here",
    ),
    "second phase with the first optimizer": (
        """
    model = Net()
    model.backbone.requires_grad_(False)
    optimizer = optim.SGD(trainable(model))
    fit(model, optimizer)
    model.requires_grad_(True)  # FZ206
    fit(model, optimizer)
    """,
        "backbone (144 parameters), unfrozen here",
    ),
    "replaced optimizer": (
        """
    model = Net()
    optimizer = optim.SGD(model.parameters())
    fit(model, optimizer)
    model.neck.requires_grad_(False)
    optimizer = optim.SGD(trainable(model))
    model.neck.requires_grad_(True)  # FZ206
    fit(model, optimizer)
    """,
        "neck (72 parameters), unfrozen here",
    ),
    "optimizer of the original": (
        """
    original = Net()
    original.backbone.requires_grad_(False)
    optimizer = optim.SGD(trainable(original))  # FZ206
    fit(copy.deepcopy(original), optimizer)
    """,
        "none of the 90 parameters of the Net",
    ),
    "assigning load": (
        """
    model = Net()
    optimizer = optim.SGD(model.parameters())
    model.load_state_dict(Net().state_dict(), assign=True)  # FZ206
    fit(model, optimizer)
    """,
        "added here",
    ),
    "adapters after the optimizer": (
        HF
        + """
    optimizer = optim.SGD(model.parameters())
    fit(get_peft_model(model, lora), optimizer)  # FZ206
    """,
        "(64 parameters), added here",
    ),
    "name that another class uses": (
        """
    from torchvision.models import vit_b_32
    model = vit_b_32()
    model.head = nn.Linear(768, 3)  # FZ207
    nn.init.zeros_(model.head.bias)
    """,
        "the model still ends in heads.head",
    ),
    "dotted name": (
        """
    model = Net()
    setattr(model, "backbone.0", nn.Linear(8, 3))  # FZ207
    """,
        "call set_submodule instead",
    ),
    "head on a wrapper": (
        """
    model = nn.DataParallel(Net())
    model.head = nn.Linear(8, 3)  # FZ207
    """,
        "its 27 parameters never train",
    ),
    "size from a dataset": (
        """
    model = Net()
    model.head.out_features = loader.dataset.classes  # FZ207
    """,
        "it still gives 2 outputs",
    ),
    "size of a stack": (
        """
    model = Net()
    model.backbone.out_features = 3  # FZ207
    """,
        "it still gives 8 outputs, not 3",
    ),
    "second phase under DDP": (
        """
    model = Net()
    model.backbone.requires_grad_(False)
    model = DDP(model, find_unused_parameters=True)
    optimizer = optim.SGD(model.parameters())
    fit(model, optimizer)
    model.requires_grad_(True)  # FZ208
    fit(model, optimizer)
    """,
        "(144 parameters) unfrozen after DDP",
    ),
    "head after DDP": (
        """
    model = DDP(Net())
    model.module.head = nn.Linear(8, 3)  # FZ208
    fit(model, optim.SGD(model.parameters()))
    """,
        "module.head (27 parameters) added after DDP",
    ),
    "flat parameters": (
        """
    from torch.distributed.fsdp import FullyShardedDataParallel
    net = Net()
    model = FullyShardedDataParallel(net)
    net.backbone.requires_grad_(False)  # FZ208
    fit(model, optim.SGD(model.parameters()))
    """,
        "frozen after FSDP",
    ),
    "iterator handed to a helper": (
        """
    def count(parameters):
        return sum(p.numel() for p in parameters)
    body = Net().backbone.parameters()
    print(count(body))
    for p in body:  # FZ105
        p.requires_grad = False
    """,
        "gives none of its 4 tensors",
    ),
    "iterator that is searched": (
        """
    model = Net()
    in_head = map(id, model.head.parameters())
    rest = [p for p in model.parameters() if id(p) not in in_head]  # FZ105
    """,
        "the first test that fails uses it up",
    ),
    "prefix on all but the head": (
        """
    state = {key if "head" in key else "net." + key: value for key, value in Net().state_dict().items()}
    Net().load_state_dict(state, strict=False)  # FZ107
    """,
        "loads only 2 of the 8 tensors",
    ),
}
NEAR_MISSES = {
    "gradual unfreezing": (
        """
    model = Net().requires_grad_(False)
    model.head.requires_grad_(True)
    optimizer = optim.SGD(model.head.parameters())
    for part in (model.neck, model.backbone):
        part.requires_grad_(True)
        optimizer.add_param_group({"params": part.parameters()})
        fit(model, optimizer)
    """
    ),
    "schedule that starts at once": (
        """
    model = Net()
    model.backbone.requires_grad_(False)
    optimizer = optim.SGD(model.parameters())
    for epoch in range(3):
        if epoch == 0:
            model.requires_grad_(True)
        fit(model, optimizer)
    """
    ),
    "schedule under any name": (
        """
    model = Net()
    model.backbone.requires_grad_(False)
    optimizer = optim.SGD(model.parameters())
    for e in range(3):
        if e == 0:
            model.requires_grad_(True)
        fit(model, optimizer)
    """
    ),
    "turns that a counter takes under DDP": (
        """
    model = DDP(Net())
    optimizer = optim.SGD(model.parameters())
    for step in range(2):
        if step == 0:
            model.module.backbone.requires_grad_(False)
        else:
            model.module.backbone.requires_grad_(True)
        model(torch.ones(8)).sum().backward()
        optimizer.step()
    """
    ),
    "training by a missing package in between": (
        """
    from engine import train_model
    model = Net()
    model.backbone.requires_grad_(False)
    train_model(model, loader)
    model.requires_grad_(True)
    fit(model, optim.SGD(model.parameters()))
    """
    ),
    "GAN under DDP": (
        """
    G, D = DDP(cnn()), DDP(Net(cnn))
    for_g, for_d = optim.Adam(G.parameters()), optim.Adam(D.parameters())
    G.requires_grad_(False)
    for x in loader:
        D.requires_grad_(True)
        for _ in range(5):
            D(G(x)).sum().backward()
            for_d.step()
        D.requires_grad_(False)
        G.requires_grad_(True)
        D(G(x)).sum().backward()
        for_g.step()
        G.requires_grad_(False)
    """
    ),
    "teacher from the same builder": (
        """
    def build():
        model = Net().requires_grad_(False)
        model.head.requires_grad_(True)
        return model
    model, teacher = build(), build().requires_grad_(False)
    optimizer = optim.SGD(trainable(model))
    for x in loader:
        (model(x) - teacher(x)).sum().backward()
        optimizer.step()
    """
    ),
    "mean teacher": (
        """
    model, teacher = Net(cnn), Net(cnn).requires_grad_(False)
    optimizer = optim.SGD(model.parameters())
    for x in loader:
        (model(x) - teacher(x)).sum().backward()
        optimizer.step()
        for slow, fast in zip(teacher.parameters(), model.parameters()):
            slow.lerp_(fast, 0.01)
    """
    ),
    "average attached to the model": (
        """
    model = Net()
    optimizer = optim.SGD(model.parameters())
    model.ema = copy.deepcopy(model)
    fit(model, optimizer)
    """
    ),
    "features under no_grad in forward": (
        """
    class Probe(Net):
        def forward(self, x):
            with torch.no_grad():
                x = self.neck(self.backbone(x))
            return self.head(x)
    model = Probe()
    fit(model, optim.SGD(model.head.parameters()))
    """
    ),
    "features under no_grad in the loop": (
        """
    model = Net()
    optimizer = optim.SGD(model.head.parameters())
    for x in loader:
        with torch.no_grad():
            x = model.neck(model.backbone(x))
        model.head(x).sum().backward()
        optimizer.step()
    """
    ),
    "saliency after training": (
        """
    model = Net()
    model.backbone.requires_grad_(False)
    fit(model, optim.SGD(trainable(model)))
    model.requires_grad_(True)
    model(torch.ones(8)).sum().backward()
    """
    ),
    "master copies": (
        """
    model = Net()
    model.head = nn.Linear(8, 3)
    fit(model, optim.SGD([nn.Parameter(p.detach().clone()) for p in model.parameters()]))
    """
    ),
    "eval kept by an override": (
        """
    class Steady(Net):
        def train(self, mode=True):
            super().train(mode)
            self.backbone.eval()
    model = Steady(cnn)
    model.backbone.requires_grad_(False)
    fit(model, optim.SGD(trainable(model)))
    """
    ),
    "eval in a helper of forward": (
        """
    class Steady(Net):
        def features(self, x):
            return self.backbone.eval()(x)
        def forward(self, x):
            return self.head(self.features(x))
    model = Steady(cnn)
    model.backbone.requires_grad_(False)
    fit(model, optim.SGD(trainable(model)))
    """
    ),
    "part called under another name": (
        """
    model, projection = Net(), nn.Linear(2, 2)
    model.projection = projection
    projection(model(torch.ones(8)))
    """
    ),
    "layer resized by hand": (
        """
    model = Net()
    model.head.weight = nn.Parameter(torch.zeros(5, 8))
    model.head.out_features = 5
    """
    ),
    "layer sized by a dataset": (
        """
    model = Net()
    model.head = nn.Linear(8, len(loader.dataset.classes))
    """
    ),
    "wrapped again": (
        """
    net = Net()
    net.backbone.requires_grad_(False)
    optimizer = optim.SGD(net.parameters())
    fit(DDP(net), optimizer)
    net.requires_grad_(True)
    fit(DDP(net), optimizer)
    """
    ),
    "static graph": (
        """
    model = DDP(Net(), static_graph=True)
    model.module.backbone.requires_grad_(False)
    fit(model, optim.SGD(model.parameters()))
    """
    ),
    "evaluation under DDP": (
        """
    model = DDP(Net(cnn))
    model.module.backbone.requires_grad_(False)
    model(torch.ones(8))
    """
    ),
    "one file offered to each part": (
        """
    model = Net()
    state = mlp().state_dict()
    for part in model.children():
        part.load_state_dict(state, strict=False)
    """
    ),
    "base frozen before PEFT": (
        HF
        + """
    model.model.requires_grad_(False)
    train(get_peft_model(model, lora))
    """
    ),
    "all frozen, then the tied head": (
        HF
        + """
    for name, p in model.named_parameters():
        p.requires_grad = False
    model.lm_head.requires_grad_(True)
    train(model)
    """
    ),
    "two fits": (
        LIGHTNING
        + """
    task = Task(Net())
    task.net.backbone.requires_grad_(False)
    L.Trainer().fit(task, loader)
    task.unfreeze()
    L.Trainer().fit(task, loader)
    """
    ),
}
UNCERTAIN = {
    "function of a missing package": (
        """
    from tuning import prepare
    model = Net().requires_grad_(False)
    prepare(model)
    fit(model, optim.SGD(model.parameters()))
    """,
        "FZ202",
    ),
    "helper behind an unknown setting": (
        """
    def reopen():
        model.requires_grad_(True)
    model = DDP(Net())
    model.module.backbone.requires_grad_(False)
    if json.load(open("missing.json"))["mode"] == "full":
        reopen()
    fit(model, optim.SGD(model.parameters()))
    """,
        "FZ208",
    ),
    "group behind an unknown setting": (
        """
    model = Net()
    model.head = nn.Linear(8, 3)
    groups = [{"params": model.backbone.parameters()}, {"params": model.neck.parameters()}]
    if json.load(open("missing.json"))["mode"] == "full":
        groups.append({"params": model.head.parameters()})
    fit(model, optim.SGD(groups))
    """,
        "FZ206",
    ),
    "part looked up by name": (
        """
    model = Net()
    model.extra = nn.Linear(8, 3)
    def run(task, x):
        return getattr(model, task)(x)
    """,
        "FZ207",
    ),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_mistake(project, case):
    if case == "loading undoes a constructor" and needs_current_stack.args[0]:
        pytest.skip("only transformers 5 unfreezes as it loads")
    script, expected = MISTAKES[case]
    report = project.check_script(PLAIN, script)
    lines = enumerate((project.root / "train.py").read_text().splitlines(), 1)
    (marked,) = [(found[1], number) for number, line in lines if (found := re.search(r"# (FZ\d+)", line))]
    assert report.problems == [marked], report["diagnostics"]
    assert expected in report.only(marked[0])["text"]


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_miss(project, case):
    report = project.check_script(PLAIN, NEAR_MISSES[case])
    assert not report.problems, report["diagnostics"]
    assert not [found for found in report["diagnostics"] if "it may be that" in found["message"]]


@pytest.mark.parametrize("case", UNCERTAIN)
def test_skipped_code_makes_a_note(project, case):
    script, code = UNCERTAIN[case]
    report = project.check_script(PLAIN, script)
    assert not report.problems
    assert f"({code})" in report.only("FZ002")["message"]


def test_a_part_merely_left_out_is_a_warning(project):
    report = project.check_script(PLAIN, "model = Net()\nfit(model, optim.SGD(model.head.parameters()))\n")
    found = report.only("FZ206")
    assert found["severity"] == "warning"
    assert "backbone and neck (216 parameters)" in found["message"]


def test_both_lines_are_named_across_files(project):
    project.write("setup_model.py", "def freeze_trunk(model):\n    model.backbone.requires_grad_(False)\n")
    project.write("engine.py", "def prepare(model):\n    model.requires_grad_(True)\n")
    script = """
        import engine, setup_model
        model = Net()
        setup_model.freeze_trunk(model)
        engine.prepare(model)
        fit(model, optim.SGD(model.parameters()))
    """
    found = project.check_script(PLAIN, script).only("FZ203")
    assert (found["path"], found["line"]) == ("engine.py", 2)
    assert "setup_model.py:2" in found["message"]


def first_start(project, *script):
    project.write("train.py", PLAIN, *script)
    checking = Check(Workspace(Request(["train.py"]), project.workers))
    assert not checking.run().faults
    return checking.evidence.runs[0].trace.state.starts[0]


def guessed(model):
    return {row.name for row in model.rows if model.of(row).is_guessed_size}


def test_made_up_sizes_and_settings_are_marked(project):
    script = """
        class Centres(nn.Module):
            def __init__(self, classes):
                super().__init__()
                self.centres = nn.Parameter(torch.randn(classes, 5) * 0.1)
                self.scale = nn.Parameter(torch.ones(3))

        classes = len(loader.dataset.classes)
        model = copy.deepcopy(nn.Sequential(mlp(), nn.Linear(8, 2 * classes), Centres(classes)))
        model[0].requires_grad_(False)
        groups = [{"params": model[1].parameters()}, {"params": model[2].parameters(), "lr": 0.5}]
        fit(model, optim.AdamW(groups, lr=loader.dataset.rate, weight_decay=0.25))
    """
    start = first_start(project, script)
    assert guessed(start.models[0]) == {"1.weight", "1.bias", "2.centres"}
    settings = [(group.learning_rate, group.weight_decay) for group in start.optimizers[0].groups]
    assert settings == [(None, 0.25), (0.5, 0.25)]


def test_made_up_labels_and_vocabulary_are_marked(project):
    script = """
        from transformers import AutoModelForSequenceClassification as Classifier
        model = Classifier.from_pretrained("base", num_labels=len(loader.dataset.classes))
        model.resize_token_embeddings(len(loader.dataset.vocabulary))
        train(model)
    """
    project.write("base/config.json", '{"model_type": "opt", "num_hidden_layers": 1}')
    (model,) = first_start(project, HF, script).models
    assert guessed(model) == {"score.weight", "model.decoder.embed_tokens.weight"}


def test_parts_called_by_a_method_stand_for_their_model(project):
    script = """
        class WithLoss(Net):
            def loss(self, x):
                return self.head(self.backbone(x)).sum()

        model = WithLoss()
        model.neck.requires_grad_(False)
        optimizer = optim.SGD(trainable(model))
        model.loss(torch.ones(8)).backward()
        optimizer.step()
    """
    assert [model.tree.model for model in first_start(project, script).models] == ["WithLoss"]


def test_a_copy_that_only_measures_needs_no_optimizer(project):
    report = project.check_script(
        """
        import copy, torch

        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2))
        model.requires_grad_(True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        trial = copy.deepcopy(model)
        trial(torch.ones(4)).sum().backward()
        for step in range(3):
            model(torch.ones(4)).sum().backward()
            optimizer.step()
        """
    )
    assert not report.problems


def test_adapters_on_a_wholly_frozen_model_with_one_part_unfrozen_later(project):
    script = """
        from peft import LoraConfig, inject_adapter_in_model
        from torch import nn
        model = nn.ModuleDict(dict(stem=nn.Linear(2, 2), trunk=nn.Linear(2, 2)))
        model.requires_grad_(False)
        inject_adapter_in_model(LoraConfig(target_modules=["stem", "trunk"]), model)
        model.stem.requires_grad_(True)
    """
    assert project.check_script(script).problems == []
