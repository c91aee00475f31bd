"""Every way of selecting by name gives each pattern its verdict, at the place where it is written."""

import pytest
from toy import NET, place, position

LOOP = "for name, p in model.named_parameters():\n    if {}:\n        p.requires_grad = False\n"
IMPORTS = """
    import argparse, dataclasses, fnmatch, json, re
    import re as rx
    from fnmatch import fnmatchcase as globbed
    from wcmatch import fnmatch as wild
"""
WORDS = ("encoder", "clasifier")


def assert_judged(project, report, live, dead, file="train.py"):
    assert report.verdicts == {live: "matched", dead: "dead"}
    for pattern in (live, dead):
        assert report.site(pattern)["path"] == file
        assert place(report.site(pattern)) == position(project.root / file, f'"{pattern}"')
    assert place(report.only("FZ101")) == place(report.site(dead))


TESTS = [
    ("LIVE in name or DEAD in name", *WORDS),
    ("LIVE not in name and DEAD not in name", *WORDS),
    ("not (LIVE in name or p.ndim > 1 and DEAD in name)", *WORDS),
    ("name == LIVE or DEAD == name", "classifier.weight", "clasifier.weight"),
    ("name != LIVE and name != DEAD", "classifier.weight", "clasifier.weight"),
    ("name in [LIVE, DEAD]", "classifier.weight", "clasifier.weight"),
    ("name not in {LIVE, DEAD}", "classifier.weight", "clasifier.weight"),
    ("name.startswith((LIVE, DEAD))", "encoder", "attention"),
    ("name.startswith(tuple([LIVE, DEAD]))", *WORDS),
    ("name.endswith((LIVE, DEAD))", "attention.weight", "attention"),
    ("name.find(LIVE) != -1 or name.find(DEAD) >= 0", *WORDS),
    ("any(key in name for key in [LIVE, DEAD])", *WORDS),
    ("any([key in name for key in (LIVE, DEAD)])", *WORDS),
    ("all(key not in name for key in [LIVE, DEAD])", *WORDS),
    ("any(map(lambda key: key in name, [LIVE, DEAD]))", *WORDS),
    ("any(map(name.startswith, [LIVE, DEAD]))", *WORDS),
    ("re.search(LIVE, name) or re.match(DEAD, name)", "atten.ion", "layer_n.rm"),
    ("rx.fullmatch(LIVE, name) or rx.fullmatch(DEAD, name)", "encoder.*", "neck"),
    ("any(re.search(key, name, re.I) for key in [LIVE, DEAD])", "ENCODER", "CLASIFIER"),
    ("fnmatch.fnmatch(name, LIVE) or globbed(name, DEAD)", "encoder.*", "attention.*"),
    ("wild.fnmatch(name, [LIVE, DEAD], flags=wild.EXTMATCH)", "@(encoder).*", "@(nekc).*"),
    ("any(key in name.upper() for key in [LIVE, DEAD])", "ENCODER", "neck"),
    ("name.split('.')[0] in (LIVE, DEAD)", "encoder", "attention"),
    ("name.rsplit('.', 2)[-2] in (LIVE, DEAD)", "attention", "encoder"),
    ("LIVE in name.split('.') or DEAD in name.split('.')", "attention", "atten"),
    ("'.'.join(name.split('.')[:2]) in [LIVE, DEAD]", "encoder.2", "encoder.3"),
    ("name[:4] == LIVE or name[:4] == DEAD", "neck", "nekc"),
    ("any(key in f'net.{name}' for key in [LIVE, DEAD])", "net.encoder", "net.clasifier"),
    ("any(part in (LIVE, DEAD) for part in name.split('.'))", *WORDS),
]


def filled(text, live, dead):
    return text.replace("LIVE", f'"{live}"').replace("DEAD", f'"{dead}"')


@pytest.mark.parametrize(("test", "live", "dead"), TESTS, ids=[test for test, *_ in TESTS])
def test_string_tests(project, test, live, dead):
    report = project.check_script(IMPORTS, NET, LOOP.format(filled(test, live, dead)))
    assert_judged(project, report, live, dead)


FORMS = {
    "comprehension": "chosen = [p for n, p in model.named_parameters() if LIVE in n or DEAD in n]",
    "modules": "chosen = {n: m for n, m in model.named_modules() if n in (LIVE, DEAD)}",
    "children": "chosen = [m for n, m in model.named_children() if n in (LIVE, DEAD)]",
    "state dict": "saved = {k: v for k, v in model.state_dict().items() if k.startswith((LIVE, DEAD))}",
    "filter": "chosen = list(filter(lambda item: item[0].startswith((LIVE, DEAD)), model.named_parameters()))",
    "map": """
        names = map(lambda item: item[0], model.named_parameters())
        chosen = [n for n in names if LIVE in n or DEAD in n]
    """,
    "list alias": """
        named = list(model.named_parameters())
        chosen = [p for n, p in named if any(key in n for key in [LIVE, DEAD])]
    """,
    "dict alias": """
        table = dict(model.named_parameters())
        for key in table:
            table[key].requires_grad = key.startswith((LIVE, DEAD))
    """,
    "enumerate": """
        for index, (name, p) in enumerate(model.named_parameters()):
            p.requires_grad_(name.startswith((LIVE, DEAD)))
    """,
    "zip": """
        for (name, p), other in zip(model.named_parameters(), Net().parameters()):
            p.requires_grad_(name.startswith((LIVE, DEAD)))
    """,
    "patterns outside": """
        for key in [LIVE, DEAD]:
            for name, p in model.named_parameters():
                if key in name:
                    p.requires_grad = False
    """,
    "patterns inside": """
        for name, p in model.named_parameters():
            for key in [LIVE, DEAD]:
                if key in name:
                    p.requires_grad = False
                    break
    """,
    "dict of rates": """
        rates = {LIVE: 0.1, DEAD: 0.2}
        groups = []
        for name, p in model.named_parameters():
            for key, rate in rates.items():
                if name.startswith(key):
                    groups.append({"params": [p], "lr": rate})
    """,
    "either end": """
        keys = [LIVE, DEAD]
        chosen = [p for n, p in model.named_parameters() if any(key == n or key in n for key in keys)]
    """,
    "in a try": """
        try:
            for name, p in model.named_parameters():
                p.requires_grad = name.startswith((LIVE, DEAD))
        finally:
            print("done")
    """,
    "match statement": """
        for name, child in model.named_children():
            match name:
                case LIVE | DEAD:
                    child.requires_grad_(False)
    """,
    "filter by regex": """
        names = [n for n, _ in model.named_parameters()]
        chosen = [list(filter(re.compile(key).match, names)) for key in (LIVE, DEAD)]
    """,
    "compiled": """
        compiled = [re.compile(LIVE), re.compile(DEAD)]
        chosen = [p for n, p in model.named_parameters() if any(each.search(n) for each in compiled)]
    """,
    "helper": """
        def is_frozen(name, keys):
            return any(key in name for key in keys)

        for n, p in model.named_parameters():
            p.requires_grad = not is_frozen(n, [LIVE, DEAD])
    """,
    "lambda": """
        wanted = lambda n: LIVE in n or DEAD in n
        chosen = [p for n, p in model.named_parameters() if wanted(n)]
    """,
    "method": """
        class Tuner:
            def __init__(self, net, keys=(LIVE, DEAD)):
                self.net, self.keys = net, keys

            def wanted(self, name):
                return name.startswith(self.keys)

            def groups(self):
                return [p for n, p in self.net.named_parameters() if self.wanted(n)]

        Tuner(model).groups()
    """,
    "constant": "FROZEN = (LIVE, DEAD)\n" + LOOP.format("name.startswith(FROZEN)"),
    "appended": "keys = [LIVE]\nkeys.append(DEAD)\n" + LOOP.format("any(key in name for key in keys)"),
    "argparse default": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--freeze", nargs="+", default=[LIVE, DEAD])
        args = parser.parse_args()
        chosen = [p for n, p in model.named_parameters() if any(key in n for key in args.freeze)]
    """,
    "dataclass default": """
        @dataclasses.dataclass
        class Options:
            frozen: list = dataclasses.field(default_factory=lambda: [LIVE, DEAD])

        options = Options()
        chosen = [p for n, p in model.named_parameters() if any(key in n for key in options.frozen)]
    """,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(project, form):
    assert_judged(project, project.check_script(IMPORTS, NET, filled(FORMS[form], *WORDS)), *WORDS)


def test_buffers_and_lookups(project):
    report = project.check_script(
        NET,
        """
        stats = [b for n, b in model.named_buffers() if n.endswith(("running_mean", "runing_var"))]
        table = dict(model.named_parameters())
        table["classifier.weight"].requires_grad = False
        table["clasifier.bias"].requires_grad = False
        """,
    )
    assert report.verdicts == {
        "running_mean": "matched",
        "runing_var": "dead",
        "classifier.weight": "matched",
        "clasifier.bias": "dead",
    }


def test_each_alternative_has_a_verdict(project):
    report = project.check_script(IMPORTS, NET, LOOP.format('re.match("classifier|nekc", name)'))
    assert report.verdicts == {"classifier": "matched", "nekc": "dead"}
    assert report.only("FZ101")["suggestions"] == ["neck"]


def test_f_strings(project):
    report = project.check_script(NET, LOOP.format('any(f"encoder.{index}." in name for index in range(2, 4))'))
    assert report.verdicts == {"encoder.2.": "matched", "encoder.3.": "dead"}
    assert place(report.only("FZ101")) == position(project.root / "train.py", 'f"encoder')


def test_argument_that_is_tested_twice(project):
    loop = LOOP.format("any(name == key or name.startswith(f'{key}.') for key in sys.argv[1:])")
    assert not project.check_script("import sys\n", NET, loop, arguments=["neck"]).problems
    assert project.check("train.py", arguments=["neck", "clasifier"]).problems


def test_joined_regex(project):
    keys = 'keys = ["encoder", "clasifier"]\n'
    report = project.check_script(IMPORTS, NET, keys, LOOP.format('re.search("|".join(keys), name)'))
    assert_judged(project, report, *WORDS)


def test_arguments_replace_the_default(project):
    report = project.check_script(
        IMPORTS, NET, filled(FORMS["argparse default"], *WORDS), arguments=["--freeze", "neck", "encdoer"]
    )
    assert report.verdicts == {"neck": "matched", "encdoer": "dead"}
    assert "arguments" in report.only("FZ101")["text"]


@pytest.mark.parametrize(
    ("file", "content", "load"),
    [
        ("run.yaml", 'frozen:\n  - "encoder"\n  - "clasifier"\n', "yaml.safe_load"),
        ("run.json", '{\n  "frozen": ["encoder", "clasifier"]\n}\n', "json.load"),
    ],
)
def test_config_files(project, file, content, load):
    project.write(file, content)
    reading = f"import json, yaml\nwith open({file!r}) as file:\n    config = {load}(file)\n"
    report = project.check_script(NET, reading, LOOP.format('any(key in name for key in config["frozen"])'))
    assert_judged(project, report, *WORDS, file=file)


HELPERS = {
    "model": (
        "def freeze(net, keys):\n    for n, p in net.named_parameters():\n"
        "        p.requires_grad = not any(key in n for key in keys)\n",
        "freeze(model, [LIVE, DEAD])",
    ),
    "pairs": (
        "def pick(named_params, keys):\n    return [p for n, p in named_params if any(key in n for key in keys)]\n",
        "pick(model.named_parameters(), [LIVE, DEAD])",
    ),
    "name": (
        "def is_frozen(name, keys):\n    return any(key in name for key in keys)\n",
        LOOP.format("is_frozen(name, [LIVE, DEAD])"),
    ),
}


@pytest.mark.parametrize("handed", HELPERS)
def test_helper_in_another_file(project, handed):
    helper, use = HELPERS[handed]
    project.write("tuning.py", helper)
    report = project.check_script("from tuning import *\n", NET, filled(use, *WORDS))
    assert_judged(project, report, *WORDS)


def test_helper_for_an_unknown_model(project):
    project.write("tuning.py", HELPERS["name"][0])
    imports = "from absent_package import model\nfrom tuning import is_frozen\n"
    report = project.check_script(imports, filled(HELPERS["name"][1], *WORDS))
    assert set(report.verdicts.values()) == {"unverified"}


def test_helper_that_is_handed_other_names(project):
    project.write("tuning.py", HELPERS["name"][0])
    report = project.check_script(
        "from tuning import is_frozen\n",
        NET,
        LOOP.format('is_frozen(name, ["encoder"])'),
        'is_frozen("savings", ["credit"])\n',
    )
    assert not report.problems


NOT_SITES = {
    "other loop": "for name, size in {'a': 1}.items():\n    if 'missing' in name:\n        size += 1",
    "rebound": "for name, p in model.named_parameters():\n    name = type(p).__name__\n    flag = 'Buffer' in name",
    "reused": "for name, p in model.named_parameters():\n    pass\nfor name in ['a']:\n    flag = name == 'missing'",
    "punctuation": LOOP.format("'/' in name"),
    "two models": "other = dict(Net().named_parameters())\n" + LOOP.format("name in other"),
    "computed list": "names = [n for n, _ in model.named_parameters()][:2]\n" + LOOP.format("name in names"),
    "optimizer": "sgd = torch.optim.SGD(model.parameters())\nkept = [k for k in sgd.state_dict() if k == 'missing']",
    "class name": "chosen = [m for n, m in model.named_modules() if 'Conv' in type(m).__name__]",
}


@pytest.mark.parametrize("form", NOT_SITES)
def test_not_sites(project, form):
    report = project.check_script(NET, NOT_SITES[form])
    assert (report["sites"], report["diagnostics"]) == ([], [])


CORRECT = {
    "shadowed": LOOP.format("any(key in name for key in ['weight', 'attention.weight'])"),
    "hidden by continue": """
        for name, p in model.named_parameters():
            if "encoder" in name:
                continue
            p.requires_grad = "attention" in name or bool(re.search(r"layer_\\w+", f"{name}"))
    """,
    "inner loop": """
        for child in model.children():
            for name, p in child.named_parameters():
                p.requires_grad = "attention" in name
    """,
    "full name": """
        for outer, module in model.named_modules():
            for inner, p in module.named_parameters(recurse=False):
                full = f"{outer}.{inner}" if outer else inner
                p.requires_grad = full.endswith("attention.weight")
    """,
    "augmented": """
        for name, module in model.named_modules():
            name += ".weight"
            module.requires_grad_(name != "classifier.weight")
    """,
    "renamed on a branch": """
        for name, p in model.named_parameters():
            if p.ndim == 1:
                name = {"classifier.bias": "offset"}.get(name, name)
            p.requires_grad = name == "offset"
    """,
    "prefix argument": "chosen = [p for n, p in model.named_parameters(prefix='net') if n.startswith('net.neck')]",
    "keyword argument": "chosen = [p for n, p in model.named_parameters() if n.split('.', maxsplit=1)[1] == '0.bias']",
    "added key": """
        state = model.state_dict()
        state["epoch"] = 3
        extra = {k: v for k, v in state.items() if k == "epoch"}
        epoch = state["epoch"]
    """,
    "chained": """
        import itertools
        both = itertools.chain(model.named_parameters(), model.named_buffers())
        chosen = [t for n, t in both if "attention" in n or "running_mean" in n]
    """,
    "two models at once": """
        first, second = list(model.named_parameters()), list(Block().named_buffers())

        def pick(pairs, key):
            return [p for n, p in pairs if n.startswith(key)]

        pick(first, "neck")
        pick(second, "neck")
    """,
    "one name": """
        name = next(iter(model.state_dict()))
        flag = "backbone" in name
    """,
    "architecture check": """
        is_vit = any("cls_token" in n for n, _ in model.named_parameters())
        if not any("lora_" in n for n, _ in model.named_parameters()):
            model.encoder.requires_grad_(False)
    """,
    "key check": """
        if "pos_embed" in model.state_dict():
            position = model.state_dict()["pos_embed"]
    """,
    "rebound in try": """
        for name, p in model.named_parameters():
            try:
                name = name.split("encoder.")[1]
            except IndexError:
                pass
            p.requires_grad = name.startswith("neck")
    """,
    "stripped in while": """
        for name, p in model.named_parameters():
            while name.startswith("encoder."):
                name = name[10:]
            p.requires_grad = name.startswith("neck")
    """,
    "replaced prefix": """
        for name, p in model.named_parameters():
            name = name.replace("encoder", "body")
            p.requires_grad = name.startswith("body")
    """,
    "other dict": """
        rates = {"classifier.bias": 0.1, "default": 0.2}
        for name, p in model.named_parameters():
            rate = rates[name] if name in rates else rates["default"]
    """,
    "digit test": "chosen = [m for n, m in model.named_modules() if n.split('.')[-1] in '0123456789']",
    "list of parts": "chosen = [p for n, p in model.named_parameters() if ['neck', '0'] == n.split('.')[:2]]",
    "root": "chosen = [m for n, m in model.named_modules() if n not in ('', 'neck')]",
    "filtered pool": """
        keys = ["neck", "#old"]
        for name, p in model.named_parameters():
            for key in keys:
                if key.startswith("#"):
                    continue
                if key in name:
                    p.requires_grad = False
    """,
    "keyword in pool": """
        keys = ["neck", "all"]
        for name, p in model.named_parameters():
            p.requires_grad = any(key == "all" or key in name for key in keys)
    """,
    "changed in the loop": """
        for name, p in model.named_parameters():
            for key in ["neck", "encoder*"]:
                key = key.rstrip("*")
                if key in name:
                    p.requires_grad = False
    """,
    "whole or prefix": LOOP.format(
        "any(name == key or name.startswith(key + '.') for key in ['neck', 'classifier.bias'])"
    ),
    "swapped head": "model.classifier = nn.ModuleDict(dict(probe=nn.Linear(4, 4)))\n" + LOOP.format("'probe' in name"),
}


@pytest.mark.parametrize("form", CORRECT)
def test_correct_code_is_no_error(project, form):
    report = project.check_script(IMPORTS, NET, CORRECT[form])
    assert not report.problems, report["diagnostics"]
