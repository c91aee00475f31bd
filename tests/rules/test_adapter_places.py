"""Adapters that land where they were not meant to (FZ104), or miss most of a model or untie a weight (FZ106)."""

from projects import needs_current_stack
from toy import LLAMA

pytestmark = needs_current_stack

PEFT = """
    import transformers as t
    from peft import LoraConfig, get_peft_model
    from torch import nn

    SIZES = dict(vocab_size=16, hidden_size=8, intermediate_size=8, num_attention_heads=2)
    ATTENTION, MLP = ["q_proj", "k_proj", "v_proj", "o_proj"], ["gate_proj", "up_proj", "down_proj"]
"""
LLAVA = """
    def llava():
        vision = t.CLIPVisionConfig(**SIZES, num_hidden_layers=2, image_size=16, patch_size=8)
        text = t.LlamaConfig(**SIZES, num_hidden_layers=3)
        return t.LlavaForConditionalGeneration(t.LlavaConfig(vision_config=vision, text_config=text))
"""


def findings(project, *parts):
    """The severity and text of each FZ104 and FZ106, by the comment at the end of its line."""
    report = project.check_script(PEFT, *parts)
    assert not report.errors and "unverified" not in report.verdicts.values()
    lines = (project.root / "train.py").read_text().splitlines()
    found = (each for each in report["diagnostics"] if each["code"] in ("FZ104", "FZ106"))
    return {
        lines[each["line"] - 1].rpartition("# ")[2]: (each["severity"], "\n".join([each["message"], *each["notes"]]))
        for each in found
    }


def severities(found):
    return {case: severity for case, (severity, _) in found.items()}


def test_targets_that_a_filter_collected(project):
    found = findings(
        project,
        LLAVA,
        """
        def adapt(collect):
            model = llava()
            return get_peft_model(model, LoraConfig(target_modules=list(collect(model))))

        def leaves(model):
            names = set()
            for name, module in model.named_modules():
                if "vision_tower" in name or not isinstance(module, nn.Linear):
                    continue
                names.add(name.split(".")[-1])  # loop
            return names

        def of_part(model):
            part = model.model.language_model
            return {n.rpartition(".")[2] for n, m in part.named_modules() if isinstance(m, nn.Linear)}  # part

        def whole_names(model):
            return [n for n, m in model.named_modules() if isinstance(m, nn.Linear) and "vision_tower" not in n]

        def in_two_steps(model):
            names = [n for n, m in model.named_modules() if isinstance(m, nn.Linear) and "language" in n]  # steps
            return {name.split(".")[-1] for name in names}

        def each_once(model):
            names = []
            for name, module in model.named_modules():
                if isinstance(module, nn.Linear) and name.split(".")[-1] not in names:
                    names.append(name.split(".")[-1])
            return names

        def of_first_layer(model):
            return {n.split(".")[-1] for n, m in model.named_modules() if isinstance(m, nn.Linear) and ".0." in n}

        for collect in (leaves, of_part, whole_names, in_two_steps, each_once, of_first_layer):
            adapt(collect)
        """,
    )
    assert severities(found) == {"loop": "warning", "part": "warning", "steps": "warning"}
    assert "6 modules that this loop leaves out will get adapters" in found["loop"][1]
    assert 'with "model.language_model." before them' in found["part"][1]


def test_adapters_that_are_frozen_again(project):
    assert not findings(
        project,
        LLAVA,
        """
        import torch

        model = llava()
        names = {n.split(".")[-1] for n, m in model.named_modules() if isinstance(m, nn.Linear) and "vision" not in n}
        model = get_peft_model(model, LoraConfig(target_modules=names))
        model.base_model.model.model.vision_tower.requires_grad_(False)
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        """,
    )


def test_plain_targets_in_a_tower(project):
    found = findings(
        project,
        LLAVA,
        r"""
        get_peft_model(llava(), LoraConfig(target_modules=["q_proj", "o_proj"]))  # one-sided
        get_peft_model(llava(), LoraConfig(target_modules=["q_proj", "v_proj"]))  # alike
        model = llava()
        model.model.vision_tower.requires_grad_(False)
        get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj"]))  # frozen
        get_peft_model(llava(), LoraConfig(target_modules=ATTENTION, exclude_modules=r"model\.vision_tower\..*"))
        get_peft_model(llava(), LoraConfig(target_modules=[*ATTENTION, "out_proj"]))
        get_peft_model(llava(), LoraConfig(target_modules=ATTENTION, modules_to_save=["vision_tower"]))
        get_peft_model(llava(), LoraConfig(target_modules=r".*language_model.*\.(q|o)_proj"))
        get_peft_model(llava(), LoraConfig(target_modules="all-linear"))
        get_peft_model(llava(), LoraConfig(target_modules=ATTENTION, inference_mode=True))
        halves = dict(text_config=dict(SIZES, num_hidden_layers=1), vision_config=dict(SIZES, num_hidden_layers=1))
        get_peft_model(t.CLIPModel(t.CLIPConfig(**halves)), LoraConfig(target_modules=["q_proj"]))
        """,
    )
    assert severities(found) == {"one-sided": "warning", "alike": "note", "frozen": "warning"}
    assert r'r"model\.vision_tower\..*" as exclude_modules' in found["one-sided"][1]


def test_experts_and_hybrid_layers(project):
    found = findings(
        project,
        r"""
        EXPERTS = dict(moe_intermediate_size=8, shared_expert_intermediate_size=8, num_experts=2, num_experts_per_tok=1)
        SIZES.update(EXPERTS, num_key_value_heads=2, head_dim=4)

        def moe(*kinds):
            kinds = [f"{kind}_attention" for kind in kinds or ["full"]]
            config = t.Qwen3_5MoeTextConfig(**SIZES, num_hidden_layers=len(kinds), layer_types=kinds)
            return t.Qwen3_5MoeForCausalLM(config)

        def hybrid():
            return moe("linear", "linear", "linear", "full")

        get_peft_model(moe(), LoraConfig(target_modules=["q_proj", "up_proj"]))  # experts
        get_peft_model(moe(), LoraConfig(target_modules=r".*\.(q|down)_proj"))  # regex
        get_peft_model(moe(), LoraConfig(target_modules="all-linear"))  # all-linear
        get_peft_model(moe(), LoraConfig(target_modules=ATTENTION))
        get_peft_model(moe(), LoraConfig(target_modules=["shared_expert.up_proj"]))
        stacks = ["experts.gate_up_proj", "experts.down_proj"]
        get_peft_model(moe(), LoraConfig(target_modules=MLP, target_parameters=stacks))
        remapped = t.Qwen2MoeConfig(**SIZES, num_hidden_layers=1)
        get_peft_model(t.Qwen2MoeForCausalLM(remapped), LoraConfig(target_modules=MLP))
        get_peft_model(t.Qwen2MoeForCausalLM(remapped), LoraConfig(target_modules="all-linear"))

        get_peft_model(hybrid(), LoraConfig(target_modules=["q_proj", "v_proj"]))  # hybrid
        get_peft_model(hybrid(), LoraConfig(target_modules=["q_proj", "shared_expert.up_proj"]))  # hybrid with MLP
        get_peft_model(hybrid(), LoraConfig(target_modules=["q_proj", "linear_attn.in_proj_qkv"]))
        get_peft_model(hybrid(), LoraConfig(target_modules=ATTENTION, layers_to_transform=[3]))
        get_peft_model(moe("full", "full", "full"), LoraConfig(target_modules=r".*\.2\.self_attn\.q_proj"))
        """,
    )
    assert severities(found) == {
        **dict.fromkeys(("experts", "regex", "hybrid"), "warning"),
        **dict.fromkeys(("all-linear", "hybrid with MLP"), "note"),
    }
    assert 'target_parameters=["experts.gate_up_proj", "experts.down_proj"]' in found["experts"][1]
    assert "reach only 1 of the 4 layers" in found["hybrid"][1] and '"linear_attn.in_proj_qkv"' in found["hybrid"][1]


def test_copies_of_tied_weights(project):
    found = findings(
        project,
        LLAMA,
        """
        def tied():
            return llama(tie_word_embeddings=True)

        def gpt2():
            return t.GPT2LMHeadModel(t.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2))

        get_peft_model(tied(), LoraConfig(modules_to_save=["embed_tokens"]))  # embeddings
        get_peft_model(tied(), LoraConfig(modules_to_save=["lm_head"]))  # head
        get_peft_model(tied(), LoraConfig(modules_to_save=["embed_tokens", "lm_head"]))  # both
        get_peft_model(gpt2(), LoraConfig(modules_to_save=["wte"], ensure_weight_tying=True))  # other name
        get_peft_model(llama(), LoraConfig(modules_to_save=["embed_tokens"]))
        get_peft_model(tied(), LoraConfig(modules_to_save=["lm_head"], ensure_weight_tying=True))
        get_peft_model(gpt2(), LoraConfig(modules_to_save=["wte", "lm_head"], ensure_weight_tying=True))
        """,
    )
    assert severities(found) == {"embeddings": "warning", "head": "warning", "both": "note", "other name": "warning"}
    assert "unties model.embed_tokens from lm_head" in found["embeddings"][1]
    assert 'add "lm_head" and set ensure_weight_tying=True' in found["other name"][1]
