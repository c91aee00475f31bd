"""Two gloo processes on loopback."""

import json
import shutil
from pathlib import Path

import pytest

pytest_plugins = ["command_line"]

JOB = """
    import sys, time, torch, freezelint
    import torch.distributed as distributed
    from torch import nn
    def train(rank, **group):
        distributed.init_process_group("gloo", rank=rank, world_size=2, **group)
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1))
        freezelint.freeze(model, ["0", "1"] if "disagree" in sys.argv and rank else ["0"])
        for name, parameter in model.named_parameters():
            if name.endswith("0.bais" if "typo" in sys.argv else "0.bias"):
                parameter.requires_grad = False
        wrapped = nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.01)
        for step in range(6):
            if step == 3 and "drift" in sys.argv and rank:
                model[0].weight.add_(1)
            if step == 4 and "stuck" in sys.argv:
                time.sleep(600)
            wrapped(torch.randn(2, 4)).sum().backward()
            optimizer.step()
        if "late" in sys.argv and rank:
            model[0].weight.data += 1
        distributed.destroy_process_group()
        if rank == 0:
            time.sleep(1)
            print("saved")
"""
LAUNCHED = "import os\ntrain(int(os.environ['RANK']))"
RUN = ("run", "--report", "report.json", "train.py")


def test_the_guard_under_each_wrapper(jobs):
    for name in ("wrapped_job.py", "training.py"):
        shutil.copy(Path(__file__).with_name(name), jobs.root)
    for rank, outcome in enumerate(jobs.on_two_ranks("wrapped_job.py")):
        assert outcome.status == 0, outcome.stderr
        found = json.loads(outcome.stdout.splitlines()[-1])
        expected = {name: ["FZ401"] * ("stale" in name or ("write" in name and rank == 1)) for name in found}
        # DDP hands the rank that froze a parameter the other rank's gradient, and so it moves there too.
        alone = ["FZ401"] * rank + ["FZ404"]
        assert found == expected | {"ddp unfrozen later": ["FZ208"], "one rank freezes": alone}
        assert len(found) == 19


@pytest.mark.parametrize(
    ("words", "problems", "saves"),
    [
        ([], [], True),
        (["typo"], [("FZ101", 9)], False),
        (["disagree"], [("FZ404", 7)], False),
        (["drift", "stuck"], [("FZ401", 7)], False),
        (["late"], [("FZ401", 7)], True),
    ],
)
def test_ranks_report_once_and_stop_together(jobs, words, problems, saves):
    """No launcher is there to kill a rank that hangs."""
    jobs.write("train.py", JOB, LAUNCHED)
    first, second = jobs.on_two_ranks(*RUN, *words)
    assert jobs.problems == problems
    assert (first.status, second.status, "saved" in first.stdout) == (len(problems), int(not saves), saves)
    assert (first.stderr + second.stderr).count(" error FZ") == len(problems)
    assert (first.stderr + second.stderr).count(" matched, ") == 1


def test_ranks_that_average_by_hand_must_agree(jobs):
    jobs.write(
        "train.py",
        """
        import torch, torch.distributed as distributed
        distributed.init_process_group("gloo")
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
        model[0].requires_grad_(distributed.get_rank() == 0)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model(torch.ones(4)).sum().backward()
        for parameter in model.parameters():
            if parameter.grad is not None:
                distributed.all_reduce(parameter.grad)
        optimizer.step()
        """,
    )
    assert [outcome.status for outcome in jobs.on_two_ranks(*RUN)] == [1, 1] and jobs.problems == [("FZ404", 4)]


def test_torchrun(jobs):
    jobs.write("train.py", JOB, LAUNCHED)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    outcome = jobs.python(*launcher, f"--master-port={jobs.free_port()}", "-m", "freezelint", *RUN, "drift")
    assert (outcome.status, jobs.problems, outcome.stderr.count(" error FZ401")) == (1, [("FZ401", 7)], 1)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_processes_that_the_script_starts(jobs, method):
    jobs.write(
        "train.py",
        JOB,
        f"""
        def worker(rank):
            train(rank, init_method="tcp://127.0.0.1:{jobs.free_port()}")
        if __name__ == "__main__":
            torch.multiprocessing.start_processes(worker, nprocs=2, start_method="{method}")
            print("joined")
        """,
    )
    outcome = jobs.run("train.py", "late")
    assert (outcome.status, outcome.stdout.split()[-2:], jobs.problems) == (1, ["saved", "joined"], [("FZ401", 7)])
    assert (jobs.report["steps"], jobs.report["summary"]["unverified"]) == (6, 0) and jobs.report["summary"]["matched"]


FLAT = """
    import os, torch, torch.distributed as distributed
    from torch import nn
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap
    mistake = os.environ.get("MISTAKE")
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), nn.Linear(4, 1))
    model[0].requires_grad_(mistake == "lock")
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
        units = wrap.CustomPolicy(lambda module: module in (model[0], model[1]))
        options = {"device_id": torch.device("cpu"), "use_orig_params": "ORIGINAL" in os.environ}
        wrapped = FullyShardedDataParallel(model, auto_wrap_policy=units, **options)
        optimizer = torch.optim.AdamW([p for p in wrapped.parameters() if p.requires_grad])
        for step in range(6):
            if step == 2 and mistake in ("freeze", "thaw"):
                model[mistake == "freeze"].requires_grad_(mistake == "thaw")
            wrapped(torch.randn(2, 4)).sum().backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
"""


@pytest.mark.parametrize(
    ("variables", "code", "words"),
    [
        ({"MISTAKE": "freeze"}, "FZ401", "1.{0,1}.weight and 1.{0,1}.bias, frozen here"),
        ({"MISTAKE": "thaw"}, "FZ206", "no optimizer holds 0 (20 parameters)"),
        ({"MISTAKE": "lock"}, "FZ209", "0 is now trainable"),
        ({"MISTAKE": "lock", "ORIGINAL": "1"}, "FZ209", "0 is now trainable"),
    ],
)
def test_findings_under_fsdp1_name_real_parameters(jobs, freezelint, variables, code, words):
    jobs.write("train.py", FLAT.partition('    if "RANK"')[0])
    assert freezelint("lock", "train.py").status == 0
    jobs.write("train.py", FLAT)
    jobs.env |= variables
    outcomes = jobs.on_two_ranks(*RUN)
    found = [each for each in jobs.report["diagnostics"] if each["severity"] != "note"]
    assert [each["code"] for each in found] == [code], outcomes
    assert words in found[0]["message"]


def test_a_launcher_that_passes_the_rank(jobs):
    jobs.write("train.py", "import sys\nprint(sys.argv[1:])\n")
    for rank in (["--local_rank=1"], ["--local-rank", "1"]):
        assert jobs.python("-m", "freezelint", *rank, "run", "train.py", "-x").stdout == f"{[*rank, '-x']}\n"


def test_ranks_may_free_an_old_wrapper_at_different_times(jobs):
    jobs.write(
        "train.py",
        """
        import gc, torch, freezelint, torch.distributed as distributed
        distributed.init_process_group("gloo")
        model, kept = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)), []
        def train():
            wrapped = torch.nn.parallel.DistributedDataParallel(model)
            kept.extend([wrapped] * distributed.get_rank())
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(3):
                wrapped.require_backward_grad_sync = False
                wrapped(torch.ones(1, 4)).sum().backward()
                optimizer.step()
        freezelint.freeze(model, "0")
        train()
        gc.collect()
        freezelint.unfreeze(model)
        train()
        """,
    )
    assert ([outcome.status for outcome in jobs.on_two_ranks(*RUN)], jobs.problems) == ([0, 0], [])
