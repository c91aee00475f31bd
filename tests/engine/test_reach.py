"""Which scripts are run for a site, and what is built when no script reaches it."""

import re
import sys

import pytest
from environments import make_environment
from parts import IMPORT, PARTS, assert_typo_found

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace

pytest_plugins = ["hook_support"]

BACKBONE = """
    def prepare(model):
        for name, parameter in model.named_parameters():
            if name.startswith(("encoder", "haed")):
                parameter.requires_grad = False
"""
MAIN = """
    from torch import nn

    if __name__ == "__main__":
        prepare(nn.ModuleDict({"encoder": nn.Linear(2, 2), "head": nn.Linear(2, 2)}))
"""
EDIT = 'import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "lib", "nets"))\n'
LAYOUTS = {
    "flat": ("models/backbone.py", "train.py", "from models.backbone import prepare", []),
    "src": ("src/app/backbone.py", "scripts/train.py", "from app.backbone import prepare", ["src/app"]),
    "relative": ("app/nets/backbone.py", "app/cli/train.py", "from ..nets.backbone import prepare", ["app", "app/cli"]),
    "dash-m": ("app/backbone.py", "app/__main__.py", "from .backbone import prepare", ["app"]),
    "namespace": ("app/backbone.py", "app/train.py", "from .backbone import prepare", []),
    "sys-path": ("lib/nets/backbone.py", "tools/train.py", EDIT + "from backbone import prepare", []),
}
CLASS = """
    from torch import nn

    class Net(nn.Module):
        def __init__(self, num_classes, width=2):
            super().__init__()
            self.encoder = nn.Linear(2, width)
            self.head = nn.Linear(width, num_classes)

        def lock(self):
            for name, parameter in self.named_parameters():
                if name.startswith(("encoder", "haed")):
                    parameter.requires_grad = False
"""


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(project, layout):
    module, script, imports, packages = LAYOUTS[layout]
    for package in packages:
        project.write(f"{package}/__init__.py", "")
    path = project.write(module, BACKBONE)
    project.write(script, imports + "\n", MAIN)
    for target in (".", module, script):
        assert_typo_found(project.check(target), path)


@pytest.mark.parametrize("home", ["third_party/Toolbox", "third_party/Toolbox/src"])
def test_a_package_in_a_subfolder_that_is_meant_to_be_installed(project, home):
    project.write("third_party/Toolbox/setup.py", "")
    project.write(f"{home}/toolbox/__init__.py", "")
    path = project.write(f"{home}/toolbox/backbone.py", BACKBONE)
    project.write("train.py", "from toolbox.backbone import prepare\n", MAIN)
    assert_typo_found(project.check("train.py"), path)


def test_a_vendored_library_is_used_in_place_of_the_installed_one(project):
    project.write("timm/__init__.py", PARTS.partition("def freeze")[0].replace("build", "create_model"))
    path = project.write("train.py", "import timm\n", BACKBONE, "prepare(timm.create_model())")
    assert_typo_found(project.check(), path)


def test_a_script_that_reaches_no_site_is_not_run(project):
    project.write("backbone.py", BACKBONE)
    project.write("train.py", "from backbone import prepare\n", MAIN)
    project.write("download.py", 'import torch\nif __name__ == "__main__":\n    torch.zeros(1)\n')
    checking = Check(Workspace(Request(python=sys.executable), project.workers))
    checking.run()
    assert {run.script for run in checking.evidence.runs} == {str(project.root / "train.py")}


def test_renaming_a_layer_fails_the_commit(project, hooks):
    make_environment(project.root / ".venv")
    hooks.install(project)
    project.write("parts.py", PARTS)
    project.write("train.py", IMPORT, 'freeze(build(), ["encoder"])\n')
    hooks.run(project, "git", "add", ".")
    assert hooks.run(project, "git", "commit", "--no-verify", "-m", "Start").returncode == 0
    project.write("parts.py", PARTS.replace("encoder", "trunk"))
    done = hooks.commit(project)
    assert done.returncode == 1
    assert "train.py:2:18: error FZ101" in done.stdout, done.stdout


def test_a_class_is_built_from_its_defaults(project):
    path = project.write("net.py", CLASS)
    assert "the defaults of Net" in assert_typo_found(project.check(), path)["text"]


def test_a_function_is_called_with_its_defaults(project):
    path = project.write(
        "net.py",
        BACKBONE.replace("(model):", '(width=2):\n        model = nn.ModuleDict({"encoder": nn.Linear(2, width)})'),
        "from torch import nn\n",
    )
    assert_typo_found(project.check(), path)


UNSETTLED = {
    "unknown-model": {"net.py": BACKBONE},
    "base": {"net.py": CLASS + "\n    class Larger(Net):\n        pass\n"},
    "base-of-another-file": {"net.py": CLASS, "larger.py": "import net\nclass Larger(net.Net):\n    pass\n"},
    "given-part": {
        "net.py": CLASS.replace("num_classes, width", "backbone, width").replace(
            "nn.Linear(width, num_classes)", "backbone"
        )
    },
    "finished-later": {"net.py": CLASS + "\n        def grow(self):\n            self.haed = nn.Linear(2, 2)\n"},
    "filled-later": {
        "net.py": CLASS + '\n        def grow(self):\n            self.add_module("ha" + "ed", nn.ReLU())\n'
    },
    "optional-part": {"net.py": CLASS.replace("self.head = ", "if width % 7 == 0:\n                self.haed = ")},
    "placeholder": {
        "net.py": CLASS.replace("self.head = ", "self.haed = None and ")
        + "\n        def grow(self):\n            self.haed = nn.Linear(2, 2)\n"
    },
}


@pytest.mark.parametrize("case", UNSETTLED)
def test_defaults_that_do_not_settle_the_model(project, case):
    for name, text in UNSETTLED[case].items():
        project.write(name, text)
    report = project.check()
    assert (report.verdicts["haed"], report.errors) == ("unverified", [])


def test_a_copy_of_a_library_is_not_searched_for_a_model(project):
    site = "from torch import nn\ndef mark():\n    layer = nn.Linear(2, 2)\n    layer.weight.requires_grad = False\n"
    project.write("third_party/peft/setup.py", "setup(name='peft')")
    for name in ("__init__", "mapping", "peft_model"):
        project.write(f"third_party/peft/src/peft/{name}.py", site if name == "mapping" else "")
    note = project.check().only("FZ002")["text"]
    assert "a copy of peft" in note
    assert project.check("third_party/peft").verdicts == {"layer.weight": "matched"}
    project.write("pyproject.toml", "[tool.freezelint]\n" + re.search("`(exclude.*)`", note)[1])
    assert project.check().verdicts == {}


@pytest.mark.parametrize(("tested", "runs"), [("'head'", 1), ("part", 9)])
def test_the_demos_of_a_toolbox_run_only_if_they_may_bring_other_patterns(project, tested, runs):
    project.write("parts.py", PARTS.partition("    def freeze")[0])
    start = f"def start(part):\n    return [p for n, p in build().named_parameters() if {tested} in n]\n"
    project.write("shared.py", "from parts import build\n", start)
    for script in ("tools/train_demo.py", *(f"demo/show{number}.py" for number in range(8))):
        project.write(script, "import shared\nshared.start('head')\n")
    checking = Check(Workspace(Request(python=sys.executable), project.workers))
    assert {row.verdict for row in checking.run().rows} == {"matched"}
    assert len(checking.evidence.runs) == runs


@pytest.mark.parametrize("trained", ["start('small')", "build"], ids=["dead", "open"])
def test_a_demo_runs_for_the_sake_of_a_site_that_training_does_not_settle(project, trained):
    project.write("parts.py", PARTS)
    project.write("shared.py", "from parts import build, freeze\ndef start(arch):\n    freeze(build(arch), ['neck'])\n")
    project.write("train.py", f"import shared\nshared.{trained}\nprint()\nif __name__ == '__main__':\n    pass\n")
    for number in range(8):
        project.write(f"demo/show{number}.py", "import shared\nshared.start('large')\n")
    assert project.check().site("neck")["model"] == "ModuleDict"


@pytest.mark.parametrize("source", ["nets", "nets.nets", ".nets"])
def test_a_class_in_a_folder_that_holds_a_file_of_its_own_name(project, source):
    project.write("nets/nets.py", PARTS.partition("    def freeze")[0])
    tuner = f"""
        from torch import nn
        from {source} import build

        class Tuner(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = build()
                for name, parameter in self.net.named_parameters():
                    if name.startswith(("encoder", "haed")):
                        parameter.requires_grad = False
    """
    path = project.write("nets/tuning.py", tuner)
    assert_typo_found(project.check("."), path)


@pytest.mark.parametrize(
    "options",
    [
        'class args:\n    frozen = ["encoder", "haed"]\n',
        "import argparse\nparser = argparse.ArgumentParser()\n"
        'parser.add_argument("--frozen", nargs="+", default=["encoder", "haed"])\nargs = parser.parse_args()\n',
    ],
)
def test_naming_a_file_that_holds_only_patterns(project, options):
    project.write("parts.py", PARTS)
    project.write(
        "train.py", "from options import args\nfrom parts import build, freeze\nfreeze(build(), args.frozen)\n"
    )
    path = project.write("options.py", options)
    assert_typo_found(project.check("options.py"), path)


def test_a_named_file_that_a_tool_imports_outright_and_training_by_name(project):
    project.write("parts.py", PARTS)
    tuned = "import parts\ndef lock(model):\n    for n, p in model.named_parameters():\n"
    project.write("tuned.py", tuned + "        p.requires_grad = 'haed' in n\n")
    project.write("list_models.py", "import tuned\nif __name__ == '__main__':\n    print(tuned)\n")
    train = "import importlib, parts\nif __name__ == '__main__':\n"
    project.write("train.py", train + "    importlib.import_module('tuned').lock(parts.build())\n")
    assert project.check("tuned.py").verdicts == {"haed": "dead"}


def test_a_named_file_whose_list_does_not_say_what_it_is_for(project):
    project.write("parts.py", PARTS)
    project.write("defaults.py", "STAGES = ['encoder', 'haed']\n")
    project.write("train.py", "import defaults, parts\nparts.freeze(parts.build(), defaults.STAGES)\n")
    assert project.check("defaults.py").verdicts == {"encoder": "matched", "haed": "dead"}
