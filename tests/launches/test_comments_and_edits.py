"""Which lines a comment covers in a launch file, and how a fix is quoted there."""

import pytest
from launching import arguments_of

from freezelint.files.source import Source
from freezelint.fixes.rewrite import CannotFixError, rewritten
from freezelint.locations import Location, Span
from freezelint.records.findings import Edit
from freezelint.scan.comments import read_comments

IGNORE = "# freezelint: ignore[FZ101]"


@pytest.mark.parametrize(
    ("name", "text", "covered"),
    [
        ("a.sh", f"a\n{IGNORE}\n# why\n\nb \\\n c \\\n d\ne", [(5, 7)]),
        ("a.sh", f"a\nb \\\n c  {IGNORE}\ne", [(2, 3)]),
        ("a.sh", f"a\nb \\\n c \\\n {IGNORE}\ne", [(2, 4)]),
        ("a.sh", f'{IGNORE}\nA="a\n b"\nc', [(2, 3)]),
        ("a.sh", f"{IGNORE}\nsbatch <<E\n b\nE\nc", [(2, 4)]),
        ("a.sh", f"A=(\n a {IGNORE}\n {IGNORE}\n b\n c\n)", [(2, 2), (4, 4)]),
        ("a.sh", f'echo " {IGNORE}"', []),
        ("go", f"#!/bin/sh\n{IGNORE}\na \\\nb", [(3, 4)]),
        ("Makefile", f"{IGNORE}\na:\n\tb\n\tc\nd:\n\t@{IGNORE}\n\te \\\n\t f\n\tg", [(2, 4), (7, 8)]),
    ],
)
def test_the_lines_that_a_comment_covers(name, text, covered):
    assert [(each.first_line, each.last_line) for each in read_comments(Source(name, text))[0]] == covered


def fixed(name, text, old, new):
    line, row = next((number, row) for number, row in enumerate(text.split("\n"), 1) if old in row)
    place = Location(name, Span(line, row.index(old) + 1, line, row.index(old) + 1 + len(old)))
    return rewritten(name, text.encode(), [Edit(place, new, old)])


@pytest.mark.parametrize("new", ["v_proj", r"layers\.1\.", r"layers.1$", r".*\d[a-z]"])
@pytest.mark.parametrize(
    "script",
    [
        "python train.py q,OLD",
        "python train.py 'q,OLD'\r\n",
        'python train.py "q,OLD"',
        'T=${1:-q,OLD}\npython train.py "$T"',
        'T=(q,OLD)\npython train.py "${T[@]}"',
    ],
)
def test_a_fix_gives_the_job_the_new_pattern(tmp_path, script, new):
    assert arguments_of(tmp_path, fixed("run.sh", script, "OLD", new)) == [[f"q,{new}"]]


def test_a_fix_in_a_makefile():
    assert fixed("Makefile", "T = q,OLD # why\r\n", "OLD", "v_proj") == b"T = q,v_proj # why\r\n"


@pytest.mark.parametrize(
    ("name", "text", "new"),
    [
        ("run.sh", 'eval "python train.py OLD"', "(q|v)"),
        ("run.sh", "python train.py $OLD", "v_proj"),
        ("run.sh", "bash <<E\npython train.py OLD\nE", "v$"),
        ("Makefile", "T = OLD", r"v\.1"),
        ("Makefile", "T = $(OLD)", "v_proj"),
    ],
)
def test_a_fix_that_could_change_the_command_is_refused(name, text, new):
    with pytest.raises(CannotFixError):
        fixed(name, text, "OLD", new)
