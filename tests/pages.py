"""Reads the examples on the rules' pages."""

import re

from freezelint.files.catalogue import read_text


def examples(code, *headings):
    sections = re.split(r"^## (.+)\n", read_text(f"{code}.md"), flags=re.MULTILINE)
    return [
        block
        for heading, text in zip(sections[1::2], sections[2::2], strict=True)
        if heading in headings
        for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    ]
