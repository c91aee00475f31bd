"""The rules' pages, as `freezelint rule` and SARIF give them."""

from freezelint.files.catalogue import read_text


def rule_summary(code: str) -> str:
    return read_text(f"{code}.md").split("\n\n")[1].replace("\n", " ")
