"""Measures checks of a script with many configs, and the commits that follow. Run it on a quiet machine.

Usage: python benchmarks/jobs_speed.py [--runs N]
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from check_speed import CHECK_ALL, SMALL, machine, runs_asked_for, seconds

JOBS, FEW_JOBS = 50, 5
LOCK = [word.replace("check", "lock") for word in CHECK_ALL]
TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TRAIN = """
import argparse

import yaml
from datasets import load_dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--config", required=True)
with open(parser.parse_args().config) as file:
    config = yaml.safe_load(file)

model = AutoModelForCausalLM.from_pretrained(config["model"])
model = get_peft_model(model, LoraConfig(r=config["rank"], target_modules=config["targets"]))
for name, parameter in model.named_parameters():
    if config["frozen"] in name:
        parameter.requires_grad = False

arguments = TrainingArguments("out", learning_rate=config["rate"], report_to="none")
Trainer(model, arguments, train_dataset=load_dataset("json", data_files="train.json")["train"]).train()
"""
CONFIG = """
model: llama
rank: {rank}
targets: {targets}
frozen: layers.{layer}.
rate: 0.0002
"""


def write_config(project: Path, number: int, rank: int) -> None:
    """No two jobs build the same model."""
    targets = json.dumps([TARGETS[number % 7], TARGETS[(number + 1 + number // 7 % 6) % 7]])
    text = CONFIG.format(rank=rank, targets=targets, layer=number % SMALL["num_hidden_layers"])
    (project / "configs" / f"job_{number}.yaml").write_text(text)


def make_project(folder: Path, jobs: int) -> Path:
    for name in ("llama", "configs"):
        (folder / name).mkdir(parents=True)
    (folder / "llama" / "config.json").write_text(json.dumps({"model_type": "llama", **SMALL}))
    (folder / "train.py").write_text(TRAIN)
    for number in range(jobs):
        write_config(folder, number, rank=4 + number)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    return folder


def check(project: Path, jobs: int) -> float:
    return seconds(project, CHECK_ALL, project.with_suffix(".cache"), f"{3 * jobs} matched, 0 dead")


def one_round(folder: Path) -> dict[str, float]:
    one, few, many = (make_project(folder / str(jobs), jobs) for jobs in (1, FEW_JOBS, JOBS))
    times = {"one": check(one, 1), "few": check(few, FEW_JOBS), "many": check(many, JOBS)}
    write_config(many, 0, rank=2)
    times["edited"] = check(many, JOBS)
    times["torch"] = seconds(many, ["-c", "import torch"], folder)
    times["unchanged"] = check(many, JOBS)
    (many / "plot.py").write_text("def mean(values):\n    return sum(values) / len(values)\n")
    (many / "NOTES.md").write_text("# Notes\n")
    times["new file"] = check(many, JOBS)
    locked = make_project(folder / "locked", FEW_JOBS)
    seconds(locked, LOCK, locked.with_suffix(".cache"))
    times["locked"] = check(locked, FEW_JOBS)
    return times


def main() -> None:
    runs, figures = runs_asked_for(__doc__, 3), defaultdict(list)
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", "import peft"], check=True)  # Fills the system's file cache.
            for case, time in one_round(Path(folder)).items():
                figures[case].append(time)
    times = {case: statistics.median(each) for case, each in figures.items()}
    baselines = {"one": "for one job", "few": f"for {FEW_JOBS} jobs", "torch": "to import torch"}
    print(f"Medians of {runs}; {machine()}\n")
    print("| Case | freezelint | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|")
    for case, own, baseline, target in (
        (f"{JOBS} jobs of one script", "many", "one", 4),
        ("The same, as ten times the jobs", "many", "few", 10),
        ("One edited config among them", "edited", "one", 1.2),
        ("Nothing changed among them", "unchanged", "torch", 0.2),
        ("New files that no job reads", "new file", "torch", 0.2),
        (f"Right after `lock` of {FEW_JOBS} jobs", "locked", "torch", 0.2),
    ):
        result = times[own] / times[baseline]
        sides = f"{times[own]:.2f} s | {times[baseline]:.2f} s {baselines[baseline]}"
        print(f"| {case} | {sides} | {result:.2f}x | {target}x | {'yes' if result <= target else 'no'} |")


if __name__ == "__main__":
    main()
