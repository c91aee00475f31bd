"""FZ215 in `run`. `# FZ215` marks each line on which a finding is expected."""

from projects import marked_lines

SETUP = """
    import torch
    from torch import nn, optim
    from torch.optim import lr_scheduler

    def net(dtype=torch.float32):
        return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)).to(dtype)

    def groups(model, **first):
        return [{"params": model[0].parameters(), **first}, {"params": model[1:].parameters()}]

    def fit(model, optimizer, scheduler=None, before_step=lambda step: None, steps=5):
        for step in range(steps):
            optimizer.zero_grad()
            model(torch.randn(4, 8).to(model[0].weight.dtype)).square().sum().backward()
            before_step(step)
            optimizer.step()
            if scheduler:
                scheduler.step()
"""


def run(jobs, script):
    outcome = jobs.run_script(SETUP, script)
    assert outcome.status == 0, outcome.stderr
    assert jobs.problems == marked_lines(jobs.root / "train.py"), outcome.stderr
    return outcome.stderr


def test_flattened_rates(jobs):
    script = """
        def scheduled(optimizer, rate_at):
            def set_rates(step):
                for group in optimizer.param_groups:
                    group["lr"] = rate_at(step, group.setdefault("first", group["lr"]))
                optimizer.param_groups[0]["lr"] *= 1
            fit(model, optimizer, before_step=set_rates)

        model = net()
        scheduled(optim.SGD(groups(model, lr=1e-5)), lambda step, own: 1e-3 / (step + 1))  # FZ215
        scheduled(optim.SGD(groups(model, lr=1e-5)), lambda step, own: 1e-3)  # FZ215
        scheduled(optim.SGD(groups(model, lr=1e-5)), lambda step, own: own * step / 5)
        scheduled(optim.SGD(groups(model, lr=1e-5)), lambda step, own: 1e-6 if step < 4 else own)
        scheduled(optim.SGD(groups(model, lr=1e-5)), lambda step, own: own if step < 2 else 1e-3)
        scheduled(optim.SGD(groups(model, lr=0)), lambda step, own: own if step < 2 else 1e-3 / step)
        optimizer = optim.SGD(groups(model, lr=1e-5))  # FZ215
        fit(model, optimizer, lr_scheduler.OneCycleLR(optimizer, 1e-3, 10))
    """
    assert "the groups were given 1e-05 and 0.001" in run(jobs, script)


def test_updates_that_round_away(jobs):
    script = """
        class Compensating(optim.AdamW):
            def step(self):
                super().step()

        model = net(torch.bfloat16)
        fit(model, optim.AdamW(model.parameters(), 1e-4))  # FZ215
        fit(model, optim.AdamW(model.parameters(), 2e-2))
        fit(model, Compensating(model.parameters(), 1e-4))
        optimizer = optim.AdamW(model.parameters(), 2e-2)
        fit(model, optimizer, lr_scheduler.LambdaLR(optimizer, lambda step: 1e-4 if step < 4 else 1), steps=9)
        model = net(torch.bfloat16)
        optimizer = optim.AdamW(model.parameters(), 1e-4)  # FZ215
        fit(model, optimizer, lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 2, (6 - step) / 4)), steps=6)
    """
    assert "1.weight" in run(jobs, script)


def test_the_findings_of_check(jobs):
    script = """
        def mask(step):
            model[0].weight.grad[:4] = 0  # FZ215

        model = net()
        fit(model, optim.AdamW(model.parameters()), before_step=mask)
        assert "grad" not in vars(nn.Parameter)
        model, keep = net(), torch.arange(8) > 3
        model[0].bias.register_hook(lambda grad: grad * keep)  # FZ215
        fit(model, optim.AdamW(model.parameters()))
        fit(model, optim.SGD([*model.parameters(), model[2].bias]))  # FZ215
        fit(model, optim.SGD(groups(model, lr_scale=0.1)))  # FZ215
    """
    run(jobs, script)


def test_compiled_code_may_read_a_masked_gradient(jobs):
    script = """
        @torch.compile(backend="eager", fullgraph=True)
        def size(parameter):
            return parameter.grad.norm()

        def mask(step):
            model[0].weight.grad[:4] = 0  # FZ215
            assert size(model[0].weight) > 0

        model = net()
        fit(model, optim.AdamW(model.parameters()), before_step=mask, steps=1)
    """
    run(jobs, script)


def test_a_schedule_that_never_leaves_zero(jobs):
    script = """
        model = net()
        optimizer = optim.SGD(model.parameters())  # FZ215
        fit(model, optimizer, lr_scheduler.LambdaLR(optimizer, lambda step: max(0, -1 - step)))
    """
    assert "at a rate of zero in every step" in run(jobs, script)
