"""`[0-15]` as a range (FZ104), and tests on a layer's number that never hold (FZ105)."""

import re

import pytest

from freezelint.names.number_ranges import ranges_in, spellings_of

DEEP = """
    import fnmatch, re
    import torch, freezelint
    from torch import nn

    def net(depth=20):
        return nn.ModuleDict({"layers": nn.ModuleList(nn.Linear(4, 4) for _ in range(depth)), "head": nn.Linear(4, 2)})

    model = net()
    layers = model.layers
"""


def found_by_line(project, report, code):
    """For each diagnostic, its line of source and what it says."""
    lines = (project.root / "train.py").read_text().splitlines()
    found = (each for each in report["diagnostics"] if each["code"] == code)
    return {lines[each["line"] - 1].strip(): each for each in found}


def test_a_range_is_spelt_so_that_it_matches_just_its_numbers():
    for low in range(0, 130, 7):
        for high in range(max(low, 10), 130, 9):
            (found,) = ranges_in("regex-search", f"[{low}-{high}]")
            spelling = spellings_of("regex-search", found.numbers)[0]
            assert [number for number in range(200) if re.fullmatch(spelling, str(number))] == [*range(low, high + 1)]


@pytest.mark.parametrize(
    "pattern", ["[0-9]", "[135]", "[0-35-7]", "1[0-15]", r"\[0-15]", "[0-90]+", "[^0-15]", "[1,3]"]
)
def test_sets_of_digits_are_no_ranges(pattern):
    assert not list(ranges_in("regex-search", pattern))


def test_ranges(project):
    tests = {
        r're.match(r"layers\.[0-15]\.", name)': [r"layers\.(?:[0-9]|1[0-5])\."],
        r're.match(r"layers.[10-12]", name)': [r"layers.1[0-2]"],
        r're.match(r"layers.[0-11]", name)': [r"layers.(?:[0-9]|1[01])(?!\d)"],
        r're.match(r"layers\.[18,19]\.", name)': [r"layers\.1[89]\."],
        'fnmatch.fnmatch(name, "layers.[0-12].*")': ["layers.[0-9].*", "layers.1[0-2].*"],
    }
    loops = (
        f"for name, p in model.named_parameters():\n    if {test}:\n        p.requires_grad = False\n" for test in tests
    )
    report = project.check_script(
        DEEP,
        *loops,
        r"""
        freezelint.freeze(net(), "layers.[0-15]")
        freezelint.freeze(net(), "layers.@([0-9]|1[0-5])")
        freezelint.freeze(net(6), "layers.[0-35]")
        for name, p in model.named_parameters():
            if re.match(r"layers\.[8-11]\.", name):
                p.requires_grad = False
        """,
    )
    found = {line: each["suggestions"] for line, each in found_by_line(project, report, "FZ104").items()}
    assert found == {
        **{f"if {test}:": suggestions for test, suggestions in tests.items()},
        'freezelint.freeze(net(), "layers.[0-15]")': ["layers.@([0-9]|1[0-5])"],
    }
    assert report.verdicts["layers.[0-35]"] == "matched"
    assert report.only("FZ101")["suggestions"] == [r"layers\.(?:[89]|1[01])\."]


def freezing(test):
    return f"for i, layer in enumerate(layers):\n    if {test}:\n        layer.requires_grad_(False)\n"


def test_index_tests_outside_the_model(project):
    never = ["i >= 60", "i > 19", "i == len(layers)", "i in (22, 23)", "i == -1", "i in chosen", "30 <= i < 40"]
    always = ["i < depth", "i >= -2", "i >= len(layers) - depth", "i + 1 in range(32)"]
    report = project.check_script(
        DEEP,
        'depth, chosen = 24, "0,1".split(",")\n',
        *map(freezing, never + always),
        """
        count = 0
        for child in model.children():
            count += 1
            if count < 7:
                for p in child.parameters():
                    p.requires_grad = False
        for k in range(len(layers)):
            layers[k].requires_grad_(k > 30)
        for n, p in enumerate(model.parameters()):
            is_late = n > 150
            p.requires_grad = is_late
        for name, p in layers.named_parameters():
            number = int(name.split(".")[0])
            if number < 28:
                p.requires_grad = False
        """,
    )
    found = [each for each in report["diagnostics"] if each["code"] == "FZ105"]
    assert [each["message"].partition(" holds")[0] for each in found] == [
        *(f"`{test}` never" for test in never),
        *(f"`{test}` always" for test in always),
        *("`count < 7` always", "`k > 30` never", "`n > 150` never", "`number < 28` always"),
    ]
    assert found[0]["message"].endswith("the loop's numbers run from 0 to 19")
    assert {each["severity"] for each in found} == {"warning"}


def test_index_tests_that_are_meant(project):
    tests = ["i < none", "i <= off", "i < every", "i >= every", "i < 20", "i < unlimited", "i in []", "i % 40 == 30"]
    tests += ["i < 2 or i > 40", "i >= len(layers) - none", "i >= len(layers) - unlimited", "i < unknown"]
    report = project.check_script(
        DEEP,
        'none, off, every, unlimited, unknown = 0, -1, 20, 999, len(torch.load("/mnt/absent.pt"))\n',
        *map(freezing, tests),
        """
        def freeze_deep_layers(model):
            for i, layer in enumerate(model.layers):
                if i >= 24:
                    layer.requires_grad_(False)

        freeze_deep_layers(net(12))
        freeze_deep_layers(net(32))
        for i, layer in enumerate(layers):
            layer.requires_grad_(False)
            if i > 40:
                print("deep")
        for step, batch in enumerate([1, 2, 3]):
            if step == 50:
                model.head.requires_grad_(True)
        for name, p in model.named_parameters():
            if name.startswith("layers.") and int(name.split(".")[1]) >= 60:
                p.requires_grad = False
        """,
    )
    assert [code for code, _ in report.problems] == ["FZ108"]
    assert report.verdicts["layers."] == "matched"
