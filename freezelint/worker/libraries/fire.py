"""fire: the command is called with stand-ins for its required parameters."""

import functools
import inspect
import sys
from typing import Any

from freezelint.worker.options import Option, training_first
from freezelint.worker.refusals import goes_on_after_refusal, note_refused_flags
from freezelint.worker.rehearsal import Rehearsal


def install(rehearsal: Rehearsal) -> None:
    rehearsal.replace_calls("fire.core.Fire fire.Fire", functools.partial(_fire, rehearsal))


def _fire(rehearsal: Rehearsal, original: Any, component: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Fire's own parser reads the values that are given."""
    words = sys.argv[1:]
    component = vars(sys.modules["__main__"]) if component is None else component
    positional, keywords = _fire_arguments(words)
    while not inspect.isroutine(component):
        if inspect.isclass(component):
            own = {key: keywords.pop(key) for key in list(keywords) if key in inspect.signature(component).parameters}
            component = rehearsal.invoke(component, (), rehearsal.options.for_parameters(component, own, "--NAME {}"))
        members = component
        if not isinstance(component, dict):
            members = {name: getattr(component, name, None) for name in dir(component)}
        commands = (name for name, member in members.items() if rehearsal.is_own_code(member))
        names = training_first(name for name in commands if name[0] != "_")
        if positional and str(positional[0]).replace("-", "_") in members:
            component = members[str(positional.pop(0)).replace("-", "_")]
        elif names:
            component = members[rehearsal.options.settle(Option("command", names[0], "{}", names))]
        else:
            return None
    parameters = inspect.signature(component).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in [] if takes_any else [name for name in keywords if name not in parameters]:
        if keywords[name] is True and name.removeprefix("no") in parameters:
            keywords[name.removeprefix("no")] = not keywords.pop(name)
        elif goes_on_after_refusal(rehearsal):
            del keywords[name]
            flags = [word for word in words if word.partition("=")[0].replace("-", "_") == f"__{name}"]
            outcome = "Fire runs the whole job without it, and only then complains"
            note_refused_flags(rehearsal, flags, [f"--{known}" for known in parameters], outcome)
    keywords.update(zip(parameters, positional, strict=False))
    return component(**rehearsal.options.for_parameters(component, keywords, "--NAME {}"))


def _fire_arguments(words: list[str]) -> tuple[list[Any], dict[str, Any]]:
    if not words:
        return [], {}
    from fire.parser import DefaultParseValue

    positional, keywords, pending = [], {}, words[::-1]
    while pending:
        word = pending.pop()
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("--"):
            positional.append(DefaultParseValue(word))
        elif equals or (pending and not pending[-1].startswith("--")):
            keywords[name.replace("-", "_")] = DefaultParseValue(value if equals else pending.pop())
        else:
            keywords[name.replace("-", "_")] = True
    return positional, keywords
