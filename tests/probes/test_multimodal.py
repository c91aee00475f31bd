"""Patterns as vision-language and speech fine-tuning code writes them, on the real Qwen2-VL and Whisper."""

import pytest
from projects import needs_current_stack
from toy import place, position

pytestmark = needs_current_stack

QWEN = """
    import ast, re
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import Qwen2VLConfig, Qwen2VLForConditionalGeneration, Trainer, TrainingArguments

    sizes = dict(text_config=dict(num_hidden_layers=1), vision_config=dict(depth=1))
    model = Qwen2VLForConditionalGeneration(Qwen2VLConfig(**sizes, tie_word_embeddings=True))
"""
WHISPER = """
    import re
    from peft import LoraConfig, get_peft_model
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration(WhisperConfig(encoder_layers=1, decoder_layers=1))
"""
TARGETS = """
    def find_target_linear_names(net, excluded):
        names = []
        for name, module in net.named_modules():
            if any(word in name for word in excluded):
                continue
            if isinstance(module, (torch.nn.Linear, torch.nn.Embedding)):
                names.append(name)
        return names

    get_peft_model(model, LoraConfig(target_modules=find_target_linear_names(model, {})))
"""
LORA = "get_peft_model(model, LoraConfig(target_modules={}))"
RATES = """
    class TowerTrainer(Trainer):
        def rate_of(self, key):
            for word, rate in {"merger": 1e-5, "NAME": 2e-6}.items():
                if word in key:
                    return rate
            return self.args.learning_rate

        def create_optimizer(self):
            groups = {}
            for name, p in self.model.named_parameters():
                groups.setdefault(self.rate_of(name), []).append(p)
            self.optimizer = torch.optim.AdamW([{"params": held, "lr": rate} for rate, held in groups.items()])
            return self.optimizer

    TowerTrainer(model, TrainingArguments("out")).train()
"""
IDIOMS = {
    "exclusions in a string": (QWEN, TARGETS.format("eval(\"['embed_tokens', 'NAME']\")"), "visual", "vision_model"),
    "exclusions that are split": (QWEN, TARGETS.format("'embed_tokens,NAME'.split(',')"), "lm_head", "embed_out"),
    "rates of towers": (QWEN, RATES, "visual", "vision_tower"),
    "outdated lookahead": (QWEN, LORA.format("r'^(?!NAME).*(q_proj|qkv)'"), "model.visual", "visual"),
    "lookahead with a group": (QWEN, LORA.format("r'(?!.*(lm_head|NAME)).*(q_proj|qkv)'"), "visual", "vision_model"),
    "group": (WHISPER, LORA.format("r'.*decoder.*(q_proj|NAME)'"), "out_proj", "o_proj"),
    "two joined lists": (
        WHISPER,
        "parts, kinds = ['decoder', 'NAME'], ['q_proj', 'v_proj']\n"
        + LORA.format("'.*(' + '|'.join(map(re.escape, parts)) + ').*(' + '|'.join(kinds) + ')'"),
        "encoder",
        "audio_tower",
    ),
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_the_wrong_name_fails_and_the_right_one_passes(project, idiom):
    model, script, right, wrong = IDIOMS[idiom]
    found = project.check_script(model, script.replace("NAME", wrong)).only("FZ101")
    assert (found["severity"], f'"{wrong}"' in found["message"]) == ("error", True)
    line, column = position(project.root / "train.py", wrong)
    assert found["line"] == line
    if "joined" in idiom:
        assert place(found) == (line, column - 1)

    report = project.check_script(model, script.replace("NAME", right))
    assert report.errors == [], report["diagnostics"]
    assert set(report.verdicts.values()) == {"matched"}


def test_a_regex_for_several_architectures(project):
    regex = r"^(?!.*(visual|vision_tower|audio_tower|other)).*(q_proj|query|up_proj|dense_h_to_4h|unknown)"
    report = project.check_script(QWEN, LORA.format(repr(regex)))
    assert (report.problems, report.verdicts) == ([], {regex: "matched"})
