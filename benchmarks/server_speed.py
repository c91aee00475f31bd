"""Measures `freezelint server` from an edit inside a pattern to its answers. Run it on a quiet machine.

Usage: python benchmarks/server_speed.py [--runs N]
"""

import argparse
import asyncio
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from check_speed import TRAIN, make_project, seconds
from lsprotocol import types
from pygls.lsp.client import LanguageClient
from watch_speed import LLAMA_7B

TARGET = 0.05
SLIPS = ("v_prj", "vproj", "v_proj_", "v_rpoj")
CASES = (
    "a slip, to its error",
    "its correction, to the error's removal",
    "completion",
    "a slip, to the end of its rehearsal",
)
MOST_SECONDS = 300


class Editor:
    def __init__(self, script: Path) -> None:
        self.client, self.uri, self.version = LanguageClient("benchmark", "1"), script.as_uri(), 1
        self._heard: asyncio.Queue[object] = asyncio.Queue()
        for method in (types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, types.WINDOW_LOG_MESSAGE):
            self.client.feature(method)(lambda params: self._heard.put_nowait(params))

    async def hear(self, is_it: Callable[[object], bool]) -> None:
        while not is_it(await asyncio.wait_for(self._heard.get(), MOST_SECONDS)):
            pass

    async def rehearsed(self, summary: str) -> None:
        await self.hear(lambda params: summary in getattr(params, "message", ""))

    async def edit(self, target: str, codes: list[str]) -> float:
        """The seconds until the diagnostics of the new text, which must be these."""
        self.version += 1
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangeWholeDocument(TRAIN.replace("v_porj", target))
        began = time.perf_counter()
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await self.hear(
            lambda params: (
                getattr(params, "version", 0) == self.version and [each.code for each in params.diagnostics] == codes
            )
        )
        return time.perf_counter() - began

    async def complete(self) -> float:
        lines = TRAIN[: TRAIN.index("v_porj")].split("\n")
        place = types.TextDocumentIdentifier(self.uri), types.Position(len(lines) - 1, len(lines[-1]))
        began = time.perf_counter()
        found = await self.client.text_document_completion_async(types.CompletionParams(*place))
        if "k_proj" not in [item.label for item in found.items]:
            sys.exit("the completion went wrong")
        return time.perf_counter() - began


async def measure(folder: Path, runs: int) -> list[float]:
    """The median of each case, and last that of importing torch."""
    project, cache = make_project(folder / "project", LLAMA_7B), folder / "cache"
    editor = Editor(project / "train.py")
    command = [sys.executable, "-m", "freezelint", "server", "--offline", "--python", sys.executable]
    await editor.client.start_io(*command, env={**os.environ, "FREEZELINT_CACHE_DIR": str(cache)})
    rounds = []
    try:
        await editor.client.initialize_async(
            types.InitializeParams(types.ClientCapabilities(), root_uri=project.as_uri())
        )
        opened = types.TextDocumentItem(editor.uri, "python", 1, TRAIN.replace("v_porj", "v_proj"))
        editor.client.text_document_did_open(types.DidOpenTextDocumentParams(opened))
        for number in range(runs):
            await editor.rehearsed("2 matched")
            torch = seconds(project, ["-c", "import torch"], cache)
            began = time.perf_counter()
            slip = await editor.edit(SLIPS[number % len(SLIPS)], ["FZ101"])
            await editor.rehearsed("1 dead")
            rehearsal = time.perf_counter() - began
            rounds.append((slip, await editor.edit("v_proj", []), await editor.complete(), rehearsal, torch))
    finally:
        await editor.client.shutdown_async(None)
        editor.client.exit(None)
        await editor.client.stop()
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=7, help="edits behind each median (default: 7)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        *figures, torch = asyncio.run(measure(Path(folder).resolve(), runs))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft", "pygls"))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"Medians of {runs}; {machine}; Python {platform.python_version()}, {libraries}\n")
    print("| 7B Llama with LoRA | freezelint | Baseline | Result |\n|---|---|---|---|")
    for case, figure in zip(CASES, figures, strict=True):
        print(f"| `server`, {case} | {figure:.3f} s | {torch:.2f} s to import torch | {figure / torch:.3f}x |")
    print(f"\nAn edit is to be answered within {TARGET}x: {'met' if max(figures[:2]) <= TARGET * torch else 'missed'}")


if __name__ == "__main__":
    main()
