"""Hints settle what a rehearsal cannot, and each note prints the one that would."""

import json
import re

import pytest
from parts import PARTS, assert_typo_found, check

LOOP = """
    for name, parameter in model.named_parameters():
        if name.startswith(("encoder", "haed")):
            parameter.requires_grad = False
"""
UNKNOWN = "import absent_library\nmodel = absent_library.load()\n"
USE = 'freeze(getattr(parts, maker)(), ["encoder", "haed"])'
PARSER = "import argparse\nparser = argparse.ArgumentParser()\n"
PARSED = f"maker = parser.parse_args().maker\n{USE}"
REQUIRED = {
    "option": f'{PARSER}parser.add_argument("-m", "--maker", required=True)\n{PARSED}',
    "positional": f'{PARSER}parser.add_argument("data")\nparser.add_argument("maker")\n{PARSED}',
    "command": f'{PARSER}parser.add_subparsers().add_parser("fit").add_argument("--maker", required=True)\n{PARSED}',
    "click": "import click\n@click.group()\ndef main(): pass\n@main.command()\n@click.argument('data')\n"
    f"@click.argument('maker')\ndef fit(data, maker):\n    {USE}\nmain()",
    "fire": f"import fire\ndef fit(maker):\n    {USE}\nfire.Fire({{'fit': fit}})",
    "hydra": "import hydra\n@hydra.main(config_path='.', config_name='run', version_base=None)\n"
    f"def main(config):\n    maker = config.maker\n    {USE}\nmain()",
}


def settings(project, *lines):
    project.write("pyproject.toml", "\n".join(["[tool.freezelint]", *lines, ""]))


def printed_setting(report):
    return re.search(r"add `(scripts[^`]*)` to \[tool.freezelint\]", report.only("FZ002")["text"])[1]


def test_named_sets_of_arguments(project):
    settings(project, 'scripts."train.py" = { small = "--arch small", large = ["--arch", "large"] }')
    script = 'parser.add_argument("--arch")\nfreeze(build(parser.parse_args().arch), ["encoder", "neck", "haed"])'
    assert check(project, PARSER, script).verdicts == {"encoder": "matched", "neck": "spare", "haed": "dead"}


@pytest.mark.parametrize("key", ["train.py", "train.py:5"])
def test_a_factory_in_the_settings(project, key):
    settings(project, f'models."{key}" = "parts:build"')
    assert_typo_found(check(project, UNKNOWN, LOOP), project.root / "train.py")


def test_a_model_folder_in_a_comment(project):
    config = {"model_type": "bert", "architectures": ["BertModel"], "num_hidden_layers": 1}
    project.write("saved/bert/config.json", json.dumps(config))
    report = check(project, "# freezelint: model=saved/bert\n", UNKNOWN, LOOP, offline=True)
    assert_typo_found(report, project.root / "train.py")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('scripts."gone.py" = "--fast"', "no such file"),
        ('scripts."train.py" = "--gone"', "--gone"),
        ('models."gone.py" = "parts:build"', "no such file"),
        ('models."train.py:1" = "parts:build"', "no site is there"),
        ('models."train.py" = "parts:gone"', "gives no model"),
    ],
)
def test_hints_that_no_longer_apply(project, line, problem):
    settings(project, line)
    found = check(project, PARSER, "parser.parse_args()\n", UNKNOWN, LOOP).only("FZ003")
    assert (found["path"], found["line"]) == ("pyproject.toml", 2)
    assert problem in found["text"]


@pytest.mark.parametrize("kind", REQUIRED)
def test_the_printed_arguments_settle_the_site(project, kind):
    project.write("run.yaml", "maker: ???\n")
    line = printed_setting(check(project, "import parts\n", REQUIRED[kind]))
    settings(project, line.replace("VALUE", "build"))
    assert_typo_found(project.check("train.py"), project.root / "train.py")


@pytest.mark.parametrize("given", ['"train.py" = "--data \'a b\'"', '"train.py".example = "--data \'a b\'"'])
def test_the_printed_arguments_extend_those_in_the_settings(project, given):
    settings(project, f"scripts.{given}")
    report = check(
        project, "import parts\n", REQUIRED["option"].replace("maker =", 'parser.add_argument("--data")\nmaker =')
    )
    line = re.search(r"write `(scripts[^`]*)`", report.only("FZ002")["text"])[1]
    assert "'a b'" in line
    settings(project, line.replace("VALUE", "build"))
    assert_typo_found(project.check("train.py"), project.root / "train.py")


def test_a_key_of_a_settings_file_is_not_passed_as_an_argument(project):
    project.write("run.yaml", "maker: null\n")
    script = f'import parts, yaml\nmaker = yaml.safe_load(open("run.yaml"))["maker"]\nif maker:\n    {USE}'
    assert "set `maker: VALUE` in run.yaml" in check(project, script).only("FZ002")["text"]
    project.write("run.yaml", "maker: build\n")
    assert_typo_found(project.check("train.py"), project.root / "train.py")


@pytest.mark.parametrize(
    "start", [UNKNOWN, "def prepare(model):\n", UNKNOWN + "if absent_library.wanted() == len(__name__):\n"]
)
def test_the_printed_comment_settles_the_site(project, start):
    project.write("parts.py", PARTS)
    path = project.write("train.py", start + (LOOP if start.endswith(":\n") else LOOP.replace("\n    ", "\n")))
    text = project.check("train.py").only("FZ002")["text"]
    comment, line = re.search(r"`(# freezelint: model=package.module:factory)` at train.py:(\d+)", text).groups()
    lines = path.read_text().split("\n")
    lines[int(line) - 1] += "  " + comment.replace("package.module:factory", "parts:build")
    path.write_text("\n".join(lines))
    assert_typo_found(project.check("train.py"), path)


def test_a_hint_overrules_a_model_in_doubt(project):
    changed = "import absent_library\nmodel = build()\nabsent_library.add_adapters(model)\n"
    assert check(project, changed, LOOP).verdicts["haed"] == "unverified"
    report = check(project, "# freezelint: model=parts:build\n", changed, LOOP)
    assert_typo_found(report, project.root / "train.py")


def test_a_hint_names_the_class_that_completes_a_base(project):
    base = """
        from torch import nn

        class Base(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder = nn.Linear(2, 2)

            def lock(self):
                self.head.requires_grad_(False)
                for name, parameter in self.named_parameters():
                    parameter.requires_grad = name.startswith("head")
    """
    full = """
        from base import Base, nn

        class Full(Base):
            def __init__(self):
                super().__init__()
                self.head = nn.Linear(2, 2)
    """
    project.write("base.py", base)
    project.write("full.py", full)
    assert project.check().verdicts == {"self.head": "unverified", "head": "unverified"}
    settings(project, 'models."base.py" = "full:Full"')
    assert project.check().verdicts == {"self.head": "matched", "head": "matched"}


def test_the_printed_arguments_are_for_the_script_that_needs_them(project):
    project.write("parts.py", PARTS)
    project.write("a_report.py", "import parts\nparts.build()")
    project.write("tools/tune.py", "import parts\nfrom parts import freeze\n", REQUIRED["option"])
    assert printed_setting(project.check()) == 'scripts."tools/tune.py".example = "--maker VALUE"'


LOOSE = """
    from torch import nn

    class Small(nn.Module):
        def __init__(self, scaled=False):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Linear(2, 2) for _ in range(2))
            if scaled:
                self.scales = nn.Linear(2, 2)
"""


def check_hinted(project, code):
    project.write("loose.py", LOOSE)
    project.write("tuning.py", "# freezelint: model=loose:Small\nimport absent\n\n", code)
    return project.check("tuning.py")


def test_the_hinted_model_stands_for_the_attribute_that_keeps_it(project):
    code = """
        class Wrapper:
            def __init__(self, count):
                self.trunk = absent.load()
                self.trunk.requires_grad_(False)
                self.trunk.blocks[-count:].requires_grad_(True)
                self.trunk.stages.requires_grad_(True)
    """
    assert list(check_hinted(project, code).verdicts.values()) == ["matched", "matched", "dead"]


def test_a_part_that_the_hinted_class_has_under_other_arguments(project):
    code = """
        def lock(model):
            model.scales.requires_grad_(False)
            return [p for n, p in model.named_parameters() if "scales" in n]
    """
    report = check_hinted(project, code)
    assert (set(report.verdicts.values()), report.problems) == ({"unverified"}, [])
    assert "loose.py:8" in report.site("scales")["reason"]


def test_a_test_that_nothing_gives_a_pattern_asks_for_no_further_model(project):
    code = "def lock(model, part):\n    return [p for n, p in model.named_parameters() if part in n]\n"
    code += "HELPERS = [lock]\n"
    assert "ignore[FZ002]" in check_hinted(project, code).only("FZ002")["text"]


def test_what_the_project_adds_to_a_hinted_model_is_no_error(project):
    code = """
        import peft
        def lock(model):
            model.module.blocks.requires_grad_(False)
            return [p for n, p in model.named_parameters() if "lora" in n or "probe" in n or "pooler" in n]

        def grow(model):
            model.probe = absent.Probe()
    """
    assert check_hinted(project, code).verdicts == {
        "model.module.blocks": "matched",
        "lora": "unverified",
        "probe": "unverified",
        "pooler": "dead",
    }


def test_a_hint_is_not_held_against_the_patterns_of_a_model_that_a_variant_chose(project):
    project.write("loose.py", LOOSE)
    script = """
        # freezelint: model=loose:Small
        import argparse, absent
        parser = argparse.ArgumentParser()
        parser.add_argument("--model", default="ours")
        args = parser.parse_args()
        if args.model == "theirs":
            chosen = [n for n, _ in absent.load().named_parameters() if "blocks" in n or "pooler" in n]
    """
    report = project.check_script(script)
    assert (report.verdicts, report.errors) == ({"blocks": "matched", "pooler": "unverified"}, [])


WRAPPED = """
    from torch import nn
    from loose import Small

    class Wrapper(nn.Module):
        def __init__(self, inner, classes):
            super().__init__()
            self.backbone = inner
            self.head = nn.Linear(2, classes)
"""
ON_WRAPPER = """
    def lock(model):
        model.head.requires_grad_(True)
        for name, parameter in model.named_parameters():
            parameter.requires_grad = name.startswith(("backbone.scales", "head", "pooler"))
"""


def test_a_hint_that_names_the_backbone_is_not_held_against_its_wrapper(project):
    project.write("wrapped.py", WRAPPED)
    report = check_hinted(project, ON_WRAPPER)
    assert report.verdicts == {
        "model.head": "unverified",
        "backbone.scales": "unverified",
        "head": "unverified",
        "pooler": "dead",
    }
    assert "wrapped.py:8" in report.site("head")["reason"]


@pytest.mark.parametrize(
    "hint", ["wrapped:Wrapper(Small(scaled=True), 3)", 'wrapped:Wrapper(inner=loose.Small(scaled="yes"))']
)
def test_a_factory_with_arguments(project, hint):
    project.write("loose.py", LOOSE)
    project.write("wrapped.py", WRAPPED)
    project.write("tuning.py", f"# freezelint: model={hint}  # (the full model)\n", ON_WRAPPER)
    assert list(project.check("tuning.py").verdicts.values()) == ["matched", "matched", "matched", "dead"]


@pytest.mark.parametrize(("call", "problem"), [("build(", "no name or call"), ("build(gone)", "gone")])
def test_a_call_that_cannot_be_made(project, call, problem):
    settings(project, f'models."train.py" = "parts:{call}"')
    assert problem in check(project, UNKNOWN, LOOP).only("FZ003")["text"]


def test_a_position_in_a_name_depends_on_the_wrapper(project):
    code = "def lock(model):\n    return [p for n, p in model.named_parameters() if n.split('.')[2] == '1']\n"
    assert check_hinted(project, code).verdicts == {"1": "unverified"}


def test_a_hint_meets_the_patterns_of_other_options_too(project):
    script = """
        # freezelint: model=parts:build
        import absent, argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--probe", action="store_true")
        model = absent.load()
        def lock(parts):
            return [p for n, p in model.named_parameters() if any(part in n for part in parts)]
        def probe():
            model.head.requires_grad_(True)
            lock(["head"])
        if parser.parse_args().probe:
            probe()
        else:
            lock(["encoder"])
    """
    assert check(project, script, "freeze(build(), ['bias'])").verdicts == dict.fromkeys(
        ["model.head", "head", "encoder", "bias"], "matched"
    )


def test_a_factory_in_a_folder_that_holds_a_file_of_its_own_name(project):
    settings(project, 'models."nets/tuning.py" = "nets.parts:build"')
    project.write("nets/nets.py", "")
    project.write("nets/parts.py", PARTS.partition("    def freeze")[0])
    project.write("nets/tuning.py", "def tune(model):" + LOOP)
    report = project.check(".")
    assert_typo_found(report, project.root / "nets/tuning.py")
    assert [code for code, _ in report.problems] == ["FZ101"]


TWO_KINDS = """
    from torch import nn

    class Seeing(nn.Module):
        def __init__(self):
            super().__init__()
            self.visual = nn.Linear(2, 2)

    class Reading(nn.Module):
        def __init__(self):
            super().__init__()
            self.textual = nn.Linear(2, 2)
"""
FOR_BOTH = """
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name.startswith(("visual", "textual", "haed"))
"""


def test_several_models_for_one_site(project):
    project.write("kinds.py", TWO_KINDS)
    settings(project, 'models."train.py" = ["kinds:Seeing", "kinds:Reading"]')
    verdicts = check(project, UNKNOWN, FOR_BOTH).verdicts
    assert verdicts == {"visual": "matched", "textual": "matched", "haed": "dead"}


def test_a_part_that_the_hinted_model_lacks_asks_for_another_model(project):
    project.write("kinds.py", TWO_KINDS)
    settings(project, 'models."train.py" = "kinds:Seeing"')
    comments = re.findall(r"`(# freezelint[^`]*)`", check(project, UNKNOWN, FOR_BOTH).only("FZ002")["text"])
    filled_in = "\n".join([*comments, ""]).replace("package.module:factory", "kinds:Reading")
    assert check(project, UNKNOWN, filled_in, FOR_BOTH)["summary"]["unverified"] == 0


def test_the_hint_of_a_line_takes_the_place_of_that_of_its_file(project):
    settings(project, 'models."train.py" = "parts:build(\'large\')"', 'models."train.py:5" = "parts:build"')
    assert check(project, UNKNOWN, LOOP.replace("haed", "neck")).verdicts == {"encoder": "matched", "neck": "dead"}


def test_a_miss_under_an_option_that_the_search_chose_prints_that_option(project):
    project.write("kinds.py", TWO_KINDS)
    script = """
        parser.add_argument("--tune", action="store_true")
        if parser.parse_args().tune:
            freeze(build(), ["encoder", "textual"])
    """
    settings(project, printed_setting(check(project, PARSER, script)))
    assert check(project, PARSER, script).verdicts == {"encoder": "matched", "textual": "dead"}


def test_an_option_that_was_tried_in_vain_is_not_printed(project):
    script = """
        parser.add_argument("--track", action="store_true")
        def tune(model):
            for name, parameter in model.named_parameters():
                parameter.requires_grad = "head" in name
        if parser.parse_args().track:
            print(tune)
    """
    (note,) = [found for found in check(project, PARSER, script)["diagnostics"] if found["path"] == "train.py"]
    assert "# freezelint: model=" in note["notes"][-1] and "--track" not in note["notes"][-1]


def test_a_test_whose_patterns_a_caller_has_asks_for_arguments(project):
    loop = (
        "for name, part in model.named_parameters():\n        part.requires_grad = name.startswith(tuple(args.frozen))"
    )
    project.write("tuning.py", f"def tune(model, args):\n    {loop}\n")
    project.write("train.py", "import sys\nimport tuning\ngetattr(tuning, sys.argv[1])(*sys.argv[2:])\n")
    assert printed_setting(project.check()) == 'scripts."train.py".example = "ARGUMENTS"'


def test_a_hint_overrules_the_model_of_a_variant(project):
    project.write("kinds.py", TWO_KINDS)
    settings(project, 'models."parts.py" = "kinds:Reading"')
    script = """
        parser.add_argument("--tune", action="store_true")
        if parser.parse_args().tune:
            freeze(build(), ["weight", "textual"])
    """
    assert check(project, PARSER, script).verdicts == {"weight": "matched", "textual": "matched"}


def test_a_hub_model_whose_class_the_script_does_not_name(project):
    config = {"model_type": "bert", "architectures": ["BertForMaskedLM"], "num_hidden_layers": 1}
    project.write("saved/config.json", json.dumps(config))
    script = """
        for name, parameter in model.named_parameters():
            parameter.requires_grad = name.startswith(("pooler.", "bert.encoder.", "classifier.", "haed."))
        model.embeddings.requires_grad_(False)
        model.bert.encoder.requires_grad_(False)
    """
    assert check(project, "# freezelint: model=saved\n", UNKNOWN, script, offline=True).verdicts == {
        **dict.fromkeys(["pooler.", "bert.encoder.", "model.embeddings", "model.bert.encoder"], "matched"),
        "classifier.": "spare",
        "haed.": "dead",
    }


def test_a_hint_on_the_file_that_holds_the_patterns(project):
    settings(project, 'models."run.yaml" = "parts:build"')
    path = project.write("run.yaml", 'frozen: ["encoder", "haed"]\n')
    report = check(project, UNKNOWN, 'import yaml\nfreeze(model, yaml.safe_load(open("run.yaml"))["frozen"])')
    assert_typo_found(report, path)
    assert report.problems == [("FZ101", 1)]


def test_a_hint_for_a_file_of_helpers_that_nothing_calls(project):
    helpers = """
        def groups(model, exempt=()):
            return [name for name, _ in model.named_parameters() if name in exempt]

        def frozen(model):
            return [name for name, _ in model.named_parameters() if name.startswith(("encoder", "haed"))]
    """
    settings(project, 'models."helpers.py" = "parts:build"')
    project.write("parts.py", PARTS)
    project.write("helpers.py", helpers)
    assert project.check("helpers.py").verdicts == {"encoder": "matched", "haed": "dead"}


def test_a_hint_for_a_file_that_the_script_imports_only_under_other_options(project):
    project.write("tower.py", "def lock(model, depth):\n    model.encoder.requires_grad_(False)\n")
    settings(project, 'models."tower.py" = "parts:build"')
    project.write("parts.py", PARTS)
    project.write("train.py", "import os\nif os.path.exists('tower.pt'):\n    import tower\nprint('done')\n")
    assert project.check("tower.py").verdicts == {"model.encoder": "matched"}


def test_a_hint_cannot_settle_a_lookup_with_no_written_name(project):
    project.write("tower.py", "def main(model, name):\n    model.get_parameter(name).requires_grad = False\n")
    settings(project, 'models."tower.py" = "parts:build"')
    project.write("parts.py", PARTS)
    assert "no run gives this site a pattern" in project.check("tower.py").only("FZ002")["text"]


def test_a_hinted_model_stands_for_a_part_that_is_assigned_in_a_tuple(project):
    tower = """
        from torch import nn
        class Tower(nn.Module):
            def __init__(self):
                raise NotImplementedError

            def load(self, loader):
                self.trunk, _ = loader()
                self.trunk.requires_grad_(False)
    """
    settings(project, 'models."tower.py" = "parts:build"')
    project.write("parts.py", PARTS)
    project.write("tower.py", tower)
    assert project.check("tower.py").verdicts == {"self.trunk": "matched"}


def test_a_hint_with_a_name_that_its_module_lacks(project):
    settings(project, 'models."train.py" = "parts:build(BertConfig())"')
    assert "its module has no BertConfig" in check(project, UNKNOWN, LOOP).only("FZ003")["text"]


def test_a_hint_for_an_entry_of_a_written_list(project):
    helper = """
        def last(model, config):
            config.tuned.names = ["encoder.weight", "haed.weight"]
            print("a line that the test does not depend on")
            return [tensor for name, tensor in model.named_parameters() if name == config.tuned.names[-1]]
    """
    settings(project, 'models."helpers.py" = "parts:build"')
    project.write("parts.py", PARTS)
    project.write("helpers.py", helper)
    assert project.check("helpers.py").verdicts == {"haed.weight": "dead"}


@pytest.mark.parametrize(
    ("guard", "verdict"), [("not os.path.exists('classes.txt')", "dead"), ("not isinstance(model, list)", "unverified")]
)
def test_a_hint_settles_a_forced_branch_that_is_not_about_the_model(project, guard, verdict):
    script = f"""
        import os
        def main():
            model = build()
            if {guard}:
                return
            for name, parameter in model.named_parameters():
                if name.startswith(("encoder", "haed")):
                    parameter.requires_grad = False
        main()
    """
    settings(project, 'models."train.py" = "parts:build"')
    assert check(project, script).verdicts == {"encoder": "matched", "haed": verdict}


def test_a_bare_checkpoint_also_has_the_prefix_of_a_class_with_a_head(project):
    config = {"model_type": "bert", "architectures": ["BertModel"], "num_hidden_layers": 1}
    project.write("saved/bert/config.json", json.dumps(config))
    loop = LOOP.replace('"encoder"', '"bert.encoder", "pooler"')
    report = check(project, "# freezelint: model=saved/bert\n", UNKNOWN, loop, offline=True)
    assert report.verdicts == {"bert.encoder": "matched", "pooler": "matched", "haed": "dead"}


@pytest.mark.parametrize(
    ("code", "verdict"), [("", "dead"), ("model.config.tie_word_embeddings = False\n", "unverified")]
)
def test_a_hinted_model_that_the_script_may_untie(project, code, verdict):
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 1}
    project.write("saved/gpt/config.json", json.dumps(config))
    loop = LOOP.replace('("encoder", "haed")', '"lm_head"')
    report = check(project, "# freezelint: model=saved/gpt\n", UNKNOWN, code, loop, offline=True)
    assert report.verdicts == {"lm_head": verdict}


def test_a_hint_for_a_path_that_starts_at_a_call(project):
    code = """
        def lock(model):
            if isinstance(model, list):
                model.get_input_embeddings().weight.requires_grad = False
                model.find("pooler").weight.requires_grad = False
    """
    config = {"model_type": "bert", "architectures": ["BertModel"], "num_hidden_layers": 1}
    project.write("saved/bert/config.json", json.dumps(config))
    project.write("lock.py", "# freezelint: model=saved/bert\n", code)
    assert list(project.check("lock.py", offline=True).verdicts.values()) == ["matched", "unverified"]
