"""Seeded random models and patterns, and what a description in `rules/libraries` selects in them."""

import random

import torch
from torch import nn

from freezelint.files.catalogue import Catalogue
from freezelint.names.dialects import matcher
from freezelint.probes.snapshot import Identities, take_tree

WORDS = ["model", "layers", "h", "0", "1", "10", "attn", "q_proj", "proj", "q"]


def name(rng, most=5):
    return ".".join(rng.choices(WORDS, k=rng.randint(1, most)))


class Block(nn.Module):
    def forward(self, x):
        for child in self.children():
            x = child(x)
        return x + x


def random_model(rng, depth=3):
    block = Block()
    for word in rng.sample(WORDS, rng.randint(2, 3)):
        block.add_module(word, random_model(rng, depth - 1) if depth > 1 and rng.random() < 0.7 else nn.Linear(1, 1))
    return block


def near(rng, names, wildcards=()):
    """One of the names or a part of it, now and then with another word or a wildcard in it."""
    words = rng.choice([each for each in names if each]).split(".")
    start = rng.choice([0, 0, rng.randrange(len(words))])
    words = words[start : rng.choice([len(words), rng.randint(start + 1, len(words))])]
    for _ in range(rng.choice([0, 1, 1, 2])):
        words[rng.randrange(len(words))] = rng.choice([*wildcards * 4, *WORDS])
    return ".".join(words)


def compare(described, real, wildcards=(), *, build=random_model, field="dialect", pattern_for=None, as_outcome=set):
    """`real` takes a model and a pattern, and gives the names that the library selects."""
    consumer, _, argument = described.rpartition(".")
    argument = Catalogue().consumers[consumer].argument(argument)
    rng, selecting, total = random.Random(described), 0, 0
    for _ in range(10):
        model = build(rng)
        tree = take_tree(model, Identities())
        names = tree.names({"attributes": "all"}.get(argument.names, argument.names))
        for _ in range(20):
            pattern = pattern_for(rng, names) if pattern_for else near(rng, names, wildcards)
            ours = list(filter(matcher(getattr(argument, field), pattern), names))
            model.requires_grad_(True)
            assert as_outcome(ours) == as_outcome(real(model, pattern)), pattern
            selecting, total = selecting + bool(ours), total + 1
    assert total / 20 < selecting < total, "the patterns must both hit and miss"


def accepts(function, *errors):
    """For a library that says only whether a pattern is valid, by raising."""

    def real(model, pattern):
        try:
            function(model, pattern)
        except errors:
            return False
        return True

    return real


def trainable(model, flag=True):
    return [name for name, parameter in model.named_parameters() if parameter.requires_grad is flag]


def names_of(model, parts):
    named = (*model.named_modules(), *model.named_parameters())
    return [name for name, part in named if any(part is each for each in parts)]


def with_own_parameter(rng):
    model = random_model(rng)
    model.scale = nn.Parameter(torch.ones(1))
    return model
