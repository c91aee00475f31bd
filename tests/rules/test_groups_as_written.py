"""FZ215 in `check`, without data. `# FZ215` marks each line on which a finding is expected."""

from projects import marked_lines

SETUP = """
    import functools
    import torch
    from torch import nn, optim

    loader = torch.utils.data.DataLoader(torch.load("data.pt"))

    def net():
        model = nn.Sequential(nn.Embedding(8, 8), nn.Linear(8, 8), nn.Linear(8, 2))
        model[1].bias.requires_grad_(False)
        return model

    def groups(model, **first):
        return [{"params": model[0].parameters(), **first}, {"params": model[1:].parameters()}]

    def fit(model, optimizer, before_step=lambda: None):
        for batch in loader:
            model(batch).sum().backward()
            before_step()
            optimizer.step()
"""


def check(project, script):
    report = project.check_script(SETUP, script)
    assert report.problems == marked_lines(project.root / "train.py"), report["diagnostics"]
    return "\n".join(text for found in report["diagnostics"] for text in (found["message"], *found["notes"]))


def test_scales_that_nothing_reads(project):
    script = """
        def never_called(optimizer):
            for group in optimizer.param_groups:
                group["lr"] = 0.1 * group["lr_scale"]

        def late_in_training(optimizer):
            for group in optimizer.param_groups:
                group["lr"] = 0.1 * group.get("lr_mult", 1)

        model = net()
        optimizer = optim.SGD(groups(model, lr_scale=0.1), lr=0.5)  # FZ215
        scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader))
        fit(model, optimizer)
        fit(model, optim.AdamW(groups(model, decay_mult=0.0)))  # FZ215
        fit(model, optim.SGD(groups(model, lr=0.05, lr_scale=0.1), lr=0.5))
        fit(model, optim.SGD(groups(model, lr_scale=1.0, name="table", depth=3)))
        fit(model, other := optim.SGD(groups(model, lr_mult=0.1)))
        if len(loader) == 10**6:
            late_in_training(other)
    """
    text = check(project, script)
    assert "0 (64 parameters) will get the full rate of 0.5, where the lowest scale is 0.1" in text
    assert "the full weight decay of 0.01" in text


def test_a_missing_package_may_read_a_scale(project):
    script = """
        from not_installed import adjust
        model = net()
        optimizer = optim.SGD(groups(model, lr_scale=0.1))
        adjust(optimizer)
        fit(model, optimizer)
        fit(model, optim.SGD([*model.parameters(), model[2].weight]))  # FZ215
    """
    assert "lists 2.weight (16 parameters) twice" in check(project, script)


def test_rates_of_zero(project):
    script = """
        model = net()
        fit(model, optim.SGD(groups(model, lr=0)))  # FZ215
        model = net()
        optimizer = optim.SGD(model.parameters())  # FZ215
        warm_up = optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
        fit(model, optimizer)
        model = net()
        model[0].requires_grad_(False)
        fit(model, optim.SGD(groups(model, lr=0)))
        model = net()
        fit(model, optim.SGD(groups(model, lr=0)))
        fit(model, optim.SGD(model.parameters()))
    """
    assert "nothing steps its scheduler" in check(project, script)


def test_masks(project):
    script = """
        def masked(mask_gradient=None, hook=None):
            model = net()
            if hook:
                model[0].weight.register_hook(hook)
            fit(model, optim.AdamW(model.parameters()), lambda: mask_gradient and mask_gradient(model))

        keep = torch.zeros(8, 1)
        keep[7] = 1
        masks, scales = {"0.weight": keep}, torch.linspace(0, 1, 8)

        def by_name(model):
            for name, parameter in model.named_parameters():
                if parameter.grad is not None and name in masks:
                    parameter.grad.mul_(masks[name].to(parameter.device))  # FZ215

        def through_a_variable(model):
            grads = model[0].weight.grad
            old = torch.arange(8) != 7
            grads.data[old, :] = grads.data[old, :].fill_(0)  # FZ215

        def zero_rows(count, grad):
            grad = grad.clone()
            grad[:count] = 0  # FZ215
            return grad

        def no_masks(model):
            for parameter in model.parameters():
                parameter.grad[parameter.grad.isnan()] = 0
                parameter.grad *= torch.rand_like(parameter) > 0.5
                parameter.grad.mul_(1 / len(loader))
                parameter.grad.zero_()
            model[0].weight.grad[0] = 0

        masked(by_name)
        masked(through_a_variable)
        masked(hook=lambda grad: grad * keep)  # FZ215
        masked(hook=functools.partial(zero_rows, 7))
        masked(no_masks, lambda grad: grad * scales)
    """
    assert "weight decay still moves the values of 0 (64 parameters)" in check(project, script)


def test_masks_in_the_hooks_of_trainers(project):
    script = """
        import lightning as L
        from transformers import Trainer, TrainerCallback, TrainingArguments

        class Task(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = net()
                self.net[0].weight.data[7] = self.net[0].weight.data[2]

            def training_step(self, batch, index):
                return self.net(batch).sum()

            def on_after_backward(self):
                self.net[0].weight.grad[:7] = 0  # FZ215

            def configure_optimizers(self):
                return optim.AdamW(self.parameters())

        class OldRows(TrainerCallback):
            def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
                model[0].weight.grad[:7].zero_()  # FZ215

        L.Trainer().fit(Task(), loader)
        Trainer(net(), TrainingArguments("out", weight_decay=0.1), callbacks=[OldRows]).train()
    """
    check(project, script)
