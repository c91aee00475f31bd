"""FZ301 for the keys and flags that a training framework's parser refuses. The installed framework is the judge."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from freezelint.engine.plan import Planner
from freezelint.errors import UsageError
from freezelint.fields import messages
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.names.suggest import is_slip, nearest
from freezelint.project.mentions import Mentions
from freezelint.records.consumers import Consumer
from freezelint.records.fields import BadField, ParserOptions, Problem
from freezelint.records.findings import Diagnostic


@dataclass
class GivenKeys:
    consumer: Consumer
    command: str
    """Empty for a recipe that no command line names."""
    parsers: list[str]
    keys: dict[str, Location]


def check_keys(planner: Planner, given: list[GivenKeys], mentions: Mentions) -> list[Diagnostic]:
    found: dict[Location, Diagnostic] = {}
    given = [each for each in given if each.parsers and each.keys.keys() - _described_keys(each.consumer)]
    for consumer in {each.consumer.key: each.consumer for each in given}.values():
        own = [each for each in given if each.consumer is consumer]
        options = _options_of_parsers(planner, consumer, own)
        for each in own:
            for bad, place in _refused(each, options):
                # A script of the project may add it to the framework's own.
                if each.command or (bad.is_slip and not mentions.has(bad.path[0])):
                    found.setdefault(place, messages.diagnose(bad, place, planner.scans.text(place)))
    return list(found.values())


def _described_keys(consumer: Consumer) -> set[str]:
    """These alone are not worth the seconds that importing the framework takes."""
    keys = {key for argument in consumer.arguments for key in (*argument.keys, *argument.idle_unless)}
    return {*keys, *consumer.hub}


def _options_of_parsers(planner: Planner, consumer: Consumer, given: list[GivenKeys]) -> dict[str, ParserOptions]:
    parsers = sorted({parser for each in given for parser in each.parsers})
    path = min(place.path for each in given for place in each.keys.values())
    # A project with no patterns to verify need not have an interpreter with torch.
    with suppress(UsageError):
        if planner.may_run_anything():
            job = replace(planner.job(path), parsers=[*parsers, *consumer.launcher_parsers])
            return planner.run_aside([Planned(job)])[0].trace.parser_options
    return {}


def _refused(given: GivenKeys, options: dict[str, ParserOptions]) -> Iterator[tuple[BadField, Location]]:
    own = [options[parser] for parser in given.parsers if parser in options]
    launchers = [options.get(parser) for parser in given.consumer.launcher_parsers]
    if not own or None in launchers:
        return
    names = {name for parser in own for name in parser.names}
    accepted = names.union(given.consumer.other_keys, *(parser.names for parser in launchers if parser))
    owner = f"`{given.command}`" if given.command else f"a recipe of {given.consumer.requires}"
    for key, place in given.keys.items():
        name = key.replace("-", "_")
        # argparse takes the start of an option for the whole.
        if name in accepted or any(each.startswith(name) for each in accepted):
            continue
        near = nearest(name, sorted(names))
        slips = [each for each in near if is_slip(name, each) and each not in given.keys]
        bad = BadField(Problem.UNKNOWN, owner, [key], "its parser has no such option", slips[:1] or near)
        bad.is_slip, bad.library = bool(slips), "" if slips else own[0].library
        yield bad, place
