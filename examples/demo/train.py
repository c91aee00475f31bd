"""Teaches a small Llama to caption images, with LoRA and a projector. It has two mistakes that raise no error.

The models' folders hold only a config: `freezelint check` needs no weights, tokenizer or data.
"""

import argparse
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoModelForCausalLM

HERE = Path(__file__).parent


class Captioner(nn.Module):
    def __init__(self, tower, language):
        super().__init__()
        self.tower = tower
        self.projector = nn.Linear(tower.config.hidden_size, language.config.hidden_size)
        self.language = language

    def forward(self, pixels, tokens):
        with torch.no_grad():
            image = self.projector(self.tower(pixels).pooler_output)
        inputs = torch.cat([image[:, None], self.language.get_input_embeddings()(tokens[:, :-1])], dim=1)
        logits = self.language(inputs_embeds=inputs).logits
        return nn.functional.cross_entropy(logits.transpose(1, 2), tokens)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=str(HERE / "model"))
    parser.add_argument("--tower", default=str(HERE / "tower"))
    parser.add_argument("--data", default="captions.pt", help="pairs of pixels and tokens")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=2e-4)
    return parser.parse_args()


def main():
    args = parse_arguments()
    loader = DataLoader(torch.load(args.data), batch_size=8, shuffle=True)

    language = AutoModelForCausalLM.from_pretrained(args.model)
    config = LoraConfig(
        r=16,
        target_modules=["q_proj", "k_proj", "v_porj", "o_proj"],
    )
    model = Captioner(AutoModel.from_pretrained(args.tower), get_peft_model(language, config))
    model.tower.requires_grad_(False)
    model.projector.requires_grad_(True)
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], args.lr)

    model.train()
    for epoch in range(args.epochs):
        for pixels, tokens in loader:
            loss = model(pixels, tokens)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    model.language.save_pretrained("adapter")
    torch.save(model.projector.state_dict(), "projector.pt")


if __name__ == "__main__":
    main()
