"""Measures the guard on many frozen tensors, and with many optimizers. It goes by CPU time, and needs no network.

Usage: python benchmarks/guard_scaling.py
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

import freezelint

TENSORS = 3000
STEPS = 256
"""As many as pass between two walks of the whole model, so that the mean holds one walk."""
ROUNDS = 5
MOST_OVER_LOOP = 3
MOST_FOR_TEN_TIMES = 12


def seconds(work: Callable[[], object], times: int = 1) -> float:
    began = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - began) / times


def model_with_frozen_body(is_declared: bool) -> nn.Module:
    body = nn.Sequential(*(nn.Linear(8, 8) for _ in range(TENSORS // 2)))
    model = nn.ModuleDict({"body": body, "head": nn.Linear(8, 2)})
    if is_declared:
        freezelint.freeze(model, "body")
    else:
        body.requires_grad_(False)
    return model


def over_the_loop(is_declared: bool, holds_frozen: bool) -> float:
    """What the guard adds to a step, over a loop that reads each frozen tensor's version and flag."""
    model = model_with_frozen_body(is_declared)
    frozen = list(model["body"].parameters())
    optimizer = torch.optim.SGD((model if holds_frozen else model["head"]).parameters(), lr=0.01)
    model["head"](torch.ones(8)).sum().backward()

    def loop() -> None:
        for tensor in frozen:
            _ = tensor._version, tensor.requires_grad

    loops, added = [], []
    for _ in range(ROUNDS):
        loops.append(seconds(loop, STEPS))
        bare = seconds(optimizer.step, STEPS)
        with freezelint.Guard(model) as guard:
            seconds(optimizer.step, 8)
            added.append(seconds(optimizer.step, STEPS) - bare)
        assert not guard.findings, guard.findings
    ratio = statistics.median(guard / loop for guard, loop in zip(added, loops, strict=True))
    freeze = "`freeze`" if is_declared else "`requires_grad = False`"
    times = f"{statistics.median(added) * 1e3:.2f} ms | {statistics.median(loops) * 1e3:.2f} ms"
    print(f"| {freeze} | {'all' if holds_frozen else 'the trainable'} | {times} | {ratio:.1f}x |")
    return ratio


def first_steps(count: int) -> float:
    """Entering the guard and two steps, with an optimizer for each of `count` layers and as many layers frozen."""
    model = nn.ModuleList(nn.Linear(8, 8) for _ in range(2 * count))
    model[:count].requires_grad_(False)
    optimizers = [torch.optim.SGD(layer.parameters(), lr=0.01) for layer in model[count:]]
    sum(layer(torch.ones(8)).sum() for layer in model[count:]).backward()

    def train() -> None:
        with freezelint.Guard(model) as guard:
            for optimizer in 2 * optimizers:
                optimizer.step()
        assert not guard.findings, guard.findings

    return min(seconds(train) for _ in range(2))


def main() -> int:
    torch.set_num_threads(1)
    print(f"| {TENSORS:,} tensors frozen by | The optimizer holds | Guard, each step | The loop | Result |")
    print("|---|---|---|---|---|")
    ratios = [over_the_loop(is_declared, holds) for is_declared in (False, True) for holds in (False, True)]
    few, many = first_steps(100), first_steps(1000)
    print(f"\n100 to 1,000 optimizers, set-up and two steps: {few:.2f} to {many:.2f} s, {many / few:.1f}x")
    return int(max(ratios) > MOST_OVER_LOOP or many / few > MOST_FOR_TEN_TIMES)


if __name__ == "__main__":
    sys.exit(main())
