"""A seccomp filter for what Landlock and namespaces leave open: sockets, and a file's mode, owner and times.

libseccomp's bindings are native code, which the worker is not lent, so the filter is assembled here.
"""

import ctypes
import errno
import os
import struct
import sys
from typing import Any

from freezelint.worker.lists import SYSCALLS

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL_NUMBER, _ARCHITECTURE, _SECOND_ARGUMENT = 0, 4, 24  # Offsets in `struct seccomp_data`.
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_REFUSE, _SKIP = _ERRNO | errno.EACCES, _ERRNO | 0
_FIRST_X32_CALL = 0x40000000
_SOCKET_TYPE_MASK, _SOCK_STREAM = 0xF, 1
_SET_NO_NEW_PRIVILEGES, _SET_MODE_FILTER, _ALL_THREADS = 38, 1, 1


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def install_filter(libc: Any) -> bool:
    """Returns whether it holds now, for every thread of this process and for every process that it starts."""
    machine = os.uname().machine
    is_64_bit = sys.maxsize > 2**32
    if machine not in SYSCALLS["audit_arch"] or not is_64_bit:
        return False
    if libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0) != 0:
        return False
    instructions = _instructions(machine)
    program = _Program(len(instructions), b"".join(instructions))
    return bool(libc.syscall(SYSCALLS["seccomp"][machine], _SET_MODE_FILTER, _ALL_THREADS, ctypes.byref(program)) == 0)


def _instructions(machine: str) -> list[bytes]:
    # A 32-bit or x32 call has other numbers, and would slip past the tables.
    program = [
        _instruction(_LOAD, _ARCHITECTURE),
        _instruction(_JUMP_IF_EQUAL, SYSCALLS["audit_arch"][machine], skip_if_true=1),
        _instruction(_RETURN, _REFUSE),
        _instruction(_LOAD, _CALL_NUMBER),
        _instruction(_JUMP_IF_AT_LEAST, _FIRST_X32_CALL, skip_if_false=1),
        _instruction(_RETURN, _REFUSE),
    ]
    for calls, action in ((SYSCALLS["refused"], _REFUSE), (SYSCALLS["skipped"], _SKIP)):
        for numbers in calls.values():
            if (number := numbers.get(machine)) is not None:
                program += [_instruction(_JUMP_IF_EQUAL, number, skip_if_false=1), _instruction(_RETURN, action)]
    # asyncio and multiprocessing need a pair of stream sockets. A datagram pair could send to any address.
    return [
        *program,
        _instruction(_JUMP_IF_EQUAL, SYSCALLS["socketpair"][machine], skip_if_false=4),
        _instruction(_LOAD, _SECOND_ARGUMENT),
        _instruction(_AND, _SOCKET_TYPE_MASK),
        _instruction(_JUMP_IF_EQUAL, _SOCK_STREAM, skip_if_true=1),
        _instruction(_RETURN, _REFUSE),
        _instruction(_RETURN, _ALLOW),
    ]


def _instruction(operation: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, operand)
