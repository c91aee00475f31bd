"""The lock against real models in this process, under the wrappers of a real job."""

import subprocess
import sys
from textwrap import dedent

import pytest
import torch
from command_line import ENCODER, training
from torch import distributed, nn

from freezelint.errors import UsageError
from freezelint.lock.live import differences
from freezelint.probes.snapshot import Identities
from freezelint.probes.starts import Observer
from freezelint.records.state import Start

pytest_plugins = ["command_line"]


@pytest.fixture(scope="module")
def one_rank():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.fixture
def locked(project, freezelint):
    project.write("train.py", *training("head."))
    freezelint("lock", "train.py")
    freezelint("lock", "train.py", "--", "--also", "embed.")


def net(*prefixes, **sizes):
    exec(dedent(ENCODER), names := {})
    model = names["Net"](**sizes)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name.startswith(prefixes)
    return model


def said(*models, script="train.py", arguments=(), optimizer=None):
    observer = Observer(Identities())
    states = list(map(observer.model, models))
    start = Start(None, states, [observer.optimizer(optimizer, None, states)] if optimizer else [])
    return [f"{found.code} {found.message}" for found in differences(script, list(arguments), start)]


def sharded(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    for part in (*model.encoder.layers, model):
        fully_shard(part, mesh=init_device_mesh("cpu", (1,)))
    return model


def flat(model, use_orig_params=True):
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    options = {"auto_wrap_policy": wrap.ModuleWrapPolicy([nn.Linear]), "device_id": torch.device("cpu")}
    return FullyShardedDataParallel(model, use_orig_params=use_orig_params, **options)


def checkpointed(model):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing

    apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, nn.Linear))
    return model


def compiled(model):
    model.head = torch.compile(model.head)
    return torch.compile(nn.parallel.DistributedDataParallel(model))


@pytest.mark.filterwarnings("ignore")
def test_through_wrappers(locked, one_rank):
    for wrap in (nn.parallel.DistributedDataParallel, compiled, sharded, flat, checkpointed):
        assert said(wrap(net("head."))) == [], wrap
        (sentence,) = said(wrap(net("head.", "encoder.layers.3.")))
        assert sentence == "FZ209 encoder.layers.3 is now trainable: +72 parameters", wrap


def test_which_entry_counts(project, locked):
    wider = net("head.", "embed.")
    assert said(wider) == ["FZ209 embed is now trainable: +40 parameters"]
    assert said(wider, arguments=["--also", "embed."]) == said(wider, arguments=["--data", "/scratch/x"]) == []
    assert said(net("embed."), arguments=["--data", "x"]) == ["FZ209 head is now frozen: -18 parameters"]
    assert said(wider, script="other.py") == []

    project.write("freezelint.lock", "version = 7")
    with pytest.raises(UsageError, match="newer freezelint"):
        said(wider)
    (project.root / "freezelint.lock").unlink()
    assert said(wider) == []


def test_only_trainable_names_count(locked):
    assert said(net("head.", width=32, depth=3)) == []
    assert said(net("head."), nn.Linear(2, 2).requires_grad_(False)) == []
    assert said(net("head."), nn.Linear(2, 2)) == ["FZ209 the model Linear is new and trains: +6 parameters"]
    student, teacher = net("head."), nn.Linear(2, 2)
    assert said(student, teacher, optimizer=torch.optim.SGD(student.parameters())) == []
    assert said(student, teacher, optimizer=torch.optim.SGD([*student.parameters(), *teacher.parameters()]))


def test_a_job_does_not_load_the_scanner():
    code = "import sys, freezelint.lock.live; sys.exit('libcst' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_rename_or_a_hint_stops_no_job(project, locked):
    (sentence,) = said(nn.ModuleDict({"model": net("head.")}))
    assert sentence.endswith("the same parameters train")
    lock = project.root / "freezelint.lock"
    lock.write_text(lock.read_text().replace("arguments = []", 'arguments = []\nhint = "team/small"'))
    (sentence,) = said(net("embed."))
    assert sentence.startswith("FZ002 the job was not compared")


def test_only_a_job_s_own_launch_line_stops_it(project, locked):
    def severities(model, *arguments):
        start = Start(None, [Observer(Identities()).model(model)], [])
        return [found.severity for found in differences("train.py", list(arguments), start)]

    lock = project.root / "freezelint.lock"
    lock.write_text(lock.read_text().replace('arguments = ["--also"', 'found_in = "run.sh"\narguments = ["--also"'))
    assert severities(net("head."), "--also", "embed.", "--lr", "1") == ["error"]
    assert severities(net("head.", "encoder."), "--also", "encoder.") == ["warning"]
    assert severities(nn.ModuleDict({"model": net("head.")})) == ["warning"]
