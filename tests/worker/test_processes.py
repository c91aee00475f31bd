"""Patterns that depend on the prefix which accelerate or Fabric gives, with and without a launch line."""

import pytest
from toy import NET

PREPARE = """
    from accelerate import Accelerator, DistributedDataParallelKwargs

    accelerator = Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])
    wrapped = accelerator.prepare(model)
"""
FABRIC = """
    import lightning
    wrapped = lightning.Fabric({}).setup_module(model)
"""
FREEZE = """
    for name, parameter in {}.named_parameters():
        if name.startswith({!r}):
            parameter.requires_grad = False
"""
LAUNCHES = {
    "one": "python train.py",
    "two": "accelerate launch --num_processes 2 train.py",
    "sharded": "accelerate launch --num_processes 2 --config_file fsdp.yaml train.py",
    "unknown": "",
}


def outcome(report, pattern):
    return report.verdicts[pattern], [
        (found["code"], found["severity"]) for found in report["diagnostics"] if found["severity"] != "note"
    ]


@pytest.mark.parametrize(
    ("launch", "pattern", "verdict", "findings"),
    [
        ("one", "encoder", "matched", []),
        ("one", "module.encoder", "dead", [("FZ101", "error")]),
        ("two", "encoder", "dead", [("FZ101", "error")]),
        ("two", "module.encoder", "matched", []),
        ("sharded", "encoder", "matched", [("FZ106", "warning")]),
        ("unknown", "encoder", "matched", [("FZ106", "warning")]),
        ("unknown", "module.encoder", "unverified", [("FZ101", "warning")]),
        ("unknown", "decoder", "dead", [("FZ101", "error")]),
    ],
)
def test_accelerate(project, launch, pattern, verdict, findings):
    project.write("train.py", NET, PREPARE, FREEZE.format("wrapped", pattern))
    project.write("train.sh", LAUNCHES[launch])
    project.write("fsdp.yaml", "distributed_type: FSDP\nnum_processes: 2\n")
    assert outcome(project.check(), pattern) == (verdict, findings)


def test_no_fix_is_made_where_the_number_of_processes_is_not_known(project):
    script = project.write("train.py", NET, PREPARE, FREEZE.format("wrapped", "module.encoder"))
    before = script.read_text()
    done = project.command("check", "--fix")
    assert (done.returncode, script.read_text()) == (0, before)
    assert "several processes" in done.stdout


@pytest.mark.parametrize(
    ("subject", "pattern"),
    [
        ("model", "encoder"),
        ("accelerator.unwrap_model(wrapped)", "encoder"),
        ("wrapped", ("encoder", "module.encoder")),
    ],
)
def test_code_that_serves_any_number_of_processes_is_silent(project, subject, pattern):
    assert outcome(project.check_script(NET, PREPARE, FREEZE.format(subject, pattern)), "encoder") == ("matched", [])


def test_a_path_through_the_wrapper_is_unverified(project):
    report = project.check_script(NET, PREPARE, "wrapped.module.encoder.requires_grad_(False)")
    assert outcome(report, "wrapped.module.encoder") == ("unverified", [])


@pytest.mark.parametrize(
    ("settings", "pattern", "verdict", "findings"),
    [
        ("devices=1", "encoder", "dead", [("FZ101", "error")]),
        ("devices=1", "_forward_module.encoder", "matched", []),
        ("devices=4", "_forward_module.encoder", "dead", [("FZ101", "error")]),
        ("", "encoder", "dead", [("FZ101", "error")]),
        ("", "_forward_module.encoder", "matched", [("FZ106", "warning")]),
        ("", "_forward_module.module.encoder", "unverified", [("FZ101", "warning")]),
    ],
)
def test_fabric(project, settings, pattern, verdict, findings):
    report = project.check_script(NET, FABRIC.format(settings), FREEZE.format("wrapped", pattern))
    assert outcome(report, pattern) == (verdict, findings)
