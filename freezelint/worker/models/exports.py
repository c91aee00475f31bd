"""What `save_pretrained` and its like would write, worked out without the hub."""

import importlib
import warnings
from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.worker.log import describe
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.syntax import uses_name
from freezelint.worker.unknowns.standin import StandIn, doubt_of


def note_pretrained(rehearsal: Rehearsal, model: Any, state_dict: Any) -> None:
    """For a model of transformers or diffusers. Given an adapter, one of transformers saves only that."""
    if getattr(model, "_hf_peft_config_loaded", False) and hasattr(model, "get_adapter_state_dict"):
        note_adapters(rehearsal, model, list(model.peft_config), state_dict)
        return
    state = _state_of(rehearsal, model, state_dict)
    ignored = getattr(model, "_keys_to_ignore_on_save", None) or ()
    rehearsal.saves.note(state if doubt_of(state) else {key: state[key] for key in state if key not in ignored})


def note_adapters(rehearsal: Rehearsal, model: Any, names: Any, state_dict: Any, embeddings: Any = "auto") -> None:
    if not rehearsal.saves.probe.has_begun:
        rehearsal.saves.note(None)
        return
    state = _state_of(rehearsal, model, state_dict)
    try:
        saved = [adapter_state(rehearsal, model, state, name, save_embedding_layers=embeddings) for name in names]
    except Exception as error:
        saved = [StandIn(Doubt(f"PEFT's choice of keys raised {describe(error)}"))]
    rehearsal.saves.note(saved, by_peft=True)


def _state_of(rehearsal: Rehearsal, model: Any, given: Any) -> Any:
    if given is not None:
        return given
    rehearsal.saves.begin_listing()
    return model.state_dict() if rehearsal.saves.probe.has_begun else {}


def adapter_state(
    rehearsal: Rehearsal,
    model: Any,
    state_dict: Any = None,
    adapter_name: Any = "default",
    *others: Any,
    **options: Any,
) -> Any:
    """`get_peft_model_state_dict`, which would ask the hub whether the vocabulary has changed."""
    for value in (model, state_dict, adapter_name):
        if doubt := doubt_of(value):
            return StandIn(doubt, False)
    config = model.peft_config[adapter_name]
    if options.get("save_embedding_layers", "auto") == "auto" and uses_name(
        rehearsal.program, "resize_token_embeddings"
    ):
        options["save_embedding_layers"] = True
    choose = importlib.import_module("peft.utils.save_and_load").get_peft_model_state_dict
    base, config.base_model_name_or_path = config.base_model_name_or_path, None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return choose(model, state_dict, adapter_name, *others, **options)
    finally:
        config.base_model_name_or_path = base
