"""A job need not have the parts that other options of its script add."""

import pytest

SCRIPT = """
    import argparse, torch
    from peft import LoraConfig, get_peft_model
    from torch import nn

    parser = argparse.ArgumentParser()
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--extra", action="store_true")
    args = parser.parse_args()

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(2, 2)
            if args.extra:
                self.extra_layer = nn.Linear(2, 2)

    model = nn.ModuleDict({"encoder": Encoder(), "head": nn.Linear(2, 2)})
    if args.lora:
        model = get_peft_model(model, LoraConfig(target_modules=["mix"]))
    for name, parameter in model.named_parameters():
        parameter.requires_grad = TEST
    OTHERS
    torch.optim.SGD(model.parameters(), lr=0.1)
"""


@pytest.mark.parametrize(("others", "verdict"), [("model.head.requires_grad_(True)", "spare"), ("", "dead")])
def test_a_test_for_adapters_is_spare_while_something_else_trains(project, others, verdict):
    report = project.check_script(SCRIPT.replace("TEST", '"lora_" in name').replace("OTHERS", others))
    assert report.verdicts["lora_"] == verdict


def test_an_optional_part_may_be_named_by_its_whole_path(project):
    test = 'name.startswith(("encoder.extra_layer", "head"))'
    report = project.check_script(SCRIPT.replace("TEST", test).replace("OTHERS", ""))
    assert (report.errors, report.verdicts["encoder.extra_layer"]) == ([], "spare")


def test_a_part_whose_base_class_is_gone_leaves_its_model_in_doubt(project):
    script = """
        from torch import nn
        from transformers.models.llama.modeling_llama import LlamaGoneAttention

        class Attention(LlamaGoneAttention):
            pass

        class Layer(nn.Module):
            def __init__(self):
                super().__init__()
                self.attention, self.mix = Attention(), nn.Linear(2, 2)

        for name, parameter in Layer().named_parameters():
            parameter.requires_grad = "q_proj" in name
    """
    assert project.check_script(script).verdicts == {"q_proj": "unverified"}
