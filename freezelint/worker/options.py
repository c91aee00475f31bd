"""The options of a script, however it reads them, and the values that this rehearsal gives them."""

from dataclasses import dataclass, field
from typing import Any

from freezelint.trace import Doubt, Variant
from freezelint.worker.standin import StandIn

ANY_VALUE = "<any>"
"""In a variant: the option is given, with a value that is not known."""


@dataclass
class Option:
    name: str
    value: Any
    spelling: str
    """How a user sets it, with `{}` for the value; a bare flag has none."""
    choices: list[Any] = field(default_factory=list)
    is_required: bool = False

    def label(self, value: Any) -> str:
        return self.spelling.replace("{}", "..." if value == ANY_VALUE else str(value))


class Options:
    def __init__(self, variant: Variant) -> None:
        self._overrides = variant.overrides
        self.known: dict[str, Option] = {}

    def settle(self, option: Option) -> Any:
        """Registers an option and returns the value that the script is to see."""
        value = self._overrides.get(option.name, option.value)
        flag = option.spelling.replace("{}", "").strip(" =")
        if option.is_required and option.name not in self._overrides:
            value = StandIn(Doubt(f"it depends on the required option {flag}", "arguments", option.spelling), False)
        elif isinstance(value, str) and value == ANY_VALUE:
            value = StandIn(Doubt(f"it depends on the value of {flag}", "arguments", option.spelling), False)
        option.value = value
        self.known.setdefault(option.name, option)
        return value

    def overrides(self, name: str) -> bool:
        return name in self._overrides
