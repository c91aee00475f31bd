"""How a job talks to the linter: short lines go up a shared pipe, and answers come back as files."""

import io
import json
import os
import time
from typing import Any

from freezelint.records import codec

_sleep, _stat = time.sleep, os.stat  # Taken before a rehearsal replaces them.


def send(descriptor: int, message: dict[str, Any]) -> None:
    os.write(descriptor, json.dumps(message).encode() + b"\n")


class Channel:
    def __init__(self, descriptor: int, folder: str) -> None:
        self._descriptor = descriptor
        self.folder = folder
        self._asked = 0
        self._parent = os.getppid()

    def continue_in_fork(self) -> None:
        self._parent = os.getppid()

    def tell(self, message: dict[str, Any]) -> None:
        send(self._descriptor, {"folder": self.folder, **message})

    def ask(self, question: str, *arguments: Any) -> Any:
        self._asked += 1
        answer = os.path.join(self.folder, f"answer-{os.getpid()}-{self._asked}.json")
        self.tell({"ask": question, "arguments": arguments, "answer": answer})
        while os.getppid() == self._parent:
            try:
                _stat(answer)
            except FileNotFoundError:
                _sleep(0.001)
                continue
            with io.FileIO(answer) as file:
                return codec.loads(file.readall())
        os._exit(1)
