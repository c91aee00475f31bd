"""Fine-tunes a small Llama with LoRA. One target is misspelt, and PEFT would not say so.

The model's folder holds only a config: `freezelint check` needs no weights, tokenizer or data.
"""

import argparse
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=str(Path(__file__).parent / "model"))
    parser.add_argument("--data", default="train.txt", help="one example on each line")
    parser.add_argument("--output", default="adapter")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=2e-4)
    return parser.parse_args()


def build_optimizer(model, lr):
    """LoRA+ gives the B matrices a higher learning rate."""
    trainable = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for name, parameter in trainable if "lora_A" in name], "lr": lr},
        {"params": [parameter for name, parameter in trainable if "lora_B" in name], "lr": 16 * lr},
    ]
    return torch.optim.AdamW(groups)


def main():
    args = parse_arguments()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokenizer.pad_token = tokenizer.eos_token
    loader = DataLoader(Path(args.data).read_text().splitlines(), batch_size=8, shuffle=True)

    model = AutoModelForCausalLM.from_pretrained(args.model)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=16,
        lora_alpha=32,
        target_modules=["q_proj", "k_proj", "v_porj", "o_proj"],
    )
    model = get_peft_model(model, config).to(device)
    optimizer = build_optimizer(model, args.lr)

    model.train()
    for epoch in range(args.epochs):
        for texts in loader:
            batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
            labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
            loss = model(**batch, labels=labels).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    model.save_pretrained(args.output)


if __name__ == "__main__":
    main()
