"""Where the processes of one job leave notes for each other. The first note under a key is the one that stays."""

import json
import os
import uuid
from typing import Any, Protocol


class Board(Protocol):
    def post(self, key: str, value: Any = True) -> bool:
        """Whether this was the first note under the key."""

    def has(self, key: str) -> bool: ...

    def keys(self, prefix: str) -> list[str]: ...

    def read(self, key: str) -> Any: ...


class StoreBoard:
    """For ranks that a launcher started: the key-value store of their process group."""

    def __init__(self, store: Any) -> None:
        self._store = store

    def post(self, key: str, value: Any = True) -> bool:
        if self._store.add(f"claims/{key}", 1) > 1:
            return False
        self._store.set(f"notes/{key}", json.dumps(value))
        kind = key.partition("-")[0]
        self._store.set(f"keys/{kind}/{self._store.add(f'counts/{kind}', 1)}", key)
        return True

    def has(self, key: str) -> bool:
        return self._store.check([f"notes/{key}"])

    def keys(self, prefix: str) -> list[str]:
        entries = [f"keys/{prefix}/{index + 1}" for index in range(self._store.add(f"counts/{prefix}", 0))]
        return [self._store.get(entry).decode() for entry in entries if self._store.check([entry])]

    def read(self, key: str) -> Any:
        return json.loads(self._store.get(f"notes/{key}"))


class FolderBoard:
    """For processes that the script itself started: a temporary folder."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def post(self, key: str, value: Any = True) -> bool:
        draft = os.path.join(self.folder, f".{uuid.uuid4().hex}")
        with open(draft, "w", encoding="utf-8") as file:
            json.dump(value, file)
        try:
            os.link(draft, os.path.join(self.folder, key))
        except FileExistsError:
            return False
        finally:
            os.remove(draft)
        return True

    def has(self, key: str) -> bool:
        return os.path.exists(os.path.join(self.folder, key))

    def keys(self, prefix: str) -> list[str]:
        return sorted(name for name in os.listdir(self.folder) if name.startswith(prefix + "-"))

    def read(self, key: str) -> Any:
        with open(os.path.join(self.folder, key), encoding="utf-8") as file:
            return json.load(file)
