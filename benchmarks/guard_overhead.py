"""Measures what `freezelint.Guard` adds to a fine-tuning step, in time and memory. It needs no network.

The guard works only inside two optimizer hooks, so clocks on either side of them give its cost exactly. A comparison
of whole steps is printed too, though two runs of one step differ by more than the guard costs.

Usage: python benchmarks/guard_overhead.py [--steps N] [--device cuda]
"""

import argparse
import platform
import statistics
import sys
import time
import tracemalloc

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import freezelint

MOST_SHARE = 0.01


def resnet(device):
    from torchvision.models import resnet50

    model = freezelint.freeze(resnet50(num_classes=10).to(device), train_only=["layer4", "fc"])
    images, labels = torch.randn(8, 3, 224, 224, device=device), torch.randint(10, (8,), device=device)
    return model, lambda: torch.nn.functional.cross_entropy(model(images), labels)


def gpt2(device):
    from peft import LoraConfig, get_peft_model
    from transformers import GPT2Config, GPT2LMHeadModel

    model = get_peft_model(GPT2LMHeadModel(GPT2Config()), LoraConfig(r=8, fan_in_fan_out=True)).to(device)
    freezelint.freeze(model, train_only="*.lora_[AB]")
    tokens = torch.randint(50257, (2, 128), device=device)
    return model, lambda: model(tokens, labels=tokens).loss


class Stopwatch:
    """Hooks run in the order of their registration, so one of these on each side of the guard's times it."""

    def __init__(self, device):
        self.device, self.seconds, self.handles = device, 0.0, []

    def mark(self, sign):
        def hook(*_):
            self.seconds += sign * now(self.device)

        self.handles += [register_optimizer_step_pre_hook(hook), register_optimizer_step_post_hook(hook)]


class Allocations(TorchDispatchMode):
    """The most bytes that the tensors made inside it held at one time."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        given = {each.untyped_storage().data_ptr() for each in tree_leaves(args) if isinstance(each, torch.Tensor)}
        for storage in (each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)):
            if storage.data_ptr() not in given:
                self.alive[torch.multiprocessing.reductions.StorageWeakRef(storage)] = storage.nbytes()
        self.alive = {reference: size for reference, size in self.alive.items() if not reference.expired()}
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


def now(device):
    if device != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def measure(name, build, steps, device):
    model, loss = build(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    frozen = sum(tensor.nbytes for tensor in model.parameters() if not tensor.requires_grad)

    def step():
        began = now(device)
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        return now(device) - began

    model.train()
    step()
    plain = [step() for _ in range(steps // 2)]
    stopwatch = Stopwatch(device)
    stopwatch.mark(-1)
    began = now(device)
    with freezelint.Guard(model) as guard:
        stopwatch.mark(+1)
        entering = now(device) - began
        step()
        first, stopwatch.seconds = stopwatch.seconds, 0.0
        guarded = [step() for _ in range(steps)]
        began = now(device)
    once = entering + first + now(device) - began
    for handle in stopwatch.handles:
        handle.remove()
    plain += [step() for _ in range(steps - steps // 2)]
    assert not guard.findings, guard.findings

    tracemalloc.start()
    with freezelint.Guard(model):
        objects = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with Allocations() as tensors, freezelint.Guard(model):
        pass

    time_share = stopwatch.seconds / (sum(guarded) - stopwatch.seconds)
    memory_share = (objects + tensors.peak) / frozen
    print(f"{name}, {frozen / 1e6:.0f} MB frozen")
    print(f"  step, median:      {statistics.median(plain) * 1e3:.0f} ms without the guard, ", end="")
    print(f"{statistics.median(guarded) * 1e3:.0f} ms with it")
    print(f"  guard, each step:  {stopwatch.seconds / steps * 1e3:.2f} ms, {time_share:.2%} of the step")
    print(f"  guard, once:       {once * 1e3:.0f} ms to begin, pass the first step and end")
    print(
        f"  memory, at most:   {objects / 1e3:.0f} kB of objects and {tensors.peak / 1e3:.0f} kB of tensors, ", end=""
    )
    print(f"{memory_share:.2%} of the frozen weights")
    return time_share <= MOST_SHARE and memory_share < MOST_SHARE


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(f"torch {torch.__version__} on {options.device}, {torch.get_num_threads()} threads, {platform.machine()}")
    cases = {
        "ResNet-50, last stage and head, batch of 8 at 224 px": resnet,
        "GPT-2 with LoRA of rank 8, batch of 2 x 128 tokens": gpt2,
    }
    results = [measure(name, build, options.steps, options.device) for name, build in cases.items()]
    print("within 1% of time and memory" if all(results) else "OVER 1% of time or memory")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
