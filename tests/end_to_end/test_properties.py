"""Seeded properties on generated models and patterns. One script holds many cases, so that torch loads rarely."""

import json
import random
import subprocess
import sys
import time
from textwrap import indent

import pytest

WORDS = ["stem", "trunk", "mixer", "gate", "tower", "pool", "branch"]
HEAD = """
import fnmatch, re, torch
from torch import nn

torch.manual_seed(0)
models = []

def seen(value):
    print("evaluated", value)
    return value
"""
TAIL = """
everything = nn.ModuleList([*models, nn.Linear(2, 2)])
optimizer = torch.optim.SGD([p for p in everything.parameters() if p.requires_grad], lr=0.1)
for step in range(2):
    optimizer.zero_grad()
    sum((p * torch.rand_like(p)).sum() for p in everything.parameters()).backward()
    optimizer.step()
print([(p.requires_grad, p.tolist()) for p in everything.parameters()], torch.rand(1).item())
"""
# The order and number of evaluations show in the output, and so would an iterator that a probe used up.
TESTS = [
    "{0!r} in name",
    "seen({0!r}) in name or seen({1!r}) in name",
    "name.startswith(({0!r}, {1!r}))",
    "any(key in name for key in [{0!r}, {1!r}])",
    "any(seen(key) in name for key in iter([{0!r}, {1!r}]))",
    "all(key not in name for key in ({0!r}, {1!r}))",
    "name.split('.')[0] in [{0!r}, {1!r}]",
    "(found := re.search({0!r}, name)) and seen(found.span())",
    "re.match('{0}|{1}', name)",
    "fnmatch.fnmatch(name, '*{0}*')",
]
SELECTIONS = [
    "for name, p in model.named_parameters():\n    if {}:\n        p.requires_grad = False\n",
    "for name, p in model.named_parameters():\n    p.requires_grad_(not ({}))\n",
    "for name, part in model.named_modules():\n    if not ({}):\n        continue\n    part.requires_grad_(False)\n",
    "rest = model.named_parameters()\nprint(next((name for name, p in rest if {}), None), [n for n, _ in rest])\n",
]
PATHS = [
    "model.{}.requires_grad_(False)\n",
    "for p in model[seen({!r})].parameters():\n    p.requires_grad = False\n",
    "try:\n    model.{}s.requires_grad_(False)\nexcept AttributeError as error:\n    print(error)\n",
]


def module(rng, depth):
    """Its source, and the names of its children."""
    if depth == 0:
        return "nn.Linear(2, 2)", []
    names = rng.sample(WORDS, rng.randint(2, 3))
    parts = [module(rng, rng.randrange(depth))[0] for _ in names]
    parts = [f"nn.Sequential({part}, nn.ReLU())" if rng.random() < 0.3 else part for part in parts]
    return "nn.ModuleDict({" + ", ".join(f"{n!r}: {part}" for n, part in zip(names, parts, strict=True)) + "})", names


def pattern(rng, names):
    return rng.choice([*names, *names, rng.choice(WORDS), rng.choice(names)[::-1]])


def program(seed):
    rng, cases = random.Random(seed), []
    for number, (test, selection) in enumerate((test, each) for test in TESTS for each in SELECTIONS):
        source, names = module(rng, 3)
        body = f"model = {source}\n" + selection.format(test.format(pattern(rng, names), pattern(rng, names)))
        body += rng.choice(PATHS).format(rng.choice(names)) + "return model\n"
        cases.append(f"\ndef case_{number}():\n{indent(body, '    ')}\nmodels.append(case_{number}())\n")
    return HEAD + "".join(cases) + TAIL


@pytest.fixture(scope="module")
def real_runs(tmp_path_factory):
    """The output of `python`, that of `freezelint run`, and the latter's report."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "train.py").write_text(program(0))
    probed = ["-m", "freezelint", "run", "--on-violation", "warn", "--report", "report.json"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FREEZELINT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        plain, run = (
            subprocess.run([sys.executable, *words, "train.py"], cwd=folder, capture_output=True, text=True)
            for words in ([], probed)
        )
    assert plain.returncode == 0, plain.stderr
    return plain.stdout, run.stdout, json.loads((folder / "report.json").read_text())


def test_probes_never_change_what_a_program_computes(real_runs):
    plain, probed, report = real_runs
    assert report["summary"]["matched"] > 50
    assert probed == plain


def test_check_and_run_agree(project, real_runs):
    def rows(report):
        return [[site[key] for key in ("line", "column", "pattern", "verdict", "matches")] for site in report["sites"]]

    (project.root / "train.py").write_text(program(0))
    checked = project.check("train.py")
    assert checked["summary"]["dead"] > 5
    assert rows(checked) == rows(real_runs[2])


CACHED = """
import glob, json, os
from net import model
keys = json.load(open("keys.json")) + [os.environ.get("ALSO", "stem")]
for path in sorted(glob.glob("more/*.json")):
    keys += json.load(open(path))
for name, p in model.named_parameters():
    if any(key in name for key in keys) or {!r} in name:
        p.requires_grad = False
"""


def test_a_cached_result_equals_a_fresh_one(project, monkeypatch):
    rng = random.Random(0)
    edits = [
        lambda: project.write("net.py", f"from torch import nn\nmodel = {module(rng, 2)[0]}\n"),
        lambda: project.write("train.py", "#\n" * rng.randrange(3), CACHED.format(rng.choice(WORDS))),
        lambda: project.write("keys.json", json.dumps(rng.sample(WORDS, 2), indent=rng.choice([None, 1]))),
        lambda: project.write(f"more/{rng.randrange(3)}.json", json.dumps([rng.choice(WORDS)])),
        lambda: [path.unlink() for path in list(project.root.glob("more/*"))],
        lambda: monkeypatch.setenv("ALSO", rng.choice(WORDS)),
        lambda: project.write("pyproject.toml", f"[tool.freezelint]\nignore = {rng.choice([[], ['FZ101']])}\n"),
    ]
    for edit in edits[:3]:
        edit()
    reports = []
    for edit in rng.sample(edits * 2, 2 * len(edits)):
        edit()
        time.sleep(0.03)  # A file written just now counts as saved during the rehearsal, and would not be cached.
        reports.append(project.check(cache=False))
        assert project.check() == project.check() == reports[-1]
    assert len({json.dumps(report) for report in reports}) > 5
