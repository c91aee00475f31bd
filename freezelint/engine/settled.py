"""Which sites the runs so far have settled, for each script, and which misses another model might excuse."""

from collections import defaultdict

from freezelint.records.certainty import Basis
from freezelint.records.trace import site_id
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.match import PathMatch
from freezelint.verdicts.observe import Verdict


class SettledSites:
    """A script's own runs settle a site for it. Another's do only if they leave nothing that it could add."""

    def __init__(self, evidence: Evidence, verdicts: list[Verdict], forced: set[Run]) -> None:
        self._evidence = evidence
        self._answered: dict[str, set[str]] = defaultdict(set)
        self._forced: dict[str, set[str]] = defaultdict(set)
        self._unverified: dict[str, set[str]] = defaultdict(set)
        self.wanting_other_model: set[Run] = set()
        """The runs with a certain miss of a pattern or path that no model has matched so far."""
        for run in evidence.runs:
            answered = (self._forced if run in forced else self._answered)[run.script]
            answered.update(run.trace.dismissed, (site_id(use.path, use.site) for use in run.trace.uses))
            answered.update(site_id(use.path, use.site) for use in run.trace.paths)
        for verdict in verdicts:
            self._note_misses(verdict)
        self._for_all = self._sites_settled_for_all(verdicts)

    def settled_for(self, script: str, or_forced: bool = False) -> set[str]:
        """What a forced run has shown does not stand in the way of an option that leads to the same site."""
        answered = self._answered[script] | self._forced[script] if or_forced else self._answered[script]
        return (answered - self._unverified[script]) | self._for_all

    def _note_misses(self, verdict: Verdict) -> None:
        may_be_dead = verdict.decision.verdict != "spare" and not any(match.count for match in verdict.matches)
        for match in verdict.matches:
            if verdict.doubt and match.is_written:
                self._unverified[match.run.script].add(match.site)
            # No other model would save a job that follows a path which leads nowhere.
            is_final = isinstance(match, PathMatch) and match.run.is_requested
            if may_be_dead and not match.doubt and not is_final:
                self.wanting_other_model.add(match.run)

    def _sites_settled_for_all(self, verdicts: list[Verdict]) -> set[str]:
        """Those that spell out their own patterns, each of which has a verdict on more than a borrowed model."""
        decided: set[str] = set()
        undecided: set[str] = set()
        for verdict in verdicts:
            is_decided = not verdict.doubt and verdict.decision.deciding.basis is not Basis.BORROWED
            for match in verdict.matches:
                site = self._evidence.site(match.use.path, match.use.site)
                is_spelt_out = site is not None and all(written.is_literal for written in site.written)
                (decided if is_decided and is_spelt_out else undecided).add(match.site)
        return decided - undecided
