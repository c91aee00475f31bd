"""Puts the model that a hint names in place of one that the rehearsal could not build."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import PathSite, Site
from freezelint.records.trace import PathUse, Use, WaitingSite, site_id
from freezelint.worker.models.factories import build_from_factory
from freezelint.worker.models.hinted_hub import HEADS, build_from_hub
from freezelint.worker.models.written_paths import steps_of
from freezelint.worker.models.written_sites import WrittenSites, is_applied_to_parts, part_variable
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.doubts import BUILT_FROM
from freezelint.worker.unknowns.standin import StandIn, doubt_of, name_of

_NO_PATTERN = Doubt("the hint gives a model, but no run gives this site a pattern", Cause.PATTERN)


class Hint:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._recording = rehearsal.recorder.recording
        self._replaced: set[str] = set()

    @cached_property
    def _models(self) -> list[Any]:
        """The hinted model, then its form with or without a head if the script may hold either."""
        hint = self._rehearsal.job.hint
        is_factory = ":" in hint
        built = self._rehearsal.invoke(
            partial(build_from_factory if is_factory else build_from_hub, self._rehearsal), (hint,), {}
        )
        parts = built if type(built) in (tuple, list) else [built]
        models = list(filter(is_model, parts))[: 1 if is_factory else 2]
        if not models:
            self._recording.trace.hint_failed = doubt_of(built) or Doubt(
                f"it gives a {type(built).__name__}, not a model"
            )
        for model in models:
            vars(model).setdefault(BUILT_FROM, f"the hint {hint}")
        return models

    @property
    def model(self) -> Any:
        return next(iter(self._models), None)

    def _model_for(self, site: Site, attributes: list[str]) -> Any:
        """The one in which a path starts."""
        steps = [getattr(step, "attr", "") for step in steps_of(site)[:2]] if isinstance(site, PathSite) else []
        holding = (model for name in (*attributes, *steps) for model in self._models if name in model._modules)
        return next(holding, self.model)

    def replacing(self, path: str, site: Site, value: Any) -> Any:
        """A stand-in remembers the attributes that led to it, and they are followed on the hinted model."""
        if (
            type(value) is not StandIn
            or site_id(path, site.key) not in self._rehearsal.job.hinted
            or self.model is None
        ):
            return value
        self._replaced.add(site_id(path, site.key))
        attributes = [name for name in name_of(value).split(".") if name]
        for start in range(len(attributes) + 1):
            with suppress(AttributeError):
                found = self._model_for(site, attributes)
                for name in attributes[start:]:
                    found = getattr(found, name)
                return found
        return value

    def settle_the_rest(self) -> None:
        """Pairs the hinted model with the sites that the run brought no certain model to."""
        trace, hinted = self._recording.trace, self._rehearsal.job.hinted
        with_patterns: list[WaitingSite | Use] = [*trace.waiting, *trace.uses]
        self._drop_overruled()
        settled = set(map(_site_of, self._met()))
        sites = [
            (path, site)
            for path, site in self._rehearsal.recorder.enrolled
            if isinstance(site, Site) and site_id(path, site.key) in hinted and self.model is not None
        ]
        written = WrittenSites(self._rehearsal)
        for path, site in sites:
            if (key := site_id(path, site.key)) not in settled:
                seen = (pattern for each in with_patterns if _site_of(each) == key for pattern in each.patterns)
                patterns = {(pattern.text, pattern.origin): pattern for pattern in seen}
                written.pair(path, site, self._model_for(site, []), list(patterns.values()))
            if key not in settled or (
                key in self._replaced and is_applied_to_parts(self._rehearsal.program.files[path], site)
            ):
                self._doubt_misses_on_part(path, site)
        for use in self._met():
            use.is_assumed = _site_of(use) not in settled - self._replaced
        if sites:
            self._try_other_form()
        answered = set(map(_site_of, trace.uses)).union(trace.dismissed)
        trace.waiting = [
            WaitingSite(path, site.key, _NO_PATTERN)
            for path, site in sites
            if not isinstance(site, PathSite) and site_id(path, site.key) not in answered
        ]

    def _met(self) -> list[Use | PathUse]:
        return [*self._recording.trace.uses, *self._recording.trace.paths]

    def _drop_overruled(self) -> None:
        """The hint also overrules a model that is in doubt, or that was built only from defaults or by a variant."""
        trace, job = self._recording.trace, self._rehearsal.job

        def stands(use: Use | PathUse) -> bool:
            is_weak = use.doubt or job.alone or job.variant.changes
            return not is_weak or _site_of(use) not in job.hinted or _site_of(use) in self._replaced

        trace.uses, trace.paths = list(filter(stands, trace.uses)), list(filter(stands, trace.paths))
        for use in trace.uses:
            if _site_of(use) in self._replaced:
                use.doubt = None if self._rehearsal.doubts.everything else self._rehearsal.doubts.of_model(self.model)

    def _doubt_misses_on_part(self, path: str, site: Site) -> None:
        """A hint names the whole model."""
        if variable := part_variable(self._rehearsal.program.files[path], site):
            doubt = Doubt(f"{variable} may be only a part of the hinted model", Cause.ARGUMENTS)
            for use in self._met():
                is_found = isinstance(use, PathUse) and use.failed_step is None
                if _site_of(use) == site_id(path, site.key) and not is_found:
                    use.doubt = use.doubt or doubt

    def _try_other_form(self) -> None:
        """A checkpoint does not say which head the script puts on it, and a head changes every name's prefix."""
        trace, hint = self._recording.trace, self._rehearsal.job.hint
        for other in self._models[1:]:
            first, second = self._recording.tree_of(self.model), self._recording.tree_of(other)
            uses = [use for use in trace.uses if use.is_assumed and use.tree == first and isinstance(use.offered, str)]
            trace.uses += [replace(use, tree=second, subjects=None) for use in uses]
            doubt = Doubt(f"{hint} does not say which head the script puts on it", Cause.MORE_MODELS, hint)
            trace.optional_parts.update(dict.fromkeys(HEADS, doubt))


def _site_of(record: Use | PathUse | WaitingSite) -> str:
    return site_id(record.path, record.site)
