"""The examples on each rule's page do what the page says."""

import re

import pytest

from freezelint.catalogue import read_text
from freezelint.findings import RULES


def examples(code, *headings):
    sections = re.split(r"^## (.+)\n", read_text(f"{code}.md"), flags=re.MULTILINE)
    return [
        block
        for heading, text in zip(sections[1::2], sections[2::2], strict=True)
        if heading in headings
        for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    ]


def each(*headings):
    return [
        pytest.param(code, block, id=f"{code}-{number}")
        for code in RULES
        for number, block in enumerate(examples(code, *headings), 1)
    ]


@pytest.mark.parametrize("code", RULES)
def test_layout(code):
    title, summary, *_ = read_text(f"{code}.md").split("\n\n")
    assert title == f"# {code} {RULES[code][0]}"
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
