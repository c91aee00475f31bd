"""Comments, docstrings, formatting and the names of variables change no verdict and no severity."""

import ast
import io
import os
import random
import tokenize
from pathlib import Path

import pytest
from pages import examples

from freezelint.rules.registry import RULES

SEED = int(os.environ.get("FREEZELINT_TEST_SEED", 0))
PROSE = [
    "no decay, no_weight_decay, wd",
    "self.neck = FPN(); self.encodr = Encoder(); self.backbone = ResNet()",
    "p.requires_grad = False; model.requires_grad_(False); freeze(model)",
    "not m.parameters(recurse=False) != p.ndim <= 1",
    "del state[k]; continue; pop, skip, ignore",
    "import paddle; from peft import LoraConfig; DataParallel(model)",
    "print(p.require_grad, model.requires_grad); def parameters(self): global keys",
    "getattr(model, name); model.eval(); optimizer.add_param_group(x); self.training",
]
NAMES = """no_decay wd lr args cfg config optimizer scheduler checkpoint state_dict drop skip device hidden_states
    frozen teacher ema head param model net x y z loss""".split()
BYSTANDER = '"""\nself.neck = FPN()\n"""\nimport os\n' + "".join(f"# {line}\n" for line in PROSE)


def scripts():
    for path in sorted((Path(__file__).parent.parent / "cases").glob("*/*.py")):
        yield f"{path.parent.name}-{path.stem}", path.read_text()
    for code in RULES:
        blocks = examples(code, "Bad", "Good", "Also fine") if code[2] in "123" and code != "FZ209" else []
        yield from ((f"{code}-{number}", block) for number, block in enumerate(blocks, 1))


def rename_variables(module, chance):
    """Callers can see the names of parameters, fields, functions and constants, so those stay."""
    nodes = list(ast.walk(module))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    fields = (each for node in nodes if isinstance(node, ast.ClassDef) for each in node.body)
    fixed = {name.id for each in fields if not hasattr(each, "body") for name in ast.walk(each) if hasattr(name, "id")}
    fixed |= {getattr(node, field, None) for node in nodes for field in ("name", "asname")}
    fixed |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    fixed |= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    old = sorted({name.id for name in names if isinstance(name.ctx, ast.Store) and not name.id.isupper()} - fixed)
    taken = fixed | ({name.id for name in names} - set(old))
    free = [name for name in NAMES if name not in taken]
    free += [f"v{number}" for number in range(len(old))]
    new = dict(zip(old, chance.sample(free, len(old)), strict=True))
    for name in names:
        name.id = new.get(name.id, name.id)


def add_docstrings(module, chance):
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body.insert(0, ast.Expr(ast.Constant("\n".join(chance.sample(PROSE, 4)))))


def with_breaks_and_comments(text, chance):
    lines, depth, places = text.split("\n"), 0, []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
        is_in_text = token.line.count("f'") or token.line.count('f"')
        if token.type == tokenize.NEWLINE and token.string:
            places.append((*token.start, f"  # {chance.choice(PROSE)}"))
        elif token.string in ("(", "[", ",") and depth and not is_in_text and chance.random() < 0.3:
            places.append((*token.end, f"  # {chance.choice(PROSE)}\n"))
    for line, column, inserted in reversed(places):
        lines[line - 1] = lines[line - 1][:column] + inserted + lines[line - 1][column:]
    return "\n".join(lines)


def disguised(text, chance):
    module = ast.parse(text)
    rename_variables(module, chance)
    add_docstrings(module, chance)
    return with_breaks_and_comments(ast.unparse(module) + "\n", chance)


def outcome(report):
    findings = sorted((found["code"], found["severity"]) for found in report["diagnostics"])
    return sorted(site["verdict"] for site in report["sites"]), findings


SCRIPTS = {name: text for name, text in scripts() if "freezelint:" not in text}
CHOSEN = sorted(SCRIPTS if os.environ.get("FREEZELINT_TEST_ALL") else random.Random(SEED).sample(sorted(SCRIPTS), 44))


@pytest.mark.parametrize("name", CHOSEN)
def test_a_disguise_changes_nothing(project, name):
    plain = outcome(project.check_script(SCRIPTS[name], cache=False))
    project.write("other.py", BYSTANDER)
    text = disguised(SCRIPTS[name], random.Random(f"{SEED} {name}"))
    assert outcome(project.check_script(text, cache=False)) == plain, text
