"""The parts of a multimodal model in which LLaMA-Factory puts no adapter, whatever the targets say."""

from typing import Any

from freezelint.configs.nodes import Node, Unknown
from freezelint.files.catalogue import libraries


def frozen_parts(config: Node) -> dict[str, bool]:
    """Whether each of the switches is on. One that only a run can tell is taken to be off."""
    switches = {}
    for key, default in _tables()["switches"].items():
        node = config.at([key])
        switches[key] = default if node is None else bool(node.value) and not isinstance(node.value, Unknown)
    return switches


def dropped_names(switches: dict[str, bool], model_type: str) -> dict[str, str]:
    """The texts for which a module's name is left out, each with the reason."""
    family = next((each for each in _tables()["composite"] if model_type in each["types"]), None)
    if family is None or not switches:
        return {}
    dropped = dict.fromkeys(family.get("always", []), "LLaMA-Factory never adapts this part of the model")
    for key in (key for key, is_on in switches.items() if is_on):
        for text in family.get(key, _tables()["usual_parts"][key]):
            dropped.setdefault(text, f'LLaMA-Factory leaves out "{text}" unless `{key}` is false')
    return dropped


def _tables() -> dict[str, Any]:
    return libraries()["llamafactory"]
