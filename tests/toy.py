"""A small model with every kind of name, as source text, and a way to tell where a literal is written."""

NET = """
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.Linear(4, 4)
            self.layer_norm = nn.LayerNorm(4)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.ModuleList(Block() for _ in range(3))
            self.neck = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU())
            self.classifier = nn.Linear(4, 2)

    model = Net()
"""

LLAMA = """
    from transformers import LlamaConfig, LlamaForCausalLM

    def llama(**options):
        sizes = dict(vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=2)
        return LlamaForCausalLM(LlamaConfig(**sizes, **options))
"""


def position(path, text):
    """The line and column of the only occurrence of the text."""
    content = path.read_text(encoding="utf-8")
    assert content.count(text) == 1, text
    before = content[: content.index(text)]
    return before.count("\n") + 1, len(before) - before.rfind("\n")


def place(row):
    return row["line"], row["column"]


FREEZE_MODULES = """
    from wcmatch import fnmatch

    FLAGS = fnmatch.CASE | fnmatch.DOTMATCH | fnmatch.EXTMATCH | fnmatch.SPLIT

    def freeze_modules(model, patterns, recursive=True):
        for name, module in model.named_modules():
            if any(fnmatch.fnmatch(name, pattern, flags=FLAGS) for pattern in patterns):
                for parameter in module.parameters(recurse=recursive):
                    parameter.requires_grad = False
        return model
"""
