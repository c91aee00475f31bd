"""FZ211 under `freezelint run`."""

MODEL = """
    import copy, sys, torch
    from collections import OrderedDict
    from safetensors.torch import save_file
    from torch import nn
    torch.manual_seed(0)
    model = nn.Sequential(OrderedDict(body=nn.Linear(4, 6), classifier=nn.Linear(6, 1)))
    optimizer = torch.optim.AdamW(model.parameters())
    lowest = float("inf")
    for index in range(4):
        loss = model(torch.randn(5, 4)).sum()
        loss.backward(); optimizer.step()
        print("step", index, file=sys.stderr)
"""
"""Twelve lines."""


def run(jobs, rest):
    jobs.write("train.py", MODEL)
    with open(jobs.root / "train.py", "a") as script:
        script.write(rest)
    return jobs.run("train.py")


def test_it_speaks_after_the_first_save_and_lets_the_job_finish(jobs):
    outcome = run(
        jobs,
        "    if loss < lowest:\n"
        "        lowest, best = loss, model.state_dict()\n"
        "    torch.save({'cpu': torch.get_rng_state(), 'moments': optimizer.state_dict()}, 'resume.pt'); "
        "save_file({k: v.half() for k, v in model.body.state_dict().items()}, 'body.safetensors')\n"
        "model.load_state_dict(best)\n",
    )
    assert jobs.problems == [("FZ211", 14), ("FZ211", 15)]
    assert outcome.stderr.rindex("FZ211") < outcome.stderr.index("step 1") < outcome.stderr.index("step 3")


def test_it_foresees_what_peft_will_save_at_the_end(jobs):
    adapted = (
        "from peft import LoraConfig, get_peft_model; "
        "model = get_peft_model(model, LoraConfig(target_modules=['body'])); "
        "model.base_model.model.classifier.requires_grad_(True); optimizer ="
    )
    jobs.write("train.py", MODEL.replace("optimizer =", adapted), "model.save_pretrained('out')\n")
    outcome = jobs.run("train.py")
    assert (outcome.status, jobs.problems) == (1, [("FZ211", 13)])
    assert outcome.stderr.count("no save holds") == 1
    assert outcome.stderr.index("FZ211") < outcome.stderr.index("step 1") < outcome.stderr.index("step 3")
    assert (jobs.root / "out" / "adapter_model.safetensors").exists()


def test_a_last_save_makes_up_for_the_others_and_the_files_are_the_same(jobs):
    outcome = run(
        jobs,
        "    torch.save(model.body.state_dict(), 'body.pt')\n"
        "torch.save({'head': copy.deepcopy(model.classifier).state_dict(), 'saver': torch.save}, 'head.pt')\n",
    )
    assert (outcome.status, jobs.problems) == (0, [])
    guarded = [(jobs.root / name).read_bytes() for name in ("body.pt", "head.pt")]
    assert jobs.python("train.py").status == 0
    assert guarded == [(jobs.root / name).read_bytes() for name in ("body.pt", "head.pt")]
