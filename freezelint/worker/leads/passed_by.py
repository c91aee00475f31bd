"""Pairs the sites that no name got to with the names of their loop, or with a model that was at hand."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from torch import nn

from freezelint.probes.program import File
from freezelint.probes.selections import VIEWS
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Doubt
from freezelint.records.sites import NameTest
from freezelint.records.trace import Use, site_id
from freezelint.worker.leads.glances import Glances
from freezelint.worker.leads.survey import Survey
from freezelint.worker.leads.written import dialect_of, literals_of

_WHOLE_MODEL = re.compile(r"(self\.)?(\w+_)?(model|net|network)")


def note_passed_by(survey: Survey, glances: Glances) -> None:
    uses = [*_behind_other_tests(survey), *glances.uses, *_in_idle_functions(survey, glances), *_in_layers(survey)]
    for use in uses:
        reason = survey.trace.detours.get(site_id(use.path, use.site)) or use.doubt
        reason = reason or Doubt("it matches nothing here, and no run brings it to its test")
        use.doubt = replace(reason, assumes_depth=bool(use.doubt and use.doubt.assumes_depth))
        survey.trace.passed_by.append(use)
    survey.trace.passed_by += glances.paths


def _behind_other_tests(survey: Survey) -> Iterator[Use]:
    for key, (path, site) in survey.open_sites.items():
        if key in survey.reached or not isinstance(site, NameTest) or site.steps is None or site.flags:
            continue
        offer, patterns = survey.stage.recorder.selections.offer_to(path, site), literals_of(survey.files[path], site)
        if offer and offer.tree >= 0 and patterns:
            doubt = offer.doubt or Doubt("the tests before it let no name get here")
            yield Use(path, site.key, dialect_of(site), patterns, offer.tree, offer.names, doubt=doubt)


def _in_idle_functions(survey: Survey, glances: Glances) -> Iterator[Use]:
    """A function that the script imports, and that takes a model or a name, meets the model that was trained."""
    model = survey.stage.training.model
    seen = survey.reached | {site_id(use.path, use.site) for use in glances.uses}
    for key, (path, site) in survey.open_sites.items() if model is not None else ():
        file = survey.files[path]
        if key in seen or not isinstance(site, NameTest) or site.steps is None or site.flags:
            continue
        is_function = site.scope and re.search(rf"^def {site.scope[0]}\(", file.source.text, re.MULTILINE)
        if is_function and (view := _view_of_parameter(file, site)) and (patterns := literals_of(file, site)):
            doubt = survey.stage.doubts.of_model(model)
            doubt = doubt or Doubt(f"it matches nothing in the model that is trained, and no run calls {site.scope[0]}")
            tree = survey.stage.recorder.witness.tree_of(model)
            yield Use(path, site.key, dialect_of(site), patterns, tree, view, doubt=doubt)


def _view_of_parameter(file: File, site: NameTest) -> str | None:
    """None if the names may be those of a part."""
    owner, _, method = file.source.segment(site.sources[0]).rpartition(".") if len(site.sources) == 1 else ("?", "", "")
    if not owner:
        return "parameters"
    return VIEWS.get(method) if _WHOLE_MODEL.fullmatch(owner) else None


def _in_layers(survey: Survey) -> Iterator[Use]:
    """Under `isinstance(m, nn.LayerNorm)`, the names of `m` are the same in every model."""
    for path, site in survey.open_sites.values():
        if not isinstance(site, NameTest) or site.steps is None or site.flags or len(site.sources) != 1:
            continue
        file = survey.files[path]
        owner, _, method = file.source.segment(site.sources[0]).rpartition(".")
        patterns = literals_of(file, site) if method in VIEWS and owner.isidentifier() else []
        for layer in filter(is_model, map(_layer_of, _kinds_around(file, site, owner) if patterns else ())):
            doubt = Doubt(f"it matches nothing in {type(layer).__name__}, and no run brings it a model")
            tree = survey.stage.recorder.witness.tree_of(layer)
            yield Use(path, site.key, dialect_of(site), patterns, tree, VIEWS[method], doubt=doubt)


def _kinds_around(file: File, site: NameTest, variable: str) -> Iterator[str]:
    for branch in file.branches.values():
        match branch:
            case ast.If(test=ast.Call(func=ast.Name("isinstance"), args=[ast.Name(name), kinds]), body=body):
                if name == variable and body[0].lineno <= site.span.line <= (body[-1].end_lineno or 0):
                    yield from re.findall(r"\bnn\.(\w+)", ast.unparse(kinds))


def _layer_of(kind: str) -> object:
    for sizes in ((1,), (1, 1), (1, 1, 1)):
        with suppress(AttributeError, TypeError):
            return getattr(nn, kind)(*sizes)
    return None
