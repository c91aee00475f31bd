"""Measures a cold check at ten times the files, the sites and the tensors. Run it on a quiet machine.

Usage: python benchmarks/scaling.py
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from check_speed import peak_gigabytes, seconds

CHECK = ["-m", "freezelint", "check", "--no-cache", "--offline", "--python", sys.executable]
MODEL = """
import torch
from torch import nn

def layer(experts):
    return nn.ModuleDict({{"experts": nn.ModuleList(nn.Linear(512, 512) for _ in range(experts))}})

model = nn.ModuleDict({{"layers": nn.ModuleList(layer({experts}) for _ in range(50)), "head": nn.Linear(8, 2)}})
"""
LOOP = """
for name, parameter in model.named_parameters():
    if name.startswith({pattern!r}):
        parameter.requires_grad = False
"""
TRAIN = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model["head"](torch.zeros(8)).sum().backward()
"""


def files(project: Path, count: int) -> int:
    """Modules that one script imports; each tenth holds a site."""
    for number in range(count):
        body = LOOP.format(pattern=f"layers.{number % 50}.") if number % 10 == 0 else "\nreturn model\n"
        (project / f"part_{number}.py").write_text("def apply(model):" + body.replace("\n", "\n    "))
    calls = "".join(f"import part_{number}\npart_{number}.apply(model)\n" for number in range(count))
    (project / "train.py").write_text(MODEL.format(experts=2) + calls + LOOP.format(pattern="haed") + TRAIN)
    return count // 10


def sites(project: Path, count: int) -> int:
    loops = "".join(LOOP.format(pattern=f"layers.{number % 50}.") for number in range(count))
    (project / "train.py").write_text(MODEL.format(experts=2) + loops + LOOP.format(pattern="haed") + TRAIN)
    return count


def tensors(project: Path, count: int) -> int:
    loops = LOOP.format(pattern="layers.1.") + LOOP.format(pattern="layers.2.exprets")
    (project / "train.py").write_text(MODEL.format(experts=count // 100) + loops + TRAIN)
    return 1


def measure(write: Callable[[Path, int], int], count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        expected = f"{write(project, count)} matched, 1 dead"
        return seconds(project, CHECK, project, expected), peak_gigabytes(project, project, CHECK, expected)


def main() -> None:
    print("| Case | Time | Peak memory | Target |\n|---|---|---|---|")
    for write, count in ((files, 200), (sites, 50), (tensors, 10_000)):
        (time, memory), (long, large) = measure(write, count), measure(write, 10 * count)
        times, sizes = f"{time:.1f} s to {long:.1f} s: {long / time:.1f}x", f"{memory:.2f} to {large:.2f} GB"
        print(
            f"| {count:,} to {10 * count:,} {write.__name__} | {times} | {sizes}: {large / memory:.1f}x | at most 12x |"
        )


if __name__ == "__main__":
    main()
