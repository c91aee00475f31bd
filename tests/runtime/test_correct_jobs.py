"""Jobs that are correct but awkward finish under `run` with no finding, and with the weights of a plain run."""

from importlib.util import find_spec

import pytest

START = """
    import copy, gc, hashlib, sys, torch, freezelint
    from torch import nn
    torch.manual_seed(0)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout(0.1)) for _ in "abc"))
            self.head = nn.Linear(4, 4)
        def forward(self, x):
            return self.head(self.blocks(x))
    def sgd(*parts):
        return torch.optim.SGD([each for part in parts for each in part.parameters()], lr=0.05, momentum=0.9)
    def train(model, *optimizers, steps=4, then=lambda: None):
        for _ in range(steps):
            model.zero_grad()
            model(torch.randn(6, 4, dtype=next(model.parameters()).dtype)).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
            then()
    def average(copy, model):
        for mean, value in zip(copy.parameters(), model.parameters()):
            mean.data.mul_(0.9).add_(value.data, alpha=0.1)
    model = Net()
"""
END = """
    tensors = [getattr(each, "_local_tensor", each) for each in model.state_dict().values()]
    print("weights", hashlib.sha256(repr([each.tolist() for each in tensors]).encode()).hexdigest())
"""
LLAMA = """
    import peft, transformers
    sizes = dict(vocab_size=32, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, attention_bias=True))
    tokens = torch.randint(32, (2, 8))
    def adapted(base):
        return peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"], lora_dropout=0.1)).train()
    def train(model):
        optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=0.01)
        for _ in range(4):
            optimizer.zero_grad(); model(tokens, labels=tokens).loss.backward(); optimizer.step()
"""
JOBS = {
    "a schedule that runs out of blocks": """
        model.blocks.requires_grad_(False)
        optimizer = sgd(model)
        for epoch in range(5):
            for name, parameter in model.named_parameters():
                if name.startswith(f"blocks.{2 - epoch}."):
                    parameter.requires_grad = True
            train(model, optimizer)
    """,
    "a slice that grows past the end": """
        optimizer = sgd(model)
        for epoch in range(5):
            model.blocks[epoch : epoch + 1].requires_grad_(False)
            train(model, optimizer)
    """,
    "thawing with a new group for each block": """
        optimizer = sgd(freezelint.freeze(model, "blocks").head)
        for index in (2, 1, 0):
            train(model, optimizer)
            freezelint.unfreeze(model, f"blocks.{index}")
            optimizer.add_param_group({"params": model.blocks[index].parameters()})
        train(model, optimizer)
    """,
    "a probe, then everything, with one optimizer": """
        model.blocks.requires_grad_(False)
        optimizer = sgd(model)
        for epoch in range(4):
            if epoch >= 1:
                model.requires_grad_(True)
            train(model, optimizer, steps=8)
    """,
    "a probe, then everything, with a new optimizer": """
        model.blocks.requires_grad_(False)
        for stage in range(2):
            train(model, sgd(model), steps=14)
            model.requires_grad_(True)
    """,
    "stages that each start by freezing everything": """
        def begin(parts):
            for parameter in model.parameters():
                parameter.requires_grad = False
            for part in parts:
                part.requires_grad_(True)
        optimizer = sgd(model)
        for parts in ([model.head], [model.head, model.blocks]):
            begin(parts)
            train(model, optimizer, steps=14)
    """,
    "flags computed from the epoch": """
        optimizer = sgd(model)
        for epoch in range(3):
            for name, parameter in model.named_parameters():
                parameter.requires_grad = epoch > 0 or name.startswith("head")
            train(model, optimizer, steps=8)
    """,
    "freezing from the bottom up": """
        optimizer = sgd(model)
        for index in range(3):
            train(model, optimizer)
            freezelint.freeze(model, f"blocks.{index}")
        train(model, optimizer)
    """,
    "a random block at a time": """
        optimizer = sgd(model)
        for _ in range(12):
            model.blocks.requires_grad_(False)
            model.blocks[int(torch.randint(3, ()))].requires_grad_(True)
            train(model, optimizer, steps=3)
    """,
    "validation that restores the flags": """
        model.blocks[0].requires_grad_(False)
        def validate():
            flags = [each.requires_grad for each in model.parameters()]
            model.requires_grad_(False).eval()(torch.ones(4))
            for each, flag in zip(model.train().parameters(), flags):
                each.requires_grad = flag
        train(model, sgd(model), steps=16, then=validate)
    """,
    "resuming": """
        optimizer = sgd(freezelint.freeze(model, "blocks"))
        train(model, optimizer)
        torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
        model = freezelint.freeze(Net(), "blocks")
        optimizer = sgd(model)
        for target, state in zip((model, optimizer), torch.load("last.pt")):
            target.load_state_dict(state)
        train(model, optimizer)
    """,
    "another checkpoint under a plain freeze": """
        model.blocks.requires_grad_(False)
        optimizer = sgd(model)
        train(model, optimizer)
        model.load_state_dict(Net().state_dict())
        train(model, optimizer)
    """,
    "loading, then freezing again": """
        optimizer = sgd(freezelint.freeze(model, "blocks"))
        train(model, optimizer)
        model.load_state_dict(Net().state_dict())
        train(freezelint.freeze(model, "blocks"), optimizer)
    """,
    "initialising, then freezing again": """
        optimizer = sgd(freezelint.freeze(model, "blocks"))
        train(model, optimizer)
        model.blocks[0][0].weight.data.normal_()
        train(freezelint.freeze(model, "blocks"), optimizer)
    """,
    "a baseline loaded after training": """
        train(model, sgd(freezelint.freeze(model, "blocks")))
        model.load_state_dict(Net().state_dict())
    """,
    "converting between stages": """
        model.blocks.requires_grad_(False)
        train(model, sgd(model))
        train(model, sgd(model.bfloat16().float()))
        train(model, sgd(model.double()))
    """,
    "an optimizer for each part": """
        model.blocks[0].requires_grad_(False)
        train(model, sgd(model.blocks[1]), sgd(model.blocks[2]), sgd(model.head), steps=16)
    """,
    "an optimizer that joins late": """
        first, second = sgd(model.head), sgd(model.blocks)
        gc.freeze()
        train(model, first, steps=16)
        train(model, first, second)
    """,
    "a GAN": """
        critic = Net()
        optimizers = sgd(model), sgd(critic)
        for turn in (0, 1) * 16:
            model.requires_grad_(turn == 0), critic.requires_grad_(turn == 1)
            train(nn.Sequential(model, critic), optimizers[turn], steps=1)
    """,
    "distillation": """
        teacher, optimizer = freezelint.freeze(Net()), sgd(model)
        for _ in range(6):
            x = torch.randn(6, 4)
            optimizer.zero_grad(); (model(x) - teacher(x)).square().mean().backward(); optimizer.step()
    """,
    "a mean teacher with weights of its own": """
        teacher = Net().requires_grad_(False)
        train(model, sgd(model), steps=12, then=lambda: average(teacher, model))
    """,
    "a momentum encoder inside the model": """
        model.slow = copy.deepcopy(model.blocks).requires_grad_(False)
        model.slow_head = copy.deepcopy(model.head).requires_grad_(False)
        def update():
            average(model.slow, model.blocks), average(model.slow_head, model.head)
        train(model, sgd(model), steps=12, then=update)
    """,
    "an average of a partly frozen model": """
        mean = copy.deepcopy(freezelint.freeze(model, "blocks.0")).requires_grad_(False)
        train(model, sgd(model), steps=12, then=lambda: average(mean, model))
    """,
    "a target network copied now and then": """
        target, optimizer = Net().requires_grad_(False), sgd(model)
        for _ in range(3):
            train(model, optimizer)
            target.load_state_dict(model.state_dict())
    """,
    "a codebook that its layer updates": """
        class Codebook(nn.Module):
            def __init__(self):
                super().__init__()
                self.codes = nn.Parameter(torch.zeros(4), requires_grad=False)
            def forward(self, x):
                self.codes.data.lerp_(x.detach().mean(0), 0.1)
                return x + self.codes
        model.blocks.append(Codebook())
        train(model, sgd(model), steps=8)
    """,
    "a sweep over new models": """
        for frozen in (["blocks.0"], ["blocks.0", "blocks.1"], ["head"]):
            model = Net()
            for name, parameter in model.named_parameters():
                parameter.requires_grad = not any(name.startswith(each) for each in frozen)
            train(model, sgd(model))
    """,
    "a sweep over depths": """
        for depth in (3, 1):
            model = Net()
            del model.blocks[depth:]
            for name, parameter in model.named_parameters():
                if name.startswith("blocks.2."):
                    parameter.requires_grad = False
            train(model, sgd(model))
    """,
    "a sweep that resets one model": """
        for trained in ("head", "blocks.2", "blocks"):
            model.load_state_dict(Net().state_dict())
            train(model, sgd(freezelint.freeze(model, train_only=trained)))
    """,
    "a new head for each task": """
        freezelint.freeze(model, "blocks")
        for size in (2, 3, 5):
            model.head = nn.Linear(4, size)
            train(model, sgd(model.head))
    """,
    "tracing, scripting and a gradient penalty in the first steps": """
        optimizer = sgd(model)
        for convert in (torch.fx.symbolic_trace, torch.jit.script, lambda net: torch.jit.trace(net, torch.ones(4))):
            convert(copy.deepcopy(model).eval())(torch.ones(4))
            x = torch.randn(6, 4, requires_grad=True)
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            optimizer.zero_grad(); slope.square().sum().backward(); optimizer.step()
        model.blocks = torch.jit.script(model.blocks)
        train(model, sgd(model))
    """,
    "compiling in place, with a change of mode inside": """
        optimizer, graphs = sgd(model), []
        model.blocks.compile(backend=lambda graph, _: graphs.append(graph) or graph)
        torch.compile(lambda x: model.head.train()(x), backend="eager", fullgraph=True)(torch.ones(4))
        train(model, optimizer)
        model.register_buffer("graphs", torch.tensor(len(graphs)))
    """,
    "L-BFGS": """
        optimizer = torch.optim.LBFGS(freezelint.freeze(model, "blocks").head.parameters(), max_iter=3)
        def closure():
            optimizer.zero_grad(); loss = model(torch.ones(4)).square().sum(); loss.backward()
            return loss
        for _ in range(3):
            optimizer.step(closure)
    """,
    "merging and unmerging, declared": LLAMA
    + """
    model = freezelint.freeze(adapted(base), train_only="*.lora_*")
    for _ in range(2):
        train(model)
        model.merge_adapter(); model(tokens); model.unmerge_adapter()
    """,
    "merging and adapting anew": LLAMA
    + """
    for _ in range(2):
        model = adapted(base)
        train(model)
        base = model.merge_and_unload()
    """,
    "Lightning with validation and a thaw": """
        import lightning
        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = freezelint.freeze(model, "blocks")
            def on_train_epoch_start(self):
                if self.current_epoch == 1:
                    assert freezelint.unfreeze(self.net, "blocks").blocks[0][2].training
            def training_step(self, x):
                return self.net(x).square().mean()
            validation_step = training_step
            def configure_optimizers(self):
                return sgd(self)
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
        data = torch.utils.data.DataLoader(torch.randn(8, 4), 2)
        lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet).fit(Module(), data, data)
    """,
}
FOUR_BITS = """
    base.save_pretrained("base")
    quantized = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
    base = transformers.AutoModelForCausalLM.from_pretrained("base", quantization_config=quantized, device_map="cpu")
    base = peft.prepare_model_for_kbit_training(base, use_gradient_checkpointing=False)
    model = freezelint.freeze(adapted(base), train_only="*.lora_*")
    with freezelint.Guard(model):
        train(model)
"""
GROUP = """
    import torch.distributed as distributed
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
"""
ON_TWO_RANKS = {
    "DDP, wrapped again after a thaw": """
        train(nn.parallel.DistributedDataParallel(freezelint.freeze(model, "blocks")), sgd(model))
        train(nn.parallel.DistributedDataParallel(freezelint.unfreeze(model)), sgd(model))
    """,
    "an average on one rank": """
        model.blocks[0].requires_grad_(False)
        mean = copy.deepcopy(model).requires_grad_(False) if rank == 0 else None
        train(nn.parallel.DistributedDataParallel(model), sgd(model), then=lambda: mean and average(mean, model))
    """,
    "FSDP2 with a plain freeze": """
        from torch.distributed.fsdp import fully_shard
        mesh = distributed.init_device_mesh("cpu", (2,))
        fully_shard(model.blocks.requires_grad_(False), mesh=mesh)
        train(fully_shard(model, mesh=mesh), sgd(model), steps=8)
    """,
    "FSDP1 with a plain freeze": """
        from torch.distributed.fsdp import FullyShardedDataParallel
        model.blocks.requires_grad_(False)
        model = FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)
        train(model, sgd(model), steps=8)
        torch.save(model.state_dict(), f"{rank}.pt")
    """,
    "a model for each rank": """
        model.blocks.requires_grad_(rank == 1)
        train(model, sgd(model), steps=40, then=lambda: distributed.all_reduce(torch.ones(1)))
    """,
    "DDP in a group for each rank": """
        groups = [distributed.new_group([each]) for each in (0, 1)]
        model.blocks.requires_grad_(rank == 1)
        train(nn.parallel.DistributedDataParallel(model, process_group=groups[rank]), sgd(model))
    """,
    "pipeline stages": """
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
        model.blocks[0].requires_grad_(rank == 1)
        schedule = ScheduleGPipe(PipelineStage(model, rank, 2, torch.device("cpu")), 2, loss_fn=nn.functional.mse_loss)
        optimizer = sgd(model)
        for _ in range(3):
            schedule.step(torch.randn(4, 4)) if rank == 0 else schedule.step(target=torch.randn(4, 4))
            optimizer.step(); optimizer.zero_grad()
    """,
}


def assert_same(jobs, plain, guarded):
    for expected, outcome in zip(plain, guarded, strict=True):
        assert expected.status == 0, expected.stderr
        assert outcome.status == 0, outcome.stderr
        assert outcome.stdout.split()[-2:] == ["weights", expected.stdout.split()[-1]]
    assert jobs.problems == [], guarded[0].stderr
    assert jobs.report["steps"] >= 3 and not jobs.report["unguarded"]


@pytest.mark.parametrize("job", JOBS)
def test_in_one_process(jobs, job):
    jobs.write("train.py", START, JOBS[job], END)
    assert_same(jobs, jobs.fork(["train.py"]), [jobs.run("train.py")])


@pytest.mark.skipif(not find_spec("bitsandbytes"), reason="needs bitsandbytes")
def test_the_casts_of_bitsandbytes(jobs):
    jobs.write("train.py", START, LLAMA, FOUR_BITS, END)
    assert_same(jobs, jobs.fork(["train.py"]), [jobs.run("train.py")])


@pytest.mark.parametrize("job", ON_TWO_RANKS)
def test_on_two_ranks(jobs, job):
    jobs.write("train.py", START, GROUP, ON_TWO_RANKS[job], END, "distributed.barrier()\n")
    assert_same(jobs, jobs.on_two_ranks("train.py"), jobs.on_two_ranks("run", "--report", "report.json", "train.py"))
