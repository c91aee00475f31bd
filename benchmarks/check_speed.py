"""Measures `freezelint check` against what Python itself needs. Run it on a quiet machine; it needs no network.

Usage: python benchmarks/check_speed.py [--runs N]
"""

import argparse
import compileall
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import psutil

# As an install does, since a checkout may not have been compiled.
compileall.compile_dir(Path(find_spec("freezelint").origin).parent, quiet=1)

SMALL = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
}
HUGE = {
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_hidden_layers": 126,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
TRAIN = """
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("llama")
model = get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_porj"]))
"""
BASELINE = """
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("llama"))
    model = get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_porj"]))
"""
CHECK = ["-m", "freezelint", "check", "train.py", "--offline", "--python", sys.executable]
CHECK_ALL = [word.replace("train.py", ".") for word in CHECK]
SCRIPTS = 20


def make_project(folder: Path, sizes: dict[str, int]) -> Path:
    (folder / "llama").mkdir(parents=True)
    (folder / "llama" / "config.json").write_text(json.dumps({"model_type": "llama", **sizes}))
    (folder / "train.py").write_text(TRAIN)
    return folder


def start(project: Path, arguments: list[str], cache: Path, errors: int = subprocess.STDOUT) -> subprocess.Popen[str]:
    variables = {**os.environ, "FREEZELINT_CACHE_DIR": str(cache), "HF_HUB_OFFLINE": "1"}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=project,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=errors,
        text=True,
    )


def finish(process: subprocess.Popen[str], expected: str) -> None:
    """A run that gave up early would look fast."""
    output = process.communicate()[0]
    if not (expected in output if expected else process.returncode == 0):
        sys.exit(f"a run went wrong:\n{output[-2000:]}")


def _expected(arguments: list[str]) -> str:
    return "1 matched, 1 dead" if arguments is CHECK else f"{SCRIPTS} dead" if arguments is CHECK_ALL else ""


def seconds(project: Path, arguments: list[str], cache: Path, expected: str = "") -> float:
    began = time.perf_counter()
    finish(start(project, arguments, cache), expected or _expected(arguments))
    return time.perf_counter() - began


def peak_gigabytes(project: Path, cache: Path, arguments: list[str] = CHECK, expected: str = "") -> float:
    """The linter and its workers together. Where there is a PSS, the pages that a fork shares count once."""
    process, peak = start(project, arguments, cache), 0
    linter = psutil.Process(process.pid)
    with ThreadPoolExecutor(1) as reader:
        finished = reader.submit(finish, process, expected or _expected(arguments))
        while not finished.done():
            with suppress(psutil.Error):  # One of them has just ended.
                usage = [member.memory_full_info() for member in (linter, *linter.children(recursive=True))]
                peak = max(peak, sum(getattr(memory, "pss", memory.rss) for memory in usage))
            time.sleep(0.02)
        finished.result()
    return peak / 1e9


def measure(folder: Path, runs: int) -> list[float]:
    small, huge = make_project(folder / "small", SMALL), make_project(folder / "huge", HUGE)
    many = make_project(folder / "many", SMALL)
    for number in range(1, SCRIPTS):
        (many / f"train_{number}.py").write_text(f"{TRAIN}seed = {number}\n")
    seconds(small, CHECK, folder / "warm-up")  # Brings the libraries into the system's file cache.
    rounds = []
    # Each round measures everything, so that a change in load affects both sides of a ratio.
    for number in range(runs):
        cache = folder / f"cache-{number}"
        rounds.append(
            (
                seconds(small, CHECK, cache),
                seconds(small, ["-c", BASELINE], cache),
                seconds(small, CHECK, cache),
                seconds(small, ["-c", "import torch"], cache),
                peak_gigabytes(huge, cache),
                seconds(many, CHECK_ALL, cache),
            )
        )
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def runs_asked_for(description: str, default: int) -> int:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--runs", type=int, default=default, help=f"runs behind each median (default: {default})")
    runs: int = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    return runs


def machine() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}; Python {platform.python_version()}, {libraries}"


def main() -> None:
    runs = runs_asked_for(__doc__, 3)
    with tempfile.TemporaryDirectory() as folder:
        cold, build, cached, torch, memory, many = measure(Path(folder), runs)
    print(f"Medians of {runs}; {machine()}\n")
    print("| Case | freezelint | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|")
    for case, own, baseline, result, target, unit in (
        ("Cold check, 135M Llama with LoRA", f"{cold:.2f} s", f"{build:.2f} s to build it", cold / build, 1, "x"),
        ("Unchanged re-run", f"{cached:.3f} s", f"{torch:.2f} s to import torch", cached / torch, 0.2, "x"),
        (f"{SCRIPTS} such scripts", f"{many:.2f} s", f"{cold:.2f} s for one", many / cold, 4, "x"),
        ("Peak memory, 405B Llama with LoRA", f"{memory:.2f} GB", "", memory, 1.5, " GB"),
    ):
        met = "yes" if result <= target else "no"
        print(f"| {case} | {own} | {baseline} | {result:.2f}{unit} | {target}{unit} | {met} |")


if __name__ == "__main__":
    main()
