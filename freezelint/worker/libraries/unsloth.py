"""unsloth needs a GPU even to import, so its models are built by transformers and PEFT, whose names they keep."""

from typing import Any

from freezelint.records.certainty import Doubt
from freezelint.records.job import Recipe
from freezelint.worker.models.recipes import locate
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import doubt_model
from freezelint.worker.unknowns.standin import StandIn, require_known

_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_EMBEDDINGS = ("embed_tokens", "lm_head")
_PASSED_ON = ("layers_to_transform", "layers_pattern", "target_parameters", "exclude_modules", "bias", "use_dora")


def install(rehearsal: Rehearsal) -> None:
    def from_pretrained(function: Any, model_name: Any = None, *args: Any, **options: Any) -> tuple[Any, StandIn]:
        choices = {key: options.get(key) for key in ("auto_model", "num_labels")}
        model = rehearsal.invoke(_load, (rehearsal, model_name), choices)
        return model, rehearsal.left_out("the tokenizer or processor")

    rehearsal.replace_calls("unsloth.*Model.from_pretrained", from_pretrained)
    rehearsal.replace_calls("unsloth.*Model.get_peft_model", _get_peft_model)


def _load(rehearsal: Rehearsal, name: Any, auto_model: Any, num_labels: Any) -> Any:
    classes = ["AutoModelForImageTextToText", "AutoModelForCausalLM"]
    if isinstance(auto_model, type):
        classes = [auto_model.__name__]
    elif num_labels is not None:
        classes = ["AutoModelForSequenceClassification"]
    model = rehearsal.build_from_hub(Recipe(hub=name, classes=classes))
    if model.config.model_type == "phi3" and not str(name).startswith("unsloth/"):
        doubt_model(model, Doubt(f"unsloth may load its own copy of {name}, whose projections are not fused"))
    return model


def _get_peft_model(function: Any, model: Any, r: Any = 16, target_modules: Any = None, *_: Any, **options: Any) -> Any:
    require_known(model, target_modules)
    peft = locate("peft")
    targets, saved = target_modules or _PROJECTIONS, list(options.get("modules_to_save") or ())
    if not isinstance(targets, str):
        # unsloth trains these two in full, not through an adapter.
        saved += [name for name in targets if name in _EMBEDDINGS]
        targets = [name for name in targets if name not in _EMBEDDINGS]
    given = {key: options[key] for key in _PASSED_ON if key in options}
    config = peft.LoraConfig(r=int(r), target_modules=targets, modules_to_save=saved or None, **given)
    adapted = peft.get_peft_model(model, config)
    has_experts = any("expert" in name for name, _ in adapted.named_parameters())
    if has_experts or hasattr(model.config, "vision_config") or any(key.startswith("finetune_") for key in options):
        doubt_model(adapted, Doubt("unsloth itself chooses which parts of this model get adapters"))
    return adapted
