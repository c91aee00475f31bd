"""Comments, fixes and edits in launch files, through a whole check."""

import sys

import pytest
from hub_models import write_models
from toy import NET

from freezelint.engine.check import Check
from freezelint.engine.watch import Watch
from freezelint.engine.workspace import Request, Workspace
from freezelint.fixes.apply import find_fixes

OPTIONS = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="")
    parser.add_argument("--freeze", required=True)
    args = parser.parse_args()
"""
LOADS = """
    import transformers
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model)
"""
FREEZES = """
    for name, parameter in model.named_parameters():
        if any(part in name for part in args.freeze.split(",")):
            parameter.requires_grad = False
"""


def checking(project, contents=None):
    return Check(Workspace(Request(python=sys.executable), project.workers).with_unsaved(contents or {}))


def codes(report):
    return [(each["code"], each["path"], each["line"]) for each in report["diagnostics"] if each["severity"] != "note"]


def test_a_comment_above_a_command_covers_its_patterns(project):
    project.write("train.py", OPTIONS, NET, FREEZES)
    script = """
        PARTS=encoder,nekc
        # freezelint: ignore[FZ101]
        python train.py \\
            --freeze $PARTS,clasifier
        python train.py --freeze encodre
        python train.py --freeze encoder  # freezelint: ignore[FZ101]
    """
    project.write("run.sh", script)
    assert codes(project.check()) == [("FZ101", "run.sh", 5), ("FZ003", "run.sh", 6)]


def test_a_hint_names_the_model_of_its_command(project):
    write_models(project)
    project.write("train.py", OPTIONS, LOADS, FREEZES)
    script = """
        # freezelint: model=models/llama
        python train.py --model /scratch/llama \\
            --freeze embed_tokens,c_attn
        python train.py --model /scratch/gpt2 --freeze wte
        # freezelint: model=models/llama
        swift sft --model /scratch/llama --tuner_type lora --target_modules q_proj v_prj
        swift sft --model /scratch/gpt2 --tuner_type lora --target_modules c_fc
    """
    project.write("run.sh", script)
    report = project.check()
    assert (report.verdicts["embed_tokens"], report.verdicts["q_proj"]) == ("matched", "matched")
    assert [line for *_, line, _ in report.places] == [3, 6]
    assert [job["checked"] for job in report["jobs"]] == [True, False, True, False]


def test_a_hint_in_the_script_leaves_a_pattern_at_its_launch_line(project):
    write_models(project)
    project.write("train.py", "# freezelint: model=models/llama\n", OPTIONS, LOADS, FREEZES)
    project.write("run.sh", "python train.py --model /scratch/llama --freeze embed_tokens,c_attn")
    assert project.check().places == [("FZ101", "run.sh", 1, 62)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.sh", '# größe\r\nPARTS="${1:-classifier,encodre}"\r\npython train.py \\\r\n  --freeze $PARTS\r\n'),
        ("Makefile", "PARTS ?= classifier,encodre\nfit:\n\tpython train.py --freeze $(PARTS)\n"),
    ],
)
def test_a_pattern_is_fixed_where_it_is_written(project, name, text):
    project.write("train.py", OPTIONS, NET, FREEZES)
    (project.root / name).write_bytes(text.encode("latin-1"))
    find_fixes(checking(project).run(), True, lambda contents: checking(project, contents).run()).write()
    assert (project.root / name).read_bytes() == text.replace("encodre", "encoder").encode("latin-1")


def test_a_new_file_joins_a_loop_that_was_cached(project):
    project.write("train.py", OPTIONS, NET, FREEZES)
    project.write("run.sh", "for part in parts/*; do python train.py --freeze $(basename $part); done")
    project.write("parts/encoder", "")
    assert project.check().jobs == ["train.py --freeze encoder"]
    project.write("parts/classifier", "")
    assert project.check().jobs == ["train.py --freeze classifier", "train.py --freeze encoder"]


@pytest.mark.parametrize("name", ["jobs/run.sh", "jobs/new.slurm", "Makefile"])
def test_saving_a_launch_file_ends_the_wait(project, name):
    project.write("train.py", OPTIONS, NET, FREEZES)
    project.write("jobs/run.sh", "python train.py --freeze encoder")
    check, saved = checking(project), []
    check.run()
    watch = Watch()
    watch._was_saved_meanwhile = lambda _: False  # The project was written a moment ago.
    watch.wait(check, None, lambda: saved.append(project.write(name, "python train.py --freeze neck")))
    assert saved
