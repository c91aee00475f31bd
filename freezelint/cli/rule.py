"""`freezelint rule`."""

import sys
from argparse import Namespace

from freezelint.errors import UsageError
from freezelint.files import catalogue
from freezelint.names.suggest import suggestion
from freezelint.records.findings import quoted
from freezelint.report.pages import rule_summary
from freezelint.rules.registry import RULES


def main(options: Namespace) -> int:
    if options.code is None:
        for each in RULES.values():
            print(f"{each.code}  {each.name:<23}{each.severity:<9}{rule_summary(each.code)}")
        return 0
    by_name = {each.name: each.code for each in RULES.values()}
    code = by_name.get(options.code.lower(), options.code.upper())
    if code not in RULES:
        raise UsageError(f"no such rule: {quoted(options.code)}{suggestion(options.code, [*RULES, *by_name])}")
    sys.stdout.write(catalogue.read_text(f"{code}.md"))
    return 0
