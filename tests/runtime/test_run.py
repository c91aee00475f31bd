"""`freezelint run` on real scripts, in one process each."""

import json
import pickle
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from pages import examples

from freezelint.files.catalogue import read_text
from freezelint.probes import taps
from freezelint.probes.recorder import Recorder
from freezelint.rules.registry import RULES
from freezelint.run import gate, main

CASES = Path(__file__).parent.parent / "cases"
TRUTH = {path.parent.name: json.loads(path.read_text()) for path in sorted(CASES.glob("*/truth.json"))}
MODEL = """
    import sys, torch, freezelint
    from collections import OrderedDict
    from torch import nn
    torch.manual_seed(0)
    def build():
        body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        return nn.Sequential(OrderedDict(body=body, head=nn.Linear(4, 1)))
    def step(model, optimizer):
        optimizer.zero_grad(); model(torch.randn(5, 4)).sum().backward(); optimizer.step()
    model = build()
"""
"""Ten lines."""
TRAIN = """
    optimizer = torch.optim.AdamW(model.parameters())
    for index in range(6):
        step(model, optimizer)
        print("step", index)
"""
TYPO = """
    for name, parameter in model.named_parameters():
        if name.startswith(("body.0", "haed")):
            parameter.requires_grad = False
"""


@pytest.mark.parametrize("case", [case for case, truth in TRUTH.items() if truth["mode"] == "run"])
def test_cases(jobs, case):
    shutil.copytree(CASES / case, jobs.root, dirs_exist_ok=True)
    assert jobs.run("bad.py").status == 1
    assert jobs.problems == [(TRUTH[case]["code"], jobs.problems[0][1])] and jobs.problems[0][1] in TRUTH[case]["lines"]
    assert (jobs.run("good.py").status, jobs.problems) == (0, [])


@pytest.mark.parametrize("code", [code for code in RULES if code.startswith("FZ4")])
def test_rule_pages(jobs, code):
    is_distributed = "torchrun" in read_text(f"{code}.md")
    for heading in ("Bad", "Good", "Also fine"):
        for block in examples(code, heading):
            jobs.write("train.py", block)
            words = ("run", "--report", "report.json", "train.py")
            outcome = jobs.on_two_ranks(*words)[0] if is_distributed else jobs.run("train.py")
            assert {found for found, _ in jobs.problems} == ({code} if heading == "Bad" else set()), outcome.stderr
            assert outcome.status == any(each["severity"] == "error" for each in jobs.report["diagnostics"])


def test_a_dead_pattern_stops_the_job_before_its_first_step(jobs):
    outcome = jobs.run_script(MODEL, TYPO, TRAIN)
    assert (outcome.status, outcome.stdout, jobs.problems) == (1, "", [("FZ101", 12)])
    assert 'did you mean "head"' in outcome.stderr and "Traceback" not in outcome.stderr
    assert {site["pattern"]: site["verdict"] for site in jobs.report["sites"]} == {"body.0": "matched", "haed": "dead"}


def test_warn_reports_once_and_trains_on(jobs):
    outcome = jobs.run_script(MODEL, TYPO, TRAIN, options=["--on-violation", "warn"])
    assert (outcome.status, outcome.stderr.count("FZ101"), jobs.problems) == (0, 1, [("FZ101", 12)])
    assert "step 5" in outcome.stdout and "guarded 2 frozen tensors for 6 steps; 1 error" in outcome.stderr


def test_a_warning_never_stops_it(jobs):
    outcome = jobs.run_script(MODEL, "model.body.requires_grad_(False)\n", TRAIN)
    assert (outcome.status, jobs.problems) == (0, [("FZ205", 11)])


@pytest.mark.parametrize("how", ["comment", "setting"])
def test_suppression(jobs, how):
    jobs.write("pyproject.toml", '[tool.freezelint]\nignore = ["FZ101"]' * (how == "setting"))
    script = TYPO.replace(")):", ")):  # freezelint: ignore[FZ101]") if how == "comment" else TYPO
    assert (jobs.run_script(MODEL, script, TRAIN).status, jobs.problems) == (0, [])


def test_a_pattern_from_a_config_file_in_another_module(jobs):
    jobs.write("settings.yaml", "lr: 1\nfrozen:\n  - bdoy\n")
    jobs.write(
        "package/helpers.py",
        """
        def hold(model, config):
            for name, parameter in model.named_parameters():
                if any(part in name for part in config["frozen"]):
                    parameter.requires_grad = False
        """,
    )
    setup = """
        import os, yaml
        from .helpers import hold
        hold(model, yaml.safe_load(open("settings.yaml")))
        os.chdir("package")
    """
    jobs.write("package/train.py", MODEL, setup, TRAIN)
    assert jobs.run("-m", "package.train").status == 1
    assert [(each["path"], each["line"]) for each in jobs.report["diagnostics"]] == [("settings.yaml", 3)]


def test_a_miss_in_a_later_epoch_fails_the_run_and_lets_it_finish(jobs):
    outcome = jobs.run_script(
        MODEL,
        """
        optimizer = torch.optim.AdamW(model.parameters())
        for epoch in range(9):
            for name, parameter in model.named_parameters():
                if epoch == 6 and name.startswith("haed"):
                    parameter.requires_grad = False
            for _ in range(3):
                step(model, optimizer)
            print("epoch", epoch)
        """,
    )
    assert (outcome.status, outcome.stdout.splitlines()[-1], jobs.problems) == (1, "epoch 8", [("FZ101", 14)])
    assert "stopping the job" not in outcome.stderr and outcome.stderr.count("FZ101") == 1


@pytest.mark.parametrize("comment", ["", "  # freezelint: ignore[FZ101]"])
def test_check_and_run_agree_on_a_part_of_another_architecture(jobs, project, comment):
    script = f"""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--arch", default="small", choices=["small", "large"])
        if parser.parse_args().arch == "large":
            model.add_module("stem", nn.Linear(1, 1))
        for name, parameter in model.named_parameters():
            if name.startswith(("stem", "body.0")):{comment}
                parameter.requires_grad = False
    """
    assert (jobs.run_script(MODEL, script, TRAIN).status, jobs.problems) == (0, [])
    report = project.check("train.py")
    assert {site["pattern"]: site["verdict"] for site in jobs.report["sites"]} == report.verdicts
    assert (report.verdicts, report.problems) == ({"stem": "spare", "body.0": "matched"}, [])


def test_a_schedule_may_run_out_of_layers(jobs):
    outcome = jobs.run_script(
        MODEL,
        """
        optimizer = torch.optim.AdamW(model.requires_grad_(False).eval().parameters())
        for epoch in range(3):
            for name, parameter in model.named_parameters():
                if name.startswith(f"body.{1 - epoch}."):
                    parameter.requires_grad = True
            for _ in range(3):
                step(model, optimizer)
        """,
    )
    verdicts = {site["pattern"]: site["verdict"] for site in jobs.report["sites"]}
    assert verdicts == {"body.1.": "matched", "body.0.": "matched", "body.-1.": "spare"}
    assert (outcome.status, jobs.problems) == (0, [])


@pytest.mark.parametrize("when", ["before", "after"])
def test_gc_freeze_hides_nothing(jobs, when):
    script = f"""
        import gc
        if "{when}" == "before":
            gc.freeze()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        gc.freeze()
        for index in range(6):
            model.body[0].requires_grad_(index < 2)
            model(torch.randn(5, 4)).sum().backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    """
    assert (jobs.run_script(MODEL, script).status, jobs.problems) == (1, [("FZ401", 17)])


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("del model; trained = torch.ones(2, requires_grad=True)", "saw 2 steps; warning: no model was found"),
        (
            "model.far = nn.Linear(2, 2, device='meta').requires_grad_(False); trained = model.head.bias",
            "saw 2 steps; warning: could not check 2 frozen tensors",
        ),
    ],
)
def test_the_last_line_says_what_was_not_guarded(jobs, script, ending):
    loop = """
        optimizer = torch.optim.SGD([trained], lr=0.1)
        for _ in range(2):
            trained.sum().backward()
            optimizer.step()
    """
    outcome = jobs.run_script(MODEL, script + "\n", loop)
    assert outcome.status == 0 and ending in outcome.stderr.splitlines()[-1] and len(jobs.report["unguarded"]) == 1


@pytest.mark.parametrize("trained", ["model", "model.head"])
@pytest.mark.parametrize(
    ("after_step", "problem"),
    [
        ("for each in model.parameters(): each.data.mul_(0.99)", ("FZ401", 11)),
        ("model.requires_grad_(False); model(torch.ones(2, 4)); model.requires_grad_(True)", ("FZ203", 15)),
        ("for each in model.parameters(): each.requires_grad = True", ("FZ203", 15)),
    ],
)
def test_a_plain_freeze_that_does_not_hold_gets_a_warning(jobs, trained, after_step, problem):
    script = f"""
        model.body.requires_grad_(False).eval()
        optimizer = torch.optim.SGD({trained}.parameters(), lr=0.1)
        for index in range(20):
            step(model, optimizer)
            {after_step}
    """
    outcome = jobs.run_script(MODEL, script)
    assert (outcome.status, jobs.problems, jobs.report["steps"]) == (0, [problem], 20), outcome.stderr
    assert "train.py:11" in outcome.stderr


def test_probes_are_gone_once_training_is_under_way(jobs):
    outcome = jobs.run_script(
        MODEL,
        """
        optimizer, entered = torch.optim.AdamW(model.parameters()), set()
        for index in range(8):
            if index == 7:
                sys.setprofile(lambda frame, event, _: entered.add(frame.f_globals["__name__"]))
            for name, parameter in model.train().named_parameters():
                if "head" in name:
                    parameter.requires_grad_(True)
            step(model, optimizer)
        sys.setprofile(None)
        print(*entered)
        """,
    )
    assert "freezelint.runtime.watch" in outcome.stdout
    entered = set(re.findall(r"freezelint\.(?:probes|run\.setup)\S*", outcome.stdout))
    # `patches` leads to the note of which line calls `train`.
    assert entered <= {f"freezelint.probes.{name}" for name in ("flags", "optimizer_groups", "patches", "saves")}


def test_every_tap_has_a_way_past_the_recorder():
    written = set(re.findall(r'(?:_tap\(|RECORDER, |[{,\[] ?)"(\w+)"', Path(taps.__file__).read_text()))
    assert written & set(vars(Recorder)) == {*gate.TAPS, "slice_of"}
    assert pickle.loads(pickle.dumps(gate.Gate())).before_attribute(0, 0, "owner", "name") == "owner"


@pytest.mark.parametrize(
    ("mistake", "code"),
    [
        ("model.body.requires_grad = False", "FZ201"),
        ("model.requires_grad_(False)", "FZ202"),
        ("model.head.requires_grad_(False); model.requires_grad_(True)", "FZ203"),
        ("model.load_state_dict({'module.' + k: v for k, v in model.state_dict().items()}, strict=False)", "FZ107"),
        (
            "model.load_state_dict({k if 'head' in k else 'net.' + k: v for k, v in build().state_dict().items()}, 0)",
            "FZ107",
        ),
        ("model.bdoy.requires_grad_(False)", "FZ103"),
        ("freezelint.freeze(model, 'body'); model.requires_grad_(True)", "FZ402"),
    ],
)
def test_mistakes_before_training(jobs, mistake, code):
    outcome = jobs.run_script(MODEL, mistake.replace("; ", "\n") + "\n", TRAIN)
    assert code in [found for found, _ in jobs.problems], outcome.stderr
    assert (outcome.status, "step 0" in outcome.stdout) == ((0, True) if code == "FZ203" else (1, False))


def test_the_lock_is_compared_before_the_first_step(jobs, project):
    freezing = "model.body.requires_grad_(False).eval()\n"
    jobs.write("train.py", MODEL, freezing, TRAIN)
    assert project.command("lock", "--python", sys.executable, "train.py").returncode == 0
    assert (jobs.run("train.py").status, jobs.problems) == (0, [])
    outcome = jobs.run_script(MODEL, freezing.replace("body", "body[1]"), TRAIN)
    assert (outcome.status, outcome.stdout, [code for code, _ in jobs.problems]) == (1, "", ["FZ209"])


def test_a_head_replaced_after_the_optimizer_was_made(jobs):
    outcome = jobs.run_script(MODEL, TRAIN.replace("    for index", "    model.head = nn.Linear(4, 2)\n    for index"))
    assert (outcome.status, jobs.problems) == (1, [("FZ206", 12)])


def test_the_final_check_comes_after_the_work_is_saved(jobs):
    script = """
        def main():
            model = freezelint.freeze(build(), "body")
            optimizer = torch.optim.AdamW(model.parameters())
            step(model, optimizer)
            model.body[0].weight.data += 1
            torch.save(model, "model.pt")
        main()
        import gc; gc.collect()
        sys.exit(0)
    """
    assert (jobs.run_script(MODEL, script).status, jobs.problems) == (1, [("FZ401", 12)])
    assert (jobs.root / "model.pt").exists()
    assert (jobs.run("--allow", "body.0", "--allow", "typo", "train.py").status, jobs.problems) == (0, [])
    assert jobs.report["remarks"] == ['--allow "typo" matched nothing']


def test_models_may_be_prepared_exported_and_freed(jobs):
    outcome = jobs.run_script(
        MODEL,
        """
        import weakref
        for fold in range(2):
            model = freezelint.freeze(build(), "body.0")
            model.load_state_dict(build().state_dict())
            optimizer = torch.optim.AdamW(model.double().float().parameters())
            step(model, optimizer), step(model, optimizer)
            model.half().requires_grad_(True)
            head = weakref.ref(model.head.weight)
            del model, optimizer
            assert head() is None
        """,
    )
    assert (outcome.status, jobs.problems, jobs.report["steps"]) == (0, [], 4), outcome.stderr


@pytest.mark.parametrize("catches", ["Exception", "BaseException"])
def test_a_loop_that_skips_failures_still_stops(jobs, catches):
    loop = TRAIN.replace("step(model, optimizer)", f"try: step(model, optimizer)\n        except {catches}: continue")
    outcome = jobs.run_script(MODEL, TYPO, loop, "print('saved')")
    assert (outcome.status, outcome.stdout, jobs.problems) == (1, "", [("FZ101", 12)])


def test_a_guard_in_the_script_keeps_its_own_choices(jobs):
    outcome = jobs.run_script(
        MODEL,
        """
        optimizer = torch.optim.AdamW(freezelint.freeze(model, "body").parameters())
        with freezelint.Guard(model, allow="body.0", on_violation="warn"):
            for _ in range(3):
                step(model, optimizer)
                model.body[0].weight.add_(1), model.body[1].weight.add_(1)
        """,
    )
    assert (outcome.status, outcome.stderr.count("FZ401"), jobs.problems) == (0, 1, [("FZ401", 11)])
    assert jobs.report["diagnostics"][0]["names"] == ["body.1.weight"]


@pytest.mark.parametrize("target", ["TrainingWatch.before_step", "Selections.pattern"])
def test_a_fault_inside_freezelint_does_not_end_training(jobs, target):
    imports = (
        "from freezelint.runtime.watch import TrainingWatch\nfrom freezelint.probes.selections import Selections\n"
    )
    jobs.write("train.py", MODEL, imports, f"{target} = None\n", TYPO.replace("haed", "body.2"), TRAIN)
    outcome = jobs.run("--on-violation", "warn", "train.py", has_fault=True)
    assert (outcome.status, outcome.stderr.count("freezelint: internal error")) == (0, 1) and "step 5" in outcome.stdout
    assert "internal error" in jobs.report["remarks"][0]
    assert ("warning: guarding ended" in outcome.stderr.splitlines()[-1]) == target.startswith("Training")


def test_weights_are_bit_identical_with_the_trainer_and_peft(jobs):
    jobs.write(
        "train.py",
        """
        import hashlib, sys, peft, transformers
        transformers.set_seed(0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=16))
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["c_attn", sys.argv[1]], lora_dropout=0.1))
        arguments = transformers.TrainingArguments("out", max_steps=4, use_cpu=True, save_strategy="no", report_to=[])
        data = [{"input_ids": [1, 2, index], "labels": [1, 2, index]} for index in range(16)]
        transformers.Trainer(model, arguments, train_dataset=data).train()
        print(hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters())).hexdigest())
        """,
    )
    (plain,), guarded = jobs.fork(["train.py", "c_fc"]), jobs.run("train.py", "c_fc")
    assert (plain.status, guarded.status, jobs.problems, jobs.report["steps"]) == (0, 0, [], 4)
    assert guarded.stdout.split()[-1] == plain.stdout.split()[-1]
    assert (jobs.run("train.py", "c_fcc").status, jobs.problems, jobs.report["steps"]) == (1, [("FZ101", 4)], 0)


@pytest.mark.parametrize(
    "compiled", ["torch.compile(model, **options)", "torch.compile(lambda x: model(x), **options)"]
)
def test_compile_captures_the_same_graphs(jobs, compiled):
    jobs.write(
        "train.py",
        MODEL,
        TYPO.replace(', "haed"', ","),
        f"""
        graphs = []
        options = dict(backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
        compiled, optimizer = {compiled}, torch.optim.AdamW(model.parameters())
        for _ in range(3):
            step(compiled, optimizer)
        print([len(graph.graph.nodes) for graph in graphs], model.head.weight.tolist())
        """,
    )
    (plain,), guarded = jobs.fork(["train.py"]), jobs.run("train.py")
    assert (guarded.status, guarded.stdout, jobs.report["steps"]) == (0, plain.stdout, 3), guarded.stderr


def test_a_compiled_step_that_toggles_and_slices(jobs):
    jobs.write(
        "train.py",
        MODEL,
        """
        graphs, optimizer = [], torch.optim.AdamW(model.parameters())
        @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
        def whole_step(x):
            model.head.bias.requires_grad = False
            loss = model.head(model.body[:2](x)).sum()
            model.head.bias.requires_grad_(True)
            (loss + model.head.bias.sum()).backward()
            optimizer.step()
        for _ in range(3):
            whole_step(torch.randn(5, 4))
        print(len(graphs), model.head.weight.tolist())
        """,
    )
    (plain,), guarded = jobs.fork(["train.py"]), jobs.run("train.py")
    assert (guarded.status, guarded.stdout, jobs.report["steps"]) == (0, plain.stdout, 3), guarded.stderr


VIEW = """
    import os, signal, sys, __main__
    assert "torch" not in sys.modules and vars(__main__) is globals()
    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name, sys.stdin.isatty())
    print(signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), sys.stdout.errors, sorted(os.environ))
    def fail():
        for name, parameter in [].named_parameters():
            if "head" in name:
                parameter.requires_grad = False
    try:
        fail()
    except AttributeError as error:
        exec(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("start", "ending", "status"),
    [
        (["sub/view.py"], "raise ValueError from error", 1),
        (["-m", "sub.view"], "raise", 1),
        (["sub/view.py"], "sys.exit(7)", 7),
        (["sub/view.py"], "sys.exit('no data')", 1),
        (["sub/view.py"], "os.kill(os.getpid(), signal.SIGINT)", -signal.SIGINT),
        (["sub/view.py"], "os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
    ],
)
def test_the_script_sees_what_python_would_show_it(jobs, start, ending, status):
    jobs.write("sub/view.py", VIEW)
    words = [*start, ending, "--report", "-m", "--", "-h"]
    plain, guarded = jobs.python("-u", *words), jobs.python("-u", "-m", "freezelint", "run", *words)
    assert (guarded.status, guarded.stdout) == (plain.status, plain.stdout) and plain.status == status
    assert [line for line in guarded.stderr.splitlines() if not line.startswith("freezelint: ")] == (
        plain.stderr.splitlines()
    )


def test_a_crash_still_leaves_a_report(jobs):
    outcome = jobs.run_script(MODEL, TYPO, "raise MemoryError")
    assert (outcome.status, jobs.problems) == (1, [("FZ101", 12)]) and outcome.stderr.endswith("MemoryError\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trian.py"], 'did you mean "train.py"'),
        (["python", "train.py"], "give the script itself"),
        (["-m", "no.such"], "no module named no.such"),
        (["--report", ".", "train.py"], "cannot be written"),
        (["--report", "train.py", "train.py"], "would overwrite"),
        (["locked/train.py"], "freezelint.lock"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "locked").mkdir()
    for name in ("train.py", "locked/train.py", "locked/freezelint.lock"):
        (tmp_path / name).write_text("<<<<<<<")
    assert main(words) == 2
    assert message in capsys.readouterr().err
