"""Measures the first check of real repositories, or of single files in them, against that of one LoRA script.

Usage: python benchmarks/repository_speed.py [--limit SECONDS] [--reports FOLDER] PATH...

It runs the repositories' code, so give it copies. It is offline: hub configs come from the Hugging Face cache.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from check_speed import CHECK, SMALL, machine, make_project, seconds, start

OPTIONS = ["--offline", "--python", sys.executable, "--output-format", "json"]


def first_check(path: Path, cache: Path, limit: float, reports: Path | None) -> tuple[float, str]:
    """Its time, and how much it checked."""
    root = path if path.is_dir() else next((above for above in path.parents if (above / ".git").exists()), path.parent)
    began = time.perf_counter()
    process = start(root, ["-m", "freezelint", "check", str(path), *OPTIONS], cache, errors=subprocess.DEVNULL)
    try:
        output, stopped = process.communicate(timeout=limit)[0], ""
    except subprocess.TimeoutExpired:
        process.terminate()
        output, stopped = process.communicate()[0], "; **stopped at the limit**"
    took = time.perf_counter() - began
    try:
        report = json.loads(output)
    except ValueError:
        sys.exit(f"the check of {path} gave no report, and exited with {process.returncode}")
    if reports:
        reports.mkdir(parents=True, exist_ok=True)
        (reports / f"{path.name}.json").write_text(json.dumps(report, indent=1))
    jobs = [job["checked"] for job in report["jobs"]]
    return took, f"{len(report['sites'])} sites, {sum(jobs)} of {len(jobs)} jobs{stopped}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a repository's folder, or a file in one")
    parser.add_argument("--limit", type=float, default=600, help="seconds for one check (default: 600)")
    parser.add_argument("--reports", type=Path, metavar="FOLDER", help="keep the JSON report of each check there")
    options = parser.parse_args()
    if missing := [str(path) for path in options.paths if not path.exists()]:
        parser.error(f"no such file or folder: {', '.join(missing)}")
    print(f"{machine()}\n\n| Path | Checked | First check | LoRA script | Result |\n|---|---|---|---|---|")
    ratios: dict[bool, list[float]] = {True: [], False: []}
    has_stopped = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lora = make_project(folder / "lora", SMALL)
        seconds(lora, CHECK, folder / "warm-up")
        for number, path in enumerate(options.paths):
            baseline = seconds(lora, CHECK, folder / f"lora-{number}")
            took, checked = first_check(path.resolve(), folder / f"cache-{number}", options.limit, options.reports)
            ratios[path.is_dir()].append(took / baseline)
            has_stopped |= took >= options.limit
            print(f"| {path.name} | {checked} | {took:.1f} s | {baseline:.1f} s | {took / baseline:.1f}x |", flush=True)
    if whole := ratios[True]:
        print(f"\nRepositories: median {statistics.median(whole):.1f}x, worst {max(whole):.1f}x (targets: 3x and 12x)")
    if files := ratios[False]:
        print(f"\nNamed files: worst {max(files):.1f}x (target: 5x)")
    if has_stopped:
        print("A check was stopped at the limit, so these figures are lower bounds.")


if __name__ == "__main__":
    main()
