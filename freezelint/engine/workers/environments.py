"""Where venv, uv, pixi and Poetry keep a project's environment. None of these tools is started."""

import base64
import glob
import hashlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from freezelint.files.catalogue import parse_toml
from freezelint.project.settings import ancestors

_USUAL_NAMES = (".venv", "venv", "env", ".env", ".conda")
_WORKSPACE_MARKS = (".git", "uv.lock", "pixi.lock")


def project_environments(root: str) -> Iterator[str]:
    """Folders that may hold one, the likeliest first."""
    for folder in _up_to_workspace(root):
        # uv takes a relative path from the workspace's root.
        if (chosen := os.environ.get("UV_PROJECT_ENVIRONMENT")) and os.path.isfile(os.path.join(folder, "uv.lock")):
            yield os.path.join(folder, chosen)
        yield from (os.path.join(folder, name) for name in _USUAL_NAMES)
        of_pixi = glob.glob(os.path.join(glob.escape(folder), ".pixi", "envs", "*"))
        yield from sorted(of_pixi, key=lambda path: (os.path.basename(path) != "default", path))
        if os.path.isfile(os.path.join(folder, "pyproject.toml")):
            yield from _of_poetry(folder)


def _up_to_workspace(root: str) -> list[str]:
    """A member of a workspace or a monorepo shares the environment at its top."""
    folders = []
    for folder in ancestors(root):
        folders.append(folder)
        if any(os.path.exists(os.path.join(folder, mark)) for mark in _WORKSPACE_MARKS):
            return folders
    return [root]


def _of_poetry(project: str) -> list[str]:
    """Poetry names each `NAME-HASH-pyX.Y`, after the project's path, and lists the one in use in `envs.toml`."""
    hashed = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(project)))).digest()
    mark, folder = base64.urlsafe_b64encode(hashed).decode()[:8], _poetry_environments_folder(project)
    in_use = [
        f"{name}-py{entry.get('minor')}"
        for name, entry in _table(os.path.join(folder, "envs.toml")).items()
        if isinstance(entry, dict)
    ]
    found = glob.glob(os.path.join(glob.escape(folder), f"*-{mark}-py*"))
    return sorted(found, key=lambda path: (os.path.basename(path) not in in_use, path))


def _poetry_environments_folder(project: str) -> str:
    variables = os.environ
    if sys.platform == "win32":
        configs = os.path.join(variables.get("APPDATA", ""), "pypoetry")
        cache = os.path.join(variables.get("LOCALAPPDATA", ""), "pypoetry", "Cache")
    else:
        is_mac = sys.platform == "darwin"
        configs = variables.get("XDG_CONFIG_HOME") or ("~/Library/Application Support" if is_mac else "~/.config")
        cache = variables.get("XDG_CACHE_HOME") or ("~/Library/Caches" if is_mac else "~/.cache")
        configs, cache = os.path.join(configs, "pypoetry"), os.path.join(cache, "pypoetry")
    user = os.path.join(os.path.expanduser(variables.get("POETRY_CONFIG_DIR") or configs), "config.toml")
    tables = [_table(os.path.join(project, "poetry.toml")), _table(user)]
    cache = variables.get("POETRY_CACHE_DIR") or _setting(tables, "cache-dir") or cache
    path = variables.get("POETRY_VIRTUALENVS_PATH") or _setting(tables, "virtualenvs", "path")
    return os.path.expanduser(path.replace("{cache-dir}", cache) or os.path.join(cache, "virtualenvs"))


def _setting(tables: list[dict[str, Any]], *keys: str) -> str:
    for table in tables:
        value: Any = table
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return value
    return ""


def _table(path: str) -> dict[str, Any]:
    """What is wrong with another tool's file is for that tool to say."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return parse_toml(file.read())
    except (OSError, ValueError, RecursionError):
        return {}
