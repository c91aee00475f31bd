"""Rehearses every torchvision model, one timm model per family and every transformers architecture.

A sample is also built for real, to compare names, ties and requires_grad. It needs no network.
Usage: python benchmarks/model_zoo.py [--sample N] [--only LIBRARY]
"""

import argparse
import os
import random
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

os.environ["HF_HUB_OFFLINE"] = "1"

import timm
import torch
import torchvision
import transformers

from freezelint.engine.check import Check
from freezelint.engine.workers.rehearser import Workers
from freezelint.engine.workspace import Request, Workspace
from freezelint.records.state import Model

SITE = "\nchosen = [name for name, _ in model.named_parameters() if 'weight' in name]\n"
MOST_SAMPLED_PARAMETERS = 130_000_000


class Case(NamedTuple):
    script: str
    build: Callable[[], Any]
    """For real."""


def torchvision_cases(folder: Path) -> dict[str, Case]:
    def case(name: str) -> Case:
        # Weights that a rehearsal leaves out change some models' layers, and a real build here has none.
        script = f"import torchvision\nmodel = torchvision.models.get_model({name!r}, **{options(name)})"
        return Case(script, lambda: torchvision.models.get_model(name, **options(name)))

    def options(name: str) -> dict[str, None]:
        module = torchvision.models.get_model_builder(name).__module__
        return {"weights_backbone": None} if "detection" in module or "segmentation" in module else {}

    return {name: case(name) for name in torchvision.models.list_models()}


def timm_cases(folder: Path) -> dict[str, Case]:
    def case(name: str) -> Case:
        return Case(
            f"import timm\nmodel = timm.create_model({name!r}, pretrained=True)", lambda: timm.create_model(name)
        )

    families = (timm.list_models(module=family) for family in timm.list_modules())
    return {names[0]: case(names[0]) for names in families if names}


def transformers_cases(folder: Path) -> dict[str, Case]:
    """The architectures whose default config transformers itself can save and build."""

    def build(path: Path) -> Any:
        with tempfile.TemporaryDirectory() as saved:
            transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(path)).save_pretrained(saved)
            return transformers.AutoModel.from_pretrained(saved)

    cases = {}
    for name in transformers.models.auto.modeling_auto.MODEL_MAPPING_NAMES:
        try:
            transformers.AutoConfig.for_model(name).save_pretrained(path := folder / name)
            with torch.device("meta"):
                transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(path))
        except Exception:
            continue
        script = f"from transformers import AutoModel\nmodel = AutoModel.from_pretrained({name!r})"
        cases[name] = Case(script, lambda path=path: build(path))
    return cases


def rehearse(folder: Path, cases: dict[str, Case]) -> dict[str, Model | str]:
    """Each model's state, or the reason why it is unverified."""
    for name, case in cases.items():
        (folder / f"build_{name}.py").write_text(case.script + SITE)
    os.chdir(folder)
    with closing(Workers()) as workers:
        check = Check(Workspace(Request(python=sys.executable, cache=False, offline=True), workers))
        findings = check.run()
    outcomes: dict[str, Model | str] = {}
    reasons = {row.location.path: row.reason for row in findings.rows}
    for run in (run for run in check.evidence.runs if run.is_requested):
        model = next((model for start in run.trace.state.starts for model in start.models), None)
        reason = (model.doubt if model else None) or reasons.get(run.script)
        outcomes[Path(run.script).stem.removeprefix("build_")] = reason or model or "no model was built"
    return outcomes


def rehearsed_facts(model: Model) -> list[tuple[str, str, bool]]:
    return [(row.name, model.tree.first_name(row.name), model.of(row).trainable) for row in model.tree.parameters]


def real_facts(model: Any) -> list[tuple[str, str, bool]]:
    first = {id(tensor): name for name, tensor in model.named_parameters()}
    named = model.named_parameters(remove_duplicate=False)
    return [(name, first[id(tensor)], tensor.requires_grad) for name, tensor in named]


def measure(library: str, find_cases: Callable[[Path], dict[str, Case]], sample: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        cases = find_cases(folder := Path(scratch).resolve())
        outcomes = rehearse(folder, cases)
        built = {name: model for name, model in outcomes.items() if isinstance(model, Model)}
        small = [name for name, model in built.items() if sum(row.size for row in model.rows) < MOST_SAMPLED_PARAMETERS]
        chosen = random.Random(0).sample(sorted(small), min(sample, len(small)))
        differing = [name for name in chosen if rehearsed_facts(built[name]) != real_facts(cases[name].build())]
        os.chdir(folder.parent)
    equal = f"{len(chosen) - len(differing)} of {len(chosen)}"
    print(f"| {library} {sys.modules[library].__version__} | {len(built)} of {len(cases)} | {equal} |", flush=True)
    for name in cases.keys() - built.keys():
        print(f"  unverified: {name}: {outcomes.get(name, 'not rehearsed')!r}", file=sys.stderr)
    for name in differing:
        print(f"  differs: {name}", file=sys.stderr)


def main() -> None:
    libraries = {"torchvision": torchvision_cases, "timm": timm_cases, "transformers": transformers_cases}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sample", type=int, default=20, help="real builds for each library (default: 20)")
    parser.add_argument("--only", choices=libraries)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    print("| Library | Built in a rehearsal | Equal to a real build |\n|---|---|---|")
    for library in [options.only] if options.only else libraries:
        measure(library, libraries[library], options.sample)


if __name__ == "__main__":
    main()
