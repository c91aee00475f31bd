"""Writes the pins: of one named model, or of all that the project's jobs use."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from freezelint.credentials import without_credentials
from freezelint.engine.check import Check
from freezelint.engine.workers.hub import Hub, is_hub_id
from freezelint.errors import UsageError
from freezelint.pin.sources import Configs, configs_of, parsed, read_config, split_revision
from freezelint.project.files import list_files
from freezelint.project.pins import MAIN_FILES, Pin, Pins
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.trace import ConfigRequest
from freezelint.verdicts.remedy import with_pin_remedy


@dataclass
class Outcome:
    name: str
    verdict: str
    """pinned, updated or unchanged; `kept` for a pin that could not be read again; `unused`; or `not pinned`."""
    detail: str
    is_failure: bool = False


def pin_named(pins: Pins, hub: Hub, name: str, source: str | None) -> Outcome:
    if not name.strip() or (source is not None and not source.strip()):
        raise UsageError("the name of a model cannot be empty")
    if without_credentials(name) != name:
        raise UsageError(f"{name} holds a credential, which a pin does not keep")
    configs = configs_of(source or name, hub)
    if isinstance(configs, Doubt) and source and (pinned := pins.by_name.get(pins.portable_name(source))):
        configs = pinned.files
    name = pins.portable_name(name)
    if isinstance(configs, Doubt):
        detail = configs.reason if source else with_pin_remedy(configs)
        return Outcome(name, "kept" if name in pins.by_name else "not pinned", detail, is_failure=True)
    return _save(pins, Pin(name, configs, _recorded_source(source) if source and source != name else ""))


def _recorded_source(source: str) -> str:
    """Of a file or folder, only the last part of its path means anything to a colleague."""
    path = os.path.expanduser(source)
    return without_credentials(f".../{os.path.basename(os.path.abspath(path))}" if os.path.exists(path) else source)


def pin_used(pins: Pins, hub: Hub, check: Check) -> Iterator[Outcome]:
    """After the check has run. Models that only its search tried are pinned too, if they can be had."""
    requests: dict[str, list[ConfigRequest]] = defaultdict(list)
    needed = set()
    own_files = set(list_files(check.settings.root, (".json",), check.settings))
    for request, is_needed in _requests(check):
        # What is committed anyway, or what the job itself has just saved, needs no pin.
        if request.path and (os.path.realpath(request.path) in own_files or not os.path.isfile(request.path)):
            continue
        name, request = _as_pinned(pins, request)
        if without_credentials(name) == name:
            requests[name].append(request)
            needed.update([name] if is_needed else [])
    for name in sorted({*requests, *pins.by_name}):
        if name not in requests:
            yield Outcome(name, "unused", f"no job asked for it; {os.path.relpath(pins.by_name[name].path)} can go")
            continue
        outcome = _pin_requested(pins, hub, name, requests[name])
        if name in needed or not outcome.is_failure:
            yield outcome


def _requests(check: Check) -> Iterator[tuple[ConfigRequest, bool]]:
    """Each with whether a job depends on it."""
    # A script that merges or exports what was trained is rehearsed too, and is no job.
    no_jobs = {run.script for run in check.evidence.runs if run.trace.files}
    no_jobs -= {job.script for job in check.evidence.jobs}
    for job, request in check.config_requests:
        yield request, not job.variant.changes and not job.alone and job.script not in no_jobs
    # A recipe whose model cannot be had gets no rehearsal.
    for run in check.evidence.runs:
        doubts = (each.doubt for each in run.trace.waiting if run.is_requested and not run.trace.files)
        yield from ((ConfigRequest(doubt.subject, "config.json"), True) for doubt in doubts if doubt.lacks_config)


def _as_pinned(pins: Pins, request: ConfigRequest) -> tuple[str, ConfigRequest]:
    """The name of the pin for this request, and the request as that pin sees it."""
    if found := pins.covering(request.name, request.filename, request.revision):
        return found[0].name, ConfigRequest(found[0].name, found[1], request.revision, request.cache, request.path)
    has_revision = request.revision != "main" and not request.path and is_hub_id(request.name)
    return pins.portable_name(request.name) + f"@{request.revision}" * has_revision, request


def _pin_requested(pins: Pins, hub: Hub, name: str, requests: list[ConfigRequest]) -> Outcome:
    before = pins.by_name.get(name)
    if before and before.source:
        # The user chose it, so it is only completed.
        missing = [request for request in requests if request.filename not in before.files]
        return _save(pins, Pin(name, {**before.files, **_from_hub(hub, before.source, missing)}, before.source))
    found: Configs | Doubt = {request.filename: read_config(request.path) for request in requests if request.path}
    found = found or configs_of(name, hub, next((request.cache for request in requests if request.cache), ""))
    configs = {} if isinstance(found, Doubt) else dict(found)
    configs |= _from_hub(hub, name, [request for request in requests if request.filename not in MAIN_FILES])
    if isinstance(found, Doubt) and (not configs or found.cause is Cause.HUB_FAULT):
        if before:
            return Outcome(name, "kept", found.reason)
        return Outcome(name, "not pinned", with_pin_remedy(found), is_failure=True)
    return _save(pins, Pin(name, {**(before.files if before else {}), **configs}))


def _from_hub(hub: Hub, name: str, requests: list[ConfigRequest]) -> Configs:
    repository, revision = split_revision(name)
    remote = (request for request in requests if not request.path)
    answers = {each.filename: hub.config(repository, each.filename, revision, each.cache) for each in remote}
    return {file: parsed(text, f"{repository}/{file}") for file, text in answers.items() if isinstance(text, str)}


def _save(pins: Pins, pin: Pin) -> Outcome:
    before = pins.by_name.get(pin.name)
    if before and before == pin:
        return Outcome(pin.name, "unchanged", os.path.relpath(before.path))
    pins.save(pin)
    detail = os.path.relpath(pin.path) + (f", from {pin.source}" if pin.source else "")
    return Outcome(pin.name, "updated" if before else "pinned", detail)
