"""Pairs the sites that no name got to with the names of their loop, or with the model that their branch had at hand."""

from collections.abc import Iterator
from dataclasses import replace

from freezelint.sites import NameTest
from freezelint.trace import Doubt, Use, site_id
from freezelint.worker.glances import Glances
from freezelint.worker.scouting.survey import Survey
from freezelint.worker.written import dialect_of, literals_of


def note_passed_by(survey: Survey, glances: Glances) -> None:
    for use in (*_behind_other_tests(survey), *glances.uses):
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
