"""Downloads a config file, and tries again while the hub is busy."""

import http.client
import json
import re
import time
import urllib.error
import urllib.request
from email.message import Message
from typing import NamedTuple
from urllib.parse import urlsplit

from freezelint.credentials import without_credentials
from freezelint.engine.workers.hub_setup import MOST_CONFIG_BYTES
from freezelint.records.certainty import Cause

PAUSES = (0.5, 1.0, 2.0)
"""Seconds before each further try, unless the hub names a time."""
TIMEOUT_SECONDS = 15.0
_TIMEOUT_WITH_COPY_SECONDS = 3.0
_MOST_WAITING_SECONDS = 20.0
"""For all the pauses of one check."""
_BROKEN_OFF = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, http.client.IncompleteRead)


class Failure(NamedTuple):
    cause: Cause
    detail: str
    code: str = ""
    """The hub's `X-Error-Code`."""
    pause: float | None = None
    """The seconds that the hub asks to wait."""
    is_general: bool = False
    """The hub did not answer, so it will not for another file."""


class Downloads:
    """Those of one check."""

    def __init__(self) -> None:
        self._waited = 0.0
        self._general_failure: Failure | None = None

    def text_of(self, url: str, token: str, has_copy: bool) -> str | Failure:
        """With a copy at hand, a slow or busy hub is not waited for."""
        if self._general_failure:
            return self._general_failure
        timeout = min(TIMEOUT_SECONDS, _TIMEOUT_WITH_COPY_SECONDS) if has_copy else TIMEOUT_SECONDS
        answer = _request(url, token, timeout)
        for usual_pause in () if has_copy else PAUSES:
            if isinstance(answer, str) or answer.cause is not Cause.HUB_FAULT or answer.is_general:
                break
            pause = usual_pause if answer.pause is None else answer.pause
            if self._waited + pause > _MOST_WAITING_SECONDS:
                break
            self._waited += pause
            time.sleep(pause)
            answer = _request(url, token, timeout)
        # A short timeout says little about a file for which more time would be given.
        if isinstance(answer, Failure) and answer.is_general and (not has_copy or answer.cause is Cause.OFFLINE):
            self._general_failure = answer
        return answer


class _Authorise(urllib.request.BaseHandler):
    """Sends the token to the endpoint alone, also after a redirect."""

    def __init__(self, url: str, token: str) -> None:
        self._origin, self._token = urlsplit(url)[:2], token

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if self._token and urlsplit(request.full_url)[:2] == self._origin:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        return request

    https_request = http_request


def _request(url: str, token: str, timeout: float) -> str | Failure:
    try:
        with urllib.request.build_opener(_Authorise(url, token)).open(url, timeout=timeout) as response:
            data: bytes = response.read(MOST_CONFIG_BYTES)
            if response.length and len(data) < MOST_CONFIG_BYTES:
                raise http.client.IncompleteRead(data)
        text = data.decode("utf-8-sig")
        json.loads(text)
    except urllib.error.HTTPError as error:
        with error:
            return _refusal(error.code, error.headers)
    except (json.JSONDecodeError, UnicodeDecodeError):
        # A proxy's login page stands between this machine and the hub.
        return Failure(Cause.OFFLINE, "the answer is not JSON")
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(reason, TimeoutError):
            return Failure(Cause.HUB_FAULT, f"no answer within {timeout:g} s", is_general=True)
        if isinstance(reason, _BROKEN_OFF):
            return Failure(Cause.HUB_FAULT, "the connection broke off")
        return Failure(Cause.OFFLINE, without_credentials(f"no network ({reason})"), is_general=True)
    return text


def _refusal(status: int, headers: Message) -> Failure:
    detail, code = f"HTTP {status}", headers.get("X-Error-Code", "")
    if status in (408, 429) or status >= 500:
        return Failure(Cause.HUB_FAULT, detail, code, _pause_asked_for(headers))
    if status in (401, 403):
        return Failure(Cause.GATED, detail, code)
    return Failure(Cause.NOT_ON_HUB if status in (404, 410) else Cause.OFFLINE, detail, code)


def _pause_asked_for(headers: Message) -> float | None:
    """`RateLimit: "resolvers";r=0;t=55` says that no request remains for 55 seconds."""
    if limit := re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)", headers.get("RateLimit", "")):
        return float(limit[1]) + 1
    after = headers.get("Retry-After", "").strip()
    return float(after) if after.isdecimal() else None
