"""Gets config files for the confined worker, from the Hugging Face cache or the hub. Never weights or code."""

import json
import os
import re
import time
from typing import Any
from urllib.parse import quote, urlsplit

from freezelint.credentials import without_credentials
from freezelint.files.store import Store, digest
from freezelint.records.certainty import Cause, Doubt

_FILE = re.compile(r"([\w.-]+/)*(config|adapter_config|model_index)\.json")
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_TRAINER_OUTPUT = re.compile(r".+/checkpoint-\d+")
_FRESH_SECONDS = 24 * 3600
_REFUSAL_SECONDS = 3600
_MOST_BYTES = 20 * 2**20
_NETWORK_SECONDS = 15


class Hub:
    def __init__(self, store: Store, offline: bool) -> None:
        self._store = store
        self._offline = offline or _is_on("HF_HUB_OFFLINE") or _is_on("TRANSFORMERS_OFFLINE")
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._answers: dict[tuple[str, ...], str | Doubt] = {}
        self._fault: str | None = None

    def config(self, repository: str, filename: str, revision: str = "main", cache: str = "") -> str | Doubt:
        """The text of the file, or why there is none."""
        key = (repository, filename, revision, cache)
        if key not in self._answers:
            found = self._find(*key)
            # A few such names are on the hub, so it is asked first. Most are folders, which no download brings.
            if isinstance(found, Doubt) and found.cause is Cause.HUB and _TRAINER_OUTPUT.fullmatch(repository):
                found = Doubt(f"there is no folder {repository}, and {found.reason}")
            self._answers[key] = found
        return self._answers[key]

    def _find(self, repository: str, filename: str, revision: str, cache: str) -> str | Doubt:
        if not _REPOSITORY.fullmatch(repository) or not _FILE.fullmatch(filename) or ".." in filename + revision:
            return Doubt(f"{repository} is neither a model folder on this machine nor a hub id")
        if text := _from_hub_cache(repository, filename, revision, cache):
            return text
        key = f"{self._endpoint}/{quote(repository)}/resolve/{quote(revision, safe='')}/{quote(filename)}"
        kept = self._store.load("hub", key) or {}
        age = time.time() - kept.get("time", 0)
        if "text" in kept and (self._offline or age < _FRESH_SECONDS):
            return str(kept["text"])
        if self._offline:
            return Doubt(f"the config of {repository} is not cached, and the check is offline", Cause.HUB, repository)
        if "status" not in kept or age > _REFUSAL_SECONDS or kept["token"] != digest(_token()):
            fetched = self._fetch(key)
            if fetched is None:
                return kept.get("text") or Doubt(
                    f"the config of {repository} could not be fetched: {self._fault}", Cause.HUB, repository
                )
            self._store.save("hub", key, kept := {**fetched, "time": time.time(), "token": digest(_token())})
        if "text" in kept:
            return str(kept["text"])
        problem = f"has no {filename}" if kept["status"] == 404 else "is gated, private or missing"
        return Doubt(
            f"{repository} {problem} on the hub (HTTP {kept['status']})",
            Cause.MODEL if kept["status"] == 404 else Cause.HUB,
            repository,
        )

    def _fetch(self, url: str) -> dict[str, Any] | None:
        """None for a fault that may pass. After one, the rest of this check does not wait for the network again."""
        import http.client
        import urllib.error
        import urllib.request

        host = urlsplit(url)[:2]

        class Authorise(urllib.request.BaseHandler):
            def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
                if _token() and urlsplit(request.full_url)[:2] == host:
                    request.add_unredirected_header("Authorization", f"Bearer {_token()}")
                return request

            https_request = http_request

        if self._fault:
            return None
        try:
            with urllib.request.build_opener(Authorise).open(url, timeout=_NETWORK_SECONDS) as response:
                text = response.read(_MOST_BYTES).decode()
            json.loads(text)
        except urllib.error.HTTPError as error:
            if error.code in (401, 403, 404):
                return {"status": error.code}
            self._fault = f"HTTP {error.code}"
        except (json.JSONDecodeError, UnicodeDecodeError):
            self._fault = "the answer is not JSON"
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._fault = without_credentials(f"no network ({getattr(error, 'reason', error)})")
        else:
            return {"text": text}
        return None


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _home() -> str:
    return os.path.expanduser(
        os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    )


def _read(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), encoding="utf-8") as file:
            return file.read(_MOST_BYTES)
    except (OSError, ValueError):
        return ""


def _token() -> str:
    if _is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return ""
    return (
        os.environ.get("HF_TOKEN") or _read(os.environ.get("HF_TOKEN_PATH") or os.path.join(_home(), "token"))
    ).strip()


def _from_hub_cache(repository: str, filename: str, revision: str, cache: str) -> str:
    default = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or os.path.join(_home(), "hub")
    for folder in filter(None, (cache, os.path.expanduser(default))):
        model = os.path.join(folder, "models--" + repository.replace("/", "--"))
        if text := _read(model, "snapshots", _read(model, "refs", revision).strip() or revision, filename):
            return text
    return ""
