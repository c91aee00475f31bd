"""The manual agrees with the product."""

import io
import re
import shutil
import sys

import pytest
from projects import REPOSITORY

from freezelint.cli.arguments import build_parser
from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace
from freezelint.project.settings import Settings, load_settings
from freezelint.report import terminal
from freezelint.report.places import Places

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")), *sorted(REPOSITORY.glob("rules/*.md"))]
CHANGELOG = REPOSITORY / "CHANGELOG.md"
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in (*PAGES, CHANGELOG):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_readme_shows_what_the_demo_prints(project):
    shutil.copytree(REPOSITORY / "examples" / "demo", project.root, dirs_exist_ok=True)
    check = Check(Workspace(Request(["train.py"], python=sys.executable, offline=True), project.workers))
    printed = terminal.render(check.run(), Places(check.scans.source), terminal.Paint(io.StringIO()), full=True)
    shown = blocks("console")[0].partition("\n")[2]
    lines = [re.sub(r"transformers [\d.]+", "", text).splitlines() for text in (shown, printed)]
    assert lines[0] == [line for line in lines[1] if not line.startswith("note:")]


def test_settings_examples_are_valid(project):
    examples = [block for block in blocks("toml") if "[tool.freezelint" in block]
    assert len(examples) > 3
    for block in examples:
        project.write("pyproject.toml", block)
        assert load_settings(str(project.root)).path, block


def test_commands_are_valid():
    lines = [line for block in (*blocks("sh"), *blocks("console")) for line in block.splitlines()]
    commands = [found[1] for line in lines if (found := re.match(r"(?:\$ )?freezelint (?!run)([^#&>|]*)", line))]
    assert len(commands) > 5
    for command in commands:
        assert build_parser().parse_args(command.partition(" -- ")[0].split()).command == command.split()[0]


@pytest.mark.parametrize("command", ["check", "jobs", "show", "lock", "pin", "server"])
def test_every_option_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    options = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert options and [option for option in options if option not in MANUAL] == []


def test_every_setting_is_documented():
    usage = (REPOSITORY / "docs" / "usage.md").read_text(encoding="utf-8")
    names = {name.replace("_", "-") for name in Settings.__dataclass_fields__} - {"root", "path"}
    assert [name for name in names if f"`{name}`" not in usage] == []
