"""Words without which a file can hold no site, so that most files are never parsed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import translate
from functools import cached_property
from typing import NamedTuple

from freezelint.files.catalogue import Catalogue

TRAINING_KEY = re.compile(r"(?i)target_modules|modules_to_save|lora_target|freez|frozen|trainable|no_(weight_)?decay")
"""In the name of an option or key that may hold patterns."""
NAME_METHODS = ("named_parameters", "named_modules", "named_children", "named_buffers", "state_dict")
NAME_HELPER = r"\w*(?:freez|frozen|trainable|decay|num_layer|layer_id)\w*"
"""A function to which another file may hand one name, as in `is_frozen(name, keys)`."""
NAME_PARAMETER = r"n|(?:(?:p|param|parameter|module|layer|var|full)_?)?name"
_TAKES_A_NAME = rf"def {NAME_HELPER}\(\s*(?:self,\s*)?(?:{NAME_PARAMETER})\b"
NAME_TRIGGER = rf"named_(?:param|modules|children|buffers)|\.\s*state_dict\s*\(|{_TAKES_A_NAME}"
FREEZE_HELPER = r"(?:_?(?:un)?freeze|_?set_(?:\w+_)?(?:requires_grad|trainable)|requires_grad|toggle_grad)\w*"
KEPT_ITERATOR = (
    r"\w *= *(?:(?:filter|chain|map|itertools\.chain)?\((?:[^\n]{0,240}|[^=]{0,200})|[\w.\[\]]{1,120})"
    r"\.(?:parameters|modules|children|buffers)\("
)
_CALLS_A_HELPER = rf"\b{FREEZE_HELPER}\s*\("
_SETS_A_FLAG = rf"\.\s*req\w+(?:grad|gard)(?:_\s*\(|\w*\s*=)|[\"']requires_grad[\"']\s*,|{_CALLS_A_HELPER}"
_OWN_WORDS = {
    NAME_TRIGGER: "named_param named_modules named_children named_buffers state_dict",
    _TAKES_A_NAME: "rozen decay num_layer layer_id",
    f"{_TAKES_A_NAME}|{_CALLS_A_HELPER}": "reez trainable",
    _SETS_A_FLAG: "_grad _gard sgrad",
    KEPT_ITERATOR: ".parameters( .modules( .children( .buffers(",
}
"""Each expression, and the words of which a match holds one."""
_STEMS = b"module param reez decay grad buffer children _pattern _to_wrap tp_plan fqn_match Config".split()
"""What several words have in common. One search for it stands for all of theirs."""
_IMPORT = re.compile(r"import[ \t]+(\([^)]{0,5000}\)|(?:\\\n|[^\n;#]){1,5000})")
_FROM = re.compile(r"from[ \t]+([\w.]+)[ \t\\\n]+$")
_MANY_WORDS = 3
_REACH = (240, 200)
"""How far before and after a word its expression may look."""


class _Word(NamedTuple):
    word: bytes
    expression: str
    """Compiled only if the word occurs: compiling them all would slow a cached run."""
    stock: re.Pattern[bytes] | None = None
    """Marks a library's own models, in which the word does not count."""


class Triggers:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._latest: tuple[bytes, list[_Word]] = b"", []

    @cached_property
    def _words(self) -> list[_Word]:
        words = [_Word(word.encode(), form) for form, own in _OWN_WORDS.items() for word in own.split()]
        for consumer in self.catalogue.consumers_in("calls", "keywords", "attributes"):
            stock = re.compile(f"(?m)^(?:{consumer.stock})".encode()) if consumer.stock else None
            leaves = {callee.lstrip("*.") for callee in consumer.callees if not _library_of(callee)}
            forms = dict.fromkeys(() if consumer.only_with else leaves, r"{}(?:\s*\(|\s+as\b)")
            for argument in consumer.arguments:
                if consumer.meets == "adapter":
                    forms[argument.name] = r"\.\s*{}\s*=(?!=)"
                elif consumer.only_with:
                    forms[argument.name] = r"\b{}\s*=(?!=)"
                elif consumer.section != "calls":
                    forms[argument.name] = r"""{}(?:\s*(?:=(?!=)|:)|["']\s*:|\(\s*self)"""
            words += [_Word(word.encode(), form.format(word), stock) for word, form in forms.items()]
        return list(dict.fromkeys(words))

    @cached_property
    def _words_by_stem(self) -> dict[bytes, list[_Word]]:
        groups = defaultdict(list)
        for each in self._words:
            groups[next((stem for stem in _STEMS if stem in each.word), each.word)].append(each)
        return groups

    def _words_in(self, data: bytes) -> list[_Word]:
        """A file that passes the filter is asked about again as it is scanned."""
        latest = self._latest
        if data != latest[0]:
            latest = self._latest = data, list(self._search(data))
        return latest[1]

    def _search(self, data: bytes) -> Iterator[_Word]:
        for stem, words in self._words_by_stem.items():
            if (first := data.find(stem)) < 0:
                continue
            near = data if len(words) < _MANY_WORDS else b"\n".join(_lines_with(stem, data, first))
            for each in words:
                if each.word in near and not (each.stock and each.stock.search(data)):
                    yield each

    @cached_property
    def _callees(self) -> tuple[re.Pattern[str], list[bytes]]:
        """What matches any callee's qualified name, and the libraries whose calls are known only through an import."""
        globs = [callee for consumer in self.catalogue.consumers_in("calls") for callee in consumer.callees]
        libraries = sorted({library.encode() for library in map(_library_of, globs) if library})
        return re.compile("|".join(map(translate, globs))), libraries

    def _imported_callees(self, text: str) -> list[str]:
        """How this file spells the callees that it imports, such as `LC` or `peft.IA3Config`."""
        callees, libraries = self._callees
        spellings = []
        for statement in _IMPORT.finditer(text):
            origin = _FROM.search(text, max(0, statement.start() - _REACH[0]), statement.start())
            module = origin[1] if origin else ""
            for entry in re.sub(r"#.*|[()\\]", " ", statement[1]).split(","):
                if not (words := entry.split()):
                    continue
                local = words[-1] if module or words[1:] else words[0].partition(".")[0]
                qualified = f"{module}.{words[0]}" if module else words[0] if words[1:] else local
                if callees.match(qualified):
                    spellings.append(local)
                elif qualified.partition(".")[0].encode() in libraries and local.isidentifier() and local + "." in text:
                    used = set(re.findall(rf"{local}((?:\s*\.\s*\w+)+)\s*\(", text))
                    spellings += [
                        rest.split(".")[-1].strip() for rest in used if callees.match(qualified + "".join(rest.split()))
                    ]
        return spellings

    def expressions_in(self, text: str) -> list[tuple[str, str]]:
        """Each word that this text holds, with the expression that a part of it must match to hold a site."""
        words = [(each.word.decode(), each.expression) for each in self._words_in(text.encode(errors="replace"))]
        return words + [(name, rf"{re.escape(name)}\s*\(") for name in set(self._imported_callees(text))]

    def are_in(self, data: bytes) -> bool:
        # Plain searches are far quicker than an expression, which only sees the neighbourhood of their hits.
        for word, expression, _ in self._words_in(data):
            # `layer_id` is in every `layer_idx`, and counts only in the name of a function.
            if expression == _TAKES_A_NAME and not re.search(rb"def [\w\x80-\xff]*" + word, data):
                continue
            position = data.find(word)
            while position >= 0:
                around = data[max(0, position - _REACH[0]) : position + _REACH[1]].decode(errors="replace")
                if is_found(expression, around):
                    return True
                position = data.find(word, position + 1)
        return any(library in data for library in self._callees[1]) and bool(
            self._imported_callees(data.decode(errors="replace"))
        )


def _lines_with(stem: bytes, data: bytes, position: int) -> Iterator[bytes]:
    while position >= 0:
        end = data.find(b"\n", position)
        end = len(data) if end < 0 else end
        yield data[data.rfind(b"\n", 0, position) + 1 : end]
        position = data.find(stem, end)


def is_found(expression: str, text: str) -> bool:
    """Also across comments."""
    return bool(re.search(expression, text) or ("#" in text and re.search(expression, re.sub("#.*", "", text))))


def _library_of(callee: str) -> str:
    return callee.partition(".")[0] if "." in callee and not callee.startswith("*") else ""


def has_comment_trigger(data: bytes) -> bool:
    has_own = b"freezelint" in data and (b"freezelint:" in data or b"freezelint :" in data)
    return has_own or (b"FZ" in data and b"noqa" in data.lower())
