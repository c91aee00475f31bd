"""Loads the libraries once, then forks a process for each job. Without fork it runs one job itself."""

import gc
import importlib
import json
import os
import select
import signal
import sys
import warnings
from contextlib import suppress
from typing import Any

from freezelint.files.syntax_tree import collector_paused
from freezelint.records import codec
from freezelint.records.job import LOG_FILE, Job, is_full_confinement
from freezelint.worker import parsed_files
from freezelint.worker.channel import Channel, send
from freezelint.worker.preload import mark_modules, modules_since_mark, preload
from freezelint.worker.sandbox import clients, confine
from freezelint.worker.sandbox.disk import Disk


def serve(scratch: str, can_fork: bool, use_system: bool) -> None:
    requests, replies = os.dup(0), os.dup(1)
    _redirect_streams(os.path.join(scratch, LOG_FILE))
    warnings.simplefilter("ignore")
    layers = confine.by_system(scratch) if use_system else []
    confine.die_with_parent()
    confine.limit_files()
    disk = Disk(scratch)
    confine.audit(disk)
    disk.note_libraries(sys.modules)
    mark_modules()
    if not is_full_confinement(layers):
        clients.leave_out_everywhere(disk.is_project_code)
    send(replies, {"confinement": layers})
    children: dict[int, str] = {}
    unread = b""
    try:
        while True:
            if can_fork and not select.select([requests], [], [], 0.01 if children else None)[0]:
                _reap(children, replies, scratch)
                continue
            if not (data := os.read(requests, 1 << 20)):
                return
            *lines, unread = (unread + data).split(b"\n")
            for request in map(json.loads, lines):
                if "preload" in request:
                    preload(request["preload"])
                else:
                    _prepare_for_job(disk)
                    pid = _fork() if can_fork else 0
                    if pid == 0:
                        _set_variables(request["variables"])
                        _run(request["job"], Channel(replies, request["folder"]), disk, layers, requests)
                    children[pid] = request["folder"]
    finally:
        for pid in children:
            _kill_group(pid)


def _redirect_streams(log: str) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        # Not `pop`, which would count as a read of the variable.
        os.environ[name] = value or ""
        if value is None:
            del os.environ[name]


def _prepare_for_job(disk: Disk) -> None:
    """Does once what every fork would otherwise repeat."""
    # A failure comes again in the job, which reports it.
    with suppress(Exception):
        importlib.import_module("freezelint.worker.session")
    disk.note_libraries(modules_since_mark())
    mark_modules()
    with collector_paused():
        parsed_files.parse_wanted()
        gc.freeze()


def _fork() -> int:
    pid = os.fork()
    if pid == 0:
        os.setpgid(0, 0)
        confine.die_with_parent()
    return pid


def _run(job_file: str, channel: Channel, disk: Disk, layers: list[str], requests: int) -> None:
    try:
        os.close(requests)
        _redirect_streams(os.path.join(channel.folder, LOG_FILE))
        channel.tell({"started": os.getpid()})

        from freezelint.worker.session import Session

        with open(job_file, "rb") as file:
            job: Job = codec.loads(file.read())
        Session(job, channel, disk, layers).run()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
    finally:
        os._exit(70)


def _reap(children: dict[int, str], replies: int, scratch: str) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            _kill_group(pid)
            message: dict[str, Any] = {"folder": children.pop(pid), "status": os.waitstatus_to_exitcode(status)}
            send(replies, message)
            parsed_files.learn_from(scratch, pid)


def _kill_group(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
