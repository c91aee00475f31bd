"""Masks tokens, keys and passwords in what is printed or committed. docs/confinement.md says what counts."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

MASK = "***"

_PASSWORD = re.compile(r"passw(or)?d|passphrase|secret(?!s)|apikey|credential|(^|_)(authorization|cookie)$")
_SERVICES = """access account admin anthropic api app auth aws azure bearer bot ci client comet db deploy encryption gh
    github gitlab hf hub huggingface kaggle license login mlflow mysql neptune oauth openai private redis refresh
    security session signing slack smtp ssh user wandb""".split()
"""A token or a key that follows one of these words is a credential, whatever it looks like."""
_VOCABULARY = """additional audio bos class cls end eoi eos eot image initializer instance mask pad padding placeholder
    sep sos special start stop unk video""".split()
"""A token that follows one of these words belongs to a tokenizer."""
_POINTERS = "dir env file id name path type var".split()
"""`password_file` says where a password is."""
_HARMLESS = re.compile(
    r"(?i)|true|false|none|null|yes|no|on|off|value|[\d.e-]{1,5}|[*.?]+|\$(\{.*|[A-Z_]*)|<.*>|\[.*\]|.*\.(json|ya?ml|py)"
)
_PLAIN_WORD = re.compile(r"[a-z_.]{1,11}")
_RANDOM = re.compile(r"(?=.*?\d[A-Za-z]+\d)[\w+/=-]{16,}")

# In each of these, the one group that takes part in a match is the credential.
_URL_USER = re.compile(r"://(?![^\s/:@]*:\d+/)([^\s/:@]*:\S{0,256})@(?=[\w\[])|https?://([^\s/:@]+)@")
_QUERY = re.compile(r"(?i)[?&;](?:[\w-]*[_-])?(?:sig|signature|key|token|auth|pwd|credential)=([^\s&#;'\"`]+)")
_HEADER = re.compile(r"(?:\b[Bb]earer|(?i:authorization)\W{1,5}\w+) +(?![a-z]{1,11}\.?(?:\s|$))([\w.~+/=-]{4,})")
_WELL_KNOWN = re.compile(
    r"(?<![A-Za-z0-9])((?:hf|api_org|gh[pousr])_[A-Za-z0-9]{20,}|(?:github_pat_|glpat-|xox[a-z]-|wandb_v1_|AIza)[\w-]{20,}"
    r"|sk-(?=[\w-]{0,99}[A-Za-z0-9]{20})[\w-]+|A[KS]IA[A-Z0-9]{16}|(?<![_-])eyJ[\w-]{8,}\.[\w.-]{8,})"
    r"|hooks\.slack\.com/services/([\w/]+)|-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]+)"
)
# It only looks ahead at the value, in which another name may start.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)(?=(?P<sign>\\?["']?[ \t]*[:=][ \t]*|[ ])"""
    r"""(?:\\?(?P<quote>["'])(?P<quoted>.{1,4096}?)\\?(?P=quote)|(?P<bare>[^\s"'`\\,;&()\[\]{}\x02]{1,4096})))"""
)

_VARIABLES = vars(os.environ)["_data"]  # A rehearsal takes a read through `os.environ` for one by the script.
_noted: set[str] = set()
"""The credentials that this process has met under their names, so that they are recognised without them."""


def is_credential(name: str, value: str) -> bool:
    """Whether a variable, option or key of this name holds one. `pad_token` and `label_key` do not."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or words[0] == "no" or words[-1] in _POINTERS or _HARMLESS.fullmatch(value):
        return False
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if _PASSWORD.search("_".join(words)):
        return True
    if last in ("token", "key", "pass", "pwd", "pat", "auth") and before in _SERVICES:
        return True
    if last.endswith("token") or words == ["auth"]:
        return not before or not (before in _VOCABULARY or _PLAIN_WORD.fullmatch(value))
    return ("token" in words or "key" in words) and bool(_RANDOM.fullmatch(value))


def without_credentials(text: str, is_code: bool = False, keep_width: bool = False) -> str:
    """In code, only a quoted value can be a credential: `token=args.token` is none."""
    spans = [*_shaped_spans(text), *_named_spans(text, is_code), *_known_spans(text)]
    if not spans:
        return text
    marked = list(text)
    for start, end in spans:
        marked[start:end] = "\ufdd0" * (end - start)  # Unicode keeps this code out of texts.
    return re.sub("\ufdd0+", lambda run: "*" * len(run[0]) if keep_width else MASK, "".join(marked))


def masked_arguments(words: list[str]) -> list[str]:
    """A command line without its credentials, word for word."""
    masked = list(map(without_credentials, words))
    for index, value in _secret_arguments(words):
        masked[index] = words[index].removesuffix(value) + MASK
    return masked


def note_secret(value: str) -> None:
    _noted.add(value)


def note_value(name: str, value: object) -> None:
    if type(value) is str:
        _noted.update(_secrets_in(name, value))


def note_arguments(words: list[str]) -> None:
    _noted.update([value for _, value in _secret_arguments(words)])
    for word in words:
        note_settings(word)


def note_settings(text: str) -> None:
    """From YAML, JSON, TOML, INI or an env file, valid or not."""
    _noted.update(_url_passwords(text))
    for found in _NAMED_VALUE.finditer(text):
        value = found["quoted"] or found["bare"]
        if found["sign"] != " " and is_credential(found["name"], value):
            # YAML takes `*abc` for an alias and `!abc` for a tag, and its errors quote the rest.
            _noted.update({value, value.lstrip("*!")})


def _secret_arguments(words: list[str]) -> Iterator[tuple[int, str]]:
    """The values in `--token X`, `--token=X`, Hydra's `wandb.api_key=X` and yacs' `WANDB.API_KEY X`."""
    for index, (previous, word) in enumerate(zip(["", *words], words, strict=False)):
        name, _, value = word.partition("=")
        is_option = re.fullmatch(r"-[\w.-]+|[A-Z_.]+", previous) and not word.startswith("-")
        is_after_short_flag = re.fullmatch(r"-\w", previous)  # Its name says nothing.
        if (is_option and is_credential(previous, word)) or (is_after_short_flag and word in _noted):
            yield index, word
        elif re.fullmatch(r"[\w.+@/-]+", name) and is_credential(name, value):
            yield index, value


def _shaped_spans(text: str) -> Iterator[tuple[int, int]]:
    for shape in (_URL_USER, _QUERY, _HEADER, _WELL_KNOWN):
        yield from (found.span(found.lastindex or 0) for found in shape.finditer(text))


def _named_spans(text: str, is_code: bool) -> Iterator[tuple[int, int]]:
    for found in _NAMED_VALUE.finditer(text):
        name, sign, bare = found["name"], found["sign"], found["bare"]
        if sign == " " and (not name.startswith("--") or (bare or "").startswith("-")):
            continue
        # "--token: expected one argument" is a sentence.
        if bare and (is_code or (sign != "=" and _PLAIN_WORD.fullmatch(bare.lower()))):
            continue
        if is_credential(name, bare or found["quoted"]):
            yield found.span("bare" if bare else "quoted")


def _known_spans(text: str) -> Iterator[tuple[int, int]]:
    known = _noted.union(*(_secrets_in(*variable) for variable in list(_VARIABLES.items())))
    for value in (value for value in known if value and value[:64] in text):
        if len(value) > 64:
            pattern = re.escape(value) + "|" + re.escape(value[:64]) + r"[^\s'\"]*"  # An error may cut it short.
        elif len(value) < 6 or _PLAIN_WORD.fullmatch(value):
            pattern = f"(?<='){re.escape(value)}(?=['@])"  # Elsewhere, "postgres" is more likely just a word.
        else:
            pattern = re.escape(value)
        yield from (found.span() for found in re.finditer(pattern, text))


@lru_cache(maxsize=4096)
def _secrets_in(name: str | bytes, value: str | bytes) -> list[str]:
    name, value = os.fsdecode(name), os.fsdecode(value).strip()
    if is_credential(name, value):
        return [value, repr(value)[1:-1], *_url_passwords(value)]
    return list(_url_passwords(value))


def _url_passwords(text: str) -> Iterator[str]:
    for found in _URL_USER.finditer(text):
        password = found[2] or found[1].partition(":")[2]
        yield from (password, unquote(password))
