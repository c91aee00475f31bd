"""The examples on each rule's page do what the page says."""

import pytest
from pages import examples

from freezelint.files.catalogue import read_text
from freezelint.rules.registry import RULES

# The examples of the others need a lock file or a real run, and are tested with those.
FOUND_BY_CHECK = [code for code in RULES if code not in ("FZ209", "FZ401", "FZ402", "FZ404")]


def each(*headings):
    return [
        pytest.param(code, block, id=f"{code}-{number}")
        for code in FOUND_BY_CHECK
        for number, block in enumerate(examples(code, *headings), 1)
    ]


@pytest.mark.parametrize("code", RULES)
def test_layout(code):
    title, summary, *_ = read_text(f"{code}.md").split("\n\n")
    assert title == f"# {code} {RULES[code].name}"
    assert summary.endswith(".") and ". " not in summary
    assert examples(code, "Bad") and examples(code, "Good")


@pytest.mark.parametrize(("code", "block"), each("Bad"))
def test_bad(project, code, block):
    assert code in [found["code"] for found in project.check_script(block)["diagnostics"]]


@pytest.mark.parametrize(("code", "block"), each("Good", "Also fine"))
def test_good(project, code, block):
    report = project.check_script(block)
    assert code not in [found["code"] for found in report["diagnostics"]]
    assert not report.problems
