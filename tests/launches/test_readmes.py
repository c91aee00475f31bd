"""The commands in a README, as people write them."""

import pytest
from launching import project_in

from freezelint.project.documented import Documents
from freezelint.project.settings import Settings


def commands(root, files, script="train.py"):
    project_in(root, files)
    found = Documents(Settings(str(root))).commands(str(root / script))
    return [(command.line, " ".join(command.arguments)) for command in found]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("It's easy:\n\n```bash\n$ python train.py --arch large\n```\n", 4),
        ("Run `python train.py --arch large`, and that's it.", 1),
        ("1. Train\n\n       torchrun --nproc_per_node <gpus> train.py \\\n         --arch large\n", 3),
        ("```\nexport A=large\n```\nThen:\n```\npython -m train --arch $A --data $DATA\n```", 6),
        ("```\npython train.py \\  # the script\n  # the size\n  --arch large \\ \n  --out <a folder>/x\n```", 2),
        ("~~~\n!python train.py --arch {large | small} [--seed 1] --data [DATA] --tag {a tag}\n~~~", 2),
    ],
)
def test_a_command_for_people(tmp_path, text, line):
    assert commands(tmp_path, {"README.md": text}) == [(line, "--arch large")]


def test_a_command_is_for_the_script_beside_its_page(tmp_path):
    files = {"other/train.py": "", "other/README.md": "    python train.py --other\n"}
    assert (commands(tmp_path, files), commands(tmp_path, files, "other/train.py")) == ([], [(1, "--other")])


def test_a_command_for_a_folder_that_only_the_text_names(tmp_path):
    files = {"src/fit.py": "", "README.md": "In src:\n\n    python fit.py --a\n"}
    assert commands(tmp_path, files, "src/fit.py") == [(3, "--a")]
