"""The last lines of `run` say what moved and what did not, from checksums."""

SCRIPT = """
    import torch
    from torch import nn
    def main():
        torch.manual_seed(0)
        parts = ("stem", "body", "pooler", "late", "idle", "head")
        model = nn.ModuleDict({name: nn.Linear(4, 4) for name in parts})
        model.stem.requires_grad_(False)
        prompt = torch.zeros(4, requires_grad=True)
        others = [each for name, each in model.named_parameters() if not name.startswith("idle")]
        groups = [{"params": [*others, prompt]}, {"params": model.idle.parameters(), "lr": 1e-30}]
        optimizer = torch.optim.SGD(groups, lr=0.1)
        for step in range(6):
            hidden = model.idle(model.body(model.stem(torch.ones(4) + prompt)))
            optimizer.zero_grad()
            model.head(model.late(hidden) if step == 5 else hidden).sum().backward()
            optimizer.step()
        torch.save(model.body.state_dict(), "last.pt")
    main()
    import gc; gc.collect()
"""


def test_it_is_measured_to_the_last_step_though_the_model_is_gone(jobs):
    outcome = jobs.run_script(SCRIPT)
    assert not {"FZ403", "FZ206"} & {code for code, _ in jobs.problems}
    account = jobs.report["account"]
    assert account["moved"] == {
        "tensors": 7,
        "parameters": 64,
        "parts": ["body", "late", "head", "tensors outside any model"],
    }
    assert (account["still"]["parts"], account["frozen"]["parts"]) == (["pooler", "idle"], ["stem"])
    assert "freezelint: moved: body, late, head and 1 more (64 parameters)\n" in outcome.stderr
    assert "freezelint: stayed still, though set to train: pooler and idle (40 parameters)\n" in outcome.stderr
    assert (account["saves"], account["unsaved"]["parts"]) == ([{"path": "train.py", "line": 17}], ["late", "head"])
    assert "saved at train.py:17; moved, and not seen in a save: late and head (40 parameters)\n" in outcome.stderr
    assert "guarded 2 frozen tensors for 6 steps" in outcome.stderr.splitlines()[-1]
