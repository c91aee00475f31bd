"""The matchers agree with PEFT's and wcmatch's own on seeded random names and patterns."""

import random
from types import SimpleNamespace

from wcmatch import fnmatch

from freezelint.names.alternatives import alternatives
from freezelint.names.dialects import matcher

WORDS = ["model", "layers", "h", "0", "1", "10", "attn", "q_proj", "proj", "q"]


def name(rng, most=5):
    return ".".join(rng.choices(WORDS, k=rng.randint(1, most)))


def matches(dialect, pattern, subject, **options):
    return any(matcher(dialect, each.pattern, options)(subject) for each in alternatives(dialect, pattern))


def test_peft():
    from peft.tuners.tuners_utils import check_target_module_exists
    from peft.utils.other import get_pattern_key

    def targeted(subject, **fields):
        return bool(check_target_module_exists(SimpleNamespace(**fields), subject))

    rng = random.Random(0)
    for _ in range(1000):
        subject, entry = name(rng, 6), name(rng, 2)
        assert matches("dot-suffix", entry, subject) == targeted(subject, target_modules=[entry])
        regex = "|".join(rng.choice(["", ".*", r".*\."]) + name(rng, 2) for _ in range(2))
        assert matches("regex-fullmatch", regex, subject) == targeted(subject, target_modules=regex)
        key = rng.choice(["", "^"]) + entry
        is_ranked = get_pattern_key([key], subject) == key and (key != subject or matches("dot-suffix", key, subject))
        assert matches("regex-dot-suffix", key, subject) == is_ranked, (key, subject)
        index, lists = rng.choice([0, 1, 10]), rng.choice([[], ["layers"], ["h", "layers"]])
        fields = {"target_modules": ["leaf"], "layers_to_transform": [index], "layers_pattern": lists}
        ours = matches("peft-layer-index", str(index), subject + ".leaf", layers_pattern=lists)
        assert ours == targeted(subject + ".leaf", **fields), (subject, fields)


def test_glob_alternatives():
    flags = fnmatch.CASE | fnmatch.DOTMATCH | fnmatch.EXTMATCH | fnmatch.SPLIT
    pieces = [*WORDS, "*", "*", "?", ".", "|", "[01|]", r"\|", "@(q|h)", "!(attn|h)", "*(0|1)", "+(q|proj)"]
    rng = random.Random(0)
    for _ in range(1000):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        for subject in (name(rng, 1), name(rng, 2)):
            assert matches("glob", pattern, subject) == fnmatch.fnmatch(subject, pattern, flags=flags), pattern
