"""FZ107: `load_state_dict(strict=False)` that loads nothing, or next to nothing because of a prefix."""

from collections import Counter
from collections.abc import Iterator

from freezelint.records.findings import Diagnostic, counted, listed, quoted
from freezelint.records.state import Load, State
from freezelint.rules.base import Context, Rule
from freezelint.verdicts.moments import unless_doubted


def check(context: Context) -> Iterator[Diagnostic]:
    for run in context.evidence.runs:
        yield from _in_run(run.trace.state, run.condition)


def _in_run(state: State, condition: str) -> Iterator[Diagnostic]:
    for load in filter(loads_next_to_nothing, state.loads):
        total = len(load.expected) + load.loaded
        share = f"only {load.loaded:,}" if load.loaded else "none"
        message = f"load_state_dict loads {share} of the {counted(total, 'tensor')} of {load.model}{condition}"
        hidden = "strict=False hides it, so training starts from the weights that the model already has"
        notes = [f"it raises KeyError for {quoted(load.expected[0])}" if load.raises else hidden, _cause(load)]
        yield unless_doubted(RULE.report(load.place, message, notes), load.doubt)


def loads_next_to_nothing(load: Load) -> bool:
    would_load = max(_best_prefix(load.keys, load.expected)[1], _best_prefix(load.expected, load.keys)[1])
    return not load.is_partial or load.raises or 2 * would_load > len(load.expected) + load.loaded


def _best_prefix(longer: list[str], shorter: list[str]) -> tuple[str, int]:
    """The prefix whose removal turns most of the longer names into shorter ones, and how many."""
    wanted = set(shorter)
    splits = (name.split(".") for name in longer)
    prefixes = Counter(
        ".".join(parts[:cut]) + "."
        for parts in splits
        for cut in range(1, len(parts))
        if ".".join(parts[cut:]) in wanted
    )
    return prefixes.most_common(1)[0] if prefixes else ("", 0)


def _cause(load: Load) -> str:
    if not load.keys:
        return "the state dict has no other keys" if load.loaded else "the state dict is empty"
    extra, fitting = _best_prefix(load.keys, load.expected)
    lacking, filled = _best_prefix(load.expected, load.keys)
    if fitting and fitting >= filled:
        return f"the keys start with {quoted(extra)}: without it, {counted(fitting, 'tensor')} would load"
    if filled:
        return f"the model's keys start with {quoted(lacking)}: with it, {counted(filled, 'tensor')} would load"
    if inner := next((key for key in load.keys if "state_dict" in key or key in ("model", "module", "net")), None):
        return f"this is the whole checkpoint: pass its [{quoted(inner)}] entry"
    return f"the keys are {listed(load.keys, 2)}; the model has {listed(load.expected, 2)}"


RULE = Rule("FZ107", "checkpoint-keys-miss", "error", check)
