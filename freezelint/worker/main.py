"""Started by file path: exposes freezelint and wcmatch to this interpreter, and nothing else beside them."""

import json
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class Lender:
    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def main() -> None:
    setup = json.loads(sys.argv[1])
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    lent = setup["lent"]
    sys.meta_path.insert(0, Lender({"freezelint": lent.pop("freezelint")}))
    sys.meta_path.append(Lender(lent))

    from freezelint.worker.server import serve

    serve(setup["scratch"], setup["fork"], setup["confine"])


if __name__ == "__main__":
    main()
