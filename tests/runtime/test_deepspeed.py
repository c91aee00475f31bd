"""`run` and the guard under DeepSpeed, on two gloo processes on loopback. `make test-libraries` installs it."""

import json
import os
from importlib.util import find_spec

import pytest
from hub_models import CONFIGS

pytest_plugins = ["command_line"]
pytestmark = pytest.mark.skipif(
    not find_spec("deepspeed") and not os.environ.get("FREEZELINT_TEST_LIBRARIES"),
    reason="deepspeed is installed by `make test-libraries`",
)

START = """
    import hashlib, os, sys, deepspeed, torch
    from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments
    stage, mistake = int(os.environ.get("STAGE", 2)), os.environ.get("MISTAKE")
    deepspeed.ops.__compatible_ops__.update(dict.fromkeys(deepspeed.ops.__compatible_ops__, False))  # No compiler.
    deepspeed.init_distributed("gloo")
    torch.manual_seed(0)
    zero = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    zero |= {"stage3_prefetch_bucket_size": 100, "stage3_param_persistence_threshold": 10}
    config = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2, "zero_optimization": zero}
    def build():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("."))
        model.model.layers[0].requires_grad_(mistake == "lock")
        if mistake == "flag":
            model.model.embed_tokens.requires_grad = False
        return model
    def go_wrong(model):
        if mistake == "freeze":
            model.lm_head.requires_grad_(False)
        if mistake == "thaw":
            model.model.layers[0].mlp.requires_grad_(True)
"""
DIRECT = """
    config["train_batch_size"] = 8
    from transformers.integrations import HfDeepSpeedConfig
    partitions_from_the_start = HfDeepSpeedConfig(config)
    model = build()
    trainable = [p for p in model.parameters() if p.requires_grad]
    groups = [{"params": trainable[:3]}, {"params": trainable[3:]}]
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=0.01), config=config)
    for step in range(12):
        if step == 4:
            go_wrong(model)
        ids = torch.randint(0, 16, (2, 8))
        engine.backward(engine(ids, labels=ids).loss)
        engine.step()
"""
TRAINER = """
    class Schedule(TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            if state.global_step == 2:
                go_wrong(model)
    options = dict(use_cpu=True, ddp_backend="gloo", report_to="none", save_strategy="no", optim="adamw_torch")
    options |= dict(max_steps=6, per_device_train_batch_size=2, gradient_accumulation_steps=2, learning_rate=0.01)
    arguments = TrainingArguments("out", deepspeed=config, **options)
    model = build()
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 16, (64, 8))]
    trainer = Trainer(model=model, args=arguments, train_dataset=data, callbacks=[Schedule()])
    trainer.train()
    assert type(trainer.model_wrapped).__name__ == "DeepSpeedEngine"
"""
END = """
    values = [getattr(p, "ds_tensor", p).tolist() for p in model.parameters()]
    print("weights", hashlib.sha256(str(values).encode()).hexdigest())
"""
RUN = ("run", "--report", "report.json", "train.py")
FINDINGS = {
    "flag": ("FZ201", 14, "requires_grad"),
    "freeze": ("FZ401", 18, "lm_head.weight"),
    "thaw": ("FZ206", 20, "layers.0.mlp"),
    "lock": ("FZ209", None, "model.layers.0 is now trainable"),
}


@pytest.fixture
def locked(jobs, freezelint):
    """Locks the correct job, which a plain script describes."""
    jobs.env |= {"DS_ACCELERATOR": "cpu", "LOCAL_WORLD_SIZE": "2", "TRITON_CACHE_DIR": str(jobs.root.parent)}
    jobs.write("config.json", json.dumps(CONFIGS["llama"]))
    jobs.write(
        "train.py",
        """
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained(".")
        model.model.layers[0].requires_grad_(False)
        """,
    )
    assert freezelint("lock", "train.py").status == 0
    return jobs


def weights(outcome):
    return [line for line in outcome.stdout.splitlines() if line.startswith("weights")]


@pytest.mark.parametrize("loop", [DIRECT, TRAINER], ids=["direct", "trainer"])
@pytest.mark.parametrize("stage", "123")
def test_a_correct_job_is_guarded_and_unchanged(locked, stage, loop):
    locked.write("train.py", START, loop, END)
    locked.env["STAGE"] = stage
    guarded = locked.on_two_ranks(*RUN)
    assert [outcome.status for outcome in guarded] == [0, 0], guarded
    report = locked.report
    assert (locked.problems, report["steps"], report["frozen_tensors"], report["unguarded"]) == ([], 6, 9, [])
    plain = locked.on_two_ranks("train.py")
    assert list(map(weights, guarded)) == list(map(weights, plain)) != [[], []]


@pytest.mark.parametrize("loop", [DIRECT, TRAINER], ids=["direct", "trainer"])
@pytest.mark.parametrize("stage", "123")
@pytest.mark.parametrize("mistake", FINDINGS)
def test_a_mistake_stops_the_job(locked, stage, loop, mistake):
    locked.write("train.py", START, loop, END)
    locked.env |= {"STAGE": stage, "MISTAKE": mistake}
    outcomes = locked.on_two_ranks(*RUN)
    code, line, words = FINDINGS[mistake]
    found = [each for each in locked.report["diagnostics"] if each["severity"] != "note"]
    assert [each["code"] for each in found] == [code], outcomes
    assert words in found[0]["message"]
    assert line in (None, found[0]["line"])
    assert [(outcome.status, weights(outcome)) for outcome in outcomes] == [(1, [])] * 2


@pytest.mark.parametrize("stage", "23")
def test_the_guard_of_the_library(locked, stage):
    loop = TRAINER.replace("[Schedule()]", "[Schedule(), GuardCallback()]")
    locked.write("train.py", START, "from freezelint.callbacks.transformers import GuardCallback\n", loop)
    locked.env |= {"STAGE": stage, "MISTAKE": "freeze"}
    for outcome in locked.on_two_ranks("train.py"):
        assert "FZ401 lm_head.weight, frozen here, changed at step 3" in outcome.stderr


def test_deepspeeds_own_launcher(locked):
    locked.write("train.py", START, DIRECT, "print(f'given {sys.argv[1:]}')\n")
    world = "eyJsb2NhbGhvc3QiOiBbMCwgMV19"  # {"localhost": [0, 1]}, as `deepspeed` hands it to this module.
    launcher = [f"--world_info={world}", "--master_addr=127.0.0.1", f"--master_port={locked.free_port()}", "--module"]
    outcome = locked.python("-m", "deepspeed.launcher.launch", *launcher, "freezelint", *RUN, "--lr", "1")
    assert (outcome.status, locked.report["steps"]) == (0, 6), outcome.stderr
    assert "given ['--local_rank=1', '--lr', '1']" in outcome.stdout
