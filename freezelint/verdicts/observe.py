"""Gathers all that the runs saw of each pattern and path, and has the table decide."""

from collections import defaultdict
from dataclasses import dataclass, replace

from freezelint.locations import Location
from freezelint.names.parts import part_named
from freezelint.names.roles import roles_of
from freezelint.names.suggest import is_slip
from freezelint.records.certainty import Basis, Cause, Doubt
from freezelint.records.findings import Row
from freezelint.verdicts import doubts
from freezelint.verdicts.decide import Decision, Observation, decide
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.explain import explain
from freezelint.verdicts.harmless import Circumstances, why_harmless
from freezelint.verdicts.match import Match, PathMatch, matches_of
from freezelint.verdicts.unmet import unmet

AnyMatch = Match | PathMatch
_Key = tuple[Location, str]
_UNFINISHED = Doubt(
    "the check has not finished, and another job or option may give a model that has it", Cause.UNFINISHED
)


@dataclass(frozen=True)
class Verdict:
    location: Location
    text: str
    used_at: list[Location]
    decision: Decision
    matches: list[AnyMatch]

    @property
    def doubt(self) -> Doubt | None:
        """For an unverified one."""
        deciding = self.decision.deciding
        return (deciding.doubt or deciding.buildable) if self.decision.verdict == "unverified" else None

    @property
    def reason(self) -> str | None:
        deciding, elsewhere = self.decision.deciding, self.decision.elsewhere
        if self.decision.verdict != "spare":
            return self.doubt.reason if self.doubt else None
        if deciding.harmless is None and elsewhere and elsewhere.match:
            return f"it matches in {elsewhere.match.model}{elsewhere.match.run.condition}"
        return deciding.harmless

    def as_row(self) -> Row:
        seen = self.decision.deciding
        model = seen.match.model if seen.match else None
        verdict = self.decision.verdict
        return Row(self.location, self.text, verdict, seen.matches, model, self.reason, self.used_at, seen.basis)


class Verdicts:
    """It can be asked again after further runs, and matches each run once."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._matches: dict[Run, list[AnyMatch]] = {}
        self._misses: dict[tuple[AnyMatch, Circumstances], Observation] = {}

    def matches(self, with_unreached: bool = True) -> list[AnyMatch]:
        """What is written at a place counts on a borrowed model only as far as no run has brought it to another."""
        for run in self._evidence.runs:
            if run not in self._matches:
                self._matches[run] = matches_of(self._evidence, run)
        every = [match for run in self._evidence.runs for match in self._matches[run]]
        met = {(match.location, match.text) for match in every if match.basis is not Basis.BORROWED}
        places = {place for place, _ in met}
        return [
            match
            for match in every
            if (with_unreached or not match.is_unreached)
            and (match.location not in places or (match.location, match.text) in met)
        ]

    def of_patterns_met(self, with_unreached: bool = True) -> list[Verdict]:
        groups: dict[_Key, list[AnyMatch]] = defaultdict(list)
        for match in self.matches(with_unreached):
            groups[match.location, match.text].append(match)
        live_places = {place for (place, _), same in groups.items() if any(match.count for match in same)}
        live = (match for same in groups.values() for match in same if match.count)
        dotted = {(m.run, m.used_at.path, m.text[1:]) for m in live if m.text.startswith(".") and _is_suffix(m)}
        verdicts = (
            self._verdict(same, place in live_places, any((m.run, m.used_at.path, text) in dotted for m in same))
            for (place, text), same in groups.items()
        )
        return [verdict for verdict in verdicts if _deserves_a_row(verdict)]

    def of_everything(self) -> list[Verdict]:
        verdicts = self.of_patterns_met()
        matches = self.matches()
        known = {(match.location, match.text) for match in matches}
        known |= {(match.location, match.pattern.text) for match in matches if isinstance(match, Match)}
        met = {(match.used_at.path, match.use.site, getattr(match.use, "argument", "")): True for match in matches}
        for use in (use for run in self._evidence.runs for use in run.trace.uses):
            key = (use.path, use.site, use.argument)
            met[key] = met.get(key, False) or bool(use.patterns)
        for each in unmet(self._evidence, met):
            if (each.location, each.text) not in known:
                known.add((each.location, each.text))
                decision = decide([Observation(None, doubt=each.doubt)])
                verdicts.append(Verdict(each.location, each.text, [each.used_at], decision, []))
        return verdicts

    def settled(self) -> set[str]:
        """The sites (`path site`) that runs have reached, and at which nothing that is written is unverified."""
        unverified = (each for each in self.of_patterns_met(with_unreached=False) if each.doubt)
        unsettled = {match.site for each in unverified for match in each.matches if match.is_written}
        return self._evidence.answered() - unsettled

    def _verdict(self, same: list[AnyMatch], place_has_matched: bool, matches_with_a_dot: bool) -> Verdict:
        has_matched = any(match.count for match in same)
        around = Circumstances(self._evidence.parts, has_matched, place_has_matched, matches_with_a_dot)
        observations = _of_own_job(self._observations(same, around))
        decision = decide(observations)
        if decision.verdict == "dead" and not self._stays_dead(same, decision):
            decision = decide(replace(each, doubt=each.doubt or _UNFINISHED) for each in observations)
        first = [decision.deciding.match] if decision.deciding.match else []
        used_at = list(dict.fromkeys(match.used_at for match in (*first, *same)))
        return Verdict(same[0].location, same[0].text, used_at, decision, same)

    def _stays_dead(self, same: list[AnyMatch], decision: Decision) -> bool:
        """Whatever the runs that an unfinished check has yet to make may show."""
        unfinished, miss = self._evidence.unfinished, decision.deciding.match
        if unfinished is None:
            return True
        job_at = miss.run.found_at if miss and _is_own(decision.deciding) else None
        if job_at and job_at not in unfinished and job_at.path == same[0].location.path and job_at <= same[0].location:
            return True  # It is written in this job alone.
        observations = self._observations(same, Circumstances(self._evidence.parts, True, True))
        return decide([*observations, Observation(Basis.REQUESTED, matches=1)]).verdict == "dead"

    def _observations(self, same: list[AnyMatch], around: Circumstances) -> list[Observation]:
        live = sorted((match for match in same if match.count), key=lambda match: -match.count)
        # An inner loop or a helper applies a pattern to many parts of a model, and it need not match in each.
        live_loops = {(match.run, match.site) for match in live}
        missed = [m for m in same if not m.count and (m.meets_whole_model or (m.run, m.site) not in live_loops)]
        missed.sort(key=lambda match: -match.size_of_model)
        # The part that it is meant for may be one that could not be built.
        in_doubt = {(match.run, match.site): match.use.doubt for match in missed if match.use.doubt}
        observations = [Observation(match.basis, match.count, match.doubt, match=match) for match in live]
        for match in missed:
            seen = self._miss(match, around)
            if not seen.doubt and not match.meets_whole_model and (doubt := in_doubt.get((match.run, match.site))):
                seen = replace(seen, doubt=doubt)
            observations.append(seen)
        return observations

    def _miss(self, match: AnyMatch, around: Circumstances) -> Observation:
        if (match, around) not in self._misses:
            self._misses[match, around] = _observe_miss(match, around)
        return self._misses[match, around]


def _is_suffix(match: AnyMatch) -> bool:
    return isinstance(match, Match) and match.use.dialect == "suffix"


def _observe_miss(miss: AnyMatch, around: Circumstances) -> Observation:
    doubt = doubts.doubt_about_miss(miss, around.parts) if isinstance(miss, Match) else miss.doubt
    doubt = doubt or doubts.doubt_of_stand_in(miss)
    if not doubt and not around.matches_elsewhere:
        doubt = doubts.doubt_of_unbuilt_part(miss)
    is_certain_in_job = miss.basis is Basis.REQUESTED and not doubt
    buildable = None if is_certain_in_job else doubts.doubt_if_buildable(miss, around.parts)
    has_live_sibling = isinstance(miss, Match) and bool(miss.live_siblings)
    is_feature_test = isinstance(miss, Match) and miss.use.feature_test is not None
    is_suspect = miss.is_plain_miss and not buildable and (has_live_sibling or miss.is_slip or is_feature_test)
    if doubt and doubt.cause is Cause.PROCESSES:
        is_suspect = isinstance(miss, Match) and miss.depends_on_ddp
    return Observation(
        miss.basis,
        doubt=doubt,
        harmless=why_harmless(miss, around),
        has_live_sibling=has_live_sibling,
        buildable=buildable,
        is_suspect=is_suspect,
        has_effect=not (isinstance(miss, Match) and miss.why_idle),
        match=miss,
    )


def _of_own_job(observations: list[Observation]) -> list[Observation]:
    """A pattern on a job's command line or in its config is judged by that job, whatever other options make of it."""
    own = any(map(_is_own, observations))
    # Other jobs may share the config, and a hint speaks for a job that got no model.
    return [each for each in observations if not own or each.basis in (Basis.REQUESTED, Basis.HINTED)]


def _is_own(seen: Observation) -> bool:
    match = seen.match
    is_in_job = isinstance(match, Match) and (match.pattern.given or match.location.path in match.run.own_configs)
    return is_in_job and seen.basis is Basis.REQUESTED and not seen.doubt


def _deserves_a_row(verdict: Verdict) -> bool:
    """Inside a group, alternatives for other architectures are usual. Only a clear mistake gets its own verdict."""
    first = verdict.matches[0]
    if not isinstance(first, Match) or not first.is_inner:
        return True
    if verdict.decision.verdict != "dead":
        return False
    if first.text in first.pattern.entries or _is_only_name_for_a_part(first):
        return True
    cause = explain(first, "")
    return bool(cause and cause.is_certain and is_slip(first.text, cause.suggestions[0]))


def _is_only_name_for_a_part(miss: Match) -> bool:
    """It is a known name of something that the model has, and no other alternative has the model's name for it."""
    meant = {*roles_of(miss.text), part_named(miss.text)} - {None}
    beside = (each for each in miss.live_siblings if each.is_inner and each.is_excluded == miss.is_excluded)
    is_covered = any(meant & {*roles_of(each.text), part_named(each.text)} for each in beside)
    return bool(meant) and not is_covered and bool(miss.absent or miss.is_excluded)
