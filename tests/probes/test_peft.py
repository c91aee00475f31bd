"""PEFT adapter configs: each field, each kind of config and each way of meeting a model."""

import pytest
from toy import LLAMA, NET, place, position

PEFT = "import peft\nfrom peft import LoraConfig, get_peft_model\n"
TARGETS = 'target_modules=["q_proj", "v_porj"]'


def test_fields(project):
    report = project.check_script(
        PEFT,
        LLAMA,
        """
        get_peft_model(llama(), LoraConfig(
            target_modules=["q_proj", "v_proj", "k_porj"],
            exclude_modules=["layers.1.self_attn.v_proj", "layers.2.self_attn.v_proj"],
            modules_to_save=["lm_head", "embed_token"],
            rank_pattern={"0.self_attn.q_proj": 2, "up_proj": 2},
            alpha_pattern={"^model.layers.0.self_attn.v_proj": 2, "^layers.0.self_attn.v_proj": 2},
        ))
        config = LoraConfig(target_modules=["o_proj"], layers_to_transform=[1, 7], layers_pattern="layers")
        get_peft_model(llama(), config)
        get_peft_model(llama(), LoraConfig(target_parameters=["mlp.up_proj.weight", "mlp.down_proj.wieght"]))
        """,
    )
    dead = {
        *("k_porj", "layers.2.self_attn.v_proj", "embed_token", "up_proj"),
        *("^layers.0.self_attn.v_proj", "7", "mlp.down_proj.wieght"),
    }
    assert {pattern for pattern, verdict in report.verdicts.items() if verdict != "matched"} == dead
    assert report["summary"] == {"matched": 10, "dead": 7, "spare": 0, "unverified": 0}


ROUTES = {
    "get_peft_model": f"get_peft_model(llama(), LoraConfig({TARGETS}))",
    "add_adapter": f"llama().add_adapter(LoraConfig({TARGETS}))",
    "inject": f"peft.inject_adapter_in_model(LoraConfig({TARGETS}), llama())",
    "second adapter": f"get_peft_model(llama(), LoraConfig()).add_adapter('other', LoraConfig({TARGETS}))",
    "trainer": f"from trl import SFTTrainer\nSFTTrainer(model=llama(), peft_config=LoraConfig({TARGETS})).train()",
    "unpacked": f"options = dict({TARGETS})\nget_peft_model(llama(), LoraConfig(**options))",
    "assigned": f"config = LoraConfig()\nconfig.{TARGETS}\nget_peft_model(llama(), config)",
    "alias": f"from peft import LoraConfig as Tuning\nget_peft_model(llama(), Tuning({TARGETS}))",
    "ia3": f"get_peft_model(llama(), peft.IA3Config({TARGETS}, feedforward_modules=[]))",
    "loha": f"get_peft_model(llama(), peft.LoHaConfig({TARGETS}))",
    "adalora": f"get_peft_model(llama(), peft.AdaLoraConfig({TARGETS}, total_step=10))",
    "vera": f"get_peft_model(llama(), peft.VeraConfig({TARGETS}))",
}


@pytest.mark.parametrize("route", ROUTES)
def test_routes(project, route):
    report = project.check_script(PEFT, LLAMA, ROUTES[route])
    assert report.verdicts == {"q_proj": "matched", "v_porj": "dead"}
    found = report.only("FZ101")
    assert place(found) == position(project.root / "train.py", '"v_porj"')
    assert found["suggestions"] == ["v_proj"]


def test_a_string_is_a_regex_on_whole_names(project):
    report = project.check_script(
        PEFT,
        LLAMA,
        """
        get_peft_model(llama(), LoraConfig(target_modules=".*q_proj|.*v_porj"))
        get_peft_model(llama(), LoraConfig(target_modules=".*(up_proj|donw_proj)"))
        get_peft_model(llama(), LoraConfig(target_modules="All-Linear"))
        get_peft_model(llama(), LoraConfig(target_modules="o_proj"))
        """,
    )
    assert report.verdicts == {
        ".*q_proj": "matched",
        ".*v_porj": "dead",
        ".*(up_proj|donw_proj)": "matched",
        "donw_proj": "dead",
        "All-Linear": "matched",
        "o_proj": "dead",
    }


def test_mixtral_targets_are_remapped(project):
    report = project.check_script(
        PEFT,
        """
        from transformers import MixtralConfig, MixtralForCausalLM

        config = MixtralConfig(vocab_size=16, hidden_size=16, intermediate_size=8, num_hidden_layers=1,
                               num_attention_heads=8, num_local_experts=2)
        get_peft_model(MixtralForCausalLM(config), LoraConfig(target_modules=["q_proj", "w1", "w3", "w4"]))
        """,
    )
    assert report.verdicts == {"q_proj": "matched", "w1": "matched", "w3": "matched", "w4": "dead"}


def test_head_names_that_peft_adds_are_no_sites(project):
    report = project.check_script(
        PEFT,
        LLAMA,
        """
        from transformers import LlamaForSequenceClassification

        model = LlamaForSequenceClassification(llama().config)
        config = LoraConfig(task_type="SEQ_CLS", target_modules=["q_proj"], modules_to_save=["norm"])
        model = get_peft_model(model, config)
        adapters = [p for n, p in model.named_parameters() if "lora_A" in n]
        """,
    )
    assert report.verdicts == {"q_proj": "matched", "norm": "matched", "lora_A": "matched"}


@pytest.mark.parametrize(
    ("task", "verdict"), [("'SEQ_CLS'", "spare"), ("peft.TaskType.SEQ_CLS", "spare"), ("None", "dead")]
)
def test_another_name_for_a_head_that_peft_saves_by_itself(project, task, verdict):
    script = f"""
        import peft
        from transformers import LlamaForSequenceClassification

        config = LoraConfig(task_type={task}, target_modules=["q_proj"], modules_to_save=["classifier", "nrom"])
        model = get_peft_model(LlamaForSequenceClassification(llama().config), config)
        probe = [p for n, p in model.named_parameters() if p.requires_grad and "score.modules_to_save" in n]
    """
    verdicts = project.check_script(PEFT, LLAMA, script).verdicts
    assert (verdicts["classifier"], verdicts["nrom"]) == (verdict, "dead")
    assert (verdicts["score.modules_to_save"] == "matched") == (verdict == "spare")


def test_bare_string_to_save_is_read_by_character(project):
    call = 'get_peft_model(model, LoraConfig(target_modules=["attention"], modules_to_save="classifier"))'
    assert "character" in project.check_script(PEFT, NET, call).only("FZ105")["text"]


def test_config_without_a_model_is_unverified(project):
    report = project.check_script(PEFT, f"config = LoraConfig({TARGETS})")
    assert report.verdicts == {"q_proj": "unverified", "v_porj": "unverified"}


@pytest.mark.parametrize("flag", ["", "--lora"])
def test_a_documented_checkpoint_meets_targets_behind_an_option(project, flag):
    from transformers import BertConfig

    BertConfig(num_hidden_layers=1).save_pretrained(project.write("bert/README", "").parent)
    project.write("run.sh", f"python train.py --model bert {flag}\n")
    script = """
        import argparse, transformers
        parser = argparse.ArgumentParser()
        parser.add_argument("--model", required=True)
        parser.add_argument("--lora", action="store_true")
        args = parser.parse_args()
        model = transformers.AutoModel.from_pretrained(args.model)
        if args.lora:
            get_peft_model(model, LoraConfig(target_modules=["q_proj"]))
    """
    assert project.check_script(PEFT, script).verdicts == {"q_proj": "dead"}
