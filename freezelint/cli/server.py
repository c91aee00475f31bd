"""`freezelint server`."""

from argparse import Namespace
from typing import NoReturn

from freezelint.engine.workspace import Request
from freezelint.errors import UsageError


def main(options: Namespace) -> NoReturn:
    try:
        from pygls.lsp.server import LanguageServer  # noqa: F401
    except ImportError as error:
        raise UsageError('the language server needs pygls 2 or newer: pip install "freezelint[server]"') from error
    from freezelint.server.protocol import serve

    if options.arguments is not None:
        raise UsageError("the server takes a script's arguments from the `scripts` setting, not after `--`")
    given = {name: getattr(options, name) for name in ("python", "offline", "timeout")}
    serve(Request(build=not options.no_build, cache=not options.no_cache, **given), options.baseline)
