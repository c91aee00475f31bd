from absent_models import build
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainingArguments

settings = TrainingArguments("out", lerning_rate=0.1, logging_first_step=5)
net = AutoModelForCausalLM.from_pretrained("./weights/llama-2-7b")
get_peft_model(net, LoraConfig(target_modules=["q_proj", "out_proj", "dwon_proj"]))
other = build()
other.trunk.requires_grad_(False)
for name, parameter in other.named_parameters():
    if name.startswith(("encoder", "neck")):
        parameter.requires_grad = False
