"""The other processes of the job: each finding is told once, one report holds them all, and they stop together."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from freezelint.run.boards import Board, FolderBoard, StoreBoard

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 5
"""How long a process may take to get to its next step, where it stops in good order."""
_LINGER_SECONDS = 2
_FAREWELL_SECONDS = 60
T = TypeVar("T")


class Peers:
    def __init__(self, abandon: Callable[[], None]) -> None:
        """`abandon` ends this process, from another thread, when it is stuck waiting for one that has stopped."""
        self._abandon = abandon
        self._board: Board | None = None
        self._own_folder: str | None = None
        self._collected: dict[str, list[Any]] = {}
        self.is_child = False
        self._rank = _rank_from_launcher()
        self._listener: threading.Thread | None = None
        self._is_done = threading.Event()
        self.another_has_stopped = False

    @property
    def is_connected(self) -> bool:
        return self._board is not None

    @property
    def leads(self) -> bool:
        """The leader writes the report and the summary, and its exit status carries the final check."""
        return self._rank == 0 and not self.is_child

    def connect(self, store: Any, rank: int) -> None:
        self._board, self._rank = StoreBoard(store), rank
        self._listen()

    def disconnect(self) -> None:
        if isinstance(self._board, StoreBoard):
            self._collected = {kind: self.collect(kind) for kind in ("found", "outcome")}
            self._stop_listening()
            self._board = None

    def folder_for_children(self) -> str | None:
        """None in a rank, whose own children only help it."""
        if self._board is None:
            self._own_folder = tempfile.mkdtemp(prefix="freezelint-")
            self._board = FolderBoard(self._own_folder)
        return self._board.folder if isinstance(self._board, FolderBoard) else None

    def become_child(self, folder: str) -> None:
        self._board, self._own_folder, self.is_child = FolderBoard(folder), None, True
        self._listener = None

    def listen_as_child(self) -> None:
        if self.is_child and self._listener is None:
            self._listen()

    def _ask(self, question: Callable[[Board], T], alone: T) -> T:
        """A board goes away with the process that keeps it, and then this one is on its own."""
        board = self._board
        try:
            return alone if board is None else question(board)
        except (RuntimeError, OSError):
            self._board = None
            return alone

    def announce(self, key: str, finding: Any) -> bool:
        """Whether no other process has told of it."""
        return self._ask(lambda board: board.post(f"found-{key}", finding), True)

    def collect(self, kind: str) -> list[Any]:
        return self._collected.get(kind, []) + self._ask(lambda board: [*map(board.read, board.keys(kind))], [])

    def has_stopped(self) -> bool:
        return self.another_has_stopped or self._ask(lambda board: board.has("stop"), False)

    def stop_all(self) -> None:
        self._stop_listening()
        self._ask(lambda board: board.post("stop"), False)
        if isinstance(self._board, StoreBoard):
            # The store may go with this process, so the others get a moment to read it.
            self._ask(lambda board: board.post(f"aware-{self._rank}"), False)
            self._wait_for("aware", _LINGER_SECONDS)

    def hand_over(self, outcome: Any) -> bool:
        """Whether a leader will take this process's findings into its report and its exit status."""
        self._stop_listening()
        name = os.getpid() if self.is_child else self._rank

        def post(board: Board) -> bool:
            board.post(f"outcome-{name}", outcome)
            return self.is_child or (board.has("joined-0") and not board.has("closed"))

        return self._ask(post, False)

    def gather(self, waits: bool) -> None:
        """The leader waits for the other ranks' final checks."""
        self._stop_listening()
        if isinstance(self._board, StoreBoard):
            self._ask(lambda board: board.post(f"outcome-{self._rank}", None), False)
            self._wait_for("outcome", _FAREWELL_SECONDS if waits else 0)
            self._ask(lambda board: board.post("closed"), False)

    def close(self) -> None:
        self._board = None
        if self._own_folder:
            shutil.rmtree(self._own_folder, ignore_errors=True)

    def _wait_for(self, kind: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        joined = self._ask(lambda board: len(board.keys("joined")), 0)
        while self._ask(lambda board: len(board.keys(kind)), joined) < joined and time.monotonic() < deadline:
            if kind != "aware" and self.has_stopped():
                return
            time.sleep(0.05)

    def _listen(self) -> None:
        if not self.is_child:
            self._ask(lambda board: board.post(f"joined-{self._rank}"), False)
        self._is_done = threading.Event()
        self._listener = threading.Thread(target=self._await_stop, args=[self._is_done], name="freezelint", daemon=True)
        self._listener.start()

    def _stop_listening(self) -> None:
        self._is_done.set()
        if self._listener and self._listener is not threading.current_thread():
            self._listener.join(_LINGER_SECONDS)

    def _await_stop(self, is_done: threading.Event) -> None:
        while not is_done.wait(_POLL_SECONDS) and self._board is not None:
            if self.has_stopped():
                self.another_has_stopped = True
                self._collected["found"] = self.collect("found")
                self._ask(lambda board: board.post(f"aware-{self._rank}"), False)
                if not is_done.wait(_GRACE_SECONDS):
                    self._abandon()


def _rank_from_launcher() -> int:
    values = (os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))
    return next((int(value) for value in values if value.isdigit()), 0)
