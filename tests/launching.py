"""Reads the launches of a small project on the disk."""

import glob
from pathlib import Path

from freezelint.files.source import read_source
from freezelint.launches import Project, launches_in


def project_in(root, files):
    for name, text in {"train.py": "", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def read(path):
        return Path(path).read_bytes() if Path(path).is_file() else None

    return Project(str(root), set(map(str, root.rglob("*.py"))), read, glob.glob)


def launches_of(root, script, name="run.sh", files=None):
    return launches_in(str(root / name), project_in(root, {name: script, **(files or {})}))


def arguments_of(root, script, name="run.sh", files=None):
    return [[word.text for word in launch.arguments] for launch in launches_of(root, script, name, files)]


def written(place):
    return read_source(place.path).segment(place.span)
