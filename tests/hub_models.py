"""Small model folders in the hub's layout, so that config files have a model to name without a network."""

import json

_SIZES = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
CONFIGS = {
    "llama": {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **_SIZES},
    "mixtral": {"model_type": "mixtral", "num_key_value_heads": 2, **_SIZES},
    "llava": {"model_type": "llava", "text_config": {"model_type": "llama", **_SIZES}, "vision_config": _VISION},
}


def write_models(project):
    for name, config in CONFIGS.items():
        project.write(f"models/{name}/config.json", json.dumps(config))
