"""`[tool.freezelint]`: what each setting does, and what a wrong one says."""

import pytest
from toy import NET

from freezelint.errors import UsageError

DEAD = 'chosen = [p for n, p in model.named_parameters() if "nekc" in n]\n'


def configure(project, text, folder="."):
    project.write(f"{folder}/pyproject.toml", f"[tool.freezelint]\n{text}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exlude = []", 'unknown setting "exlude" .*did you mean "exclude"'),
        ("per_file_ignores = {}", 'did you mean "per-file-ignores"'),
        ("strict = 'yes'", "must be true or false"),
        ("timeout = 0", "must be a number above 0"),
        ("timeout = true", "must be a number above 0"),
        ("exclude = 'build'", "must be a list of strings"),
        ("select = ['dead-pattern']", 'names no rule.*did you mean "FZ101"'),
        ("scripts = {'train.py' = 3}", "as a string or a list"),
        ("""scripts = {'train.py' = '--name "a'}""", "unfinished quote"),
        ('python = "a\\u0000"', "NUL"),
        ("strict = ", "cannot be read"),
    ],
)
def test_wrong_settings(project, text, message):
    configure(project, text)
    with pytest.raises(UsageError, match=message):
        project.check()


def test_choosing_rules_and_files(project):
    project.write("jobs/train.py", NET, DEAD)
    for text, flags, is_reported in [
        ("", {}, True),
        ("ignore = ['FZ1']", {}, False),
        ("select = ['FZ103']", {}, False),
        ("select = ['FZ101']\nignore = ['FZ1']", {}, True),
        ("ignore = ['FZ101']", {"select": ["FZ101"]}, True),
        ("per-file-ignores = {'jobs/*' = ['FZ101']}", {}, False),
        ("per-file-ignores = {'other/*' = ['FZ101']}", {}, True),
        ("exclude = ['jobs']", {}, False),
    ]:
        configure(project, text)
        assert bool(project.check(**flags).problems) == is_reported, text


def test_nearest_table_wins(project):
    project.write("jobs/train.py", NET, DEAD)
    configure(project, "ignore = ['FZ101']")
    project.write("jobs/pyproject.toml", "[tool.other]\n")
    assert not project.check("jobs/train.py").problems
    configure(project, "", "jobs")
    assert project.check("jobs/train.py").problems


def test_script_arguments(project):
    configure(project, "scripts.'train.py' = {good = '--freeze neck', bad = ['--freeze', 'nekc']}")
    report = project.check_script(
        NET,
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--freeze", required=True)
        args = parser.parse_args()
        chosen = [p for n, p in model.named_parameters() if args.freeze in n]
        """,
    )
    assert report.verdicts == {"neck": "matched", "nekc": "dead"}
    assert 'the arguments "bad"' in report.only("FZ101")["message"]
