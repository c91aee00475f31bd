"""The guard in a plain loop: each route of drift is caught, and each deliberate change passes."""

import contextlib
import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from training import Net, freeze_by_hand, loss_of, next_line, summary, train

import freezelint
from freezelint import FreezeError, FreezeWarning, Guard, freeze, unfreeze
from freezelint.runtime import seals
from freezelint.runtime.checksum import checksum

pytestmark = pytest.mark.filterwarnings("error::freezelint.FreezeWarning")


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def shifted(module):
    return {name: value + 1 for name, value in module.state_dict().items()}


def in_place(change):
    def changed(model):
        with torch.no_grad():
            change(model.body[0].weight)

    return changed


def in_training_mode(model):
    model.body[1].training = True
    with torch.no_grad():
        loss_of(model)
    model.body[1].training = False


def by_one_bit(model):
    model.body[0].weight.data.view(torch.int32)[3, 3] ^= 1


ROUTES = {
    "in place": (in_place(lambda weight: weight.add_(1)), "in place"),
    "lerp": (in_place(lambda weight: weight.lerp_(torch.ones_like(weight), 0.01)), "moving average"),
    "foreach": (in_place(lambda weight: torch._foreach_mul_([weight], 0.99)), "in place"),
    "data write": (lambda model: model.body[0].weight.data.mul_(0.99), "through .data"),
    "negation": (lambda model: model.body[0].weight.data.neg_(), "through .data"),
    "constant tensor": (lambda model: model.body[1].weight.data.mul_(0.99), "through .data"),
    "one bit": (by_one_bit, "through .data"),
    "data assigned": (lambda model: setattr(model.body[0].weight, "data", model.body[0].weight + 1), ".data was"),
    "dtype": (lambda model: model.double(), "converted from torch.float32 to torch.float64"),
    "load": (lambda model: model.body.load_state_dict(shifted(model.body)), "load_state_dict"),
    "assign": (lambda model: model.body.load_state_dict(shifted(model.body), assign=True), "replaced"),
    "statistics": (in_training_mode, "ran in training mode"),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_declared_freeze_is_strict(device, route):
    change, cause = ROUTES[route]
    line = next_line()
    model = freeze(Net().to(device), "body")
    with pytest.raises(FreezeError) as caught, Guard(model):
        train(model, sgd(model.head.parameters()), 6, {3: lambda: change(model)})
    finding = caught.value.findings[0]
    assert (finding.code, finding.line) == ("FZ401", line) and finding.path.endswith("test_guard.py")
    assert finding.step in ((3, 4, 5, 6) if "through" in cause else (3,))
    assert all(name.startswith("body.") for name in finding.names) and finding.names
    assert cause in str(caught.value)


MEANT = ("assign", "dtype", "load")


@pytest.mark.parametrize("route", MEANT)
def test_a_plain_freeze_allows_loading_and_converting(device, route):
    model = Net().to(device)
    freeze_by_hand(model.body)
    with Guard(model) as guard:
        train(model, sgd(model.parameters()), at={1: lambda: ROUTES[route][0](model)})
    assert not guard.findings


@pytest.mark.parametrize("route", sorted(ROUTES.keys() - {"statistics", *MEANT}))
def test_a_plain_freeze_warns_of_any_other_write(device, route):
    model = Net().to(device)
    with pytest.warns(FreezeWarning, match="frozen here, changed"), Guard(model) as guard:
        line = next_line()
        model.body.requires_grad_(False).eval()
        train(model, sgd(model.parameters()), 6, {3: lambda: ROUTES[route][0](model)})
    assert [(each.code, each.severity, each.line) for each in guard.findings] == [("FZ401", "warning", line)]


def test_a_numpy_write_after_the_last_step_is_caught_at_the_end():
    model = freeze(Net(), "body")
    with pytest.raises(FreezeError, match=r"body\.0\.bias, frozen here, changed"), Guard(model):
        train(model, sgd(model.parameters()))
        model.body[0].bias.numpy()[0] += 1


def test_checksums_are_spread_over_steps(monkeypatch):
    layers = [nn.Linear(8, 8) for _ in range(20)]
    model = freeze(nn.Sequential(*layers), train_only="19")
    read = []
    with pytest.raises(FreezeError, match="between steps") as caught, Guard(model):
        optimizer = sgd(layers[-1].parameters())
        monkeypatch.setattr(seals, "checksum", lambda tensor: read.append(tensor) or checksum(tensor))
        train(model, optimizer, 100, {2: lambda: layers[15].weight.data.add_(1)})
    assert 2 <= caught.value.findings[0].step <= 21
    assert len(read) <= 3 * 38


def test_max_norm(device):
    model = nn.ModuleDict({"table": nn.Embedding(4, 8, max_norm=0.1), "head": nn.Linear(8, 1)}).to(device)
    optimizer = sgd(model.head.parameters())
    with pytest.raises(FreezeError, match="max_norm"), Guard(freeze(model, "table")):
        model.head(model.table(torch.tensor([1], device=device))).sum().backward()
        optimizer.step()


def test_signals_without_a_change_pass(device):
    model = freeze(Net().to(device), "body")
    same = copy.deepcopy(model.body.state_dict())
    at = {
        2: lambda: model.body.load_state_dict(same),
        3: lambda: model.body.load_state_dict(same, assign=True),
        4: lambda: model.cpu().to(device).train(),
        5: lambda: torch.utils.swap_tensors(model.body[0].bias, nn.Parameter(model.body[0].bias.clone(), False)),
        6: lambda: pickle.dumps(model),
    }
    with Guard(model) as guard:
        train(model, sgd(model.parameters()), 7, at)
    assert not guard.findings


OPTIMIZERS = {
    "momentum": sgd,
    "loop": lambda parameters: torch.optim.AdamW(parameters, foreach=False),
    "foreach": lambda parameters: torch.optim.AdamW(parameters, foreach=True),
    "fused": lambda parameters: torch.optim.AdamW(parameters, fused=True),
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_zeroed_gradient_moves_a_frozen_weight(device, kind):
    model = Net().to(device)
    line = next_line()
    at = {3: lambda: model.body[0].requires_grad_(False)}
    with pytest.raises(FreezeError, match="set_to_none=False") as caught, Guard(model):
        train(model, OPTIMIZERS[kind](model.parameters()), 6, at, set_to_none=False)
    (finding,) = caught.value.findings
    assert (finding.code, finding.step, finding.line) == ("FZ401", 3, line)
    assert "body.0.weight" in finding.names


@pytest.mark.parametrize("cleared", ["never", "after the step"])
def test_a_gradient_from_before_the_freeze(device, cleared):
    model = Net().to(device)
    optimizer = sgd(model.parameters())
    loss_of(model).backward()
    freeze_by_hand(model.body)
    with pytest.raises(FreezeError, match="from before the freeze") as caught, Guard(model):
        for _ in range(4):
            loss_of(model).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
            optimizer.step()
            (model.head if cleared == "never" else optimizer).zero_grad()
    assert caught.value.findings[0].step == 1


def test_a_zeroed_gradient_that_moves_nothing_passes(device):
    model = Net().to(device)
    with Guard(model) as guard:
        at = {2: lambda: freeze_by_hand(model.body)}
        train(model, torch.optim.SGD(model.parameters(), lr=0.1), 9, at, set_to_none=False)
    assert not guard.findings


@pytest.mark.parametrize("how", [freeze, freeze_by_hand])
def test_training_an_alias(device, how):
    model = Net().to(device)
    how(model.body)
    model.head.weight = nn.Parameter(model.body[0].weight.data[2:3])
    with pytest.raises(FreezeError, match="shares its memory") as caught, Guard(model):
        train(model, sgd(model.head.parameters()))
    assert (caught.value.findings[0].names, caught.value.findings[0].step) == (("body.0.weight",), 1)


class Decaying(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.mul_(0.99)
        super().step()


def test_an_optimizer_that_decays_everything(device):
    model = Net().to(device)
    freeze_by_hand(model.body)
    with pytest.raises(FreezeError, match="Decaying also changes"), Guard(model):
        train(model, Decaying(model.parameters()))


def test_nested_steps_count_once():
    model = freeze(Net(), "body")
    sgd(model.parameters())  # Gives the base class its hooks too.
    with pytest.raises(FreezeError, match="at step 3"), Guard(model):
        train(model, Decaying(model.head.parameters()), at={3: lambda: model.requires_grad_(True)})


def test_becoming_trainable_stops_before_the_weights_move(device):
    frozen_at = next_line()
    model = freeze(Net().to(device), "body")
    before = model.body[0].weight.clone()
    thawed_at = next_line()
    at = {2: lambda: model.requires_grad_(True).train()}
    with pytest.raises(FreezeError, match=f"test_guard.py:{thawed_at} set requires_grad") as caught, Guard(model):
        train(model, sgd(model.parameters()), at=at)
    assert ("FZ402", 2, frozen_at) in [(each.code, each.step, each.line) for each in caught.value.findings]
    assert torch.equal(model.body[0].weight, before)


def test_leaving_eval_mode(device):
    model = freeze(Net().to(device), "body")
    with pytest.raises(FreezeError, match=r"FZ402 body\.2, frozen here, left eval mode at step 2"), Guard(model):
        train(model, sgd(model.parameters()), at={2: lambda: setattr(model.body[2], "training", True)})


@pytest.mark.parametrize("declared", [True, False])
def test_gradual_unfreezing(device, declared):
    model = Net().to(device)
    (freeze if declared else freeze_by_hand)(model.body)
    optimizer = sgd(model.head.parameters())

    def thaw():
        unfreeze(model, "body") if declared else model.body.requires_grad_(True).train()
        optimizer.add_param_group({"params": model.body.parameters()})

    with Guard(model, optimizer) as guard:
        train(model, optimizer, 8, {3: thaw, 6: lambda: freeze(model, "body")})
    assert not guard.findings


def test_unfreezing_does_not_hide_an_earlier_write():
    model = freeze(Net(), "body")
    with pytest.raises(FreezeError, match="FZ401"), Guard(model):
        model.body[1].bias.data += 1
        unfreeze(model)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("has_flags", [True, False])
def test_momentum_encoder(device, declared, has_flags):
    model = Net().to(device)
    if declared:
        freeze(model, "body.0")
    teacher = copy.deepcopy(model)
    if has_flags:
        teacher.requires_grad_(False)
    optimizer = sgd(model.parameters())
    with Guard(model, teacher) as guard:
        for _ in range(5):
            train(model, optimizer, 1)
            with torch.no_grad():
                loss_of(teacher)
                for mean, value in zip(teacher.parameters(), model.parameters(), strict=True):
                    mean.mul_(0.9).add_(value, alpha=0.1)
    assert not guard.findings


@pytest.mark.parametrize("style", ["pix2pix", "generator first", "stylegan", "one optimizer"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_gan_toggling(device, style, set_to_none):
    nets = [Net().to(device), Net().to(device)]
    optimizers = [torch.optim.Adam(net.parameters()) for net in nets]
    joint = torch.optim.Adam(nn.ModuleList(nets).parameters())
    with Guard(*nets) as guard:
        for _ in range(16):
            for turn in (1, 0) if style == "generator first" else (0, 1):
                nets[turn].requires_grad_(True).zero_grad(set_to_none)
                nets[1 - turn].requires_grad_(False)
                (loss_of(nets[0]) + loss_of(nets[1])).backward()
                if style == "stylegan":
                    nets[turn].requires_grad_(False)
                if style != "one optimizer":
                    optimizers[turn].step()
            if style == "one optimizer":
                joint.step()
    assert not guard.findings


def test_a_short_schedule_is_no_excuse(device):
    model = Net().to(device)
    layer = model.body[0].requires_grad_(False)
    at = {3: lambda: layer.requires_grad_(True), 5: lambda: layer.requires_grad_(False)}
    with pytest.raises(FreezeError, match="changed at step 5"), Guard(model):
        train(model, sgd(model.parameters()), 6, at, set_to_none=False)


class Perturbing(torch.optim.Optimizer):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.add_(torch.randn_like(parameter))


def test_an_optimizer_that_needs_no_gradients(device):
    model = Net().to(device).requires_grad_(False)
    optimizer = Perturbing(model.parameters(), {})
    with Guard(model) as guard:
        for _ in range(5):
            optimizer.step()
    assert not guard.findings


def test_toggling_inside_compiled_code_adds_no_graph(device):
    def graphs_with(guarding):
        torch.compiler.reset()
        graphs, model = [], Net().to(device)
        optimizer = sgd(model.parameters())

        @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
        def step(x):
            model.body[0].weight.requires_grad = False
            loss = model(x).sum()
            model.body[0].weight.requires_grad_(True)
            loss.backward()
            optimizer.step()

        with guarding(model):
            for _ in range(3):
                step(torch.randn(6, 8, device=device))
        return len(graphs)

    assert graphs_with(lambda model: Guard(model, allow="body.0")) == graphs_with(contextlib.nullcontext)


def test_a_rehearsal_passes_through_the_library_and_the_guard(project):
    report = project.check_script("""
        import torch, freezelint
        from torch import nn
        model = nn.Sequential(nn.Linear(512, 512), nn.BatchNorm1d(512), nn.Linear(512, 1))
        freezelint.freeze(model, train_only="2")
        optimizer = torch.optim.AdamW(freezelint.param_groups(model, weight_decay=0.1))
        with freezelint.Guard(model) as guard:
            model.train()[0].weight.requires_grad_(True)
            guard.check()
            model(torch.randn(2, 512)).sum().backward()
            optimizer.step()
    """)
    assert report.problems == [("FZ206", 7)] and not report["summary"]["unverified"]


def test_allow(device):
    model = freeze(Net().to(device), "body")
    with Guard(model, allow=["body.0", "tag:computed"]) as guard:
        train(model, sgd(model.parameters()), at={2: lambda: (model.body[0].weight.add_(1), in_training_mode(model))})
    assert not guard.findings
    with pytest.raises(FreezeError, match=r"body\.1\.bias"), Guard(model, allow="body.0"):
        model.body[1].bias.add_(1)
    with pytest.raises(freezelint.DeadPatternError, match=r'"bdoy" \(allow\): nearest "body"'):
        Guard(nn.DataParallel(model), allow="bdoy")


def test_warn_reports_once_and_goes_on():
    model = freeze(Net(), "body")
    at = dict.fromkeys((2, 3, 4), lambda: model.body[0].weight.add_(1))
    with pytest.warns(FreezeWarning, match="error FZ401") as seen, Guard(model, on_violation="warn") as guard:
        train(model, sgd(model.parameters()), 6, at)
    assert len(seen) == 1 and seen[0].filename == __file__
    assert summary(guard) == [("FZ401", "error")]


def with_a_group_of_its_own(model):
    others = [tensor for name, tensor in model.named_parameters() if not name.startswith("pooler")]
    return [{"params": others}, {"params": model.pooler.parameters(), "lr": 1}]


def unfrozen_by_name(model):
    model.requires_grad_(False)
    for part in (model.head, model.pooler, model.expert):
        part.requires_grad_(True)
    return model.parameters()


def unfrozen_with_the_rest(model):
    return model.requires_grad_(False).requires_grad_(True).parameters()


def as_an_adapter(model):
    import peft

    peft.inject_adapter_in_model(peft.LoraConfig(target_modules=["pooler", "expert", "head"]), model)
    return model.parameters()


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        (with_a_group_of_its_own, "a group of its own"),
        (unfrozen_by_name, "unfreezes it"),
        (as_an_adapter, "an adapter"),
        (unfrozen_with_the_rest, None),
        (nn.Module.parameters, None),
        (lambda model: [{"params": tensor} for tensor in model.parameters()], None),
    ],
)
def test_an_unused_part_is_reported_if_it_is_meant_to_train(device, parameters, reason):
    model = Net().to(device)
    model.body[1] = nn.Identity()  # Or its statistics would drift.
    model.pooler, model.expert = nn.Linear(2, 2, device=device), nn.Linear(8, 1, device=device)
    warns = pytest.warns(FreezeWarning, match="no gradient in 4 steps") if reason else contextlib.nullcontext()
    with warns, Guard(model) as guard:
        optimizer = sgd(parameters(model))
        train(model, optimizer, 3)
        loss_of(model.expert).backward()
        optimizer.step()
    assert [each.code for each in guard.findings] == ["FZ403"] * bool(reason)
    assert all(tensor.grad is None for tensor in model.pooler.parameters())
    for finding in guard.findings:
        assert reason in finding.notes[0] and [name.split(".")[0] for name in finding.names] == ["pooler"] * 2


@pytest.mark.parametrize("input_needs_gradient", [True, False])
def test_nothing_trainable(device, input_needs_gradient):
    model = Net().to(device)
    optimizer = sgd(model.parameters())
    with pytest.raises(FreezeError, match="FZ202"), Guard(freeze(model)):
        model(torch.randn(2, 8, device=device, requires_grad=input_needs_gradient)).sum().backward()
        optimizer.step()


def test_a_frozen_model_may_train_its_input(device):
    model, image = freeze(Net().to(device)), torch.randn(2, 8, device=device, requires_grad=True)
    with Guard(model) as guard:
        model(image).sum().backward()
        sgd([image]).step()
    assert not guard.findings


@pytest.mark.parametrize("from_step", [1, 3])
def test_frozen_statistics_that_drift(device, from_step):
    model = Net().to(device)
    freeze_by_hand(model.body)
    unused = Net().requires_grad_(False)
    unused.extra = nn.Linear(1, 1).requires_grad_(False)
    with pytest.warns(FreezeWarning, match=r"1 frozen norm layer.*body\.1"), Guard(model, unused) as guard:
        train(model, sgd(model.parameters()), 5, {from_step: model.train})
    assert summary(guard) == [("FZ205", "warning")]


def test_unfrozen_and_in_no_optimizer(device):
    model = Net().to(device)
    freeze_by_hand(model.body)
    line = next_line()
    at = {3: lambda: model.body.requires_grad_(True)}
    with pytest.raises(FreezeError, match="no optimizer holds body") as caught, Guard(model):
        train(model, sgd(model.head.parameters()), 20, at)
    assert [(each.code, each.line, each.step) for each in caught.value.findings] == [("FZ206", line, 4)]


def test_an_optimizer_made_for_another_copy(device):
    original = Net().to(device)
    optimizer, model = sgd(original.parameters()), copy.deepcopy(original)
    with pytest.raises(FreezeError, match="FZ206 the optimizer holds none"), Guard(model, original):
        train(model, optimizer)


def test_left_out_of_the_optimizer(device):
    model = Net().to(device)
    with pytest.warns(FreezeWarning, match="leaves out body"), Guard(model) as guard:
        train(model, sgd(model.head.parameters()))
    assert summary(guard) == [("FZ206", "warning")]


def test_master_weights_and_per_parameter_optimizers(device):
    model = Net().to(device, torch.bfloat16)
    masters = [parameter.detach().float().requires_grad_() for parameter in model.parameters()]
    optimizer = torch.optim.SGD(masters, lr=1e-9)
    with Guard(model) as guard:
        for _ in range(3):
            loss_of(model).backward()
            for master, parameter in zip(masters, model.parameters(), strict=True):
                master.grad = parameter.grad.float()
            optimizer.step()
    optimizers = {parameter: sgd([parameter]) for parameter in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda each: (optimizers[each].step(), None)[1])
    with guard:
        for _ in range(3):
            loss_of(model).backward()
    assert not guard.findings


@pytest.mark.parametrize("drifts", [True, False])
def test_autocast_with_a_scaler_and_accumulation(device, drifts):
    model = Net().to(device)
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler(device, 4.0)
    with pytest.raises(FreezeError, match="FZ401") if drifts else contextlib.nullcontext(), Guard(model) as guard:
        for step in range(6):
            if step == 3:
                freeze_by_hand(model.body) if drifts else freeze(model, "body")
            for _ in range(2):
                with torch.autocast(device, torch.float16):
                    loss = loss_of(model) * (float("inf") if step == 1 else 1)
                scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad(set_to_none=False)
    assert bool(guard.findings) == drifts


def compiled_run(device, guarding):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch.manual_seed(0)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    model = freeze(Net().to(device), "body")
    compiled, optimizer = torch.compile(model, backend=backend, fullgraph=True), sgd(model.parameters())
    optimizer.step = torch.compile(optimizer.step, backend=backend)
    with guarding(compiled):
        train(compiled.train(), optimizer)
    return len(graphs), model, compiled, optimizer


def test_compile_captures_the_same_graphs(device):
    expected, plain, *_ = compiled_run(device, contextlib.nullcontext)
    graphs, model, compiled, optimizer = compiled_run(device, Guard)
    assert graphs == expected
    assert torch.equal(model.head.weight, plain.head.weight)
    with pytest.raises(FreezeError, match="by step 2"), Guard(compiled):
        train(compiled, optimizer, at={2: lambda: model.body[0].weight.add_(1)})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_an_ordinary_step_does_not_wait_for_the_device():
    model = freeze(Net().cuda(), "body")
    optimizer = sgd(model.parameters())
    with Guard(model):
        train(model, optimizer, 3)
        torch.cuda.set_sync_debug_mode("error")
        try:
            train(model, optimizer, 20)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_the_guard_leaves_nothing_behind():
    before = dict(vars(nn.Parameter))
    model = freeze(Net(), "body")
    with Guard(model), Guard(model):
        train(model, sgd(model.parameters()), 1)
        weight = weakref.ref(model.body[0].weight)
        model.body[0].weight = nn.Parameter(weight().clone(), requires_grad=False)
        gc.collect(0)
        assert weight() is None
    assert dict(vars(nn.Parameter)) == before
    train(model.requires_grad_(True), sgd(model.parameters()), 1)


def test_a_fault_in_the_guard_does_not_end_training(monkeypatch):
    monkeypatch.delenv("FREEZELINT_DEBUG")
    model = freeze(Net(), "body")
    with pytest.warns(FreezeWarning, match="internal error: ZeroDivisionError") as seen, Guard(model):
        monkeypatch.setattr(seals, "checksum", lambda tensor: 1 / 0)
        train(model, sgd(model.parameters()))
    assert len(seen) == 1


def test_unusual_tensors(device):
    model = Net().to(device)
    with torch.inference_mode():
        model.inferred = nn.BatchNorm1d(2)
    model.lazy, model.meta = nn.LazyLinear(2), nn.Linear(2, 2, device="meta")
    model.scripted = torch.jit.trace(nn.Linear(2, 2), torch.ones(2))
    model.odd = nn.ParameterList(
        nn.Parameter(each, False) for each in (torch.eye(2).to_sparse(), torch.ones(0), torch.ones(3, dtype=torch.int8))
    )
    unchecked = r"could not check 3 frozen tensors.*meta\.weight"
    with pytest.warns(FreezeWarning, match=unchecked), Guard(freeze(model, train_only="head")) as guard:
        train(model, sgd(model.head.parameters()), at={2: lambda: model.lazy(torch.ones(3))})
        guard.check()
    assert not guard.findings


@pytest.mark.parametrize("change", ["load", "initialise"])
@pytest.mark.parametrize("call", [freeze, unfreeze, lambda model, _: freeze(model, train_only="body")])
def test_a_change_that_is_declared_before_the_next_step(device, change, call):
    model = freeze(Net().to(device), "body")

    def change_and_declare():
        model.body.load_state_dict(shifted(model.body)) if change == "load" else model.body[0].reset_parameters()
        call(model, "body")

    with Guard(model) as guard:
        train(model, sgd(model.parameters()), 6, {3: change_and_declare})
    assert not guard.findings


def test_freezing_again_still_guards_what_follows():
    model = freeze(Net(), "body")
    at = {2: lambda: freeze(model, "body"), 3: lambda: model.body[0].weight.add_(1)}
    with pytest.raises(FreezeError, match="changed by step 3"), Guard(model):
        train(model, sgd(model.parameters()), at=at)


def test_optimizers_are_found_after_gc_freeze():
    model = Net()
    first, later = sgd(model.head.parameters()), sgd(model.body.parameters())
    gc.freeze()
    try:
        with Guard(model) as guard:
            train(model, first, 20)
            train(model, later)
    finally:
        gc.unfreeze()
    assert not guard.findings


def test_bad_arguments():
    with pytest.raises(TypeError, match="not str"):
        Guard("model")
    with pytest.raises(ValueError, match='"raise" or "warn"'):
        Guard(Net(), on_violation="ignore")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.float8_e4m3fn])
@pytest.mark.parametrize("shape", [(), (7,), (6, 5, 3, 3), (301, 257)])
def test_checksums(device, dtype, shape):
    tensor = torch.randn(shape, device=device).to(dtype)
    misaligned = torch.empty(tensor.numel() + 1, dtype=dtype, device=device)[1:].view(shape).copy_(tensor)
    transposed = tensor.transpose(0, -1).contiguous().transpose(0, -1)
    assert checksum(tensor) == checksum(misaligned) == checksum(transposed) == checksum(tensor.cpu()).to(device)
    values = tensor.double()
    last = values.clone()
    last.view(-1)[-1] = float("nan")
    for other in (-values, values * 2, last, *([values.flip(0)] if shape else [])):
        assert checksum(other.to(dtype)) != checksum(tensor)
