"""FZ403, FZ206 and FZ212 with no batch: the data lies in a file that is not there."""

import pytest

MODEL = """
    import torch
    from torch import nn
    from torch.nn import functional as F
    from torch.utils.checkpoint import checkpoint

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tower = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1))
            self.bridge = nn.Linear(8, 8)
            self.head = nn.Linear(8, 2)
            self.steps = 0
            INIT

        def forward(self, x, labels=None):
            BODY
            logits = self.head(self.bridge(h))
            if labels is not None:
                return {"loss": F.cross_entropy(logits, labels), "logits": logits}
            return logits

    model = Net()
    SETUP
    data = torch.load("/missing/train.pt")
"""
TUNE_TOWER = "model.requires_grad_(False); model.tower.requires_grad_(True); model.head.requires_grad_(True)"
LOOPS = {
    "plain": """
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
        best = 9.0
        for epoch in range(3):
            for step, batch in enumerate(data):
                loss = model(**batch)["loss"]
                if torch.isnan(loss):
                    continue
                (loss / 4).backward()
                optimizer.step()
                print(loss.item())
            if loss < best:
                torch.save(model.state_dict(), "best.pt")
    """,
    "accelerate": """
        from accelerate import Accelerator
        accelerator = Accelerator()
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
        model, optimizer, data = accelerator.prepare(model, optimizer, data)
        for x, y in data:
            with accelerator.accumulate(model):
                accelerator.backward(F.cross_entropy(model(x), y))
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
    """,
    "lightning": """
        import lightning as L
        class Task(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = model
            def training_step(self, batch, index):
                loss = self.net(*batch, labels=batch[1])["loss"]
                self.log("loss", loss.detach())
                return {"loss": loss}
            def configure_optimizers(self):
                return torch.optim.AdamW([p for p in self.parameters() if p.requires_grad])
        L.Trainer(max_epochs=2).fit(Task(), data)
    """,
    "trainer": """
        from transformers import Trainer, TrainingArguments
        Trainer(model=model, args=TrainingArguments("out"), train_dataset=data).train()
    """,
}


def check(project, body, setup="", init="", loop="plain"):
    def lines(text, indent):
        return ("\n" + " " * indent).join(text.split("\n"))

    source = MODEL.replace("BODY", lines(body, 12)).replace("INIT", lines(init, 12)).replace("SETUP", lines(setup, 4))
    report = project.check_script(source, LOOPS.get(loop, loop))
    assert [job["checked"] for job in report["jobs"]] == [True]
    return report


def finding(project, report, code):
    """Its severity, and the line that it points at."""
    found = report.only(code)
    return found["severity"], (project.root / "train.py").read_text().splitlines()[found["line"] - 1].strip()


@pytest.mark.parametrize("loop", LOOPS)
def test_no_grad_under_each_loop(project, loop):
    report = check(project, "with torch.no_grad():\n    h = self.tower(x)", TUNE_TOWER, loop=loop)
    assert finding(project, report, "FZ403") == ("error", "with torch.no_grad():")
    assert "tower" in report.only("FZ403")["message"]


@pytest.mark.parametrize("loop", LOOPS)
def test_plain_list_under_each_loop(project, loop):
    init = "self.experts = [nn.Linear(8, 8) for _ in range(2)]"
    report = check(project, "h = sum(expert(self.tower(x)) for expert in self.experts)", init=init, loop=loop)
    assert finding(project, report, "FZ206") == ("error", init)


@pytest.mark.parametrize("loop", LOOPS)
def test_teacher_dropout_under_each_loop(project, loop):
    init = "self.guide = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1)).requires_grad_(False).eval()"
    report = check(project, "h = self.tower(x) - self.guide(x)", "model.train()", init, loop)
    assert report.problems == [("FZ212", report.only("FZ212")["line"])]
    assert "Net.guide" in report.only("FZ212")["message"] or "net.guide" in report.only("FZ212")["message"]


@pytest.mark.parametrize(
    "body",
    [
        "h = self.tower(x).detach()",
        "h = self.tower(x).data",
        "h = torch.tensor(self.tower(x), requires_grad=True)",
        "h = torch.from_numpy(self.tower(x).cpu().numpy())",
        "h = checkpoint(self.tower, x, use_reentrant=True)",
    ],
)
def test_other_cuts(project, body):
    assert finding(project, check(project, body, TUNE_TOWER), "FZ403") == ("error", body)


def test_new_layer_left_inside_the_block_for_a_frozen_tower(project):
    body = "with torch.no_grad():\n    h = self.extra(self.tower(x))"
    report = check(project, body, "model.tower.requires_grad_(False)", "self.extra = nn.Linear(8, 8)")
    assert finding(project, report, "FZ403") == ("warning", "with torch.no_grad():")


def test_adapter_whose_weight_is_read_directly(project):
    setup = "from peft import LoraConfig, get_peft_model\n"
    setup += "model = get_peft_model(model, LoraConfig(target_modules=['q', 'bridge']))"
    report = check(project, "h = F.linear(x, self.q.weight)", setup, "self.q = nn.Linear(8, 8)")
    assert finding(project, report, "FZ403") == ("error", "h = F.linear(x, self.q.weight)")


NEAR_MISSES = {
    "stop-gradient on one of two views": "h = self.tower(x) * self.tower(x.flip(0)).detach()",
    "straight-through": "h = self.tower(x)\nh = h + (h.round() - h).detach()",
    "frozen for the first steps": (
        "self.steps += 1\nwarm = self.steps > 100\nwith torch.set_grad_enabled(warm):\n    h = self.tower(x)"
    ),
    "detached for the first steps": "h = self.tower(x)\nif self.steps < 100:\n    h = h.detach()",
    "the data decides": "if x.sum() > 0:\n    h = self.tower(x).detach()\nelse:\n    h = self.tower(x)",
    "the data decides the other way": "h = self.tower(x).detach()\nif x.shape[0] == 4:\n    h = h + self.tower(x)",
    "written into a buffer": "f = self.tower(x)\nh = torch.zeros(4, 8)\nh[:2] = f\nh[2:] = f.detach()",
    "through a missing package": "import absent\nf = self.tower(x)\nh = absent.mix(f) + f.detach()",
    "a statement that fails": "f = self.tower(x)\nh = f.detach() + f[self.nothing]",
    "input that needs a gradient": "x.requires_grad_()\nh = checkpoint(self.tower, x, use_reentrant=True)",
    "non-reentrant checkpoint": "h = checkpoint(self.tower, x, use_reentrant=False)",
    "never called": "h = x",
}


@pytest.mark.parametrize("body", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_near_misses(project, body):
    assert not check(project, body, TUNE_TOWER).problems


def test_no_grad_as_the_way_to_freeze(project):
    assert not check(project, "with torch.no_grad():\n    h = self.tower(x)").problems


def test_gan(project):
    loop = """
        critic = nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        first, second = torch.optim.Adam(model.parameters()), torch.optim.Adam(critic.parameters())
        for step, real in enumerate(data):
            fake = model(torch.randn(4, 8))
            (critic(fake.detach()) - critic(real)).mean().backward()
            second.step()
            if step % 5 == 4:
                (-critic(fake)).mean().backward()
                first.step()
    """
    assert not check(project, "h = self.tower(x)", TUNE_TOWER, loop=loop).problems


def test_tasks_that_take_turns(project):
    loop = """
        optimizer = torch.optim.Adam(model.parameters())
        def loss_of(x, task):
            h = model.tower(x)
            if task == "probe":
                h = h.detach()
            return model.head(h).sum()
        for x in data:
            for task in ("probe", "tune"):
                loss_of(x, task).backward()
                optimizer.step()
    """
    assert not check(project, "h = x", TUNE_TOWER, loop=loop).problems


def test_whole_loss_wrapped_anew(project):
    loop = """
        optimizer = torch.optim.Adam(model.parameters())
        for x, y in data:
            loss = torch.tensor([F.mse_loss(model(x), y), F.l1_loss(model(x), y)], requires_grad=True).sum()
            loss.backward()
            optimizer.step()
    """
    severity, line = finding(project, check(project, "h = self.tower(x)", loop=loop), "FZ403")
    assert severity == "warning"
    assert line.startswith("loss = torch.tensor(")


@pytest.mark.parametrize(
    ("init", "use"),
    [
        ("self.gain = nn.Parameter(torch.ones(8)).cuda()", "self.gain"),
        ("self.gain = nn.Parameter(torch.ones(8)).to('cuda:0')", "self.gain"),
        ("self.gain = nn.Parameter(torch.ones(8)) * 0.1", "self.gain"),
        ("self.gains = {'a': nn.Parameter(torch.ones(8))}", "self.gains['a']"),
    ],
)
def test_parameter_that_is_not_registered(project, init, use):
    report = check(project, f"h = self.tower(x) * {use}", init=init)
    assert finding(project, report, "FZ206") == ("error", init)


@pytest.mark.parametrize(
    "init",
    [
        "self.gain = nn.Parameter(torch.ones(8).cuda())",
        "self.gain = nn.Parameter(torch.ones(8, device='cuda')).to('cuda')",
        "self.gain = torch.ones(8).cuda()",
    ],
)
def test_parameter_that_is_registered_or_constant(project, init):
    assert not check(project, "h = self.tower(x) * self.gain", init=init).problems


BESIDE = """
    optimizer = torch.optim.Adam(HELD)
    for x, y in data:
        loss = F.cross_entropy(model(x) / temperature.exp(), y)
        loss.backward()
        optimizer.step()
"""


@pytest.mark.parametrize("made", ["nn.Parameter(torch.zeros(1))", "torch.zeros(1, requires_grad=True)"])
def test_tensor_beside_the_model(project, made):
    setup = f"temperature = {made}"
    report = check(project, "h = self.tower(x)", setup, loop=BESIDE.replace("HELD", "model.parameters()"))
    assert finding(project, report, "FZ206") == ("warning", setup)
    loop = BESIDE.replace("HELD", "[*model.parameters(), temperature]")
    assert not check(project, "h = self.tower(x)", setup, loop=loop).problems


VALIDATION = """
    optimizer = torch.optim.Adam(model.parameters())

    @torch.no_grad()
    def validate():
        model.eval()
        return sum(F.cross_entropy(model(x), y) for x, y in data)

    BEFORE
    for epoch in range(10):
        EACH_EPOCH
        for step, (x, y) in enumerate(data):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            if (step + 1) % 500 == 0:
                EACH_500
        AFTER_EPOCH
"""


def validating(**lines):
    loop = VALIDATION
    for name in ("BEFORE", "EACH_EPOCH", "EACH_500", "AFTER_EPOCH"):
        loop = loop.replace(name, lines.get(name.lower(), "pass"))
    return loop


@pytest.mark.parametrize(
    "lines",
    [
        {"before": "model.train()", "after_epoch": "validate()"},
        {"each_epoch": "model.train()", "each_500": "validate()"},
        {"before": "validate()"},
    ],
    ids=str,
)
def test_eval_mode_after_validation(project, lines):
    report = check(project, "h = self.tower(x)", loop=validating(**lines))
    assert finding(project, report, "FZ212") == ("warning", "model.eval()")


@pytest.mark.parametrize(
    "lines",
    [
        {"each_epoch": "model.train()", "after_epoch": "validate()", "before": "validate()"},
        {"each_500": "validate(); model.train()"},
        {"before": "model.eval()"},
        {"after_epoch": "model.tower[1].eval()"},
    ],
    ids=str,
)
def test_modes_that_are_meant(project, lines):
    assert not check(project, "h = self.tower(x)", loop=validating(**lines)).problems


def test_dropout_in_a_frozen_backbone(project):
    assert not check(project, "h = self.tower(x)", "model.tower.requires_grad_(False); model.train()").problems


def test_a_forward_pass_leaves_the_rehearsal_as_it_was(project):
    """What the fork does to the model and the disk reaches no other rule."""
    body = "del self.spare\nopen('note.txt', 'w').write('x')\nh = self.tower(x)"
    after = LOOPS["plain"] + "\n        import os\n        assert not os.path.exists('note.txt')\n"
    after += "        for name, p in model.named_parameters():\n            p.requires_grad = 'spare' in name\n"
    report = check(project, body, init="self.spare = nn.Linear(8, 8)", loop=after)
    assert report.verdicts == {"spare": "matched"}
    assert not (project.root / "note.txt").exists()


BERT = """
    import torch
    from accelerate import Accelerator
    from peft import LoraConfig, get_peft_model
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(vocab_size=80, hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
    model = get_peft_model(BertForSequenceClassification(config), LoraConfig(task_type="SEQ_CLS"))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    accelerator = Accelerator()
    model, optimizer, data = accelerator.prepare(model, optimizer, torch.load("/missing/train.pt"))
    model.train()
    for epoch in range(3):
        for batch in data:
            accelerator.backward(model(**batch).loss)
            optimizer.step()
        model.eval()
"""


def test_a_library_model_left_in_eval_mode(project):
    assert finding(project, project.check_script(BERT), "FZ212") == ("warning", "model.eval()")


def test_frozen_layers_of_a_library_model_are_no_teacher(project):
    report = project.check_script(BERT.replace("model.eval()", "model.train()"))
    assert not report.problems and report["jobs"][0]["checked"]


def test_a_tower_whose_forward_never_has_gradients(project):
    """Whichever way the data sends the batch."""
    init = (
        "class Tower(nn.Linear):\n    @torch.no_grad()\n    def forward(self, x):\n        return super().forward(x)\n"
    )
    body = "if x.ndim == 5:\n    h = self.tower(x[0])\nelse:\n    h = self.tower(x)"
    report = check(project, body, TUNE_TOWER, init + "self.tower = Tower(8, 8)")
    assert finding(project, report, "FZ403") == ("error", "@torch.no_grad()")


def test_weights_of_a_loss_inside_the_model(project):
    loop = LOOPS["plain"].replace("model.parameters()", "[*model.tower.parameters(), *model.bridge.parameters()]")
    loop = loop.replace("*model.bridge", "*model.head.parameters(), *model.bridge")
    report = check(project, "h = self.criterion(self.tower(x))", init="self.criterion = nn.Linear(8, 8)", loop=loop)
    assert "leaves out criterion" in report.only("FZ206")["message"]


def test_a_trainer_s_own_loss_and_an_optional_input(project):
    loop = """
        from transformers import Trainer, TrainingArguments
        class Own(Trainer):
            def compute_loss(self, model, inputs, num_items_in_batch):
                return model(**inputs)["loss"]
        def main(train):
            if train:
                Own(model=model, args=TrainingArguments("out"), train_dataset=data).train()
        main(True)
    """
    body = "h, images = x, torch.cat(x)\nif images is not None:\n    h = h + self.tower(images).detach()"
    body = body.replace("if images", "if self.views > 0:\n  if images")
    report = check(project, body, TUNE_TOWER, "self.views = 2", loop)
    assert finding(project, report, "FZ403") == ("error", "h = h + self.tower(images).detach()")
