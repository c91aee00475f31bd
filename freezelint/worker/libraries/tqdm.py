"""tqdm, and rich's `track`: a progress bar is the iterable that it is given."""

from typing import Any

from freezelint.worker.libraries.python import UnknownRange
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn


def install(rehearsal: Rehearsal) -> None:
    def progress_bar(function: Any, *args: Any, **kwargs: Any) -> Any:
        if function.__name__ == "trange":
            return rehearsal.invoke(range, args, {})
        iterable = args[0] if args else kwargs.get("iterable")
        return iterable if type(iterable) in (StandIn, UnknownRange) else function(iterable, disable=True)

    rehearsal.replace_calls("tqdm.*.tqdm tqdm.*.tqdm_* tqdm.*.trange rich.progress.track", progress_bar)
