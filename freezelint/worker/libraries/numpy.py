"""NumPy and SciPy: metrics such as FID take seconds, even on the zeros that a rehearsal gives them."""

from typing import Any

from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import first_doubt

_MOST_ENTRIES = 10_000


def install(rehearsal: Rehearsal) -> None:
    def decompose(function: Any, *args: Any, **kwargs: Any) -> Any:
        is_slow = any(type(size := getattr(value, "size", 0)) is int and size > _MOST_ENTRIES for value in args)
        return rehearsal.left_out("the decomposition") if is_slow or first_doubt(args) else function(*args, **kwargs)

    rehearsal.replace_calls("numpy.linalg.* scipy.linalg.*", decompose)
