"""Measures `check --no-build` on installed packages beside ruff and torchfix. Run it on a quiet machine.

torchfix pins an older libcst, so install it in an environment of its own.
Usage: python benchmarks/scan_speed.py [--runs N] [--torchfix EXE]
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from check_speed import peak_gigabytes, seconds
from ruff.__main__ import find_ruff_bin

SCAN = ["-m", "freezelint", "check", "--no-build", "--no-cache", "--output-format", "concise"]
SCANNED = " unverified"


def copy_of(package: str, folder: Path) -> Path:
    """Some tools pass over what lies in site-packages or under a .gitignore."""
    installed = Path(find_spec(package).origin).parent
    shutil.copytree(installed, folder / package / package, ignore=shutil.ignore_patterns("__pycache__"))
    return folder / package


def peer_seconds(command: list[str], project: Path) -> float:
    began = time.perf_counter()
    status = subprocess.run([*command, "."], cwd=project, capture_output=True).returncode
    if status > 1:
        raise SystemExit(f"{command[0]} ended with status {status}")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3, help="runs behind each median; torchfix runs once (default: 3)")
    parser.add_argument("--torchfix", default=shutil.which("torchfix"), metavar="EXE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        large, small, cache = copy_of("transformers", Path(scratch)), copy_of("peft", Path(scratch)), Path(scratch)
        rounds = [
            (
                seconds(large, SCAN, cache, SCANNED),
                peer_seconds([find_ruff_bin(), "check", "--no-cache", "--isolated"], large),
                seconds(small, SCAN, cache, SCANNED),
            )
            for _ in range(options.runs)
        ]
        own, ruff, on_peft = (statistics.median(figures) for figures in zip(*rounds, strict=True))
        memory = peak_gigabytes(large, cache, SCAN, SCANNED)
        print("| Case | freezelint | Peer | Result | Target |\n|---|---|---|---|---|")
        print(f"| transformers | {own:.2f} s | {ruff:.2f} s for ruff | {own / ruff:.1f}x | at most 3x |")
        print(f"| Its peak memory | {memory * 1000:.0f} MB | | | under 500 MB |")
        if options.torchfix:
            peer = peer_seconds([options.torchfix], small)
            print(
                f"| peft | {on_peft:.2f} s | {peer:.1f} s for torchfix | {peer / on_peft:.0f}x faster | at least 20x |"
            )
        else:
            print(f"| peft | {on_peft:.2f} s | torchfix was not found | | |")


if __name__ == "__main__":
    main()
