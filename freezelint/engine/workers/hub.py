"""Gets config files for the confined worker, from a pin, the hub or its local cache. Never weights or code."""

import re
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from freezelint.engine.workers import hub_setup
from freezelint.files.store import Store, digest
from freezelint.project.pins import Pins
from freezelint.records.certainty import Cause, Doubt

if TYPE_CHECKING:
    from freezelint.engine.workers.hub_requests import Downloads

_SENTENCE_FILES = "modules|config_sentence_transformers|sentence_bert_config"
_FILE = re.compile(rf"([\w.-]+/)*(config|adapter_config|model_index|{_SENTENCE_FILES})\.json")
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_TRAINER_OUTPUT = re.compile(r".+/checkpoint-\d+")
_FRESH_SECONDS = 24 * 3600
_FAILURE_SECONDS = 3600
_LASTING = (Cause.GATED, Cause.NOT_ON_HUB)
_GONE = ("EntryNotFound", "RevisionNotFound")
"""The hub has the repository and not the file, so an old copy does not count."""


def is_hub_id(name: str) -> bool:
    return bool(_REPOSITORY.fullmatch(name))


class Hub:
    def __init__(self, store: Store, offline: bool, pins: Pins | None = None, refresh: bool = False) -> None:
        """With `refresh`, the hub is asked even about what it has answered lately."""
        self._store, self._pins, self._refresh = store, pins, refresh
        self._offline = offline or hub_setup.is_offline()
        self._answers: dict[tuple[object, ...], str | Doubt] = {}
        self._downloads: Downloads | None = None

    def config(
        self, repository: str, filename: str, revision: str = "main", cache: str = "", token: str | bool = ""
    ) -> str | Doubt:
        """The text of the file, or why there is none. `cache` and `token` are the script's own."""
        key = (repository, filename, revision, cache, token)
        if key not in self._answers:
            found = (self._pins and self._pins.config(repository, filename, revision)) or self._find(*key)
            # A few such names are on the hub, so it is asked first. Most are folders, which no download brings.
            if (
                isinstance(found, Doubt)
                and found.cause is not Cause.NO_FOLDER
                and _TRAINER_OUTPUT.fullmatch(repository)
            ):
                found = Doubt(f"there is no folder {repository}, and {found.reason}", Cause.NO_FOLDER, repository)
            self._answers[key] = found
        return self._answers[key]

    def _find(self, repository: str, filename: str, revision: str, cache: str, token: str | bool) -> str | Doubt:
        if not is_hub_id(repository) or not _FILE.fullmatch(filename) or ".." in filename + revision:
            reason = f"{repository} is neither a model folder on this machine nor a hub id"
            return Doubt(reason, Cause.NO_FOLDER, repository)
        name = repository if revision == "main" else f"{repository}@{revision}"
        copy = hub_setup.cached_file(repository, filename, revision, cache)
        if copy and (self._offline or _COMMIT.fullmatch(revision)):
            return copy
        url = f"{hub_setup.endpoint()}/{quote(repository)}/resolve/{quote(revision, safe='')}/{quote(filename)}"
        kept = self._store.load("hub", url) or {}
        if self._offline:
            reason = f"the config of {repository} is not cached, and the check is offline"
            return kept.get("text") or Doubt(reason, Cause.OFFLINE, name)
        # A script's token may be a placeholder, so it is tried only after a refusal.
        own = hub_setup.token(is_asked_for=True) if token is True else hub_setup.cleaned_token(token or "")
        tokens = list(dict.fromkeys([hub_setup.token(), *filter(None, [own])]))
        if self._refresh or not _is_fresh(kept, copy, tokens):
            kept = self._download(url, tokens, copy, kept.get("text", ""))
        if "failure" not in kept:
            return str(kept["text"])
        cause, detail, code = kept["failure"]
        if (text := copy or kept["text"]) and code not in _GONE:
            return str(text)
        return Doubt(_reason(repository, filename, revision, Cause(cause), detail, code), cause, name)

    def _download(self, url: str, tokens: list[str], copy: str, last_text: str) -> dict[str, Any]:
        """The new entry of the cache."""
        from freezelint.engine.workers.hub_requests import Downloads

        self._downloads = self._downloads or Downloads()
        has_copy = bool(copy or last_text)
        for token in tokens:
            answer = self._downloads.text_of(url, token, has_copy)
            if isinstance(answer, str) or answer.cause not in _LASTING:
                break
        entry: dict[str, Any] = {"time": time.time(), "token": digest(" ".join(tokens)), "copy": digest(copy)}
        if isinstance(answer, str):
            entry["text"] = answer
        else:
            entry["text"] = "" if answer.code in _GONE else last_text
            entry["failure"] = [answer.cause.value, answer.detail, answer.code]
        # With a copy, even a passing fault is kept, so that a machine behind a firewall does not wait in every check.
        if isinstance(answer, str) or answer.cause in _LASTING or has_copy:
            self._store.save("hub", url, entry)
        return entry


def _is_fresh(kept: dict[str, Any], copy: str, tokens: list[str]) -> bool:
    """A download by the user's own libraries since then shows that the hub may have changed."""
    if kept.get("copy") != digest(copy):
        return False
    age: float = time.time() - kept["time"]
    if "failure" in kept:
        return age < _FAILURE_SECONDS and kept["token"] == digest(" ".join(tokens))
    return age < _FRESH_SECONDS


def _reason(repository: str, filename: str, revision: str, cause: Cause, detail: str, code: str) -> str:
    if cause is Cause.GATED:
        problem = "is gated" if code == "GatedRepo" else "is gated, private or missing"
    elif cause is Cause.NOT_ON_HUB:
        problems = {"RepoNotFound": "is not", "RevisionNotFound": f"has no revision {revision}"}
        problem = problems.get(code, f"has no {filename}")
    else:
        return f"the config of {repository} could not be fetched: {detail}"
    return f"{repository} {problem} on the hub ({detail})"
