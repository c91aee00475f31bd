"""`freezelint pin`, with a hub on the loopback interface."""

import json
import shutil
import subprocess

import pytest
from hub_models import CONFIGS

pytest_plugins = ["command_line", "mock_hub"]

LLAMA = json.dumps(CONFIGS["llama"])
GATED = "meta-llama/Llama-3.1-8B"


def lora(name, fields='target_modules=["q_proj", "v_porj"]', options=""):
    return f"""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, Trainer
    model = AutoModelForCausalLM.from_pretrained({name!r}{options})
    model = get_peft_model(model, LoraConfig({fields}))
    Trainer(model=model).train()
    """


def serve(hub, name, text=LLAMA, status=200, file="main/config.json"):
    hub.answers[f"/{name}/resolve/{file}"] = (status, text)


def pins(project):
    return {path.name: json.loads(path.read_text()) for path in (project.root / ".freezelint-pins").glob("*.json")}


def test_a_colleague_needs_no_token_or_network(project, freezelint, hub, tmp_path, monkeypatch):
    serve(hub, "team/tiny", json.dumps({**CONFIGS["llama"], "use_auth_token": "made-up-secret-1"}))
    monkeypatch.setenv("HF_TOKEN", "made-up-secret-2")
    project.write("train.py", lora("team/tiny"))
    assert freezelint("pin") == (0, "team/tiny: pinned: .freezelint-pins/team--tiny.json\n", "")
    pin = project.root / ".freezelint-pins" / "team--tiny.json"
    written = pin.read_bytes()
    assert b"made-up" not in written
    assert "unchanged" in freezelint("pin").out
    assert pin.read_bytes() == written

    monkeypatch.delenv("HF_TOKEN")
    shutil.rmtree(tmp_path / "cache")
    hub.requests.clear()
    assert project.check().errors == ["FZ101"]
    assert "unverified" not in freezelint("show", "train.py").out
    assert freezelint("lock").status == 0
    assert hub.requests == []


def test_a_gated_model_gets_a_warning_and_the_line_that_settles_it(project, freezelint, hub):
    serve(hub, GATED, "", 403)
    serve(hub, "team/tiny")
    report = project.check_script(lora(GATED))
    assert (report.verdicts["v_porj"], report.site("q_proj")["basis"]) == ("unverified", "borrowed")
    assert (report.problems, report.errors) == ([("FZ101", 4)], [])
    assert f"`freezelint pin {GATED} --from SOURCE`" in json.dumps(report)
    done = freezelint("pin")
    assert (done.status, done.out.partition(": meta")[0]) == (1, f"{GATED}: not pinned")

    assert freezelint("pin", GATED, "--from", "team/tiny").status == 0
    assert project.check("train.py").verdicts == {"q_proj": "matched", "v_porj": "dead"}
    assert freezelint("pin").status == 0
    assert [pin["from"] for pin in pins(project).values()] == ["team/tiny"]


@pytest.mark.parametrize("source", ["../copy", "../copy/config.json", "../copy/saved.json"])
def test_a_path_of_the_cluster(project, freezelint, tmp_path, source):
    project.write("../copy/config.json", LLAMA)
    project.write("../copy/model.safetensors", "weights")
    (tmp_path / "copy" / "saved.json").write_bytes(b"\xef\xbb\xbf" + LLAMA.replace(",", ",\r\n").encode())
    project.write("train.py", lora("/no-such-cluster/ours/"))
    assert freezelint("pin", "/no-such-cluster/ours", "--from", source).status == 0
    assert pins(project)["no-such-cluster--ours.json"]["files"] == {"config.json": CONFIGS["llama"]}
    shutil.rmtree(tmp_path / "copy")
    assert project.check("train.py").errors == ["FZ101"]


def test_the_cache_notices_a_changed_pin_and_a_real_folder_wins(project, freezelint):
    project.write("../copy/config.json", LLAMA)
    project.write("train.py", lora("weights/base", 'target_modules=["q_proj"], layers_to_transform=[1, 2]'))
    freezelint("pin", project.root / "weights" / "base", "--from", "../copy")
    assert project.check("train.py").verdicts["2"] == "dead"
    project.write("../copy/config.json", json.dumps({**CONFIGS["llama"], "num_hidden_layers": 3}))
    assert "updated" in freezelint("pin", "./weights/base", "--from", "../copy").out
    assert project.check("train.py").verdicts["2"] == "matched"
    project.write("weights/base/config.json", LLAMA)
    assert project.check("train.py").verdicts["2"] == "dead"


def test_folders_are_pinned_unless_they_are_committed(project, freezelint):
    subprocess.run(["git", "init", "-q"], check=True)
    project.write(".gitignore", "*.json\n!kept/*.json\n")
    for name in ("kept", "ignored"):
        project.write(f"{name}/config.json", LLAMA)
        project.write(f"train_{name}.py", lora(name))
    assert freezelint("pin").out == "ignored: pinned: .freezelint-pins/ignored.json\n"
    listed = subprocess.run(["git", "status", "-s", "-uall"], capture_output=True, text=True, check=True).stdout
    assert ".freezelint-pins/ignored.json" in listed
    (project.root / "train_ignored.py").unlink()
    assert "ignored: unused" in freezelint("pin").out


def test_revisions_subfolders_and_recipes(project, freezelint, hub):
    serve(hub, "team/a", file="v2/text/config.json")
    serve(hub, "team/b")
    project.write("train.py", lora("team/a", options=', revision="v2", subfolder="text"'))
    project.write("sft.yaml", "model_name_or_path: team/b\nfinetuning_type: lora\nlora_target: k_porj\n")
    assert freezelint("pin").status == 0
    assert {pin["name"]: list(pin["files"]) for pin in pins(project).values()} == {
        "team/a@v2": ["text/config.json"],
        "team/b": ["config.json"],
    }
    assert project.check(offline=True, cache=False).errors == ["FZ101", "FZ101"]


def test_a_busy_hub_leaves_a_pin_as_it_is(project, freezelint, hub):
    serve(hub, "team/tiny")
    freezelint("pin", "team/tiny")
    before = pins(project)
    serve(hub, "team/tiny", "", 503)
    done = freezelint("pin", "team/tiny", "--no-cache")
    assert (done.status, "HTTP 503" in done.out, pins(project)) == (1, True, before)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--from", "team/tiny"], "needs the name"),
        (["x", "--from", "weights.bin"], "not a config"),
        (["x", "--from", "keys.json"], "not a model's config"),
        (["https://me:made-up-password@example.org/x", "--from", "keys.json"], "credential"),
    ],
)
def test_bad_usage(project, freezelint, words, complaint):
    (project.root / "weights.bin").write_bytes(bytes(range(256)))
    project.write("keys.json", '{"user": "me"}')
    done = freezelint("pin", *words)
    assert (done.status, complaint in done.err, "made-up" in done.err) == (2, True, False)
    assert not pins(project)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("{", "is damaged"),
        ("<<<<<<< ours\n", "merge conflict"),
        ('{"version": 9}', "newer"),
        ('{"version": 1}', "text"),
    ],
)
def test_a_bad_pin_is_reported(project, freezelint, content, complaint):
    project.write(".freezelint-pins/x.json", content)
    project.write("train.py", lora("team/tiny"))
    done = freezelint("check", "--offline")
    assert (done.status, complaint in done.err) == (2, True)


def test_a_hint_for_a_gated_model_may_have_fewer_layers(project, hub):
    serve(hub, GATED, "", 403)
    serve(hub, "team/tiny")
    fields = 'target_modules=["q_proj", "v_porj"], layers_to_transform=[1, 31]'
    report = project.check_script(
        "# freezelint: model=team/tiny\n", lora(GATED, fields), "model.model.model.layers[9].requires_grad_(False)\n"
    )
    assert report.verdicts == {
        "q_proj": "matched",
        "v_porj": "dead",
        "1": "matched",
        "31": "unverified",
        "model.model.model.layers[9]": "unverified",
    }
    assert f"team/tiny in place of {GATED}" in report.only("FZ101")["text"]


def test_a_script_that_only_merges_needs_no_pin(project, freezelint, hub):
    serve(hub, "team/tiny")
    project.write("train.py", lora("team/tiny"))
    merge = """
    import sys
    from peft import PeftModel
    from transformers import AutoModelForCausalLM
    base = AutoModelForCausalLM.from_pretrained("team/tiny")
    PeftModel.from_pretrained(base, sys.argv[1]).merge_and_unload().save_pretrained("merged")
    """
    project.write("merge.py", merge)
    project.write("merge.sh", "python merge.py /cluster/runs/adapter")
    assert freezelint("pin") == (0, "team/tiny: pinned: .freezelint-pins/team--tiny.json\n", "")
