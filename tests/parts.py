"""A project whose model and freezing loop lie in one module, so that a test writes only what drives them."""

from toy import place, position

PARTS = """
    import torch
    from torch import nn

    def build(arch="small"):
        names = {"small": ["encoder", "head"], "large": ["encoder", "neck", "head"]}[arch]
        return nn.ModuleDict({name: nn.Linear(2, 2) for name in names})

    def freeze(model, patterns):
        for name, parameter in model.named_parameters():
            if any(pattern in name for pattern in patterns):
                parameter.requires_grad = False
"""
IMPORT = "from parts import build, freeze\n"


def check(project, *script, **request):
    project.write("parts.py", PARTS)
    return project.check_script(IMPORT, *script, **request)


def assert_typo_found(report, path):
    """`encoder` is live, and `haed` is dead where the file has it. Returns the diagnostic."""
    assert report.verdicts == {"encoder": "matched", "haed": "dead"}, report
    found = report.only("FZ101")
    line, column = position(path, "haed")
    is_quoted = path.read_text().split("haed")[0][-1] in "\"'"
    assert (path.samefile(found["path"]), place(found)) == (True, (line, column - is_quoted))
    return found
