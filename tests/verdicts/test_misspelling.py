"""A slip in a model that is in doubt is a warning, where the project's code could not make a name of it."""

import pytest

TUNER = """
    from torch import nn

    class Tuner(nn.Module):
        def __init__(self, head):
            super().__init__()
            self.encoder, self.head = nn.Linear(2, 2), head
            {}

        def freeze(self):
            {}
"""
PATH = "self.{}.requires_grad_(False)"
PATTERN = 'return [p for n, p in self.named_parameters() if n.startswith("{}.")]'


def severities(report):
    return {found["code"]: found["severity"] for found in report["diagnostics"]}


@pytest.mark.parametrize(("site", "code"), [(PATH, "FZ103"), (PATTERN, "FZ101")])
@pytest.mark.parametrize("slip", ["ecnoder", "encoderr", "encodre", "emcoder", "ecoder"])
def test_it_stays_unverified_and_gets_a_warning(project, site, code, slip):
    project.write("tuner.py", TUNER.format("", site.format(slip)))
    report = project.check("tuner.py")
    assert list(report.verdicts.values()) == ["unverified"]
    assert severities(report) == {code: "warning", "FZ002": "note"}
    assert report.only(code)["suggestions"][0].startswith("encoder")


@pytest.mark.parametrize("site", [PATH, PATTERN])
@pytest.mark.parametrize(
    ("word", "files"),
    [
        ("qwertz", {}),
        ("ecnoder", {"other.py": "def grow(model, part):\n    model.ecnoder = part\n"}),
    ],
    ids=["no-slip", "defined-in-another-file"],
)
def test_a_word_that_may_be_meant_is_only_unverified(project, site, word, files):
    project.write("tuner.py", TUNER.format("", site.format(word)))
    for name, text in files.items():
        project.write(name, text)
    assert severities(project.check("tuner.py")) == {"FZ002": "note"}


def test_a_slip_in_a_short_word(project):
    project.write("tuner.py", TUNER.format("self.ctx = nn.Linear(2, 2)", PATTERN.format("czx")))
    assert project.check("tuner.py").only("FZ101")["severity"] == "warning"


def test_another_number_is_no_slip(project):
    project.write("tuner.py", TUNER.format("self.qwertz1 = nn.Linear(2, 2)", PATTERN.format("qwertz2")))
    assert severities(project.check("tuner.py")) == {"FZ002": "note"}


@pytest.mark.parametrize(
    ("word", "verdict", "problems"), [("ecnoder", "unverified", [("FZ101", 3)]), ("decoder", "spare", [])]
)
def test_a_slip_in_a_test_that_drops_keys(project, word, verdict, problems):
    script = f"""
        from torch import nn
        model = nn.ModuleDict(dict(encoder=nn.Linear(2, 2)))
        state = {{k: v for k, v in model.state_dict().items() if "{word}" not in k}}
    """
    report = project.check_script(script)
    assert (report.verdicts, report.problems, report.errors) == ({word: verdict}, problems, [])


def test_a_slip_in_the_attribute_of_a_trainer_that_holds_the_model(project):
    script = """
        from torch import nn
        class Loop:
            def __init__(self):
                self.teacher = nn.Linear(2, 2)
                self.teahcer.requires_grad_(False)
        Loop()
    """
    assert severities(project.check_script(script)) == {"FZ103": "warning", "FZ002": "note"}
