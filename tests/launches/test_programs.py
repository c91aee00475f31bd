"""What a command line runs, from which folder, and in how many processes."""

import os
import re
from pathlib import Path

import pytest
import yaml
from launching import arguments_of, launches_of, project_in

from freezelint.launches import LAUNCH_SUFFIXES, list_launch_files
from freezelint.project.settings import Settings

FILES = {
    "src/pkg/__init__.py": "",
    "src/pkg/__main__.py": "",
    "src/pkg/fit.py": "",
    "tools/tune.py": "",
    "two.yaml": "num_processes: 2\n",
    "pyproject.toml": '[project.scripts]\nfit = "pkg.fit:main"\n',
    "setup.cfg": "[options.entry_points]\nconsole_scripts =\n  fit-cfg = pkg.fit:main\n",
    "setup.py": 'setup(entry_points={"console_scripts": ["fit-py=pkg.fit:main"]})',
}


@pytest.mark.parametrize(
    ("command", "target", "processes"),
    [
        ("python3.11 -u -W ignore train.py", "train.py", None),
        ("$PYTHON train.py", "train.py", None),
        ('"$ENV/bin/python" -um pkg.fit', "src/pkg/fit.py", None),
        ("$PYTHON -m pkg", "src/pkg/__main__.py", None),
        ("PYTHONPATH=tools:$PYTHONPATH python -m tune", "tools/tune.py", None),
        ("./train.py", "train.py", None),
        ("python $REPO/tools/tune.py", "tools/tune.py", None),
        ("python /home/me/code/tools/tune.py", "tools/tune.py", None),
        ("torchrun --standalone --nproc-per-node 4 train.py", "train.py", 4),
        ("torchrun $DISTRIBUTED --nproc_per_node=$GPUS -m pkg.fit", "src/pkg/fit.py", None),
        ("python -m torch.distributed.launch --nproc_per_node=8 --use_env train.py", "train.py", 8),
        ("accelerate launch --config_file two.yaml train.py", "train.py", 2),
        ("accelerate launch --config_file two.yaml --num_processes 3 --multi_gpu -m pkg.fit", "src/pkg/fit.py", 3),
        ("deepspeed --include localhost:0,1,2 --master_port 1 train.py", "train.py", 3),
        ("deepspeed --num_gpus=2 --module pkg.fit", "src/pkg/fit.py", 2),
        ("srun -p gpu -J python --gres=gpu:2 torchrun --nproc_per_node 2 train.py", "train.py", 2),
        ("mpirun -np 4 python train.py", "train.py", 4),
        ("uv run --with accelerate train.py", "train.py", None),
        ("uv run -m pkg.fit", "src/pkg/fit.py", None),
        ("conda run -n swift --no-capture-output python train.py", "train.py", None),
        ("nohup env A=1 timeout 2h poetry run python train.py", "train.py", None),
        ("apptainer exec --nv image.sif python train.py", "train.py", None),
        ("docker run --rm -v $PWD:/app image python /app/train.py", "train.py", None),
        ("freezelint run train.py", "train.py", None),
        ("fit", "src/pkg/fit.py main", None),
        ("uv run fit-cfg", "src/pkg/fit.py main", None),
        ("torchrun --no-python fit-py", "src/pkg/fit.py main", None),
        ("trl sft", "trl sft", None),
        ("NPROC_PER_NODE=2 swift sft", "swift sft", 2),
        ("llamafactory-cli train", "llamafactory-cli train", None),
        ("accelerate launch -m axolotl.cli.train", "axolotl train", None),
        ("tune run", "tune run", None),
    ],
)
def test_what_a_command_runs(tmp_path, command, target, processes):
    (launch,) = launches_of(tmp_path, f"{command} --lr 1", files=FILES)
    names = [launch.script.removeprefix(f"{tmp_path}/"), launch.function, *launch.framework]
    assert (" ".join(names).strip(), launch.processes) == (target, processes)
    assert [word.text for word in launch.arguments] == ["--lr", "1"]


@pytest.mark.parametrize(
    "command",
    [
        "echo python train.py",
        "python -m pytest train.py",
        "python $SCRIPT --config train.py",
        "python /opt/other/train.py",
        "uv run ruff check train.py",
        "$EDITOR --config train.py",
        "uv pip install trl sft",
        "swift infer",
        "cat <<EOF\npython train.py\nEOF",
        "unused() { python train.py; }",
    ],
)
def test_a_command_that_starts_no_training(tmp_path, command):
    assert arguments_of(tmp_path, f"{command}\npython train.py last", files=FILES) == [["last"]]


def test_inline_code(tmp_path):
    (launch,) = launches_of(tmp_path, "python -c 'import train; train.main()' a")
    assert (launch.code.text, launch.arguments[0].text) == ("import train; train.main()", "a")


@pytest.mark.parametrize(
    ("script", "cwd"),
    [
        ("python tools/tune.py", "."),
        ("python tune.py", "tools"),
        ("python ../tune.py", "tools/jobs"),
        ("cd ..; python tune.py", "tools"),
        ('cd "$(dirname "$0")/.." && python tune.py', "tools"),
        ('D=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd); python "$D/../tune.py"', "."),
        ('cd "$(git rev-parse --show-toplevel)/tools" || exit; python tune.py', "tools"),
        ("cd $SLURM_SUBMIT_DIR; pushd src; popd; python tools/tune.py", "."),
        ("cd /home/me/checkout/tools; python tune.py", "tools"),
    ],
)
def test_the_working_folder(tmp_path, script, cwd):
    (launch,) = launches_of(tmp_path, script, "tools/jobs/run.sh", FILES)
    assert (launch.script, os.path.relpath(launch.cwd, tmp_path)) == (str(tmp_path / "tools/tune.py"), cwd)


def test_only_exported_variables_reach_the_job(tmp_path):
    first, second = launches_of(tmp_path, "A=1; export B=2; C=3 python train.py; export A; python train.py")
    assert {name: word.text for name, word in first.environment.items()} == {"B": "2", "C": "3"}
    assert {name: word.text for name, word in second.environment.items()} == {"A": "1", "B": "2"}


def test_scripts_that_call_each_other(tmp_path):
    files = {"jobs/common.sh": "export T=q", "jobs/one.slurm": 'python train.py $T "$@"'}
    script = """
        source "$(dirname "$0")/common.sh"
        bash jobs/one.slurm a
        sbatch -p gpu jobs/one.slurm b
        sbatch --wrap="python train.py c"
        sbatch <<EOF\npython train.py d $T\nEOF
    """
    assert arguments_of(tmp_path, script, "jobs/all.sh", files) == [["q", "a"], ["q", "b"], ["c"], ["d", "q"]]


def test_no_file_outside_the_project_is_read(tmp_path):
    (tmp_path / "outside.sh").write_text("T=secret")
    assert arguments_of(tmp_path / "project", "source ../outside.sh; python train.py $T") == [["$T"]]


def test_the_files_that_are_listed_are_those_that_set_off_the_hook(tmp_path):
    names = ["Makefile", "bin/go", *(f"jobs/a{suffix}" for suffix in LAUNCH_SUFFIXES)]
    others = {"LICENSE": "MIT", "bin/tool": "#!/usr/bin/env python", "old/a.sh": ""}
    project_in(tmp_path, dict.fromkeys(names, "#!/usr/bin/env bash") | others)
    listed = list_launch_files(str(tmp_path), Settings(str(tmp_path), exclude=["old"]))
    assert listed == sorted(str(tmp_path / name) for name in names)
    for hook in yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()):
        assert [name for name in [*names, "README.md"] if re.search(hook["files"], name)] == names
