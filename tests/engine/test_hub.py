"""Config files come from the Hugging Face cache or a hub, here a server on the loopback interface."""

import socket
import threading
from http.server import HTTPServer

import pytest
from mock_hub import CONFIG, PATH, Handler, serving
from scripts import CHECKED, FREEZE

from freezelint.engine.workers.hub import Hub
from freezelint.files.store import Store

pytest_plugins = ["mock_hub"]

BORROWED = {"encoder": "matched", "haed": "unverified"}
"""On the default config of the class."""
SCRIPT = ('from transformers import BertModel\nmodel = BertModel.from_pretrained("team/bert")\n', FREEZE)


def config(*question, offline=False):
    """What one check would be told."""
    return Hub(Store(), offline).config(*(question or ("team/bert", "config.json")))


def test_only_the_config_is_fetched_and_only_once(project, hub, tmp_path):
    assert project.check_script(*SCRIPT).verdicts == CHECKED
    assert project.check("train.py").verdicts == CHECKED
    assert hub.requests == [(PATH, None)]
    assert not (tmp_path / "hf").exists()


def test_the_hugging_face_cache_is_read_and_never_written(project, hub, tmp_path):
    project.write("../hf/hub/models--team--bert/refs/main", "c0ffee")
    project.write("../hf/hub/models--team--bert/snapshots/c0ffee/config.json", CONFIG)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "hf").rglob("*")}
    hub.answers[PATH] = (503, "")
    assert project.check_script(*SCRIPT).verdicts == CHECKED
    assert project.check("train.py").verdicts == CHECKED
    assert len(hub.requests) == 1
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "hf").rglob("*")} == before


def test_offline_asks_nobody_and_uses_what_was_fetched_before(project, hub):
    report = project.check_script(*SCRIPT, offline=True)
    assert (report.verdicts, hub.requests) == (BORROWED, [])
    assert "offline" in report.site("haed")["reason"]
    config()
    assert project.check("train.py", offline=True).verdicts == CHECKED


def test_a_missing_folder_of_the_trainer_is_not_to_be_downloaded(hub):
    assert config("team/bert", "config.json", offline=True).cause == "offline"
    doubt = config("outputs/checkpoint-500", "config.json", offline=True)
    assert (doubt.cause, doubt.subject) == ("no-folder", "outputs/checkpoint-500")
    assert "there is no folder outputs/checkpoint-500" in doubt.reason


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "gated"), (403, "gated"), (404, "not-on-hub"), (429, "hub-fault"), (502, "hub-fault")]
)
def test_each_answer_has_its_cause_and_names_the_model(hub, status, cause):
    hub.answers[PATH] = (status, "")
    assert (config().cause, config().subject) == (cause, "team/bert")


def test_a_silent_hub_is_a_passing_fault_and_is_waited_for_once(hub, monkeypatch):
    monkeypatch.setattr("freezelint.engine.workers.hub_requests.TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        client = Hub(Store(), False)
        assert [client.config(name, "config.json").cause for name in ("a/b", "c/d")] == ["hub-fault"] * 2
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_the_hubs_own_offline_switch(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "offline" in config().reason
    assert hub.requests == []


@pytest.mark.parametrize("status", [401, 403])
def test_a_gated_model_is_unverified_until_a_login(project, hub, monkeypatch, status):
    hub.answers[PATH] = (status, "")
    report = project.check_script(*SCRIPT)
    assert report.verdicts == BORROWED
    assert "gated" in report.site("haed")["reason"]
    hub.answers[PATH] = (200, CONFIG)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    assert project.check("train.py").verdicts == CHECKED


@pytest.mark.parametrize(("answer", "reason"), [((500, ""), "HTTP 500"), ((200, "<html>Log in</html>"), "not JSON")])
def test_a_passing_fault_is_not_cached(project, hub, answer, reason):
    hub.answers[PATH] = answer
    assert reason in project.check_script(*SCRIPT).site("haed")["reason"]
    hub.answers[PATH] = (200, CONFIG)
    assert project.check("train.py").verdicts == CHECKED


def test_a_refused_connection_is_not_cached(hub, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as late:
        late.requests, late.answers = [], hub.answers
        late.server_bind()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{late.server_port}")
        assert "no network" in config().reason
        assert config().cause == "offline"
        late.server_activate()
        threading.Thread(target=late.handle_request, daemon=True).start()
        assert config() == CONFIG


def test_the_token_follows_a_redirect_only_within_the_endpoint(project, hub):
    project.write("../hf/token", "made-up\n")
    with serving() as elsewhere:
        hub.answers = {PATH: (307, "/moved"), "/moved": (307, elsewhere.url + PATH)}
        assert config() == CONFIG
    assert hub.requests == [(PATH, "Bearer made-up"), ("/moved", "Bearer made-up")]
    assert elsewhere.requests == [(PATH, None)]


def test_a_revision_with_slashes_is_one_part_of_the_address(hub):
    hub.answers["/team/bert/resolve/refs%2Fpr%2F1/config.json"] = (200, "{}")
    assert config("team/bert", "config.json", "refs/pr/1") == "{}"


@pytest.mark.parametrize(
    "question", [("team/bert", "model.safetensors"), ("team/bert", "modeling.py"), ("../runs/bert", "config.json")]
)
def test_nothing_but_a_config_of_a_hub_id_is_asked_for(hub, question):
    assert config(*question).reason
    assert hub.requests == []
