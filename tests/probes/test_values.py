"""Sites that only their values show: each fails with another architecture's name, and passes with the right one."""

import pytest
from toy import place, position

MODEL = """
    import argparse, ast, fnmatch, functools, operator, re, types
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.q_proj, self.norm = nn.Linear(2, 2), nn.LayerNorm(2)

    class Inner(nn.Module):
        def __init__(self):
            super().__init__()
            self.visual = nn.ModuleDict(dict(blocks=nn.ModuleList([Block(), Block()]), merger=nn.Linear(2, 2)))
            self.language_model = nn.ModuleDict(dict(layers=nn.ModuleList([Block(), Block()])))

    class Chat(nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.lm_head = Inner(), nn.Linear(2, 2)

    model = Chat()
    inner = model.model
    args = types.SimpleNamespace(freeze_vision=True, freeze_audio=False, mode="weight", count=0)
"""
HELPERS = """
    import re
    from torch import nn

    def freeze_where(net, test):
        for name, p in net.named_parameters():
            if test(name):
                p.requires_grad = False

    def set_requires_grad(parameters, flag):
        for p in parameters:
            p.requires_grad = flag

    def holds_any(text, words):
        return any(word in text for word in words)

    def linear_layers(table, skipped):
        return [key for key, layer in table.items() if not holds_any(key, skipped) and isinstance(layer, nn.Linear)]
"""
LOOP = "for name, p in model.named_parameters():\n    if {}:\n        p.requires_grad = False\n"
TOWER = ("visual", "vision_tower")
IDIOMS = {
    "lambda": ("freeze_where(model, lambda n: NAME in n)", *TOWER),
    "outdated prefix": ("freeze_where(model, lambda n: n.startswith(NAME))", "model.visual", "visual"),
    "prefix behind another test": (
        "freeze_where(model, lambda n: not n.endswith('bias') and n.startswith(NAME))",
        "model.visual.",
        "visual.",
    ),
    "closure": (
        """
        def under(part):
            return lambda n: f".{part}." in n
        freeze_where(model, under(NAME))
        """,
        *TOWER,
    ),
    "partial": ("freeze_where(model, functools.partial(holds_any, words=[NAME, 'lm_head']))", *TOWER),
    "callable object": (
        """
        class Rule:
            def __init__(self, *words):
                self.regex = re.compile("|".join(words))
            def __call__(self, text):
                return self.regex.search(text)
        freeze_where(model, Rule(NAME, "lm_head"))
        """,
        *TOWER,
    ),
    "glob": ("freeze_where(model, lambda n: fnmatch.fnmatch(n, NAME))", "model.visual.*", "visual.*"),
    "helper in another file": (LOOP.format("holds_any(name.lower(), [NAME])"), *TOWER),
    "table of predicates": (
        """
        RULES = {"slow": lambda n: NAME in n, "fast": lambda n: "lm_head" in n}
        groups = [{"params": [p for n, p in model.named_parameters() if rule(n)]} for rule in RULES.values()]
        """,
        *TOWER,
    ),
    "rate of a piece": (
        """
        RATES = {NAME: 1e-6, "language_model": 1e-5, "default": 1e-4}
        def rate(part):
            return RATES.get(part, RATES["default"])
        groups = [{"params": [p], "lr": rate(n.split(".")[1])} for n, p in model.named_parameters()]
        """,
        *TOWER,
    ),
    "rate of an outdated first piece": (
        """
        rates = {NAME: 1e-6}
        groups = [{"params": [p], "lr": rates.get(n.split(".")[0], 1e-4)} for n, p in model.named_parameters()]
        """,
        "model",
        "visual",
    ),
    "flag of a child": (
        """
        tunes = {NAME: False, "language_model": True}
        for name, child in inner.named_children():
            child.requires_grad_(tunes.get(name, True))
        """,
        *TOWER,
    ),
    "intersection": (LOOP.format("{NAME, 'lm_head'}.intersection(name.split('.'))"), *TOWER),
    "disjoint": ("FROZEN = {NAME}\n" + LOOP.format("not FROZEN.isdisjoint(name.split('.'))"), *TOWER),
    "subset": (LOOP.format("{NAME, 'blocks'} <= set(name.split('.'))"), *TOWER),
    "match": (
        """
        for name, p in model.named_parameters():
            match name.split("."):
                case [_, NAME, *_] | [*_, "bias"]:
                    p.requires_grad = False
        """,
        *TOWER,
    ),
    "kept list": (
        """
        def pick(pairs, test):
            return [p for n, p in pairs if test(n.split(".")[1])]
        tower = pick(list(model.named_parameters()), lambda part: part == NAME)
        """,
        *TOWER,
    ),
    "generator": (
        """
        def matching(net, test):
            for key, tensor in net.named_parameters():
                if test(key):
                    yield tensor
        set_requires_grad(matching(model, lambda key: NAME in key), False)
        """,
        *TOWER,
    ),
    "exclusions from a string": (
        "targets = linear_layers(dict(model.named_modules()), ast.literal_eval(\"['lm_head']\") + [NAME])",
        *TOWER,
    ),
    "class name": (
        """
        for module in model.modules():
            if module.__class__.__name__.endswith(NAME):
                module.requires_grad_(False)
        """,
        "Block",
        "DecoderLayer",
    ),
    "hasattr": ("if hasattr(inner, NAME):\n    set_requires_grad(getattr(inner, NAME_).parameters(), False)", *TOWER),
    "hasattr at an outdated depth": (
        "if args.freeze_vision and hasattr(OWNER, NAME):\n    OWNER.visual.requires_grad_(False)",
        "visual",
        "visual",
    ),
    "hasattr for another name than its arm uses": (
        "if hasattr(inner, NAME):\n    inner.visual.requires_grad_(False)",
        *TOWER,
    ),
    "chain": (
        """
        if hasattr(inner, "vision_model"):
            tower = inner.vision_model
        elif hasattr(inner, NAME):
            tower = getattr(inner, NAME_)
        else:
            tower = None
        if tower is not None:
            tower.requires_grad_(False)
        """,
        *TOWER,
    ),
    "getattr or": (
        """
        tower = getattr(inner, "vit", None) or getattr(inner, NAME, None)
        if tower:
            set_requires_grad(tower.parameters(), False)
        """,
        *TOWER,
    ),
    "getter": (
        """
        def tower_of(net):
            for attribute in ("vision_model", NAME):
                if hasattr(net, attribute):
                    return getattr(net, attribute)
        tower = tower_of(inner)
        if tower is not None:
            tower.requires_grad_(False)
        """,
        *TOWER,
    ),
    "list of parts": (
        """
        for key in ("language_model", NAME):
            if (part := getattr(inner, key, None)) is None:
                continue
            part.requires_grad_(False)
        """,
        *TOWER,
    ),
    "table of modules": (
        """
        modules = dict(model.named_modules())
        for key in [NAME, "lm_head"]:
            if key in modules:
                modules[key].requires_grad_(False)
        """,
        "model.visual",
        "visual",
    ),
    "get from a table": (
        """
        part = dict(model.named_modules()).get(NAME)
        if part is not None:
            part.requires_grad_(False)
        """,
        "model.visual.merger",
        "visual.merger",
    ),
    "attrgetter": (
        "for path in [NAME]:\n    operator.attrgetter(path)(model).requires_grad_(False)",
        "model.visual",
        "visual",
    ),
    "reduce": (
        "for path in [NAME]:\n    functools.reduce(getattr, path.split('.'), model).requires_grad_(False)",
        "model.visual",
        "visual",
    ),
    "eval": (
        """
        PARTS = {"small": {"frozen": [NAME]}}
        for part in PARTS["small"]["frozen"]:
            for p in eval(f"model.model.{part}").parameters():
                p.requires_grad = False
        """,
        *TOWER,
    ),
    "dotted path": (
        """
        def resolve(part, path):
            for step in path.split("."):
                part = getattr(part, step, None)
            return part
        for path in (NAME, "lm_head"):
            found = resolve(model, path)
            if found is not None:
                found.requires_grad_(False)
        """,
        "model.visual",
        "visual",
    ),
    "setter": (
        """
        def tune(net, key, flag):
            if hasattr(net, key):
                set_requires_grad(getattr(net, key).parameters(), flag)
        tune(inner, "language_model", True)
        tune(inner, NAME, False)
        """,
        *TOWER,
    ),
    "set of children": (
        """
        children = {name for name, _ in inner.named_children()}
        for key in children & {NAME}:
            inner.get_submodule(key).requires_grad_(False)
        """,
        *TOWER,
    ),
    "table of children": (
        "for name, child in inner._modules.items():\n    if name == NAME:\n        child.requires_grad_(False)",
        *TOWER,
    ),
    "regex in any case": ("freeze_where(model, lambda n: re.search(NAME, n, flags=re.I))", "VISUAL", "VISION"),
    "list behind a flag": (
        """
        parser = argparse.ArgumentParser()
        parser.add_argument("--lock-tower", action="store_true")
        locked = ["lm_head"]
        if parser.parse_args().lock_tower:
            locked.append(NAME)
        freeze_where(model, lambda n: holds_any(n, locked))
        """,
        *TOWER,
    ),
}


def check(project, *script, **request):
    project.write("helpers.py", HELPERS)
    return project.check_script("from helpers import *\n", MODEL, *script, **request)


def written(idiom, name, owner):
    return idiom.replace("NAME_", f"'{name}'").replace("NAME", f'"{name}"').replace("OWNER", owner)


@pytest.mark.parametrize("idiom", IDIOMS)
def test_the_wrong_name_fails_and_the_right_one_passes(project, idiom):
    script, right, wrong = IDIOMS[idiom]
    report = check(project, written(script, wrong, "model"))
    errors = [place(found) for found in report["diagnostics"] if found["severity"] == "error"]
    assert position(project.root / "train.py", f'"{wrong}"') in errors, report["diagnostics"]

    report = check(project, written(script, right, "inner"))
    assert report.problems == [], report["diagnostics"]
    at_name = position(project.root / "train.py", f'"{right}"')
    assert [site["verdict"] for site in report["sites"] if place(site) == at_name] == ["matched"]


SPARE = {
    "first alternative": """
        if hasattr(inner, "vision_tower"):
            inner.vision_tower.requires_grad_(False)
        elif hasattr(inner, "visual"):
            inner.visual.requires_grad_(False)
    """,
    "two tests in a row": """
        if hasattr(inner, "visual"):
            inner.visual.requires_grad_(False)
        if hasattr(inner, "vision_tower"):
            inner.vision_tower.requires_grad_(False)
    """,
    "either depth": """
        if hasattr(model, "visual"):
            model.visual.requires_grad_(False)
        elif hasattr(model, "model") and hasattr(model.model, "visual"):
            model.model.visual.requires_grad_(False)
    """,
    "fallback arm": """
        if hasattr(inner, "vision_tower"):
            inner.vision_tower.requires_grad_(False)
        else:
            inner.visual.requires_grad_(False)
    """,
    "optional part": """
        def configure(tower):
            tower.merger.requires_grad_(True)
            if hasattr(tower, "deep_mergers"):
                tower.deep_mergers.requires_grad_(True)
        configure(inner.visual)
    """,
    "set by name before": LOOP.format("'visual' in name")
    + "if hasattr(inner, 'vision_tower'):\n    inner.vision_tower.requires_grad_(False)",
    "list for a message": "found = [n for n, _ in model.named_parameters() if 'lora_' in n]\nprint(len(found))",
    "no such tower": "if hasattr(inner, 'audio_tower'):\n    inner.audio_tower.requires_grad_(False)",
    "spellings of one part": """
        for key in ("visual", "vision_tower", "vision_model"):
            if hasattr(inner, key):
                getattr(inner, key).requires_grad_(False)
    """,
    "spellings in a test": LOOP.format("any(key in name for key in ('visual', 'vision_tower', 'audio_tower'))"),
    "helper for two groups": """
        def is_exempt(text):
            return "bias" in text or "LayerNorm" in text or "norm" in text
        def split(net, test):
            decayed = [p for n, p in net.named_parameters() if not test(n)]
            exempt = [p for n, p in net.named_parameters() if test(n)]
            return [{"params": decayed}, {"params": exempt, "weight_decay": 0.0}]
        split(model, is_exempt)
    """,
    "classes of several models": """
        for module in model.modules():
            if type(module).__name__ in ("Block", "DecoderLayer"):
                module.requires_grad_(False)
    """,
    "norms of another kind": """
        for module in model.modules():
            if "BatchNorm" in type(module).__name__:
                module.requires_grad_(False)
    """,
}


@pytest.mark.parametrize("idiom", SPARE)
def test_code_for_several_architectures_is_no_mistake(project, idiom):
    report = check(project, SPARE[idiom])
    assert report.problems == [], report["diagnostics"]
    assert "spare" in [site["verdict"] for site in report["sites"]]


NO_SITES = {
    "option": LOOP.format("args.mode == 'all' or (lambda mode: mode == 'all')(args.mode) or p.ndim > 1"),
    "pattern that has matched": """
        def rate(text):
            for key in ("visual", "language_model"):
                if key in text:
                    return 0.1 if key == "audio" else 0.2
        groups = [{"params": [p], "lr": rate(n)} for n, p in model.named_parameters()]
    """,
    "literal that is a name": """
        children = [name for name, _ in inner.named_children()]
        def lock(part):
            if part == "all":
                return
            getattr(inner, part).requires_grad_(False)
        lock("visual")
    """,
    "count": "size = sum(p.numel() for n, p in model.named_parameters() if holds_any(n, ['audio']))",
    "message": "for n, p in model.named_parameters():\n    if holds_any(n, ['audio']):\n        print(n)",
    "initialisation": """
        for module in model.modules():
            if type(module).__name__.find("Conv") != -1:
                nn.init.zeros_(module.weight)
    """,
    "printed list": "found = [n for n, _ in model.named_parameters() if holds_any(n, ['audio'])]\nprint(len(found))",
    "optional prefix": """
        def tidy(text):
            if text.startswith("audio"):
                text = text[6:]
            return text
        RULES = [tidy]
        freeze_where(model, lambda n: RULES[0](n).startswith("lm_head"))
    """,
    "renaming": "table = {{'audio': 'sound'}.get(n, n): p for n, p in model.named_parameters()}",
    "meant fallback": "getattr(model, 'audio', model).requires_grad_(False)",
    "method": "if hasattr(model, 'audio'):\n    model.audio()\nelse:\n    inner.requires_grad_(False)",
    "count that is 0": "if hasattr(model, 'visual') and args.count > 0:\n    model.visual.requires_grad_(False)",
    "option that is off": """
        tower = getattr(inner, "audio", None) or getattr(inner, "speech", None)
        if args.freeze_audio and tower is not None:
            tower.requires_grad_(False)
    """,
}


@pytest.mark.parametrize("idiom", NO_SITES)
def test_other_strings_are_no_patterns(project, idiom):
    report = check(project, NO_SITES[idiom])
    assert report.problems == [], report["diagnostics"]
    assert report.verdicts.keys().isdisjoint(("all", "audio", "Conv"))


def test_a_lone_question_for_an_unknown_part_is_a_warning(project):
    report = check(project, "if args.freeze_vision and hasattr(inner, 'eye'):\n    inner.eye.requires_grad_(False)")
    assert (report.only("FZ101")["severity"], report.verdicts["eye"]) == ("warning", "unverified")


def test_a_pattern_from_a_config_keeps_its_place(project):
    config = project.write("run.yaml", "frozen:\n  - lm_head\n  - vision_tower\n")
    reading = "import yaml\nwords = yaml.safe_load(open('run.yaml'))['frozen']\n"
    found = check(project, reading, "freeze_where(model, lambda n: holds_any(n, words))").only("FZ101")
    assert (found["path"], place(found)) == ("run.yaml", position(config, "vision_tower"))
    assert found["suggestions"] == ["visual"]


GROUP = "group = [p for name, p in model.named_parameters() if {}]\n"
OPTIMIZER = "torch.optim.SGD([{'params': group}, {'params': model.lm_head.parameters()}], lr=1)\n"
LAYER = "def layer(text):\n    return next((int(piece) for piece in text.split('.') if piece.isdigit()), -1)\n"
LOOPS = {
    "past the last layer": (LOOP.format("layer(name) >= 20"), True),
    "patterns that never match together": (LOOP.format("'visual' in name and 'layers' in name"), True),
    "one value for all": ("for name, p in model.named_parameters():\n    p.requires_grad = layer(name) < 20", True),
    "empty group": (GROUP.format("layer(name) >= 20") + OPTIMIZER, True),
    "method of a regex": ("freeze_where(model, re.compile('audio').match)", True),
    "some layers": (LOOP.format("layer(name) >= 1"), False),
    "rightly true for all": (LOOP.format("len(name) > 1") + "model.lm_head.requires_grad_(True)", False),
    "count of 0": (LOOP.format("0 <= layer(name) < args.count"), False),
    "optional group": (GROUP.format("layer(name) >= 20") + "if group:\n    " + OPTIMIZER, False),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_that_treats_all_names_alike(project, loop):
    script, is_reported = LOOPS[loop]
    report = check(project, LAYER, script)
    assert [code for code, _ in report.problems] == ["FZ108"] * is_reported, report["diagnostics"]
    assert report.errors == []


def test_a_real_run_stops_for_a_predicate_and_a_failed_chain(project):
    project.write("helpers.py", HELPERS)
    step = "optimizer = torch.optim.SGD(model.parameters(), lr=1)\nmodel.lm_head(torch.ones(2)).sum().backward()\n"
    chain = written(IDIOMS["getattr or"][0], "vision_model", "")
    freeze = "freeze_where(model, lambda n: holds_any(n, ['connector', 'layers']))\n"
    project.write("train.py", "from helpers import *\n", MODEL, freeze, chain, step, "optimizer.step()\nprint('done')")
    done = project.command("run", "train.py")
    assert (done.returncode, done.stdout) == (1, "")
    assert '"connector" matches nothing' in done.stderr
    assert '"vision_model" matches nothing' in done.stderr
    assert '"layers" matches nothing' not in done.stderr


def test_a_helper_that_tries_each_entry_whole_and_then_as_a_suffix(project):
    project.write(
        "matching.py",
        """
        def matches(name, targets):
            if name in targets:
                return True
            return any(name.endswith(f".{target}") for target in targets)
        """,
    )
    report = project.check_script(
        """
        from torch import nn
        from matching import matches
        TARGETS = ["mixer", "absent"]
        model = nn.ModuleList(nn.ModuleDict({"mixer": nn.Linear(2, 2), "out": nn.Linear(2, 2)}) for _ in range(2))
        model.requires_grad_(False)
        for name, module in model.named_modules():
            if matches(name, TARGETS):
                module.requires_grad_(True)
        """
    )
    assert report.verdicts == {".mixer": "matched", "mixer": "spare", ".absent": "dead", "absent": "dead"}
