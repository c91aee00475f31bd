"""FZ211 in `check`, with the data in a missing file. Each silent case is one line away from a case that is reported."""

from textwrap import dedent

import pytest

TAGGER = """
    import copy, pickle, torch
    from torch import nn
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.body, self.classifier = nn.Linear(4, 6), nn.Linear(6, 8), nn.Linear(8, 2)
        def forward(self, x):
            return self.classifier(self.body(self.stem(x)))
    model = Tagger()
    model.stem.requires_grad_(False)
"""
SPEECH = """
    import torch, transformers
    from peft import LoraConfig, get_peft_model
    from torch import nn
    class Speech(nn.Module):
        def __init__(self):
            super().__init__()
            self.projector, self.q_proj = nn.Linear(4, 6), nn.Linear(6, 8)
        def forward(self, x):
            return self.q_proj(self.projector(x))
    model = get_peft_model(Speech(), LoraConfig(target_modules=["q_proj"]))
    model.base_model.model.projector.requires_grad_(True)
"""
LLAMA = """
    import torch, transformers
    from peft import LoraConfig, get_peft_model
    config = transformers.LlamaConfig(
        vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    model = get_peft_model(transformers.LlamaForCausalLM(config), LoraConfig(target_modules=["q_proj"]))
    model.get_input_embeddings().requires_grad_(True)
    settings = transformers.TrainingArguments("out")
"""
LOOP = """
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    lowest = float("inf")
    for epoch in range(9):
        for x in torch.load("missing.pt"):
            loss = model(x).sum()
            loss.backward()
            optimizer.step()
"""
LIGHTNING = """
    import lightning
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = model
        def training_step(self, batch, index):
            return self.net(batch).sum()
        def configure_optimizers(self):
            return torch.optim.AdamW([p for p in self.parameters() if p.requires_grad])
"""
FIT = "lightning.Trainer().fit(Task(), torch.load('missing.pt'))\n"
ACCELERATE = """
    from accelerate import Accelerator
    accelerator = Accelerator()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    model, optimizer = accelerator.prepare(model, optimizer)
    for x in torch.load("missing.pt"):
        accelerator.backward(model(x).sum())
        optimizer.step()
"""
BODY = "torch.save(model.body.state_dict(), 'body.pt')"
FILTERED = "{k: v.cpu().clone().half() for k, v in model.state_dict().items() if 'body' in k}"


def check(project, setup, rest):
    """`rest` keeps its indentation, so that it can go on in the last block of `setup`."""
    text = "".join(dedent(part).lstrip("\n") for part in setup) + rest + "\n"
    project.write("train.py", text)
    marked = [number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# here")]
    return project.check("train.py"), [("FZ211", number) for number in marked]


LOST = {
    "part": ([TAGGER, LOOP], f"{BODY}  # here"),
    "copies in a nested dict": (
        [TAGGER, LOOP],
        f"torch.save({{'model': {FILTERED}, 'optimizer': optimizer.state_dict(), 'loss': loss}}, 'last.pt')  # here",
    ),
    "periodic, by a helper": (
        [
            TAGGER,
            "from safetensors.torch import save_file\ndef save(): save_file(model.body.state_dict(), 'a')  # here\n",
            LOOP,
        ],
        "    if (epoch + 1) % 3 == 0:\n        save()",
    ),
    "other save under other options": (
        [TAGGER, LOOP],
        f"whole = False\nif whole:\n    torch.save(model, 'all.pt')\nelse:\n    {BODY}  # here",
    ),
    "state dict hook": (
        [TAGGER, "def drop(module, state, *_): del state['classifier.weight'], state['classifier.bias']\n", LOOP],
        "model.register_state_dict_post_hook(drop)\ntorch.save(model.state_dict(), 'last.pt')  # here",
    ),
    "lightning hook": (
        [TAGGER, LIGHTNING],
        "    def on_save_checkpoint(self, checkpoint):\n"
        "        checkpoint['state_dict'] = {k: v for k, v in checkpoint['state_dict'].items() if 'body' in k}\n"
        f"{FIT.strip()}  # here",
    ),
    "accelerate": (
        [TAGGER, ACCELERATE],
        "accelerator.save(accelerator.unwrap_model(model).body.state_dict(), 'body.pt')  # here",
    ),
    "trainer subclass": (
        [TAGGER, "import transformers\n"],
        "class Own(transformers.Trainer):\n"
        "    def _save(self, output_dir=None, state_dict=None):\n"
        f"        super()._save(output_dir, {FILTERED})  # here\n"
        "Own(model, transformers.TrainingArguments('out')).train()",
    ),
}


@pytest.mark.parametrize("case", LOST)
def test_a_part_that_is_in_no_save(project, case):
    report, expected = check(project, *LOST[case])
    assert report.problems == expected
    assert "classifier" in report.only("FZ211")["message"] and report.only("FZ211")["severity"] == "warning"


def test_a_part_outside_the_adapter(project):
    report, expected = check(project, [SPEECH, LOOP], "model.save_pretrained('out')  # here")
    assert report.problems == expected and report.errors == ["FZ211"]
    assert 'list "projector" in modules_to_save' in report.only("FZ211")["text"]


@pytest.mark.parametrize("trainer", ["transformers.Trainer(model, settings)", "trl.SFTTrainer(model)"])
def test_a_trainer_saves_only_the_adapter(project, trainer):
    if trainer.startswith("trl"):
        pytest.importorskip("trl")
    setup = [LLAMA, "import trl\n" * trainer.startswith("trl")]
    report, expected = check(project, setup, f"trainer = {trainer}\ntrainer.train()\ntrainer.save_model()  # here")
    assert report.problems == expected and "embed_tokens" in report.only("FZ211")["message"]


@pytest.mark.parametrize(
    ("part", "parameters", "use"),
    [
        ("Linear(4, 16)", "*connector.parameters()", "connector"),
        ("Parameter(torch.ones(16))", "connector", "connector + "),
    ],
)
def test_a_part_beside_the_model_in_the_same_optimizer(project, part, parameters, use):
    script = (
        f"connector = torch.nn.{part}\n"
        f"optimizer = torch.optim.AdamW([*model.parameters(), {parameters}])\n"
        f"model(inputs_embeds={use}(torch.load('missing.pt'))).loss.backward()\n"
        "optimizer.step()\n"
        "model.save_pretrained('out', save_embedding_layers=True)  # here"
    )
    report, expected = check(project, [LLAMA], script)
    assert report.problems == expected and "no save holds connector" in report.only("FZ211")["message"]


NOT_LOST = {
    "second file": ([TAGGER, LOOP], f"{BODY}\ntorch.save(copy.deepcopy(model.classifier).half(), 'head.pt')"),
    "save that is not reached": (
        [TAGGER, LOOP],
        f"    if epoch == 7:\n        model.eval()\n        torch.save(model, 'all.pt')\n        break\n{BODY}",
    ),
    "save by another way": ([TAGGER, LOOP], f"{BODY}\npickle.dump(model.classifier, open('head.pkl', 'wb'))"),
    "as an array": ([TAGGER, LOOP], f"{BODY}\nmodel.classifier.weight.detach().numpy().tofile('head.bin')"),
    "missing package": ([TAGGER, LOOP], f"{BODY}\nimport no_such_registry\nno_such_registry.publish(model)"),
    "keys from a missing file": (
        [TAGGER, LOOP],
        "keys = open('missing.txt').read().split()\n"
        "torch.save({k: v for k, v in model.state_dict().items() if 'body' in k or k in keys}, 'last.pt')",
    ),
    "moving average": (
        [TAGGER, "average = torch.optim.swa_utils.AveragedModel(model)\n", LOOP],
        "torch.save(average.state_dict(), 'average.pt')",
    ),
    "projection head": ([TAGGER.replace("classifier", "projection_head"), LOOP], BODY),
    "merged": ([SPEECH, LOOP], "torch.save(model.merge_and_unload().state_dict(), 'merged.pt')"),
    "the rest beside the adapter": (
        [SPEECH, LOOP],
        "model.save_pretrained('out')\n"
        "rest = {k: p.detach().cpu().clone() for k, p in model.named_parameters() if 'lora_' not in k}\n"
        "torch.save(rest, 'out/non_lora_trainables.bin')",
    ),
    "accelerate's checkpoint": ([TAGGER, ACCELERATE], f"accelerator.save_state('out')\n{BODY}"),
    "lightning's checkpoint": ([TAGGER, LIGHTNING], FIT + BODY),
    "callback": (
        [LLAMA],
        "class Rest(transformers.TrainerCallback):\n"
        "    def on_save(self, args, state, control, model=None, **others):\n"
        "        torch.save(model.get_input_embeddings().state_dict(), 'embeddings.pt')\n"
        "transformers.Trainer(model, settings, callbacks=[Rest()]).train()",
    ),
}


@pytest.mark.parametrize("case", NOT_LOST)
def test_nothing_is_known_to_be_lost(project, case):
    report, _ = check(project, *NOT_LOST[case])
    assert not report.problems
    assert [job["checked"] for job in report["jobs"]] == [True]


def test_a_spare_alternative_of_a_save_filter(project):
    test = "'body' in k or 'classifier' in k or 'neck' in k"
    save = f"torch.save({{k: v for k, v in model.state_dict().items() if {test}}}, 'last.pt')"
    report, _ = check(project, [TAGGER, LOOP], save)
    assert report.verdicts["neck"] == "spare" and not report.problems
    report, _ = check(project, [TAGGER, LOOP], save.replace("classifier", "clasifier"))
    assert report.verdicts["clasifier"] == "dead"


KEEP = "    if loss < lowest:\n        lowest, kept = loss, {}\nmodel.load_state_dict(kept)"
STOPPER = """
    class Stopper:
        def __call__(self, loss, model):
            if loss < 1:
                self.best_state = model.state_dict().copy()  # here
        def restore(self, model):
            model.load_state_dict(self.best_state)
    stopper = Stopper()
"""


@pytest.mark.parametrize(
    ("setup", "rest"),
    [
        ([TAGGER, LOOP], KEEP.format("model.state_dict()  # here")),
        (
            [TAGGER, LOOP],
            "    if loss < lowest:\n        best_model = model  # here\ntorch.save(best_model, 'best.pt')",
        ),
        ([TAGGER, STOPPER, LOOP], "    stopper(loss, model)\nstopper.restore(model)"),
        (
            [TAGGER, LIGHTNING],
            "    def on_validation_epoch_end(self):\n"
            "        self.best = {k: v.detach() for k, v in self.state_dict().items()}  # here\n"
            "    def on_train_end(self):\n"
            f"        torch.save(self.best, 'best.pt')\n{FIT}",
        ),
    ],
)
def test_a_best_state_that_is_no_copy(project, setup, rest):
    report, expected = check(project, setup, rest)
    assert report.problems == expected and "copy.deepcopy(" in report.only("FZ211")["text"]


def test_a_best_state_of_a_model_that_has_finished_training(project):
    sweep = (
        "lowest = 9\n"
        "for rate in (0.1, 0.2):\n"
        "    model = Tagger()\n"
        "    optimizer = torch.optim.SGD(model.parameters(), lr=rate)\n"
        "    loss = model(torch.load('missing.pt')).sum()\n"
        "    loss.backward()\n"
        "    optimizer.step()\n"
    )
    report, _ = check(project, [TAGGER.partition("    model = ")[0]], sweep + KEEP.format("model.state_dict()"))
    assert not report.problems and [job["checked"] for job in report["jobs"]] == [True]
