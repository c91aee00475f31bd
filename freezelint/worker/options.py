"""The options of a script, however it reads them, and the values that this rehearsal gives them."""

import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from freezelint.trace import Doubt, Variant
from freezelint.worker.standin import StandIn

ANY_VALUE = "<any>"
"""In a variant: the option is given, with a value that is not known."""
_HOLDS_MODEL = re.compile(
    r"(\w+_)?(model|net|network|module|backbone|encoder|decoder|base|body|trunk|teacher|student)s?"
)


@dataclass
class Option:
    name: str
    value: Any
    spelling: str
    """How a user sets it, with `{}` for the value; a bare flag has none."""
    choices: list[Any] = field(default_factory=list)
    is_required: bool = False

    @property
    def identifier(self) -> str:
        """The name by which the code reads it."""
        return re.split(r"[.:/]", self.name)[-1].replace("-", "_")

    def label(self, value: Any) -> str:
        return self.spelling.replace("{}", "..." if value == ANY_VALUE else str(value))


def training_first(commands: Iterable[str]) -> list[str]:
    return sorted(commands, key=lambda name: not re.search("train|tune|fit|main", name))


class Options:
    def __init__(self, variant: Variant) -> None:
        self._overrides = variant.overrides
        self.known: dict[str, Option] = {}

    def settle(self, option: Option) -> Any:
        """Registers an option and returns the value that the script is to see."""
        value = self._overrides.get(option.name, option.value)
        flag = option.spelling.replace("{}", "").strip(" =") or option.name
        if option.is_required and option.name not in self._overrides:
            value = StandIn(Doubt(f"it depends on the required option {flag}", "arguments", option.spelling), False)
        elif isinstance(value, str) and value == ANY_VALUE:
            value = StandIn(Doubt(f"it depends on the value of {flag}", "arguments", option.spelling), False)
        option.value = value
        self.known.setdefault(option.name, option)
        return value

    def overrides_under(self, prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in self._overrides.items() if name.startswith(prefix)}

    def for_parameters(self, function: Any, given: dict[str, Any], spelling: str | None = None) -> dict[str, Any]:
        """Keywords for a call that nobody spells out. With a spelling, its parameters are the script's options."""
        keywords = dict(given)
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                continue
            value = given.get(name, parameter.default)
            is_missing = value is parameter.empty
            if spelling:
                keywords[name] = self.settle(
                    Option(name, value, spelling.replace("NAME", name), is_required=is_missing)
                )
            elif is_missing:
                reason = f"no script calls {function.__name__}, and its parameter {name} has no default"
                keywords[name] = StandIn(Doubt(reason), bool(_HOLDS_MODEL.fullmatch(name)) or not _is_plain(parameter))
        return keywords


def _is_plain(parameter: inspect.Parameter) -> bool:
    sizes = r"num_|^n_|_(size|dim|len|rate|channels|features|classes|labels|dir|path)$|^(dim|lr|dropout|device|args|hparams|cfg|config)$"
    return parameter.annotation in (int, float, str, bool) or bool(re.search(sizes, parameter.name))
