"""`run` reads the real graph in the first steps, and reports through the rules of `check`."""

import pytest

START = """
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint
    torch.manual_seed(0)
    def block():
        return nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1))
    def sgd(*parts):
        return torch.optim.SGD([each for part in parts for each in part.parameters()], lr=0.01)
    def train(optimizer, loss_of, steps=5):
        for step in range(steps):
            optimizer.zero_grad()
            loss_of(torch.randn(3, 4)).backward()
            optimizer.step()
    def tuned(*names):
        model = nn.ModuleDict({name: block() for name in ("stem", *names)}).requires_grad_(False)
        model[names[0]].requires_grad_(True)
        model[names[1]].requires_grad_(True)
        return model
"""
MISTAKES = {
    "each kind of cut, in a function that has returned by the end": """
        def main():
            model = nn.ModuleDict({name: block() for name in ("a", "b", "c", "d", "head", "unused", "logged")})
            def total(losses):
                return torch.tensor(losses, requires_grad=True).sum()  # FZ403
            def loss_of(x):
                first = model.a(x)
                first = first.relu().data  # FZ403
                second = checkpoint(model.b, x, use_reentrant=True)  # FZ403
                third = total([model.c(x).sum() for _ in range(2)])
                fourth = model.d(x).mean().item()  # FZ403
                print(model.logged(x).mean().item(), model.unused(x).shape)
                return model.head(first + second).sum() + third + fourth
            train(sgd(model), loss_of, steps=2)
        main()
    """,
    "tensors that no optimizer holds": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = block()
                self.heads = [block(), block()]  # FZ206
                self.gate = nn.Parameter(torch.ones(4)).double()  # FZ206
            def forward(self, x):
                return sum(head(self.body(x)) for head in self.heads) * self.gate
        model = Net()
        criterion = nn.Linear(4, 1).double()  # FZ206
        temperature = nn.Parameter(torch.ones(()))  # FZ206
        by_hand = nn.Parameter(torch.ones(()))
        optimizer = sgd(model)
        for _ in range(4):
            (criterion(model(torch.randn(3, 4))) * temperature * by_hand).sum().backward()
            optimizer.step()
            by_hand.data -= 0.01 * by_hand.grad
    """,
    "a second stage": """
        model = nn.ModuleDict({"tower": block(), "head": block()})
        model.tower.requires_grad_(False)
        def loss_of(x):
            with torch.no_grad():  # FZ403
                features = model.tower(x)
            return model.head(features).sum()
        optimizer = sgd(model)
        train(optimizer, loss_of, steps=20)
        model.tower.requires_grad_(True)
        train(optimizer, loss_of)
    """,
    "eval mode after validation, compiled": """
        import transformers
        model = transformers.GPT2Model(transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=0, n_head=1))
        compiled, optimizer = torch.compile(torch.sum, backend="eager"), sgd(model)
        def loss_of(x):
            return compiled(model(inputs_embeds=x[None], use_cache=False).last_hidden_state)
        train(optimizer, loss_of, steps=20)
        model.eval()  # FZ212
        train(optimizer, loss_of)
    """,
    "a teacher's dropout": """
        model = nn.ModuleDict({"student": block(), "teacher": block().requires_grad_(False).eval()})
        model.train()  # FZ212
        train(sgd(model.student), lambda x: (model.student(x) - model.teacher(x)).square().sum())
    """,
}
CORRECT = {
    "a generator that trains every fifth step, and evaluation with each": """
        model = tuned("generator", "critic")
        first, second = sgd(model.generator), sgd(model.critic)
        judge = block().requires_grad_(False)
        for step in range(1, 16):
            with torch.no_grad():
                fake = model.generator(torch.randn(3, 4))
                print(judge(fake).mean())
            second.zero_grad(); model.critic(fake).sum().backward()
            model.eval()
            second.step()
            model.train()
            if step % 5 == 0:
                train(first, lambda x: model.critic(model.generator(x)).sum(), steps=1)
    """,
    "a warm-up, accumulation and a checkpoint whose input has a gradient": """
        model = tuned("tower", "head")
        optimizer = sgd(model)
        for step in range(8):
            optimizer.zero_grad()
            for _ in range(6):
                features = model.tower(torch.randn(3, 4))
                if step < 6:
                    features = features.detach().requires_grad_()
                checkpoint(model.head, features, use_reentrant=True).sum().backward()
            optimizer.step()
    """,
}
LATE = """
    model = tuned("tower", "head")
    optimizer = sgd(model)
    train(optimizer, lambda x: model.head(model.tower(x).detach()).sum())
    train(optimizer, lambda x: model.head(model.tower(x)).sum())
"""


@pytest.mark.parametrize("job", MISTAKES)
def test_mistakes(jobs, job):
    outcome = jobs.run_script(START, MISTAKES[job], "print('finished')\n")
    lines = enumerate((jobs.root / "train.py").read_text().splitlines(), 1)
    assert jobs.problems == [(text[-5:], line) for line, text in lines if "# FZ" in text], outcome.stderr
    assert "finished" in outcome.stdout
    begins = 20 if "steps=20" in MISTAKES[job] else 0
    assert all(each["step"] <= begins + 4 for each in jobs.report["diagnostics"] if each["severity"] != "note")


@pytest.mark.parametrize("job", CORRECT)
def test_correct_jobs(jobs, job):
    outcome = jobs.run_script(START, CORRECT[job])
    assert (outcome.status, jobs.problems, jobs.report["withdrawn"]) == (0, [], []), outcome.stderr
    assert (jobs.report["account"]["moved"]["tensors"], jobs.report["account"]["still"]["tensors"]) == (4, 0)


def test_what_a_later_step_disproves_is_withdrawn(jobs):
    outcome = jobs.run_script(START, LATE)
    assert "error FZ403" in outcome.stderr and "withdrawn: FZ403 at train.py:21" in outcome.stderr
    assert (outcome.status, jobs.problems) == (0, [])


def test_following_the_steps_keeps_nothing_alive_and_compiles_nothing_again(jobs):
    jobs.write(
        "train.py",
        START,
        """
        import gc, warnings, weakref
        warnings.simplefilter("error", UserWarning)
        def first():
            model, loss = block(), nn.Linear(4, 1).eval()
            optimizer = sgd(model)
            for step in range(3):
                hidden = model(torch.randn(3, 4))
                loss(hidden).sum().backward(); optimizer.step()
                reference = weakref.ref(hidden)
                del hidden
                assert reference() is None
            train(sgd(model), lambda x: model(x).sum(), steps=1)
            return weakref.ref(model[0].weight)
        weight = first()
        gc.collect()
        assert weight() is None
        torch.compiler.reset()
        graphs, model = [], block()
        optimizer = sgd(model)
        compiled = torch.compile(lambda x: model(x).sum(), backend=lambda graph, _: graphs.append(graph) or graph)
        train(optimizer, compiled)
        train(sgd(model), compiled)
        print(len(graphs), model[0].weight.tolist())
        """,
    )
    (plain,), guarded = jobs.fork(["train.py"]), jobs.run("train.py")
    assert (guarded.status, guarded.stdout, plain.stdout[:2]) == (0, plain.stdout, "1 "), guarded.stderr
