"""The config files of training frameworks: recognised by content, checked against the model that they name."""

import json

import pytest
from hub_models import write_models
from projects import needs_current_stack
from toy import LLAMA, place, position

AXOLOTL = "base_model: models/llama\nadapter: lora\ndatasets: [{path: a}]\n"
FACTORY = "model_name_or_path: models/llama\nstage: sft\n"
SWIFT = "model: models/llama\ndataset: a\n"


@pytest.fixture(autouse=True)
def models(project):
    write_models(project)


def dead(report):
    return {pattern for pattern, verdict in report.verdicts.items() if verdict != "matched"}


def test_axolotl(project):
    config = project.write(
        "lora.yml",
        AXOLOTL,
        """
        lora_target_modules:
          - q_proj
          - "v_porj"
        lora_modules_to_save: [embed_token, lm_head]
        peft_layers_to_transform: [1, 5]
        fsdp_config:
          fsdp_transformer_layer_cls_to_wrap: LlamaDecoderLayer,LlamaMlp
        """,
    )
    report = project.check()
    assert dead(report) == {"v_porj", "embed_token", "5", "LlamaMlp"}
    assert report["summary"] == {"matched": 4, "dead": 4, "spare": 0, "unverified": 0}
    assert place(report.site("v_porj")) == position(config, '"v_porj"')
    assert place(report.site("LlamaMlp")) == position(config, "LlamaMlp")
    assert [found["suggestions"] for found in report["diagnostics"]][:2] == [["v_proj"], ["embed_tokens"]]


def test_axolotl_reads_dots_literally(project):
    patterns = ["^lm_head.weight$", "model.layers.[0-9]+.mlp", "model.embed_tokens.weight[:8]", ".*mlp.*"]
    project.write("full.yml", f"base_model: models/llama\nunfrozen_parameters: {json.dumps(patterns)}\n")
    assert dead(project.check()) == {".*mlp.*"}


def test_axolotl_takes_a_string_as_a_regex(project):
    project.write("lora.yml", AXOLOTL, r"lora_target_modules: 'model.layers.[\d]+.self_attn.(q|v)_proj|o_proj'")
    assert project.check().verdicts["o_proj"] == "dead"


def test_fused_experts_keep_their_old_names(project):
    project.write("lora.yml", AXOLOTL.replace("llama", "mixtral"), "lora_target_modules: [q_proj, w1, w3, w4]")
    assert dead(project.check()) == {"w4"}


def test_a_pattern_without_effect_is_a_warning(project):
    project.write("lora.yml", AXOLOTL, "lora_target_linear: true\nlora_target_modules: [v_porj]")
    found = project.check().only("FZ101")
    assert found["severity"] == "warning" and "`lora_target_linear` selects every linear layer" in found["text"]


def test_targets_without_an_adapter_are_a_warning(project):
    project.write("full.yml", "base_model: models/llama\nlora_target_modules: [v_porj]")
    assert project.check().only("FZ101")["severity"] == "warning"


def test_a_changed_model_is_unverified(project):
    project.write(
        "lora.yml", AXOLOTL, "lora_target_modules: [layers.3.mlp.up_proj]\nmodel_config: {num_hidden_layers: 4}"
    )
    assert project.check()["summary"]["unverified"] == 1
    project.write("lora.yml", AXOLOTL, "lora_target_modules: [v_porj]\nmodel_config: {output_router_logits: true}")
    assert project.check().verdicts == {"v_porj": "dead"}


def test_llama_factory(project):
    config = project.write("lora.yaml", FACTORY, "lora_target: q_proj, v_porj\nadditional_target: lm_head\n")
    project.write("all.yaml", FACTORY, "lora_target: all\n")
    project.write(
        "freeze.yaml",
        FACTORY,
        "finetuning_type: freeze\nfreeze_trainable_modules: mlp,o_proj\nfreeze_extra_modules: norm,input_layernorm\n",
    )
    project.write("v1.yaml", "model: models/llama\npeft_config: {name: lora, target_modules: k_porj}\n")
    report = project.check()
    assert dead(report) == {"v_porj", "o_proj", "input_layernorm", "k_porj"}
    assert report["summary"]["dead"] == 4
    assert place(report.site("v_porj")) == position(config, "v_porj")


def test_llama_factory_takes_substrings_on_multimodal_models(project):
    project.write("text.yaml", FACTORY, "lora_target: up_pro\n")
    project.write("vision.yaml", FACTORY.replace("llama", "llava"), "lora_target: q_pro\n")
    assert project.check().verdicts == {"up_pro": "dead", "q_pro": "matched"}


def test_swift(project):
    project.write("lora.yaml", SWIFT, "target_modules: [all-linear, embed_tokenz]\n")
    project.write(
        "full.yaml",
        SWIFT,
        "tuner_type: full\nfreeze_parameters: [model.layers.0., layers.1]\ntrainable_parameters_regex: mlp|nrom\n",
    )
    report = project.check()
    assert dead(report) == {"embed_tokenz", "layers.1", "nrom"}
    assert report["summary"]["matched"] == 2


def test_a_look_alike_that_the_project_reads_itself_has_only_slips(project):
    project.write("own.yaml", SWIFT, "freeze_parameters: [layers.1, pooler, embed_tokenz]\n")
    project.write("tools.py", "def frozen(config):\n    return config['freeze_parameters']\n")
    assert project.check().verdicts == {"layers.1": "unverified", "pooler": "unverified", "embed_tokenz": "dead"}


@pytest.mark.parametrize(
    ("targets", "missed"),
    [("[q_proj, v_porj]", {"v_porj"}), ("all-linear", set()), ("q_proj", set()), ("['.*_proj']", set())],
)
def test_trl(project, targets, missed):
    project.write("sft.yaml", f"model_name_or_path: models/llama\nuse_peft: true\nlora_target_modules: {targets}\n")
    report = project.check()
    assert report["sites"] and dead(report) == missed and len(report.problems) == len(missed)


@needs_current_stack
def test_axolotl_chooses_the_class_of_a_multimodal_model(project):
    project.write("models/qwen/config.json", '{"model_type": "qwen3_5", "text_config": {"num_hidden_layers": 1}}')
    targets = "model_type: AutoModelForCausalLM\nlora_target_modules: 'model.language_model.*.up_proj'\n"
    project.write("lora.yml", AXOLOTL.replace("llama", "qwen"), targets)
    assert list(project.check().verdicts.values()) == ["matched"]


def test_a_torchtune_builder_of_the_project_may_take_other_names(project):
    project.write("recipe.yaml", "model:\n  _component_: ours.lora_net\n  lora_attn_modules: [o_proj]\n")
    assert project.check(build=False).verdicts == {"o_proj": "unverified"}


def test_torchtune_needs_no_model(project):
    project.write(
        "recipe.yaml",
        "model:\n  _component_: torchtune.models.llama3_1.lora_llama3_1_8b\n  lora_attn_modules: [q_proj, o_proj]\n",
    )
    report = project.check(build=False)
    assert report.verdicts == {"q_proj": "matched", "o_proj": "dead"}
    assert report.only("FZ101")["suggestions"][0] == "output_proj"


def test_saved_adapter(project):
    saved = {
        "peft_type": "LORA",
        "task_type": "SEQ_CLS",
        "base_model_name_or_path": "models/llama",
        "target_modules": ["q_proj", "v_porj"],
        "modules_to_save": ["classifier", "score"],
        "rank_pattern": {"k_proj": 2},
        "exclude_modules": None,
    }
    config = project.write("out/adapter_config.json", json.dumps(saved, indent="\t"))
    report = project.check()
    assert dead(report) == {"v_porj", "k_proj"}
    assert report.site("v_porj")["model"] == "LlamaForSequenceClassification"
    assert place(report.site("k_proj")) == position(config, '"k_proj"')


@pytest.mark.parametrize(("task", "verdict"), [("SEQ_CLS", "spare"), ("CAUSAL_LM", "dead")])
def test_a_saved_adapter_with_another_name_for_the_head(project, task, verdict):
    saved = {"peft_type": "LORA", "task_type": task, "base_model_name_or_path": "models/llama"}
    project.write("out/adapter_config.json", json.dumps({**saved, "modules_to_save": ["classification_head"]}))
    assert project.check().verdicts == {"classification_head": verdict}


LAUNCHER = "distributed_type: FSDP\nfsdp_config:\n  fsdp_transformer_layer_cls_to_wrap: {}\n"
ACCELERATED = """
    import accelerate
    model = accelerate.Accelerator().prepare(llama())
"""


@pytest.mark.parametrize(
    ("name", "script", "command", "verdict"),
    [
        ("LlamaDecoderLayer", "", "", "matched"),
        ("GPT2Block", "", "", "dead"),
        ("GPT2Block", "import argparse\n", "", "unverified"),
        ("LlamaDecoderlayer", "import argparse\n", "", "dead"),
        ("GPT2Block", "import argparse\n", "accelerate launch --config_file fsdp.yaml \\\n  train.py --seed 1", "dead"),
    ],
)
def test_accelerate_wrap_classes_meet_the_launched_script(project, name, script, command, verdict):
    project.write("fsdp.yaml", LAUNCHER.format(name))
    project.write("train.py", script, LLAMA, ACCELERATED)
    project.write("run.sh", command)
    assert project.check("fsdp.yaml").verdicts == {name: verdict}


def test_an_unreachable_model_is_unverified_until_a_hint_names_one(project):
    text = "base_model: nobody/nothing\nadapter: lora\nlora_target_modules: [q_proj, v_porj]\n"
    project.write("lora.yml", text)
    assert "offline" in project.check(offline=True).only("FZ002")["text"]
    project.write("lora.yml", "# freezelint: model=models/llama\n", text)
    assert project.check(offline=True).verdicts == {"q_proj": "matched", "v_porj": "dead"}


def test_a_comment_suppresses(project):
    project.write("lora.yml", AXOLOTL, "lora_target_modules:\n- q_proj\n- v_porj  # freezelint: ignore[FZ101]\n")
    assert not project.check()["diagnostics"]


def test_without_a_build_patterns_are_unverified(project):
    project.write("lora.yml", AXOLOTL, "lora_target_modules: [q_proj]\n")
    assert project.check(build=False).verdicts == {"q_proj": "unverified"}


def test_unrelated_files_start_nothing(project):
    project.write(".gitlab-ci.yml", "defaults:\n  - a\nmodel: big\n")
    project.write("chart.yaml", "target_modules: {{ .Values.a }}\n{% if b %}\n")
    project.write("broken.yaml", "a: [b\n")
    project.write("data.json", '{"model": "a", "target_modules": ["b"]}')
    project.write("tsconfig.json", '// comment\n{"task": {"build": {"model": 1}}, "target_modules": ["a"],}')
    project.write("tasks.json", '{"task": {"nightly": {"model": "a"}}}')
    project.write("service.yaml", "db:\n  _target_: sqlite3.connect\n  databse: a\n")
    report = project.check(python="/no/such/python")
    assert (report["diagnostics"], report["sites"]) == ([], [])


def test_a_fix_changes_only_the_pattern(project):
    before = f"\ufeff{AXOLOTL}lora_target_modules: ['q_proj', 'v_porj']  # é\n".replace("\n", "\r\n")
    (project.root / "lora.yml").write_bytes(before.encode())
    result = project.command("check", "lora.yml", "--fix", "--unsafe-fixes")
    assert result.returncode == 0, result.stdout
    assert (project.root / "lora.yml").read_bytes() == before.replace("v_porj", "v_proj").encode()


def test_editing_the_config_changes_the_result(project):
    for pattern, verdict in (("q_proj", "matched"), ("q_porj", "dead")):
        project.write("lora.yml", AXOLOTL, f"lora_target_modules: [{pattern}]\n")
        assert project.check().verdicts == {pattern: verdict}


DECLARED = """
    [tool.freezelint.configs.ours]
    files = "runs/*"
    hub = "pretrained"
    arguments.frozen = { keys = "train.frozen", dialect = "prefix", names = "parameters" }

    [tool.freezelint.calls.pin]
    callees = "tools.pin"
    arguments.parts = { position = 1, dialect = "dot-suffix", names = "modules" }
"""


def test_a_project_declares_its_own_key_and_function(project):
    project.write("pyproject.toml", DECLARED)
    config = project.write(
        "runs/a.toml",
        'pretrained = "models/llama"\nfrozen = ["x"]\n[train]\nfrozen = [\n  "lm_head",\n  "modle.",\n]\n',
    )
    project.write("train.py", LLAMA, 'from tools import pin\npin(llama(), ["mlp", "attn"])\n')
    report = project.check()
    assert report.verdicts == {"lm_head": "matched", "modle.": "dead", "mlp": "matched", "attn": "dead"}
    assert place(report.site("modle.")) == position(config, '"modle."')


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"prefix"', '"prefx"', 'did you mean "prefix"'),
        ("position", "positon", 'did you mean "position"'),
        ("position = 1", 'position = "1"', "a whole number"),
        (', names = "modules"', "", "needs `dialect` and `names`"),
    ],
)
def test_a_bad_declaration_is_explained(project, old, new, message):
    project.write("pyproject.toml", DECLARED.replace(old, new))
    result = project.command("check")
    assert result.returncode == 2 and message in result.stderr
