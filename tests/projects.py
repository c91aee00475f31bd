"""A project in a temporary folder, and the report of checking it."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from textwrap import dedent

import pytest

from freezelint.engine.check import Check
from freezelint.engine.workspace import Request, Workspace
from freezelint.report import json_format
from freezelint.report.places import Places

REPOSITORY = Path(__file__).parent.parent
needs_current_stack = pytest.mark.skipif(
    int(version("transformers").partition(".")[0]) < 5, reason="its facts are those of transformers 5 and its PEFT"
)


def marked_lines(path):
    """The code and line of each comment such as `# FZ215`."""
    lines = enumerate(path.read_text().splitlines(), 1)
    return [(found[1], number) for number, line in lines if (found := re.search(r"# (FZ\d+)", line))]


class Report(dict):
    """The JSON report, with shorthands for assertions."""

    @property
    def verdicts(self):
        return {site["pattern"]: site["verdict"] for site in self["sites"]}

    @property
    def problems(self):
        """The code and line of each error and warning about the code. `unchecked` has the rest."""
        return [(found["code"], found["line"]) for found in self._about_code if found["severity"] != "note"]

    @property
    def _about_code(self):
        return [found for found in self["diagnostics"] if found["code"] != "FZ004"]

    @property
    def unchecked(self):
        """The severity and place of each FZ004."""
        found = (found for found in self["diagnostics"] if found["code"] == "FZ004")
        return [(each["severity"], each["path"], each["line"]) for each in found]

    @property
    def places(self):
        """The code, path, line and column of each error."""
        errors = (found for found in self._about_code if found["severity"] == "error")
        return [(found["code"], found["path"], found["line"], found["column"]) for found in errors]

    @property
    def jobs(self):
        return [" ".join([job["script"], *job["arguments"]]) for job in self["jobs"]]

    @property
    def errors(self):
        return [found["code"] for found in self._about_code if found["severity"] == "error"]

    def site(self, pattern):
        (site,) = [site for site in self["sites"] if site["pattern"] == pattern]
        return site

    def only(self, code):
        """The one diagnostic with this code; `text` joins its message and notes."""
        found = [found for found in self["diagnostics"] if found["code"] == code]
        assert len(found) == 1, self["diagnostics"]
        return {**found[0], "text": "\n".join([found[0]["message"], *found[0]["notes"]])}


class Project:
    def __init__(self, root, workers):
        self.root = root
        self.workers = workers

    def write(self, name, *parts):
        """Writes the parts one after the other, each dedented. Line 1 is the first line that is not blank."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(dedent(part).lstrip("\n") for part in parts), encoding="utf-8")
        return path

    def check(self, *paths, **request):
        """Checks in this process, with the shared worker."""
        checking = Check(
            Workspace(Request(list(paths) or ["."], **{"python": sys.executable, **request}), self.workers)
        )
        findings = checking.run()
        assert not findings.faults, findings.faults[0]
        return Report(json.loads(json_format.render(findings, Places(checking.scans.source))))

    def check_script(self, *parts, **request):
        self.write("train.py", *parts)
        return self.check("train.py", **request)

    def command(self, *arguments, env=None, **options):
        """Runs the real command, with a worker of its own."""
        command = [sys.executable, "-m", "freezelint", *map(str, arguments)]
        options = {"cwd": self.root, "capture_output": True, "text": True, "timeout": 300, **options}
        return subprocess.run(command, env={**os.environ, **(env or {})}, **options)
