"""Keeps a rehearsal from changing anything outside its scratch folder. It guards against accidents, not attacks."""

import ctypes
import os
import re
import signal
import struct
import sys
from contextlib import suppress
from typing import Any

from freezelint.worker.sandbox.disk import Disk
from freezelint.worker.sandbox.overlay import Overlay
from freezelint.worker.sandbox.seccomp import install_filter

_RESERVE_BYTES = 2**29
MOST_FILE_BYTES = 2**30
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))
_BIND_AND_CONNECT_TCP = _SCOPE_SOCKETS_AND_SIGNALS = 0b11
_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_SET_PARENT_DEATH_SIGNAL, _SET_NO_NEW_PRIVILEGES = 1, 38
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _BIND, _RECURSIVE_PRIVATE = 442, -100, 0x8000, 0x1000, 0x44000

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CHANGED_PATHS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.chown", "os.utime", "os.truncate"), (0,)),
    **dict.fromkeys(("open", "shutil.rmtree", "os.setxattr", "os.removexattr", "sqlite3.connect"), (0,)),
    **dict.fromkeys(("os.rename", "os.link", "shutil.move"), (0, 1)),
    "os.symlink": (1,),
}
"""For each audit event, the positions of the paths that it changes."""
_PROCESS_EVENTS = frozenset(
    ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.startfile", "webbrowser.open")
)
_NETWORK_EVENTS = frozenset(
    ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname")
)
_FORKS_AND_SIGNALS = ("os.fork", "os.forkpty", "os.kill", "os.killpg")
_WATCHED_EVENTS = frozenset(("os.listdir", "os.scandir", "socket.__new__", "pickle.find_class")).union(
    _CHANGED_PATHS, _PROCESS_EVENTS, _NETWORK_EVENTS, _FORKS_AND_SIGNALS
)
_SEEKS_PACKAGES = re.compile(r"importlib[._](metadata|_bootstrap)|_frozen_importlib")


class RefusedError(PermissionError):
    """A side effect that a rehearsal does not allow."""


def by_system(scratch: str) -> list[str]:
    """Applies what this system offers and names it. Call it before any thread starts."""
    if sys.platform != "linux":
        return []
    libc = ctypes.CDLL(None, use_errno=True)
    layers = []
    chosen = os.environ.get("FREEZELINT_CONFINE")
    has_landlock = libc.syscall(_CREATE_RULESET, None, 0, 1) >= 1 and chosen != "namespaces"
    if chosen != "landlock" and _enter_namespaces(libc, _NEW_NETWORK | (0 if has_landlock else _NEW_MOUNTS)):
        layers.append("network namespace")
        if not has_landlock and _mount_read_only(libc, scratch):
            layers.append("read-only mounts")
    if has_landlock and _landlock(libc, scratch):
        layers.append("Landlock")
    if install_filter(libc):
        layers.append("seccomp")
    return layers


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def limit_memory(megabytes: int) -> None:
    with suppress(ImportError, OSError, ValueError), open("/proc/self/statm") as statm:
        import resource

        limit = int(statm.read().split()[5]) * resource.getpagesize() + megabytes * 2**20
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit + _RESERVE_BYTES))


def release_reserve() -> None:
    """A rehearsal that has used up its memory still has its result to write."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        most = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def limit_files() -> None:
    """A script that converts a data set would otherwise fill the disk through scratch."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (MOST_FILE_BYTES, MOST_FILE_BYTES))


def _enter_namespaces(libc: Any, flags: int) -> bool:
    user, group = os.getuid(), os.getgid()
    if libc.unshare(flags) == 0:
        return True
    if libc.unshare(flags | _NEW_USER) != 0:
        return False
    with suppress(OSError):
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    return True


def _mount_read_only(libc: Any, scratch: str) -> bool:
    def set_read_only(path: str, on: bool) -> bool:
        attributes = struct.pack("QQQQ", int(on), int(not on), 0, 0)
        return bool(libc.syscall(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), _AT_RECURSIVE, attributes, 32) == 0)

    return (
        libc.mount(None, b"/", None, _RECURSIVE_PRIVATE, None) == 0
        and libc.mount(os.fsencode(scratch), os.fsencode(scratch), None, _BIND, None) == 0
        and set_read_only("/", True)
        and set_read_only(scratch, False)
    )


def _landlock(libc: Any, scratch: str) -> bool:
    version = libc.syscall(_CREATE_RULESET, None, 0, 1)
    on_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    writes = on_files | _MAKE_AND_REMOVE | (_REFER if version >= 2 else 0)
    fields = [writes, *[_BIND_AND_CONNECT_TCP] * (version >= 4), *[_SCOPE_SOCKETS_AND_SIGNALS] * (version >= 6)]
    ruleset = libc.syscall(_CREATE_RULESET, struct.pack(f"{len(fields)}Q", *fields), 8 * len(fields), 0)
    if ruleset < 0:
        return False
    for path, allowed in ((scratch, writes), (os.devnull, on_files)):
        descriptor = os.open(path, os.O_PATH)
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    restricted = libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0 and libc.syscall(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return bool(restricted)


def audit(disk: Disk) -> None:
    """Refuses the side effects that Python can see, and notes what is read."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED_EVENTS:  # Each `id` and each look at a frame is an event.
            return
        if event == "open" and not arguments[2] & _WRITE_FLAGS:
            disk.note_read(arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            disk.note_listing(arguments[0], bool(_SEEKS_PACKAGES.match(_listing_module())))
        elif event in _CHANGED_PATHS:
            _refuse_changes_outside_scratch(disk, event, arguments)
        else:
            _refuse_other_effects(disk, event)

    sys.addaudithook(hook)


def _refuse_changes_outside_scratch(disk: Disk, event: str, arguments: tuple[Any, ...]) -> None:
    # `shutil.rmtree` removes entries relative to a folder that has passed this check already.
    if event in ("os.remove", "os.rmdir") and arguments[1] not in (-1, None) and _called_from("rmtree"):
        return
    for position in _CHANGED_PATHS[event]:
        if not disk.may_write(path := arguments[position]):
            raise RefusedError(f"a rehearsal {'writes' if event == 'open' else 'changes'} no file: {path}")


def _refuse_other_effects(disk: Disk, event: str) -> None:
    # Libraries query the system as they load: torch starts ldconfig.
    if event in _PROCESS_EVENTS and not disk.is_loading_library():
        raise RefusedError("a rehearsal starts no process")
    if event in _NETWORK_EVENTS or (event == "socket.__new__" and not _called_from("socketpair")):
        raise RefusedError("a rehearsal uses no network")
    if disk.is_rehearsing and event in _FORKS_AND_SIGNALS:
        raise RefusedError("a rehearsal starts and signals no process")
    if disk.is_rehearsing and event == "pickle.find_class" and not disk.is_loading_library():
        raise RefusedError("a rehearsal loads no pickle")


def _listing_module() -> str:
    """The module that asked for a folder's listing."""
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in (Disk.__module__, Overlay.__module__):
        frame = frame.f_back
    return frame.f_globals.get("__name__") or ""


def _called_from(function: str) -> bool:
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None
