"""A list of parts to pass over may name a head that the part at hand does not have."""

import pytest
from toy import LLAMA

SKIP = """
    for name, module in llama().PART.named_children():
        if name in ["NAME"]:
            continue
        module.requires_grad_(False)
"""


@pytest.mark.parametrize(
    ("part", "name", "verdict"),
    [("model", "lm_head", "spare"), ("model.layers[0].self_attn", "lm_head", "spare"), ("model", "blocks", "dead")],
)
def test_a_head_that_is_not_there_needs_no_skipping(project, part, name, verdict):
    report = project.check_script(LLAMA, SKIP.replace("PART", part).replace("NAME", name))
    assert report.verdicts[name] == verdict
