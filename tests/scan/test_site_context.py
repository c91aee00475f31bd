"""What the scanner reads from the code around a site."""

import pytest

from freezelint.files.catalogue import Catalogue
from freezelint.files.source import Source
from freezelint.scan import scan_source
from freezelint.scan.triggers import Triggers

LOOP = "for n, p in model.named_parameters():\n"
SPLIT = LOOP + "    if 'bias' in n:\n        a.append(p)\n"


def sites(text):
    return scan_source(Source("a.py", text), Triggers(Catalogue())).sites


@pytest.mark.parametrize(
    ("text", "purpose"),
    [
        (SPLIT + "groups = [{'params': a, 'weight_decay': 0}]", "decay"),
        (SPLIT + "c = sorted(a)\ngroups = [dict(params=c, weight_decay=0, lr=1)]", "decay"),
        (SPLIT.replace("bias", "neck") + "groups = [dict(params=a, weight_decay=0, lr=1)]", "select"),
        (
            "def f(model):\n    return [p for n, p in model.named_parameters() if 'x' in n]\n"
            "{'params': f(m), 'weight_decay': 0}",
            "decay",
        ),
        ("def no_decay(name):\n    return 'x' in name", "decay"),
        (LOOP + "    if 'x' in n:  # no decay; p.requires_grad = False\n        no_decay.append(p)", "select"),
        (LOOP + "    p.requires_grad = 'x' in n", "freeze"),
        (LOOP + "    if 'x' in n:\n        'Prose.'\n        print(n)", "log"),
        ("s = m.state_dict()\na = [k for k in s if 'x' in k]\nfor k in a:\n    del s[k]", "discard"),
        ("s = m.state_dict()\ndrop = [k for k in s if 'x' in k]\nsave(drop)", "select"),
    ],
)
def test_purpose(text, purpose):
    assert [site.purpose for site in sites(text)] == [purpose]


@pytest.mark.parametrize(
    ("text", "fallbacks"),
    [
        (LOOP + "    r = rates[n] if n in rates else rates['default']", ["default"]),
        (LOOP + "    for k, r in self.rates.items():\n        if k in n: pass\nr = self.rates.get('rest')", ["rest"]),
        (LOOP + "    for k in rates:\n        if k != 'other' and k in n: pass", ["other"]),
        (LOOP + "    for k in groups:\n        if k in n: pass\nSGD(groups['haed'], groups['body'])", []),
        (LOOP + "    for k in rates:\n        if k in n: pass  # rates['default']\nother['default']", []),
    ],
)
def test_fallbacks(text, fallbacks):
    assert [site.fallbacks for site in sites(text)] == [fallbacks]


@pytest.mark.parametrize(("arguments", "recursive"), [("recurse=False", False), ("False", False), ("", True)])
def test_own_parameters(arguments, recursive):
    text = (
        f"for n, m in model.named_modules():\n    if 'x' in n:  # recurse=False\n        f(m.parameters({arguments}))"
    )
    assert [site.recursive for site in sites(text)] == [recursive]


def test_paths_of_one_list_share_a_group():
    a, b, c = sites("for m in (net.a,\n  # c\n  net.b):\n    m.requires_grad_(False)\nnet.c.requires_grad_(False)")
    assert a.group == b.group != c.group


def test_an_expression_is_no_literal():
    (site,) = sites(LOOP + "    p.requires_grad = n.startswith(('a', args.part))")
    assert [each.is_literal for each in site.written] == [True, False]
