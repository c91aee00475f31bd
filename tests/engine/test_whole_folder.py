"""Checking a folder gives every error that checking one of its scripts gives, whatever the other scripts do."""

import pytest
from parts import IMPORT, PARTS
from test_variants import options

SHARED = """
    def lock(model):
        for name, parameter in model.named_parameters():
            parameter.requires_grad = "haed" in name
"""
START = IMPORT + "import absent_library, shared\n" + options('"--lock", action="store_true"')
WITH_OWN_LIST = 'if args.lock:\n    freeze(build(), ["haed"])\n'
WITH_SHARED_TEST = "if args.lock:\n    shared.lock(build())\n"
OTHER_SCRIPTS = {
    "settle the helper with other patterns": (WITH_OWN_LIST, 'freeze(build(), ["encoder"])\n'),
    "end in doubt under the same option": (WITH_SHARED_TEST, "if args.lock:\n    shared.lock(absent_library.load())\n"),
    "match only by force": (
        WITH_SHARED_TEST,
        'import torch\nmodel = torch.nn.ModuleDict({"ha" + "ed": build()})\nif len(""):\n    shared.lock(model)\n',
    ),
}


def errors(report):
    return [(each["code"], each["path"], each["line"]) for each in report["diagnostics"] if each["severity"] == "error"]


def write_library(project):
    project.write("parts.py", PARTS)
    project.write("shared.py", SHARED)


@pytest.mark.parametrize("case", OTHER_SCRIPTS)
def test_other_scripts_do_not_keep_a_certain_run_from_being_made(project, case):
    own, other = OTHER_SCRIPTS[case]
    write_library(project)
    project.write("train.py", START, own)
    for number in range(3):
        project.write(f"a{number}_train.py", START, other)
    alone = errors(project.check("train.py"))
    assert [code for code, _, _ in alone] == ["FZ101"]
    assert errors(project.check(".")) == alone


def test_the_last_demo_of_a_toolbox_runs_though_the_others_end_in_doubt(project):
    write_library(project)
    for number in range(10):
        model = "build()" if number == 9 else "absent_library.load()"
        project.write(f"demo/show{number}.py", IMPORT, f"import absent_library, shared\nshared.lock({model})\n")
    assert errors(project.check(".")) == errors(project.check("demo/show9.py")) == [("FZ101", "shared.py", 3)]
