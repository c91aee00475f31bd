"""Keeps each long list of what rehearsals read once in the cache: a thousand library files are the same for all."""

from freezelint.files.store import Store, digest
from freezelint.records import codec
from freezelint.records.job import Reads

Packed = dict[str, list[str] | str]
"""For each field of `Reads`, its list, or the digest of a long one."""
_LONG = 32


class SharedReads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lists: dict[str, list[str] | None] = {}

    def pack(self, reads: Reads) -> Packed:
        return {kind: names if len(names) < _LONG else self._keep(names) for kind, names in vars(reads).items()}

    def unpack(self, packed: Packed) -> Reads | None:
        """None if a list is lost."""
        lists = {kind: self._load(names) if isinstance(names, str) else names for kind, names in packed.items()}
        found = {kind: names for kind, names in lists.items() if names is not None}
        return Reads(**found) if len(found) == len(lists) else None

    def _keep(self, names: list[str]) -> str:
        key = digest(codec.dumps(names))
        if self._lists.get(key) is None:
            self._lists[key] = names
            # The digest is written only into encrypted entries, so it serves as the secret.
            self._store.save("reads", key, names, secret=key)
        return key

    def _load(self, key: str) -> list[str] | None:
        if key not in self._lists:
            self._lists[key] = self._store.load("reads", key, secret=key)
        return self._lists[key]
