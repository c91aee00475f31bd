"""Under `run`, the taps in the project's code call the gate, which has to know each of them."""

import ast

from freezelint.files.source import Source
from freezelint.probes.program import File
from freezelint.probes.taps import RECORDER, insert_taps
from freezelint.probes.values.plan import plan_value_taps
from freezelint.records.sites import FileScan
from freezelint.run.gate import VALUE_TAPS, Gate

SCRIPT = """
from torch import nn

model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))
leaves = [name.split(".")[-1] for name, _ in model.named_modules() if name != ""]
for name, parameter in model.named_parameters():
    if "bias" in name:
        parameter.requires_grad = False
for index, layer in enumerate(model):
    if index >= 2:
        layer.requires_grad_(False)
"""


def test_every_value_tap_hands_its_value_back():
    tree, file = ast.parse(SCRIPT), File(Source("a.py", SCRIPT))
    insert_taps(tree, file, [], plan_value_taps(tree, file, FileScan()))
    called = {node.attr for node in ast.walk(tree) if getattr(getattr(node, "value", None), "id", "") == RECORDER}
    assert called == set(VALUE_TAPS)
    variables = {RECORDER: Gate()}
    exec(compile(tree, "a.py", "exec"), variables)
    assert variables["leaves"] == ["0", "1", "2"]
    trainable = [name for name, parameter in variables["model"].named_parameters() if parameter.requires_grad]
    assert trainable == ["0.weight", "1.weight"]
