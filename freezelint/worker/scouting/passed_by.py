"""Pairs the tests that no name got to with the names that their loop went through."""

from dataclasses import replace

from freezelint.locations import Location
from freezelint.probes.program import File
from freezelint.sites import NameTest, Site
from freezelint.trace import Doubt, Pattern, Use
from freezelint.worker.scouting.survey import Survey


def note_passed_by(survey: Survey) -> None:
    for key, (path, site) in survey.open_sites.items():
        if key in survey.reached or not isinstance(site, NameTest) or site.steps is None or site.flags:
            continue
        offer, patterns = survey.stage.recorder.selections.offer_to(path, site), literals_of(survey.files[path], site)
        if offer and offer.tree >= 0 and patterns:
            doubt = survey.trace.detours.get(key) or offer.doubt or Doubt("the tests before it let no name get here")
            doubt = replace(doubt, assumes_depth=bool(offer.doubt and offer.doubt.assumes_depth))
            use = Use(path, site.key, dialect_of(site), patterns, offer.tree, offer.names, doubt=doubt)
            survey.trace.passed_by.append(use)


def literals_of(file: File, site: Site) -> list[Pattern]:
    """The patterns that are strings in the source, and not expressions."""
    segments = ((found, file.source.segment(found.span)) for found in site.written)
    return [
        Pattern(found.text, Location(file.source.path, found.span))
        for found, segment in segments
        if segment[-1:] in "\"'" and segment != found.text
    ]


def dialect_of(site: NameTest) -> str:
    return "equals" if site.dialect in ("member", "case") else site.dialect
