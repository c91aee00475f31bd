"""A script sees its own changes to files, though none of them is real."""

import subprocess
import sys

import pytest
from scripts import FREEZE

BUILD = """
from torch import nn
model = nn.ModuleDict({name: nn.Linear(2, 2) for name in names})
"""
CHANGES = {
    "written": 'open("parts/haed", "w").close()',
    "touched": 'Path("parts/haed").touch()',
    "folder made": 'os.makedirs("parts/haed/inner")',
    "removed": 'os.remove("parts/encoder")',
    "renamed": 'os.rename("parts/encoder", "parts/haed")',
    "moved into a folder": 'open("haed", "w").close()\nshutil.move("haed", "parts")',
    "folder made afresh": 'shutil.rmtree("parts")\nos.mkdir("parts")\nPath("parts/haed").write_text("")',
    "folder renamed twice": 'os.rename("parts", "old")\nos.remove("old/encoder")\nos.rename("old", "parts")',
    "only empty folders removed": 'os.makedirs("parts/haed/inner")\nos.removedirs("parts/haed/inner")',
}
LISTINGS = """
listings = [
    os.listdir("parts"),
    [entry.name for entry in os.scandir("parts")],
    [os.path.basename(path) for path in glob.glob("parts/*")],
    [path.name for path in Path("parts").glob("*")],
    [path.name for path in Path("parts").iterdir()],
    [name for group in next(os.walk("parts"))[1:] for name in group],
    [name for name in ("encoder", "haed", "head") if os.path.exists(f"parts/{name}")],
]
names = sorted(listings[0]) if all(sorted(each) == sorted(listings[0]) for each in listings) else ["disagree"]
"""


@pytest.mark.parametrize("change", CHANGES)
def test_listings_agree_with_a_real_run(project, change):
    project.write("parts/encoder", "")
    project.write("parts/head", "")
    start = f"import glob, os, shutil\nfrom pathlib import Path\n{CHANGES[change]}\n{LISTINGS}"
    verdicts = project.check_script(start, BUILD, FREEZE).verdicts
    assert sorted(path.name for path in project.root.rglob("*")) == ["encoder", "head", "parts", "train.py"]
    real = subprocess.check_output([sys.executable, "-c", start + "print(*names)"], text=True).split()
    assert {name for name, verdict in verdicts.items() if verdict == "matched"} == {"encoder", "haed"} & set(real)
    assert len(verdicts) == 2 and "unverified" not in verdicts.values()


def test_a_renamed_file_keeps_its_content(project):
    project.write("parts.txt", "encoder head")
    start = 'import os\nos.replace("parts.txt", "used.txt")\nnames = open("used.txt").read().split()\n'
    assert project.check_script(start, BUILD, FREEZE).verdicts == {"encoder": "matched", "haed": "dead"}
