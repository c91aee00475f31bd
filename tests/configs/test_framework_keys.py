"""Keys whose meaning depends on a framework's other keys, and VeOmni's own configs."""

import pytest
from hub_models import write_models
from projects import needs_current_stack


@pytest.fixture(autouse=True)
def models(project):
    write_models(project)


def findings(report):
    """The code and severity for each pattern that has an error or a warning."""
    at = {(site["path"], site["line"], site["column"]): site["pattern"] for site in report["sites"]}
    return {
        at[each["path"], each["line"], each["column"]]: (each["code"], each["severity"])
        for each in report["diagnostics"]
        if each["severity"] != "note"
    }


DEAD, DEAD_AND_IDLE, IDLE = ("FZ101", "error"), ("FZ101", "warning"), ("FZ106", "warning")


def test_swift_keys_depend_on_the_tuner(project):
    project.write(
        "lora.yaml",
        """
        model: models/llama
        tuner_type: lora
        freeze_parameters: [model.layers.0, model.layers.1, model.layer.2]
        target_parameters: [mlp.up_proj.wieght]
        use_galore: true
        galore_target_modules: [lora_A, q_porj]
        """,
    )
    project.write(
        "full.yaml", "model: models/llama\ntuner_type: full\nfreeze_parameters: [lm_head]\ntarget_modules: [k_proj]"
    )
    report = project.check()
    assert findings(report) == {
        "model.layers.0": IDLE,
        "model.layer.2": DEAD_AND_IDLE,
        "k_proj": IDLE,
        "mlp.up_proj.wieght": DEAD,
        "q_porj": DEAD,
    }
    assert report.verdicts["lora_A"] == report.verdicts["lm_head"] == "matched"


def test_llama_factory_drops_the_targets_in_frozen_parts(project):
    recipe = "model_name_or_path: models/llava\nstage: sft\n"
    project.write("frozen.yaml", recipe, "lora_target: q_proj,fc1")
    project.write("tower.yaml", recipe, "freeze_vision_tower: false\nlora_target: fc2,linear_1")
    report = project.check()
    assert findings(report) == {"fc1": IDLE, "linear_1": IDLE}
    assert report.verdicts["fc2"] == report.verdicts["q_proj"] == "matched"
    assert "unless `freeze_vision_tower` is false" in report["diagnostics"][0]["notes"][0]


def test_axolotl_groups_and_layers(project):
    project.write(
        "lora.yaml",
        """
        base_model: models/llama
        adapter: lora
        lora_target_linear: true
        lora_target_modules: [embed_token, k_porj, q_proj]
        lr_groups:
          - {name: a, modules: [self_atn.o_proj, o_proj.lora_B], lr: 1e-6}
        lisa_n_layers: 1
        lisa_step_interval: 2
        lisa_layers_attribute: model.model.layers
        """,
    )
    project.write("lisa.yaml", "base_model: models/llama\nlisa_n_layers: 1\nlisa_layers_attribute: transformer.h")
    report = project.check()
    expected = {"embed_token": DEAD, "k_porj": DEAD_AND_IDLE, "self_atn.o_proj": DEAD, "transformer.h": DEAD}
    assert findings(report) == expected
    assert report.verdicts["o_proj.lora_B"] == report.verdicts["model.model.layers"] == "matched"


def test_a_key_that_the_project_reads_is_not_switched_off(project):
    project.write("a.yaml", "model_name_or_path: models/llama\nlora_target_modules: [q_proj]")
    project.write("lib.py", "import trl\ndef targets(args):\n    return args.lora_target_modules\n")
    report = project.check()
    assert report.verdicts == {"q_proj": "matched"} and not report.problems


@needs_current_stack
def test_veomni(project):
    project.write(
        "lora.yaml",
        """
        model:
          model_path: /cluster/weights
          config_path: models/mixtral/config.json
          basic_modules: [MixtralDecoderLayer, MixtralDecoderLayr]
          lora_config:
            lora_modules: [q_proj, v_porj, gate_proj]
            target_parameters: [model.layers.*.mlp.experts.down_proj, layers.*.mlp.experts.gate_up_proj]
        train:
          optimizer:
            no_decay_modules: [MixtralRMSNorm]
            no_decay_params: [norm, lora_b, embed_tokns]
        """,
    )
    report = project.check()
    wrong = ["MixtralDecoderLayr", "v_porj", "layers.*.mlp.experts.gate_up_proj", "embed_tokns"]
    assert findings(report) == dict.fromkeys(wrong, DEAD)
    assert report["summary"] == {"matched": 7, "dead": 4, "spare": 0, "unverified": 0}
