"""No speed comes from checking less: the byte filter and the excerpt give what a scan of the whole file gives."""

import ast
import random
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import libcst as cst
import pytest
from libcst import matchers
from libcst.metadata import MetadataWrapper, PositionProvider

from freezelint.files.catalogue import Catalogue
from freezelint.files.source import Source, read_source
from freezelint.scan import scan_source
from freezelint.scan.cached import Scans
from freezelint.scan.positions import Positions
from freezelint.scan.syntax import Syntax
from freezelint.scan.triggers import Triggers

TESTS = Path(__file__).parent.parent
TRIGGERS = Triggers(Catalogue())
LAYOUTS = """
import peft as p, timm.utils
from peft import LoraConfig as Adapter
from veomni.utils import get_module_from_path as find
KEYS = ["a"]; MORE = KEYS
def one(model): return [n for n, _ in model.named_parameters() if n in MORE]
class Trainer:
    '''It calls named_parameters().'''
    @staticmethod
    def is_kept(name,
                other):
        unrelated = 1

        return name.startswith("b")
    def collect(self):
        self.names = dict(self.model.named_modules())
    def use(self):
        print("é")
        for key in self.names:
            if self.is_kept(key, 1) or key == "c":
                pass
def configs(model, given):
    Adapter(**given)
    p.IA3Config(**given)
    find(model, "d")
    timm.utils.unfreeze(model, ["e"])
def stop(part):
    for tensor in part.parameters():
        tensor.requires_grad = False
def outer(model):
    parts = [model.f]
    for part in parts:
        stop(part)
def inner(model):
    wanted = lambda name: "g" in name
    def also(name):
        return "h" in name
    return [n for n, _ in model.named_buffers() if wanted(n) and also(n)]
"""


def found(source, whole):
    scan = scan_source(source, TRIGGERS, whole)
    return scan.sites, scan.sources, scan.flaws


def test_unusual_layouts():
    source = Source("a.py", LAYOUTS)
    assert found(source, False) == found(source, True)
    assert {written.text for site in found(source, False)[0] for written in site.written} >= {*"abcdegh", "model.f"}


def test_positions_agree_with_libcst():
    module = cst.parse_module(LAYOUTS + (TESTS / "projects.py").read_text() + "x = (1,\n  f'{a!r:>{b}}' 'é')  # c\n")
    ours, theirs = Positions(module), MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    assert len(theirs) > 1000
    for node, found in theirs.items():
        assert ours.of(node) == [(at.line, at.column) for at in (found.start, found.end)], node


def test_the_walk_agrees_with_libcst():
    source = Source("a.py", LAYOUTS + (TESTS / "projects.py").read_text())
    syntax = Syntax(source, cst.parse_module(source.text), None, None)
    assert len(syntax.children) > 500
    for node, children in syntax.children.items():
        assert children == [child for child in node.children if child in syntax.parent], node
    calls = matchers.findall(syntax.module, matchers.Call())
    assert syntax.all(cst.Call) == list(calls)


def scripts_in_tests():
    for path in sorted(TESTS.rglob("*.py")):
        if "cases" in path.parts:
            yield path.read_text()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and "(" in node.value:
                try:
                    ast.parse(text := dedent(node.value))
                except (SyntaxError, ValueError):
                    continue
                yield text


@pytest.mark.filterwarnings("ignore")
def test_the_scripts_of_this_suite():
    sites, differing = 0, []
    for text in dict.fromkeys(scripts_in_tests()):
        whole = found(Source("a.py", text), True)
        differing += [text] if found(Source("a.py", text), False) != whole else []
        sites += len(whole[0])
    assert not differing, differing[0]
    assert sites > 300


@pytest.mark.parametrize("package", ["peft", "timm", "transformers", "lightning"])
def test_a_sample_of_an_installed_library(package):
    paths = sorted(Path(find_spec(package).origin).parent.rglob("*.py"))
    small = [path for path in paths if path.stat().st_size < 20_000 and b"param" in path.read_bytes()]
    for path in random.Random(0).sample(small, 8):
        source = read_source(str(path))
        assert found(source, False) == found(source, True), path


def test_many_files_are_shared_among_processes(tmp_path):
    paths = [str(tmp_path / f"{number}.py") for number in range(40)]
    for number, path in enumerate(paths):
        Path(path).write_text(f"model.part{number}.requires_grad_(False)" + "(" * (number == 7))
    scans = Scans(Catalogue(), cache=False)
    scans.load_all(paths)
    texts = [site.written[0].text for path in paths for site in scans.of(path).sites]
    assert texts == [f"model.part{number}" for number in range(40) if number != 7]
    assert list(scans.unreadable) == [paths[7]]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_group_ends_a_shared_scan(project, stop):
    for number in range(64):
        project.write(f"{number}.py", f"model.part{number}.requires_grad_(False)")
    code = f"""
        import os, sys
        from freezelint.cli import main
        from freezelint.scan import cached
        scan, group = cached.scan_source, os.getpid()
        def stopping(source, triggers):
            if source.path.endswith("/30.py"):
                os.killpg(group, {stop.value})
            return scan(source, triggers)
        cached.scan_source = stopping
        sys.exit(main(["check", "--no-build"]))
    """
    done = subprocess.run([sys.executable, "-c", dedent(code)], capture_output=True, timeout=30, start_new_session=True)
    assert (done.returncode, done.stderr) == (128 + stop, b"")
