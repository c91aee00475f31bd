"""What an outcome says about text that has been edited since, without a server around it."""

import random
import sys

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace
from freezelint.server.completion import proposals
from freezelint.server.outcome import Outcome
from freezelint.server.quick_fixes import quick_fixes
from freezelint.server.text import Moves, Text
from freezelint.server.view import View

SCRIPT = r"""import fnmatch, re
from torch import nn

block = lambda: nn.ModuleDict({"attn": nn.Linear(2, 2), "mlp": nn.Linear(2, 2)})
model = nn.ModuleDict({"layers": nn.ModuleList(block() for _ in range(12)), "head": nn.Linear(2, 2)})
KEPT = [
    "head",  # the classifier
]
for name, parameter in model.named_parameters():
    if name.startswith("layers.0."):
        parameter.requires_grad = False
    if re.fullmatch(r"layers\.2\..*", name):
        parameter.requires_grad = False
    if fnmatch.fnmatch(name, "*.3.mlp.*"):
        parameter.requires_grad = False
    if name.split(".")[-1] == "bias":
        parameter.requires_grad = False
    if any(f"{part}." in name for part in KEPT):
        parameter.requires_grad = False
for name, parameter in model.named_parameters():
    if any(name.endswith(end) for end in "mlp.weight,attn.bias".split(",")):
        parameter.requires_grad = False
"""


def checked(project, script):
    path = str(project.write("train.py", script).resolve())
    checking = Check(Workspace(Request([path], python=sys.executable), project.workers))
    return path, Outcome(checking, checking.run())


def edited(path, outcome, old, new):
    """`¦` marks the cursor."""
    content = outcome.texts[path].content
    assert content.count(old) == 1
    content = content.replace(old, new)
    text = Text(path, content.replace("¦", ""))
    return View(outcome, {path: text}), text, content.find("¦")


def test_completion_in_each_dialect(project):
    path, outcome = checked(project, SCRIPT)

    def offered(old, new):
        view, text, cursor = edited(path, outcome, old, new)
        return [each.text for each in proposals([view], text, cursor)]

    assert offered("layers.0.", "¦") == ["layers", "head"]
    assert offered("layers.0.", "layers.1¦") == ["layers.1.", "layers.10.", "layers.11."]
    assert offered("layers.0.", "layers.1.¦") == ["layers.1.attn", "layers.1.mlp"]
    assert offered(r"layers\.2\..*", "at¦") == [r".*\.attn\..*"]
    assert offered(r"layers\.2\..*", r"head\.w¦") == [r"head\.weight"]
    assert offered(r"layers\.2\..*", r"layers\.\d+\.(mlp|a¦)\..*") == ["attn"]
    assert offered("*.3.mlp.*", "*.3.¦.*") == ["attn", "mlp"]
    assert offered("*.3.mlp.*", "ml¦") == ["*.mlp.*"]
    assert offered('"bias"', '"¦"') == ["weight", "bias"]
    assert offered("classifier\n", "classifier\n    'm¦\n") == ["mlp"]
    assert offered("attn.bias", "attn.bias,head.¦") == ["head.weight", "head.bias"]
    assert offered("KEPT = [", 'print("¦")\nKEPT = [') == offered("the classifier", '"¦"') == []


def test_an_edit_is_judged_as_a_rehearsal_judges_it(project):
    path, outcome = checked(project, SCRIPT)
    script = SCRIPT
    for old, new in [
        ("s.0.", "s.1"),
        (r"\.2\.", r"\.12\."),
        ("3.mlp", "3.mpl"),
        ('"head", ', '"haed", '),
        ("n.bias", "n.bais"),
    ]:
        script = script.replace(old, new)
    text = Text(path, "# A new first line.\n" + script)
    view = View(outcome, {path: text})

    def facts(view):
        hints = [(each.start, each.end, each.selections[0].hint) for each in view.patterns(path)]
        return sorted(hints), sorted((each.location, each.code, view.text(each.message)) for each in view.diagnostics)

    at_once = facts(view)
    assert [code for _, code, _ in at_once[1]] == ["FZ101", "FZ104", "FZ101", "FZ101", "FZ101"]
    assert at_once == facts(View(checked(project, text.content)[1], {}))


def test_what_may_change_how_a_pattern_is_read_waits_for_the_rehearsal(project):
    path, outcome = checked(project, SCRIPT.replace("layers.0.", "leyers"))
    assert [each.code for each in outcome.findings.diagnostics] == ["FZ101"]
    for new in (
        'name.startswith("head,layers")',
        'name.startswith(f"{head}")',
        'name.startswith("")',
        'print("other")',
    ):
        assert edited(path, outcome, 'name.startswith("leyers")', new)[0].diagnostics == []


def test_any_edit_gets_answers_within_the_text(project):
    path, outcome = checked(project, SCRIPT.replace("mlp.weight", "mlp.wieght"))
    chance, old = random.Random(0), outcome.texts[path]
    for _ in range(80):
        start = chance.choice(outcome.entries[path]).literal.start + chance.randint(-3, 6)
        typed = "".join(chance.choices("\"'\\\n,.*([|#a1 😋", k=chance.randint(0, 3)))
        text = Text(path, old.content[:start] + typed + old.content[start + chance.randint(0, 4) :])
        view, moves = View(outcome, {path: text}), Moves(old, text)
        for offset in range(start - 5, start + 5):
            if (now := moves.forward(offset)) is not None:
                assert text.content[now] == old.content[offset] and moves.backward(now) == offset
        changes = [*view.patterns(path), *proposals([view], text, start + len(typed))]
        changes += [fix for each in view.diagnostics[:1] for fix in quick_fixes(view, each, text) if not typed]
        assert all(0 <= each.start <= each.end <= len(text.content) for each in changes)
