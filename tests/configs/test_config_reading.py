"""Config files are read as the real parsers read them, with positions, and hostile ones are refused."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from freezelint.configs.reading import read_config
from freezelint.files.catalogue import parse_toml
from freezelint.files.source import Source

WORDS = st.text("ab_.*é \"'#:[", min_size=1, max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=12,
)
TOML = '''
a = "x"  # "y"
list = ['x', "y", """z
""", 3]
[table]
a = "y"
inline = { "quoted key" = "x", b.c = true }
[[rows]]
name = "x"
[[rows]]
name = "x"
'''


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(VALUES, st.booleans())
def test_values_and_positions_agree_with_the_parsers(value, is_flow):
    texts = {
        "a.yaml": (yaml.safe_dump({"top": value}, default_flow_style=is_flow, allow_unicode=True), yaml.safe_load),
        "a.json": (json.dumps({"top": value}, indent="\t" if is_flow else None, ensure_ascii=False), json.loads),
    }
    for name, (text, load) in texts.items():
        source = Source(name, text)
        root = read_config(source)
        assert root.plain() == {"top": value}
        for _, node in root.select("**"):
            if isinstance(node.value, str):
                assert load(source.segment(node.location.span)) == node.value


def test_toml_positions():
    source = Source("a.toml", TOML)
    root = read_config(source)
    assert root.plain() == parse_toml(TOML)
    lines = {".".join(path): node.location.span.line for path, node in root.select("**") if node.value in ("x", "y")}
    assert lines == {
        "a": 2,
        "list.0": 3,
        "list.1": 3,
        "table.a": 6,
        "table.inline.quoted key": 7,
        "rows.0.name": 9,
        "rows.1.name": 11,
    }


def test_merge_keys_and_aliases():
    text = "base: &b {a: [x], b: 1}\nother:\n  <<: *b\n  b: 1e-4\n"
    assert read_config(Source("a.yaml", text)).plain()["other"] == {"a": ["x"], "b": 0.0001}


def test_no_tag_runs(project):
    made = project.root / "made"
    project.write("a.yml", f"base_model: a\nlora_target_modules: !!python/object/apply:os.mkdir ['{made}']\n")
    assert project.check(offline=True)["summary"]["unverified"] == 1
    assert not made.exists()


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
REFERENCES = "a0: [x, x]\n" + "".join(f"a{n}: ['${{a{n - 1}}}', '${{a{n - 1}}}']\n" for n in range(1, 60))
REFUSED = {
    "aliases": ({"a.yaml": ALIASES}, "aliases expanded"),
    "own alias": ({"a.yaml": "a: &a [*a]"}, "holds itself"),
    "interpolations": ({"a.yaml": REFERENCES}, "interpolations expanded"),
    "deep YAML": ({"a.yaml": "[" * 200}, "nested more than"),
    "deep JSON": ({"a.json": "[" * 50000 + "]" * 50000}, "nested more than"),
    "cycle": ({"a.yaml": "defaults: [b]", "b.yaml": "defaults: [a]"}, "a.yaml -> b.yaml -> a.yaml"),
    "bad YAML": ({"a.yaml": "a: [b\nc: d"}, "not valid YAML"),
    "first line indented": ({"a.yaml": "  a: 1\nb: 2\n"}, "not valid YAML"),
    "no-break space": ({"a.yaml": "# note\na:\u00a01 # one\nb: 2\n"}, "not valid YAML"),
    "bad JSON": ({"a.json": '{"a": 1,}'}, "not valid JSON"),
    "bad TOML": ({"a.toml": "a = "}, "not valid TOML"),
}


@pytest.mark.parametrize(("files", "reason"), REFUSED.values(), ids=REFUSED)
def test_refusal(project, files, reason):
    for name, text in files.items():
        project.write(name, text)
    assert reason in project.check(next(iter(files))).only("FZ001")["text"]
