"""Every test checks a real project in a temporary folder, through one preloaded worker."""

from contextlib import closing

import pytest
from projects import Project

from freezelint.engine.workers.rehearser import Workers


@pytest.fixture(scope="session")
def workers():
    with closing(Workers()) as shared:
        yield shared


@pytest.fixture
def project(tmp_path, workers, monkeypatch):
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("FREEZELINT_CACHE_DIR", str(tmp_path / "cache"))
    return Project(root, workers)
