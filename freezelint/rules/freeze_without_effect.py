"""FZ214: a freeze was asked for, and the model that trains never got it."""

from collections.abc import Iterable, Iterator

from freezelint.records.findings import Diagnostic, quoted
from freezelint.records.freezes import AbandonedFreeze, IdleOption
from freezelint.rules.base import Context, Rule, at_each_start
from freezelint.verdicts.lives import Life, Lives
from freezelint.verdicts.moments import Moment, summed, unless_doubted


def check(context: Context) -> Iterator[Diagnostic]:
    yield from at_each_start(_at_start)(context)
    for run in context.evidence.runs:
        for option in run.trace.state.freezes.misread_options:
            message = f"type=bool turns {quoted(option.word)} into True for {option.flag}{run.condition}"
            notes = [
                "any text but the empty string is true, so the job trains as if it had asked for the opposite",
                'use a type that reads the word, such as lambda text: text.lower() in ("1", "true", "yes")',
            ]
            severity = "error" if run.is_requested else "warning"
            yield RULE.report(option.place, message, notes, severity=severity, subject=option.flag)


def _at_start(moment: Moment) -> Iterator[Diagnostic]:
    if moment.start is not moment.state.starts[0] or not moment.start.has_begun:
        return
    freezes = moment.state.freezes
    found = [diagnostic for each in freezes.abandoned for diagnostic in _abandoned(moment, each)]
    found += [_idle_option(moment, each) for each in freezes.idle_options if not _freezes_later(moment, each)]
    found += _ignored_settings(moment)
    for diagnostic in found:
        yield unless_doubted(diagnostic, moment.start.doubt)


def _lives_of(moment: Moment, tensors: Iterable[int]) -> list[Life]:
    """In the first model that has any of them."""
    wanted, lives = set(tensors), Lives(moment)
    by_model = ([life for life in lives.of(model) if life.row.identity in wanted] for model in moment.start.models)
    return next(filter(None, by_model), [])


def _abandoned(moment: Moment, freeze: AbandonedFreeze) -> Iterator[Diagnostic]:
    change, lives = moment.state.changes[freeze.change], _lives_of(moment, freeze.successors)
    training = [life for life in lives if life.trains]
    # A line that sets the flags of the new copy has the last word.
    if not training or any(each.is_asked_for for life in lives for each in moment.history(life.model, life.row)):
        return
    parts = summed(training[0].model, [life.row for life in training])
    message = f"this freeze does not reach the {freeze.model} that trains{moment.condition}: {parts} will change"
    notes = [
        "it freezes parameters that training never uses: the model or the part is built, loaded or copied again",
        "freeze the model that goes into training, after the last line that builds or loads it",
    ]
    yield RULE.report(moment.place_of(change), message, notes, related=change.stack)


def _freezes_later(moment: Moment, option: IdleOption) -> bool:
    lines = range(option.place.span.line, option.last_line + 1)
    places = (place for change in moment.state.changes if not change.value for place in change.stack)
    return any(place.path == option.place.path and place.span.line in lines for place in places)


def _idle_option(moment: Moment, option: IdleOption) -> Diagnostic:
    message = (
        f"{option.holder} is {option.value} when training begins{moment.condition}, "
        "but this line read another value and froze nothing"
    )
    notes = [
        f"{option.name} was set too late or not handed on, so the part that it should freeze trains",
        "give the option before this line runs, such as to the constructor",
    ]
    return RULE.report(option.place, message, notes, subject=option.name)


def _ignored_settings(moment: Moment) -> Iterator[Diagnostic]:
    for setting in moment.state.freezes.ignored_settings:
        if lives := [life for life in _lives_of(moment, setting.tensors) if life.parameter.trainable]:
            parts = summed(lives[0].model, [life.row for life in lives])
            message = f"{setting.callback} leaves {parts} trainable in spite of train_bn=False{moment.condition}"
            notes = [
                "its first freeze ignores the setting, so these batch norm layers change while the rest is frozen",
                "in a subclass, let freeze_before_training call self.freeze(part, train_bn=False)",
            ]
            yield RULE.report(setting.place, message, notes)


RULE = Rule("FZ214", "freeze-without-effect", "warning", check)
