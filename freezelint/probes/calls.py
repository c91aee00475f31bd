"""Records the patterns that are handed to a library call, before the call is made."""

from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

from freezelint.files.source import UnreadableError, read_source
from freezelint.probes.program import File
from freezelint.probes.recording import Recording
from freezelint.probes.selections import strings_in
from freezelint.probes.snapshot import is_model, take_tree
from freezelint.probes.views import complete
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.consumers import Argument, Consumer
from freezelint.records.sites import CallSite
from freezelint.records.trace import DialectOptions, Pattern, Use


class PatternArgument:
    """The patterns of one argument, waiting for a model."""

    def __init__(self, recording: Recording, path: str, site: CallSite, argument: Argument, value: Any) -> None:
        self.path, self.site, self.argument = path, site, argument
        self.dialect = argument.dialect
        self.options = DialectOptions()
        self.bare_string = ""
        if argument.split and isinstance(value, str):
            value = [piece.strip() for piece in value.split(argument.split)]
        if argument.nested and isinstance(value, dict) and all(isinstance(entry, dict) for entry in value.values()):
            value = [key for table in value.values() for key in table]
        entries = strings_in(value)
        if isinstance(value, str) and argument.string_dialect == "characters":
            self.bare_string = value
        elif isinstance(value, str):
            self.dialect = argument.string_dialect or argument.dialect
        entries = [value] if entries is None else entries
        entries = [part for entry in entries for part in (entry if type(entry) is tuple else [entry])]
        self.doubt = next(filter(None, map(recording.certainty.of_value, [value, *entries])), None)
        texts = [
            str(entry) for entry in entries if isinstance(entry, str | int) and not recording.certainty.of_value(entry)
        ]
        texts = [text for text in texts if text not in argument.keywords]
        self.is_special = isinstance(value, str) and value.lower() in argument.special
        self.is_empty = not entries
        spans = [site.arguments.get(argument.name, site.span)]
        self.patterns: list[Pattern] = recording.origins.locate(
            list(dict.fromkeys(texts)), path, spans, (), self.dialect
        )

    def use(self, recording: Recording, tree: int, doubt: Doubt | None, offered: str | list[str] | None = None) -> Use:
        recording.reach(self.path, self.site)
        if self.doubt:
            recording.note_waiting(self.path, self.site, self.doubt, argument=self.argument.name)
        offered = self.argument.names if offered is None else offered
        use = Use(
            self.path,
            self.site.key,
            self.dialect,
            self.patterns,
            tree,
            offered,
            self.argument.name,
            self.options.copy(),
        )
        use.is_special, use.bare_string = self.is_special, self.bare_string
        use.doubt = doubt or recording.certainty.of_route()
        known = (found for found in recording.trace.uses if (found.path, found.site) == (use.path, use.site))
        recording.progress += all(found.patterns != use.patterns for found in known)
        recording.trace.uses.append(use)
        return use


def listed_arguments(
    recording: Recording, path: str, site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[PatternArgument]:
    found = []
    for argument in site.consumer.arguments:
        value = given_as(args, kwargs, argument.name, argument.position)
        if argument.lists_only and type(value) is int:
            recording.dismiss(path, site)
        elif value is not None:
            found.append(PatternArgument(recording, path, site, argument, value))
            if argument.option and isinstance(option := kwargs.get(argument.option), str):
                found[-1].options["prefix"] = option
    return found


def record_call(
    recording: Recording,
    path: str,
    site: CallSite,
    callee: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    consumer = site.consumer
    certainty = recording.certainty
    model = _model(consumer, callee, args, kwargs, certainty.of_value(callee) is not None)
    if not certainty.of_value(callee) and not _is_the_described_function(consumer, callee):
        return recording.dismiss(path, site)
    view = None
    if consumer.meets == "name":
        # The call is made for every name, and the first says all there is.
        if (key := (path, site.key, repr([*args[:1], kwargs.get("prefix")]))) in recording.answered:
            return None
        model, view = _holder_of_name(recording, model)
        recording.answered.update([key] if view else [])
    model = certainty.hinted(path, site, model)
    for listed in listed_arguments(recording, path, site, args, kwargs):
        if is_model(model) and not listed.is_empty:
            use = listed.use(recording, recording.tree_of(model), certainty.of_model(model), view)
            complete(use, model, recording.trace.trees[use.tree], kwargs)
            use.is_dialect_assumed = bool(consumer.requires and certainty.of_value(callee))
            use.recursive = kwargs.get("recursive", args[2:3] != (False,)) is not False
            use.iterates_string = bool(use.bare_string) and _iterates_strings(callee)
            if consumer.requires or listed.argument.raises:
                use.is_handled = recording.program.handles(
                    AttributeError() if consumer.code == "FZ103" else ValueError()
                )
        elif is_model(model) and not listed.argument.freezes:
            recording.dismiss(path, site)
        elif is_model(model):
            recording.note_waiting(
                path, site, Doubt("its list of patterns is empty under these options", Cause.EMPTY_LIST)
            )
        elif doubt := certainty.of_value(model):
            recording.note_waiting(path, site, doubt, listed.patterns, listed.argument.name)
        else:
            recording.dismiss(path, site)
    return None


def given_as(args: tuple[Any, ...], kwargs: dict[str, Any], name: str, position: int | None) -> Any:
    return kwargs.get(name, args[position] if position is not None and position < len(args) else None)


def _model(consumer: Consumer, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_unknown: bool) -> Any:
    if consumer.model == ["self"]:
        return callee if is_unknown else getattr(callee, "__self__", None)
    return given_as(args, kwargs, consumer.model[0], int(consumer.model[1]))


def _holder_of_name(recording: Recording, subject: Any) -> tuple[Any, str | None]:
    """The model in reach that has this name, and the kind of name that it is."""
    name = next(iter(strings_in(subject) or [subject]), None)
    if recording.certainty.of_value(name) or not isinstance(name, str):
        return name, None
    for frame in recording.program.frames():
        values = [*frame.f_locals.values(), *getattr(frame.f_locals.get("self"), "__dict__", {}).values()]
        trees = [(take_tree(model, recording.identities), model) for model in filter(is_model, values)]
        for tree, model in sorted(trees, key=lambda pair: -len(pair[0].modules)):
            if name in tree.tensor or name in tree.module:
                return model, "parameters" if name in tree.tensor else "modules"
    return None, None


def _iterates_strings(callee: Any) -> bool:
    """A project's own copy of a function may wrap a string in a list first."""
    code = getattr(callee, "__code__", None)
    return isinstance(code, CodeType) and "str" not in code.co_names


def _is_the_described_function(consumer: Consumer, callee: Any) -> bool:
    if consumer.requires is None:
        return True
    try:
        return _imports(callee.__code__.co_filename, consumer.requires)
    except (AttributeError, UnreadableError, SyntaxError):
        return False


@cache
def _imports(path: str, package: str) -> bool:
    return File(read_source(path)).imports(package)
