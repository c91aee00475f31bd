"""One server, as an editor sees it. Each test adds a folder of its own."""

import asyncio
import json
import os

import pytest
import pytest_asyncio
from editor import SERVER, Editor, until
from lsprotocol import types
from pytest_lsp import ClientServerConfig
from scripts import FREEZE, MODEL

from freezelint import cli

pytestmark = pytest.mark.asyncio(loop_scope="module")

LLAMA = {"model_type": "llama", "hidden_size": 512, "num_hidden_layers": 16, "num_attention_heads": 4}
LORA = """
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("llama")
model = get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj"]))
"""
RECIPE = """
base_model: llama
adapter: lora
lora_target_modules:
  - q_proj
  - v_proj
"""
OPTIONS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--freeze", nargs="+", default=["head"])
args = parser.parse_args()
for name, parameter in model.named_parameters():
    if any(name.startswith(part) for part in args.freeze):
        parameter.requires_grad = False
"""
Q_PROJ = "16 modules, 4.2M parameters, layers 0 to 15"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editor").resolve()
    variables = {**os.environ, "FREEZELINT_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    editor = Editor(await ClientServerConfig([*SERVER, "--baseline", "accepted.json"], server_env=variables).start())
    await editor.start(folder)
    # The workers stay while any file is open.
    editor.open(folder / "notes.py", "x = 1\n")
    editor.files.clear()
    yield editor
    await editor.client.shutdown_session()
    await editor.client.stop()


@pytest.fixture
def root(tmp_path):
    """Its URI is percent-encoded."""
    folder = tmp_path.resolve() / "my prøject 100%"
    (folder / "llama").mkdir(parents=True)
    (folder / "llama" / "config.json").write_text(json.dumps(LLAMA))
    (folder / "accepted.json").write_text('{"version": 1, "findings": []}')
    return folder


@pytest_asyncio.fixture(loop_scope="module")
async def editor(shared, root):
    shared.client.messages.clear()
    shared.change_folders(added=[root])
    yield shared
    while shared.files:
        shared.files.pop().close()
    shared.change_folders(removed=[root])
    assert not [each.message for each in shared.client.log_messages if "Traceback" in each.message]


async def test_lora_targets(editor, root):
    script = editor.open(root / "train.py", LORA)
    # Typing does not hold up the first names.
    while not editor.summaries(root):
        await script.type("import AutoModelForCausalLM", "import AutoModelForCausalLM")
        await asyncio.sleep(0.4)
    assert await script.hints() == {'"q_proj"': Q_PROJ, '"v_proj"': Q_PROJ}
    hover = await script.hover("q_proj")
    assert Q_PROJ in hover and "LlamaForCausalLM" in hover and "model.layers.{0..15}.self_attn.q_proj" in hover
    assert await script.hover("LoraConfig") is None

    # These come from the recorded names: no check has ended since the first.
    assert await script.type("v_proj", "v_porj") == [("FZ101", '"v_porj"')]
    assert len(editor.summaries(root)) == 1
    at_once = script.diagnostics
    assert "model built at train.py:4" in at_once[0].message
    assert (await script.fixes())['Replace "v_porj" with "v_proj"'] == LORA.lstrip()
    assert "1 matched, 1 dead" in await editor.checked(root)
    assert script.diagnostics == at_once
    assert root.joinpath("train.py").read_text() == LORA.lstrip()

    assert await script.type("v_porj", "layers.3.mlp.up_proj") == []
    assert (await script.hints())['"layers.3.mlp.up_proj"'] == "1 module, 5.6M parameters, layer 3"
    await script.type('"q_proj"', '"¦", "q_proj"')
    items = await script.complete()
    assert items["k_proj"].detail == Q_PROJ
    assert "lm_head" in items and not {"mlp", "input_layernorm"} & items.keys()
    assert '["k_proj", "q_proj"' in script.after(items["k_proj"].text_edit)

    await script.type('["", "q_proj", "layers.3.mlp.up_proj"]', r'".*\\.q_proj"')
    await editor.checked(root)
    await script.type("q_proj", "(q_proj|ga¦")
    assert list(await script.complete()) == ["gate_proj"]
    await script.type(r".*\\.(q_proj|ga", "ga¦")
    assert r'=".*\\.gate_proj")' in script.after((await script.complete())[r".*\.gate_proj"].text_edit)
    assert await script.type('"ga"', '"all-linear"') == []


async def test_a_recipe(editor, root):
    recipe = editor.open(root / "lora.yaml", RECIPE)
    assert "2 matched" in await editor.checked(root)
    assert await recipe.hints() == {"q_proj": Q_PROJ, "v_proj": Q_PROJ}
    assert await recipe.type("v_proj", "v_porj") == [("FZ101", "v_porj")]
    assert RECIPE.lstrip() in (await recipe.fixes()).values()
    assert "1 dead" in await editor.checked(root)
    assert recipe.problems == [("FZ101", "v_porj")]
    await recipe.type("v_porj\n", "v_porj\n  - ¦\n")
    assert "o_proj" in await recipe.complete()
    await recipe.type("  - \n", "o¦\n")
    assert await recipe.complete() == {}


async def test_completion_in_a_list_that_has_never_held_a_pattern(editor, root):
    script = editor.open(
        root / "train.py", MODEL, "PARTS = []\n", FREEZE.replace('("encoder", "haed")', "tuple(PARTS)")
    )
    recipe = editor.open(root / "lora.yaml", RECIPE.partition("  -")[0])
    await editor.checked(root)
    for file, old, new, name in ((script, "[]", '["¦"]', "encoder"), (recipe, "modules:", "modules: [¦]", "q_proj")):
        await file.type(old, new)
        # On a slow machine, the first request gives up waiting.
        answers = [await file.complete()]
        while not answers[-1] and len(answers) < 40:
            answers.append(await file.complete())
        assert name in answers[-1] and "placeholder" not in repr(editor.client.diagnostics)


async def test_a_launch_script_and_a_file_that_changes_on_the_disk(editor, root):
    (root / "train.py").write_text(MODEL + OPTIONS)
    launch = editor.open(root / "run.sh", "python train.py --freeze encoder\n")
    await editor.checked(root)
    assert await launch.hints() == {"encoder": "2 tensors, 6 parameters"}
    assert await launch.type("encoder", "encodr") == [("FZ101", "encodr")]
    assert "1 dead" in await editor.checked(root)
    await launch.type("encodr", "encodr h¦")
    assert list(await launch.complete()) == ["head"]
    await launch.type(" h", "")
    (root / "train.py").write_text(MODEL.replace("encoder", "encodr") + OPTIONS)
    await until(lambda: launch.problems == [])
    assert await launch.hints() == {"encodr": "2 tensors, 6 parameters"}


async def test_positions_line_ends_and_syntax_errors(editor, root):
    text = (MODEL + "\f\n" + FREEZE).replace('(("encoder"', '(("encoder" if "😋é" else ""').replace("\n", "\r\n")
    (root / "train.py").write_bytes(b"\xef\xbb\xbf" + text.encode())
    script = editor.open(root / "train.py")
    await editor.checked(root)
    assert script.problems == [("FZ101", '"haed"')]
    assert script.text.replace("haed", "head") in (await script.fixes()).values()

    assert await script.type("import torch", "def half(\r\n\r\nimport torch") == [("FZ101", '"haed"')]
    assert await script.type("haed", "hed") == [("FZ101", '"hed"')]
    await script.type('"hed")):', '"hed", "enc¦')
    assert script.after((await script.complete())["encoder"].text_edit) == script.text.replace('"enc\r', '"encoder\r')

    await script.type('"hed", "enc', '"hed")):  # freezelint: ignore[FZ101]')
    await script.type("def half(", "")
    await editor.checked(root)
    assert script.problems == []
    assert await script.type('"hed"', '"hd"') == []


async def test_a_newer_edit_cancels_the_rehearsal_and_keeps_the_worker(editor, root):
    script = editor.open(root / "train.py", MODEL, FREEZE)
    await editor.checked(root)
    workers = set(editor.process.children())
    await script.type("import torch", "import torch; sum(range(10**15))")
    endless = await until(lambda: [job for worker in workers for job in worker.children()])
    await script.type("sum(range(10**15))", "pass")
    assert "1 matched, 1 dead" in await editor.checked(root)
    assert not endless[0].is_running()
    assert set(editor.process.children()) == workers


async def test_settings_and_the_baseline(editor, root, monkeypatch):
    (root / "pyproject.toml").write_text("[tool.freezelint]\nselcet = []\n")
    script = editor.open(root / "train.py", MODEL, "model.requires_grad = False\n")
    excluded = editor.open(root / "old" / "train.py", MODEL, "model.requires_grad = False\n")
    template = editor.open(root / "chart.yaml", "{{ if .name }}\nname: x\n")
    assert 'unknown setting "selcet"' in (await until(lambda: editor.messages))[0]
    (root / "pyproject.toml").write_text('[tool.freezelint]\nexclude = ["old"]\n')
    await editor.checked(root)
    assert [code for code, _ in script.problems] == ["FZ201"] and excluded.problems == template.problems == []
    assert len(editor.messages) == 1

    monkeypatch.chdir(root)
    cli.main(["check", "--no-build", "--no-cache", "--baseline", "accepted.json", "--update-baseline"])
    await until(lambda: script.problems == [])


async def test_folders_stay_apart_and_other_files_are_not_run(editor, root):
    second, elsewhere = root.with_name("second"), root.with_name("downloads")
    stray = editor.open(elsewhere / "train.py", MODEL, FREEZE)
    first = editor.open(root / "train.py", MODEL, "from parts import hold\nhold(model)\n")
    (root / "parts.py").write_text("def hold(model):\n    model.haed.requires_grad_(False)\n")
    unsaved = editor.open(second / "model.py", MODEL.replace("head", "haed"))
    editor.change_folders(added=[second])
    await unsaved.type("import torch", "import torch ")
    new = editor.open(second / "new.py")
    await new.type("", "from model import model\n" + FREEZE)
    await until(lambda: editor.summaries(root) and "2 matched" in "".join(editor.summaries(second)))
    closed = (root / "parts.py").as_uri()
    assert [each.code for each in editor.client.diagnostics[closed]] == ["FZ103"]
    assert first.problems == new.problems == stray.problems == [] and not editor.summaries(elsewhere)

    parts = editor.open(root / "parts.py")
    assert (await parts.fixes())['Replace "haed" with "head"'] == parts.text.replace("haed", "head")
    editor.change_folders(removed=[root, second])
    await until(lambda: parts.problems == [])


async def test_users_text_stays_text_and_secrets_are_masked(editor, root):
    token = "hf_" + "a1B2" * 9
    name = f"``` [x](command:run) <img src=x> {token}"
    script = editor.open(root / "train.py", MODEL.replace('"head"', repr(f"encoder{name}")), FREEZE)
    await editor.checked(root)
    hover = await script.hover('encoder", "haed')
    before, listing, after = hover.split("````")
    assert "[x](command:run) <img src=x>" in listing and "[x]" not in before + after
    assert await script.type("haed", token[:-1] + "x") == [("FZ101", f'"{token[:-1]}x"')]
    assert script.diagnostics[0].severity == types.DiagnosticSeverity.Error
    await script.type(token[:-1] + "x", "¦")
    assert list(await script.complete()) == ["encoder"]
    assert "a1B2" not in hover + repr(editor.client.diagnostics) + repr(editor.client.log_messages)
