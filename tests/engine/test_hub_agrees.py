"""The linter's hub client gives what huggingface_hub gives, from a hub on the loopback interface."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from freezelint.engine.workers.hub import Hub
from freezelint.files.store import Store

OLD, NEW = "a" * 40, "b" * 40
TOKEN = "made-up"
CASES = {
    # The repository, its variables, the files in the home folder, the script's keywords, and the answer.
    "public": ("o/plain", {}, {}, {}, "new"),
    "gated": ("o/gated", {}, {}, {}, None),
    "HF_TOKEN": ("o/gated", {"HF_TOKEN": f" {TOKEN}\r\n"}, {}, {}, "new"),
    "the older variable": ("o/gated", {"HUGGING_FACE_HUB_TOKEN": TOKEN}, {}, {}, "new"),
    "the newer variable wins": ("o/gated", {"HF_TOKEN": "wrong", "HUGGING_FACE_HUB_TOKEN": TOKEN}, {}, {}, None),
    "a blank variable": ("o/gated", {"HF_TOKEN": " "}, {".cache/huggingface/token": TOKEN}, {}, "new"),
    "HF_TOKEN_PATH": ("o/gated", {"HF_TOKEN_PATH": "~/t"}, {"t": TOKEN}, {}, "new"),
    "HF_HOME": ("o/gated", {"HF_HOME": "$HOME/hf"}, {"hf/token": TOKEN}, {}, "new"),
    "XDG_CACHE_HOME": ("o/gated", {"XDG_CACHE_HOME": "~/x"}, {"x/huggingface/token": TOKEN}, {}, "new"),
    "no implicit token": ("o/gated", {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, {}, {}, None),
    "token=True": ("o/gated", {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, {}, {"token": True}, "new"),
    "token=": ("o/gated", {}, {}, {"token": TOKEN}, "new"),
    "renamed and gated": ("o/renamed", {"HF_TOKEN": TOKEN}, {}, {}, "new"),
    "one 429": ("o/429", {}, {}, {}, "new"),
    "one 503": ("o/503", {}, {}, {}, "new"),
    "missing": ("o/missing", {}, {}, {}, None),
    "a stale cache": ("o/plain", {}, ".cache/huggingface/hub", {}, "new"),
    "a cached commit": ("o/plain", {}, ".cache/huggingface/hub", {"revision": OLD}, "old"),
    "cached and gated": ("o/gated", {}, ".cache/huggingface/hub", {}, "old"),
    "cached and busy": ("o/503", {}, ".cache/huggingface/hub", {}, "old"),
    "cached and deleted": ("o/empty", {}, ".cache/huggingface/hub", {}, None),
    "offline": ("o/plain", {"HF_HUB_OFFLINE": "yes"}, {}, {}, None),
    "offline and cached": ("o/plain", {"TRANSFORMERS_OFFLINE": "1", "HF_HOME": "$HOME/hf"}, "hf/hub", {}, "old"),
    "HF_HUB_CACHE": ("o/gated", {"HF_HUB_CACHE": "$HOME/c"}, "c", {}, "old"),
    "HUGGINGFACE_HUB_CACHE": ("o/gated", {"HUGGINGFACE_HUB_CACHE": "~/c"}, "c", {}, "old"),
    "cache_dir=": ("o/gated", {}, "c", {"cache_dir": "~/c"}, "old"),
}
THEIRS = """
import importlib, json, os, sys, time
import huggingface_hub.constants
time.sleep = lambda seconds: None
for repository, variables, keywords in json.load(sys.stdin):
    os.environ.clear()
    os.environ.update(variables)
    importlib.reload(huggingface_hub.constants)
    try:
        with open(huggingface_hub.hf_hub_download(repository, "config.json", **keywords)) as file:
            print(json.dumps(json.load(file)["age"]))
    except OSError:
        print("null")
"""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        """The first part of the path keeps the cases and the clients apart."""
        _, client, owner, name, *rest = self.path.split("/")
        self.server.requests[client] += 1
        status, headers = 200, {}
        if name == "gated" and self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif name == "renamed":
            status, headers = 307, {"Location": "/".join(["", client, owner, "gated", *rest])}
        elif name in ("missing", "empty"):
            status, headers = 404, {"X-Error-Code": "RepoNotFound" if name == "missing" else "EntryNotFound"}
        elif name.isdigit() and self.server.requests[client] == 1:
            status, headers = int(name), {"Retry-After": "0"}
        body = b'{"age": "new"}'
        self.send_response(status)
        for key, value in {"X-Repo-Commit": NEW, "ETag": '"e"', "Content-Length": str(len(body)), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = Counter()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def prepared(home, endpoint, repository, variables, files):
    """The variables of a user with these files, or with an old config in the cache at that path."""
    if isinstance(files, str):
        model = f"{files}/models--{repository.replace('/', '--')}"
        files = {f"{model}/refs/main": OLD, f"{model}/snapshots/{OLD}/config.json": '{"age": "old"}'}
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    quiet = dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK", "HF_HUB_DISABLE_XET"), "1")
    return {"HOME": str(home), "HF_ENDPOINT": f"{endpoint}/{home.name}", "no_proxy": "127.0.0.1", **quiet, **variables}


@pytest.mark.skipif(sys.platform == "win32", reason="the home folder is set through HOME")
def test_both_clients_give_the_same_config(tmp_path, endpoint, monkeypatch):
    questions, ours = [], {}
    for number, (title, (repository, variables, files, keywords, _)) in enumerate(CASES.items()):
        theirs = prepared(tmp_path / f"theirs-{number}", endpoint, repository, variables, files)
        questions.append((repository, theirs, keywords))
        with monkeypatch.context() as patched:
            patched.setattr(
                os, "environ", prepared(tmp_path / f"ours-{number}", endpoint, repository, variables, files)
            )
            cache = os.path.expanduser(keywords.get("cache_dir", ""))
            answer = Hub(Store(), False).config(
                repository, "config.json", keywords.get("revision", "main"), cache, keywords.get("token", "")
            )
        ours[title] = json.loads(answer)["age"] if isinstance(answer, str) else None
    options = {"input": json.dumps(questions), "capture_output": True, "text": True, "env": questions[0][1]}
    done = subprocess.run([sys.executable, "-c", THEIRS], check=False, **options)
    assert done.returncode == 0, done.stderr
    assert ours == dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=True))
    assert ours == {title: case[-1] for title, case in CASES.items()}
