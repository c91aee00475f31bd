"""The audit hook sees the file that sqlite3 opens, but not one that `ATTACH` or `VACUUM INTO` names later."""

import functools
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.stage import Stage


def install(stage: Stage) -> None:
    def refuse_other_files(sqlite3: Any) -> None:
        connect = sqlite3.connect

        def authorize(action: int, file: str | None, *_: Any) -> int:
            # The file is None when the statement computes it, and empty for a temporary database.
            if action == sqlite3.SQLITE_ATTACH and file != "" and (file is None or not stage.disk.may_write(file)):
                return sqlite3.SQLITE_DENY
            return sqlite3.SQLITE_OK

        @functools.wraps(connect)
        def guarded_connect(*args: Any, **kwargs: Any) -> Any:
            connection = connect(*args, **kwargs)
            connection.set_authorizer(authorize)
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = guarded_connect

    after_import("sqlite3", refuse_other_files)
