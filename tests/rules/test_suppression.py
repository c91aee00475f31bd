"""Comments that suppress a diagnostic, and FZ003 for those that do not."""

import pytest
from toy import NET

from freezelint.files.source import Source
from freezelint.scan.comments import read_comments

SELECT = 'chosen = [p for n, p in model.named_parameters() if "{}" in n]'


@pytest.mark.parametrize(
    ("pattern", "comment", "codes"),
    [
        ("nekc", "# freezelint: ignore[FZ101]", []),
        ("nekc", "# freezelint: ignore FZ101", []),
        ("nekc", "# freezelint: ignore", []),
        ("nekc", "# noqa: E501, FZ101", []),
        ("nekc", "# noqa", ["FZ101"]),
        ("nekc", "; note = '# freezelint: ignore'", ["FZ101"]),
        ("nekc", "# freezelint: ignore[FZ103]", ["FZ003", "FZ101"]),
        ("nekc", "# freezelint: ignore[FZ101, FZ999]", ["FZ003"]),
        ("neck", "# freezelint: ignore[FZ101]", ["FZ003"]),
        ("neck", "# noqa: E501", []),
    ],
)
def test_comment_forms(project, pattern, comment, codes):
    report = project.check_script(NET, f"{SELECT.format(pattern)}  {comment}\n")
    assert sorted(code for code, _ in report.problems) == codes


def test_what_a_comment_covers(project):
    report = project.check_script(
        NET,
        """
        KEYS = [
            "first",  # freezelint: ignore[FZ101]
            "second",
        ]
        chosen = [p for n, p in model.named_parameters() if any(key in n for key in KEYS)]
        # freezelint: ignore[FZ101]
        chosen = [p for n, p in model.named_parameters() if "third" in n]
        chosen = [
            p for n, p in model.named_parameters() if "fourth" in n
        ]  # freezelint: ignore[FZ101]
        KEY = "fifth"
        chosen = [p for n, p in model.named_parameters() if KEY in n]  # freezelint: ignore[FZ101]
        """,
    )
    assert report.problems == [("FZ101", report.site("second")["line"])]
    assert report["summary"]["dead"] == 5


def test_comment_that_may_be_needed_is_not_reported(project):
    line = SELECT.format("nekc") + "  # freezelint: ignore[FZ101]\n"
    assert not project.check_script("from absent_package import model\n", line).problems
    assert not project.check_script(NET, line, build=False).problems
    assert not project.check_script(NET, line, ignore=["FZ101"]).problems


def test_a_comment_covers_a_list_that_is_indented_with_tabs():
    text = 'freeze = [  # freezelint: ignore[FZ101]\n\t"a",\n\t"b",\n]\n'
    (ignore,), _ = read_comments(Source("job.toml", text))
    assert (ignore.first_line, ignore.last_line) == (1, 3)
