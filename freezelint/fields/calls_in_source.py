"""Finds the files that construct configs of models and training, from their syntax trees."""

import ast
import re
from dataclasses import dataclass, field

from freezelint.files.syntax_tree import SyntaxTree, name_of, path_of, string_of
from freezelint.names.configs import CONFIG_NAME, is_training_config
from freezelint.records.codec import stored

_LIBRARIES = ("transformers", "peft", "trl", "diffusers")
_LOADING = re.compile(
    r"\w*(?:dtype|token|path|dir|_map|config|revision|folder|_code|_bit|_only|_usage|implementation|pretrained|fast"
    r"|download|safetensors|variant|side|length|trainable|name|sizes|from_tf|num_labels|id2label|label2id|use_cache)"
)
_FILLS = re.compile(r"\w*from_(json|dict|yaml)\w*|_?replace|structured|parse_\w+_file|from_pretrained")


@stored
@dataclass
class ConfigCalls:
    defined: list[str] = field(default_factory=list)
    """Config classes that it defines."""
    derived: dict[str, list[str]] = field(default_factory=dict)
    """The bases of its other classes."""
    used: list[str] = field(default_factory=list)
    is_sure: bool = False
    """It fills a library's config."""
    needs_a_run: bool = False
    """What it fills a config with may be known only when a script runs."""


def files_filling_configs(found: dict[str, ConfigCalls]) -> dict[str, ConfigCalls]:
    names = {"ConfigBase", *(name for calls in found.values() for name in calls.defined)}
    derived = [each for calls in found.values() for each in calls.derived.items()]
    while more := {name for name, bases in derived if name not in names and not names.isdisjoint(bases)}:
        names |= more
    return {path: calls for path, calls in found.items() if calls.is_sure or not names.isdisjoint(calls.used)}


def config_calls_in(tree: SyntaxTree) -> ConfigCalls:
    calls = ConfigCalls()
    for cls in tree.all(ast.ClassDef):
        bases = [name for base in (*cls.bases, *(each.value for each in cls.keywords)) for name in path_of(base)]
        if _is_config(cls, bases):
            calls.defined.append(cls.name)
        elif any("Config" in base for base in bases) or re.fullmatch(CONFIG_NAME, cls.name):
            calls.derived[cls.name] = bases
    every = tree.all(ast.Call)
    loaders = [call for call in every if _FILLS.fullmatch(name_of(call.func))]
    # What a loader fills may be made anywhere in the file.
    used = tree.all(ast.Name, ast.Attribute) if loaders else [call.func for call in every]
    calls.used = sorted({name for node in used if (name := name_of(node))[:1].isupper()})
    keys = [string_of(key) for table in tree.all(ast.Dict) for key in table.keys]
    keywords = [keyword.arg for keyword in tree.all(ast.keyword)]
    has_groups = "params" in keys or any(each.arg == "params" for call in tree.calls("dict") for each in call.keywords)
    calls.is_sure = _fills_config_of_library(tree) or (has_groups and _uses_optimizers(tree))
    calls.needs_a_run = bool(loaders) or has_groups or None in keywords
    return calls


def _is_config(cls: ast.ClassDef, bases: list[str]) -> bool:
    is_dataclass = any(name_of(getattr(each, "func", each)) == "dataclass" for each in cls.decorator_list)
    fields = " ".join(name_of(each.target) for each in cls.body if isinstance(each, ast.AnnAssign))
    is_derived = any(base.lower().endswith(("pretrainedconfig", "trainingarguments")) for base in bases)
    return is_derived or (is_dataclass and is_training_config(cls.name, fields))


def _uses_optimizers(tree: SyntaxTree) -> bool:
    names = [*(module + name for module, name, _ in tree.imports), *map(name_of, tree.all(ast.Attribute))]
    return any("optim" in name for name in names)


def _fills_config_of_library(tree: SyntaxTree) -> bool:
    imported = {each.asname or each.name for module, _, each in tree.imports if module.partition(".")[0] in _LIBRARIES}
    for call in tree.all(ast.Call):
        path = path_of(call.func)
        if path[-1] in ("from_pretrained", "for_model"):
            fills = bool(imported) and not all(_LOADING.fullmatch(each.arg) for each in call.keywords if each.arg)
        else:
            is_config = any(name.endswith(("Config", "Arguments")) for name in path)
            fills = is_config and path[0] in imported - {"AutoConfig", "GenerationConfig"}
        if fills:
            return True
    return False
