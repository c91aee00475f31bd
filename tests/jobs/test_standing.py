"""No job passes unread: one with no model is FZ004, and one that is cut short gives status 2."""

import json

from hub_models import write_models

TRAIN = """
    import argparse, torch
    from transformers import AutoModelForCausalLM

    parser = argparse.ArgumentParser()
    parser.add_argument("--model", required=True)
    parser.add_argument("--seed")
    model = AutoModelForCausalLM.from_pretrained(parser.parse_args().model)
    for name, parameter in model.named_parameters():
        if "embed_tokens" in name:
            parameter.requires_grad = False
    torch.optim.SGD(model.parameters(), lr=0.1)
"""
LAUNCHES = """
    python train.py --model models/llama
    python train.py --model /cluster/base --seed 1
    python train.py --model /cluster/base --seed 2
"""
SLOW = """
    import torch

    while True:
        pass
    for name, parameter in torch.nn.Linear(2, 2).named_parameters():
        parameter.requires_grad = name != "bias"
"""


def write_project(project):
    write_models(project)
    project.write("train.py", TRAIN)
    project.write("run.sh", LAUNCHES)


def test_a_match_in_one_job_does_not_hide_the_jobs_without_a_model(project):
    write_project(project)
    report = project.check()
    assert report.verdicts == {"embed_tokens": "matched"}
    assert report.unchecked == [("warning", "run.sh", 2), ("warning", "run.sh", 3)]
    assert [job["checked"] for job in report["jobs"]] == [True, False, False]
    assert "/cluster/base" in report["jobs"][1]["reason"]


def test_one_cause_gives_one_message_and_the_summary_counts_the_jobs(project):
    write_project(project)
    done = project.command("check")
    assert (done.returncode, done.stdout.count("warning FZ004")) == (0, 1)
    assert "freezelint pin /cluster/base --from" in done.stdout
    assert "1 job checked, 2 unchecked" in done.stdout


def test_a_job_that_is_named_is_an_error(project):
    write_project(project)
    assert project.check("run.sh").unchecked == [("error", "run.sh", 2), ("error", "run.sh", 3)]
    assert project.check("train.py", arguments=["--model", "/cluster/base"]).unchecked == [("error", "train.py", 1)]
    project.write("pyproject.toml", '[tool.freezelint]\nscripts."train.py" = "--model /cluster/large"\n')
    assert ("error", "pyproject.toml", 2) in project.check().unchecked


def test_a_hint_gives_a_job_its_model(project):
    write_models(project)
    project.write("train.py", "# freezelint: model=models/llama\n", TRAIN)
    report = project.check("train.py")
    assert (report.unchecked, report.site("embed_tokens")["basis"]) == ([], "hinted")


def test_without_a_build_no_job_is_reported(project):
    write_project(project)
    report = project.check("train.py", build=False)
    assert (report.unchecked, report.verdicts) == ([], {"embed_tokens": "unverified"})


def test_a_job_that_is_cut_short_gives_status_2_which_no_baseline_accepts(project):
    project.write("train.py", SLOW, "    print(torch.ones(1))\n")
    done = project.command("check", "--timeout", "0.3", "--baseline", "accepted.json", env={"CI": ""})
    assert (done.returncode, "was cut short" in done.stdout) == (2, True)
    accepted = json.loads((project.root / "accepted.json").read_text())["findings"]
    assert [entry["code"] for entry in accepted] == ["FZ002"]


def test_the_commands_beyond_a_files_limit_count_as_unchecked(project, monkeypatch):
    monkeypatch.setattr("freezelint.launches.search.MAX_LAUNCHES", 2)
    write_models(project)
    project.write("train.py", TRAIN)
    project.write("run.sh", "for seed in 1 2 3; do python train.py --model models/llama --seed $seed; done\n")
    assert [job["checked"] for job in project.check()["jobs"]] == [True, True, False]


def test_a_script_is_no_job_for_what_its_package_loads(project):
    project.write("kit/__init__.py", "from .loop import fit\nfrom .text import clean\n")
    project.write("kit/text.py", "def clean(text):\n    return text.strip()\n")
    project.write(
        "kit/loop.py",
        """
        import torch
        def fit():
            model = torch.nn.Linear(2, 2)
            optimizer = torch.optim.SGD(model.parameters())
            model(torch.ones(2)).sum().backward()
            optimizer.step()
        """,
    )
    project.write("tidy.py", "from kit import clean\nif __name__ == '__main__':\n    clean('a')\n")
    project.write("learn.py", "from kit import fit\nif __name__ == '__main__':\n    fit()\n")
    assert project.check().jobs == ["learn.py"]
    assert project.check("kit/loop.py").jobs == ["learn.py"]
