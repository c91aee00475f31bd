"""Measures `check --watch` from saving an edited pattern to the new verdict. Run it on a quiet machine.

Usage: python benchmarks/watch_speed.py [--runs N]
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from check_speed import CHECK, TRAIN, make_project, seconds, start

LLAMA_7B = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}
TARGET = 0.4


def wait_for(process: subprocess.Popen[str], text: str) -> None:
    assert process.stdout
    if not any(text in line for line in process.stdout):
        sys.exit(f"the watcher ended without saying {text!r}")


def measure(folder: Path, runs: int) -> tuple[float, float]:
    project, cache = make_project(folder / "project", LLAMA_7B), folder / "cache"
    process = start(project, [*CHECK, "--watch"], cache)
    rounds = []
    try:
        wait_for(process, "1 matched, 1 dead")
        for number in range(runs):
            wait_for(process, "watching for changes")
            torch = seconds(project, ["-c", "import torch"], cache)
            # Each version is new to the cache, and changes the verdict.
            target, verdict = ("v_porj", "1 matched, 1 dead") if number % 2 else ("v_proj", "2 matched, 0 dead")
            began = time.perf_counter()
            (project / "train.py").write_text(f"{TRAIN.replace('v_porj', target)}version = {number}\n")
            wait_for(process, verdict)
            rounds.append((time.perf_counter() - began, torch))
    finally:
        process.terminate()
        process.communicate()
    watch, torch = (statistics.median(figures) for figures in zip(*rounds, strict=True))
    return watch, torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=7, help="saves behind the median (default: 7)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        watch, torch = measure(Path(folder), runs)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"Medians of {runs}; {machine}; Python {platform.python_version()}, {libraries}\n")
    print("| Case | freezelint | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|")
    met = "yes" if watch / torch <= TARGET else "no"
    figures = f"{watch:.2f} s | {torch:.2f} s to import torch | {watch / torch:.2f}x | {TARGET}x | {met}"
    print(f"| `--watch`, save to verdict, 7B Llama with LoRA | {figures} |")


if __name__ == "__main__":
    main()
