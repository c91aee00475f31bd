"""Finds the files that construct configs of models and training, from their text alone."""

import re
from dataclasses import dataclass, field

from freezelint.files.reader import Reader
from freezelint.files.store import Store
from freezelint.names.configs import CONFIG_NAME, is_training_config
from freezelint.records.codec import stored

_CLASS = re.compile(r"^([ \t]*)class (\w+)(?:\(([^)]*)\))?:((?:\n(?:\1[ \t].*)?){0,200})", re.MULTILINE)
_NESTED_CLASS = re.compile(r"^[ \t]+class (\w+)\(([^)]*)\):", re.MULTILINE)
_USE = re.compile(
    r"(?<!class )\b([A-Z]\w*)(?:\(|\.from_(?:json|dict|yaml))|(?:from_(?:json|dict)|structured)\(\s*(?:\w+=)?([A-Z]\w*)"
)
_FROM_LIBRARY = re.compile(
    r"^[ \t]*from (?:transformers|peft|trl|diffusers)\b[\w.]* import (\([^)]*\)|.*)", re.MULTILINE
)
_QUALIFIED = re.compile(r"\b(?:transformers|peft|trl)\.[\w.]*(?:Config|Arguments)\(")
_OVERRIDES = re.compile(r"\.(?:from_pretrained|for_model)\(([^()]*)")
_LOADING = re.compile(
    r"\w*(?:dtype|token|path|dir|_map|config|revision|folder|_code|_bit|_only|_usage|implementation|pretrained|fast"
    r"|download|safetensors|variant|side|length|trainable|name|sizes|from_tf|num_labels|id2label|label2id|use_cache)"
)
_GROUP = re.compile(r"""["']params["']\s*:|dict\(\s*params\s*=""")
_LOADS = re.compile(
    r"\*\*|from_(?:json|dict|yaml)|_replace\(|replace\(|structured\(|parse_\w+_file|from_pretrained|params"
)


@stored
@dataclass
class ConfigCalls:
    stamp: str
    defined: list[str] = field(default_factory=list)
    """Config classes that it defines."""
    derived: dict[str, list[str]] = field(default_factory=dict)
    """The bases of its other classes."""
    used: list[str] = field(default_factory=list)
    is_sure: bool = False
    """It fills a library's config."""
    needs_a_run: bool = False
    """What it fills a config with may be known only when a script runs."""


def files_filling_configs(root: str, files: list[str], store: Store, reader: Reader) -> dict[str, ConfigCalls]:
    cached: dict[str, ConfigCalls] = store.load("configs", root) or {}
    found = {
        path: cached[path] if path in cached and cached[path].stamp == reader.stamp(path) else _read(path, reader)
        for path in files
    }
    if found != cached:
        store.save("configs", root, found)
    names = {"ConfigBase", *(name for calls in found.values() for name in calls.defined)}
    derived = [each for calls in found.values() for each in calls.derived.items()]
    while more := {name for name, bases in derived if name not in names and not names.isdisjoint(bases)}:
        names |= more
    return {path: calls for path, calls in found.items() if calls.is_sure or not names.isdisjoint(calls.used)}


def _read(path: str, reader: Reader) -> ConfigCalls:
    calls = ConfigCalls(reader.stamp(path))
    text = re.sub(r"(?m)^[ \t]*(?:#|>>>|\.\.\. ).*", "", reader.text(path))
    for _, name, bases, body in _CLASS.findall(text) if "class " in text else ():
        is_dataclass = re.search(rf"dataclass.*\n(?:\s*@.*\n)*\s*class {name}\b", text)
        if (is_dataclass and is_training_config(name, body)) or re.search(
            r"(?i)PretrainedConfig|TrainingArguments", bases
        ):
            calls.defined.append(name)
        elif "Config" in bases or re.fullmatch(CONFIG_NAME, name):
            calls.derived[name] = re.findall(r"\w+", bases)
    calls.derived.update(
        {name: re.findall(r"\w+", bases) for name, bases in _NESTED_CLASS.findall(text) if "Config" in bases}
    )
    used = {called or loaded for called, loaded in _USE.findall(text)}
    if "_replace(" in text or "dataclasses" in text or "HfArgumentParser" in text:
        used.update(
            re.findall(r"(?<!class )\b[A-Z]\w*", text)
            if re.search(r"\breplace\(|_replace\(|parse_\w+_file", text)
            else ()
        )
    calls.used = sorted(used)
    imported = {
        name for names in _FROM_LIBRARY.findall(text) for name in re.findall(r"\w+(?:Config|Arguments)\b", names)
    }
    keywords = (
        [word for call in _OVERRIDES.findall(text) for word in re.findall(r"(\w+)\s*=", call)]
        if "transformers" in text
        else []
    )
    calls.is_sure = bool(
        (used & imported) - {"AutoConfig", "GenerationConfig"}
        or _QUALIFIED.search(text)
        or not all(map(_LOADING.fullmatch, keywords))
        or ("optim" in text and _GROUP.search(text))
    )
    calls.needs_a_run = bool(_LOADS.search(text))
    return calls
