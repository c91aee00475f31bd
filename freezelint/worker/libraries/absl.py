"""absl: the main function is called with stand-ins for required flags."""

import functools
import sys
from typing import Any

from freezelint.worker.options import Option
from freezelint.worker.rehearsal import Rehearsal


def install(rehearsal: Rehearsal) -> None:
    rehearsal.replace_calls("absl.app.run", functools.partial(_absl, rehearsal))


def _absl(rehearsal: Rehearsal, original: Any, main: Any, *args: Any, **kwargs: Any) -> Any:
    from absl import flags

    values = flags.FLAGS
    required = {name for name in values if any("other than None" in check.message for check in values[name].validators)}
    for name in values:
        values[name].validators.clear()
    rest = values(sys.argv, known_only=True)
    for name in values:
        flag = values[name]
        spelling = f"--{'no' if flag.value else ''}{name}" if flag.boolean else f"--{name} {{}}"
        choices = list(getattr(flag.parser, "enum_values", ()))
        is_missing = name in required and flag.value is None
        flag.value = rehearsal.options.settle(Option(name, flag.value, spelling, choices, is_missing))
    return main(rest)
