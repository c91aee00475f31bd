"""`show` and `lock` cover the jobs of launch lines, configs and recipes."""

import json

import pytest
from command_line import ENCODER, TRAINING
from hub_models import write_models

from freezelint.lock.closest import entries_for
from freezelint.lock.entries import Entry

pytest_plugins = ["command_line"]

SCRIPT = """
    import os, yaml
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", required=True)
    parser.add_argument("--also", nargs="*", default=[])
    parser.add_argument("--out")
    args = parser.parse_args()
    with open(args.config) as file:
        config = yaml.safe_load(file)
    model = Net(depth=config["depth"])
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name.startswith((*config["train"], *args.also, os.getenv("MORE", "head.")))
"""
LAUNCH = """
    python train.py --config configs/a.yaml --out "$(date +%s)" --also embed.
    python train.py --config configs/a.yaml
    MORE=embed. python train.py --config configs/a.yaml
"""
RECIPE = "model_name_or_path: models/llama\nstage: sft\nfinetuning_type: lora\nlora_rank: 8\nlora_target: q_proj\n"


def findings(project, *paths):
    found = project.check(*paths)["diagnostics"]
    return [(each["code"], each["message"]) for each in found if each["code"] == "FZ209" or "lock" in each["path"]]


@pytest.fixture
def sweep(project):
    project.write("train.py", ENCODER, SCRIPT, TRAINING)
    project.write("configs/a.yaml", "depth: 2\ntrain: [head.]\n")
    project.write("configs/b.yaml", "depth: 3\ntrain: [encoder.layers.2.]\n")
    project.write("run.sh", LAUNCH)


def test_every_job_is_shown_and_locked(project, freezelint, sweep):
    runs = json.loads(freezelint("show", "train.py", "--output-format", "json").out)["runs"]
    assert [run["models"][0]["trainable"] for run in runs] == [58, 18, 58, 90]
    assert freezelint("show", "configs/b.yaml").out.count("parameters train") == 1
    assert freezelint("lock", "configs/b.yaml").out.startswith("train.py --config configs/b.yaml: locked")
    assert project.check()["remarks"][0].startswith("the lock has no entry for 3 jobs")
    assert freezelint("lock").out.count(": locked") == 3
    assert freezelint("lock").out.count(": unchanged") == 4
    assert project.check()["remarks"] == ["4 locked jobs train as the lock says"]

    project.write("run.sh", "\n", LAUNCH.replace("--also embed.", "--also encoder.layers.0. embed."))
    ((code, message),) = findings(project, "run.sh")
    assert (code, message.startswith("encoder.layers.0 is now trainable")) == ("FZ209", True)
    assert freezelint("lock", "run.sh").out.count(": updated") == 1

    (project.root / "configs" / "b.yaml").unlink()
    ((code, message),) = findings(project)
    assert (code, "configs/b.yaml no longer gives this job" in message) == ("FZ002", True)
    assert ": dropped" in freezelint("lock", "--prune").out
    assert findings(project) == []


def test_an_entry_for_given_arguments_ignores_the_variables_of_a_launch_line(project, freezelint, sweep):
    project.write("run.sh", "MORE=embed. python train.py --config configs/a.yaml\n")
    freezelint("lock", "train.py", "--", "--config", "configs/a.yaml")
    assert "version = 1" in (project.root / "freezelint.lock").read_text()
    report = project.check(strict=True)
    assert (report.problems, report["remarks"][-1]) == ([], "1 locked job trains as the lock says")


@pytest.mark.parametrize(
    ("arguments", "chosen", "is_own"),
    [
        ("--config a.yaml --out 1700", [0], True),
        ("--out=1700 --config=./a.yaml --lr 3", [0], True),
        ("--lr 3 --config b.yaml", [1], True),
        ("--config b.yaml --rank 8 --lr 3", [2], True),
        ("--config c.yaml", [], False),
        ("--data train.json", [0, 1, 2], False),
    ],
)
def test_a_real_job_finds_its_entry(arguments, chosen, is_own):
    lines = ["--config a.yaml --out ***", "--config b.yaml", "--config b.yaml --rank 8"]
    entries = [Entry("train.py", line.split(), found_in="run.sh") for line in lines]
    assert entries_for(Entry("train.py", arguments.split()), entries) == ([entries[i] for i in chosen], is_own)


def test_a_recipe(project, freezelint):
    write_models(project)
    project.write("sft.yaml", RECIPE)
    project.write("full.yaml", "model_name_or_path: models/llama\nstage: sft\ndo_train: true\nfinetuning_type: full\n")
    project.write("swift.sh", "swift sft --model models/llama --dataset x --target_modules v_proj\n")
    rows = [line.split() for line in freezelint("show", "sft.yaml").out.splitlines()]
    assert ["lora_target", "2", "model.layers.{0,1}.self_attn.q_proj"] in rows
    assert ["lora_rank", "8"] in rows
    assert freezelint("lock").out.count(": locked") == 3
    assert freezelint("lock").out.count(": unchanged") == 3
    assert project.check()["remarks"][-1] == "3 locked jobs train as the lock says"

    project.write("sft.yaml", RECIPE.replace("q_proj", "q_proj,k_proj").replace(": 8", ": 16"))
    project.write("swift.sh", "swift sft --model models/llama --dataset x --target_modules o_proj\n")
    assert [message for _, message in findings(project, "sft.yaml")] == [
        "lora_rank is now 16, and was 8",
        "lora_target now selects model.layers.{0,1}.self_attn.k_proj",
    ]
    assert len(findings(project, "swift.sh")) == 2
    assert freezelint("lock", "sft.yaml", "swift.sh").out.count(": updated") == 2
    assert findings(project) == []


def test_a_recipe_with_a_hint(project, freezelint):
    write_models(project)
    recipe = "base_model: /no-such-cluster/big\nadapter: lora\nlora_target_modules: [q_proj]\n"
    project.write("sft.yaml", recipe, "peft_layers_to_transform: [1, 30]\n")
    done = freezelint("lock", "sft.yaml")
    assert (done.status, "freezelint pin /no-such-cluster/big --from" in done.out) == (1, True)
    project.write("pyproject.toml", '[tool.freezelint]\nmodels."sft.yaml" = "models/llama"\n')
    assert "with the hint models/llama" in freezelint("lock", "sft.yaml").out
    report = project.check()
    assert (report.errors, report.verdicts["30"]) == ([], "unverified")


@pytest.mark.parametrize("command", ["show", "lock"])
def test_a_config_of_no_job(project, freezelint, command):
    done = freezelint(command, project.write("notes.yaml", "a: 1\n"))
    assert (done.status, "no job was found for notes.yaml" in done.err) == (2, True)


def test_a_long_launch_line_is_named_by_its_file(project, freezelint, sweep):
    launch = "python train.py --config configs/a.yaml --out " + "runs/" * 40
    project.write("run.sh", launch)
    label = "train.py --config configs/a.yaml --out ... in run.sh"
    assert freezelint("lock", "run.sh").out.startswith(f"{label}: locked")
    project.write("run.sh", f"{launch} --also embed.")
    ((_, message),) = findings(project, "run.sh")
    assert message.endswith(f"(in `{label}`)")
    assert " in 0 files" not in freezelint("check", "run.sh").out
