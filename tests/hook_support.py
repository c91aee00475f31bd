"""The real pre-commit, with one hook environment for the whole run. Use `pytest_plugins = ["hook_support"]`.

PYTEST_DONT_REWRITE, since tests import its helpers before pytest loads it as a plugin.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parent.parent
_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "Test"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "test@example.invalid"),
}


def run(folder, *command, **variables):
    # Inside a git hook, GIT_DIR and GIT_INDEX_FILE would point these commands at the real repository.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return subprocess.run(
        command,
        cwd=folder,
        env={**inherited, **_GIT, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


def git(folder, *arguments):
    done = run(folder, "git", *arguments)
    assert done.returncode == 0, done.stdout
    return done.stdout.strip()


class Hooks:
    """A git copy of the working tree, so that uncommitted changes are tested too."""

    def __init__(self, folder):
        self.home = folder / "home"
        self.repository = folder / "freezelint"
        for name in git(REPOSITORY, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
            if (REPOSITORY / name).is_file():
                (self.repository / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(REPOSITORY / name, self.repository / name)
        git(self.repository, "init")
        git(self.repository, "add", ".")
        git(self.repository, "commit", "-m", "Copy the working tree")
        self.revision = git(self.repository, "rev-parse", "HEAD")

    def install(self, project, hook="id: freezelint"):
        config = f"repos:\n- repo: {self.repository}\n  rev: {self.revision}\n  hooks:\n  - {{{hook}}}\n"
        project.write(".pre-commit-config.yaml", config)
        project.write(".gitignore", ".venv/\n")
        git(project.root, "init")
        done = self.run(project, sys.executable, "-m", "pre_commit", "install")
        assert done.returncode == 0, done.stdout

    def run(self, project, *command, **variables):
        return run(project.root, *command, PRE_COMMIT_HOME=str(self.home), **variables)

    def commit(self, project, **variables):
        git(project.root, "add", ".")
        return self.run(project, "git", "commit", "-m", "Change", **variables)


@pytest.fixture(scope="session")
def hooks(tmp_path_factory):
    return Hooks(tmp_path_factory.mktemp("hooks"))
