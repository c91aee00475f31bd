"""A hub on the loopback interface. Use `pytest_plugins = ["mock_hub"]`. PYTEST_DONT_REWRITE"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

CONFIG = json.dumps({"model_type": "bert", "num_hidden_layers": 1})
PATH = "/team/bert/resolve/main/config.json"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status, text = self.server.answers.get(self.path, (404, ""))
        self.send_response(status)
        if status == 307:
            self.send_header("Location", text)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], {PATH: (200, CONFIG)}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hub(project, tmp_path, monkeypatch):
    unset = """HF_TOKEN HF_TOKEN_PATH HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_HUB_OFFLINE TRANSFORMERS_OFFLINE
        HF_HUB_DISABLE_IMPLICIT_TOKEN HUGGING_FACE_HUB_TOKEN"""
    monkeypatch.setattr("freezelint.engine.workers.hub_requests.PAUSES", (0, 0))
    for name in unset.split():
        monkeypatch.delenv(name, raising=False)
    with serving() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
