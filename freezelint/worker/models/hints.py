"""Puts the model that a hint names in place of one that the rehearsal could not build."""

import ast
import copy
import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from freezelint.locations import Span
from freezelint.probes.calls import Listed
from freezelint.probes.program import File
from freezelint.probes.selections import VIEWS
from freezelint.probes.snapshot import is_model, walk
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import CallSite, NameTest, PathSite, Site
from freezelint.records.trace import Pattern, Stall, Use, site_id
from freezelint.worker.leads.written import dialect_of, literals_feeding, literals_of
from freezelint.worker.libraries.peft import with_lora_everywhere
from freezelint.worker.models.alone import parts_of_class
from freezelint.worker.models.doubts import BUILT_FROM
from freezelint.worker.models.factories import build_from_factory
from freezelint.worker.models.hinted_hub import HEADS, build_from_hub
from freezelint.worker.models.hinted_paths import walk_path
from freezelint.worker.stage import Stage
from freezelint.worker.tolerance.standin import StandIn, doubt_of, name_of


class Hint:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._witness = stage.recorder.witness
        self._replaced: set[str] = set()

    @cached_property
    def _models(self) -> list[Any]:
        """The hinted model, then its form with or without a head if the script may hold either."""
        hint = self._stage.job.hint
        built = self._stage.invoke(
            partial(build_from_factory if ":" in hint else build_from_hub, self._stage), (hint,), {}
        )
        parts = built if type(built) in (tuple, list) else [built]
        if not (models := list(filter(is_model, parts))[: 1 if ":" in hint else 2]):
            failure = doubt_of(built) or Doubt(f"it gives a {type(built).__name__}, not a model")
            self._witness.trace.hint_failed = failure
        for model in models:
            vars(model).setdefault(BUILT_FROM, f"the hint {hint}")
        return models

    @property
    def model(self) -> Any:
        return next(iter(self._models), None)

    def _model_for(self, site: Site, attributes: list[str]) -> Any:
        """The one in which a path starts."""
        steps = re.findall(r"\.(\w+)", site.written[0].text)[:2] if isinstance(site, PathSite) else []
        holding = (model for name in (*attributes, *steps) for model in self._models if name in model._modules)
        return next(holding, self.model)

    def replacing(self, path: str, site: Site, value: Any) -> Any:
        """A stand-in remembers the attributes that led to it, and they are followed on the hinted model."""
        if type(value) is not StandIn or site_id(path, site.key) not in self._stage.job.hinted or self.model is None:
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
        """Applies the written patterns of hinted sites that no run got to."""
        trace = self._witness.trace
        uncertain = self._drop_uncertain()
        settled = {site_id(use.path, use.site) for use in trace.uses} | {
            site_id(use.path, use.site) for use in trace.paths
        }
        for number, (path, site) in enumerate(self._stage.recorder.enrolled):
            if (
                isinstance(site, Site)
                and site_id(path, site.key) in set(self._stage.job.hinted) - settled
                and self.model is not None
            ):
                stalled = [
                    pattern
                    for stall in [*trace.stalls, *uncertain]
                    if (stall.path, stall.site) == (path, site.key)
                    for pattern in stall.patterns
                ]
                stalled = list({(pattern.text, pattern.origin): pattern for pattern in stalled}.values())
                patterns = stalled or literals_of(self._stage.program.files[path], site)
                if isinstance(site, PathSite):
                    self._walk(number, path, site)
                elif isinstance(site, NameTest):
                    self._test(path, site, patterns)
                elif isinstance(site, CallSite) and (configs := self._stage.recorder.adapters.written_at(path, site)):
                    for config in configs:
                        self._stage.recorder.adapters.meet(config, self.model)
                elif isinstance(site, CallSite):
                    self._call(path, site, patterns)
        trace.stalls = []
        met: list[Any] = [*trace.uses, *trace.paths]
        for use in met:
            use.is_assumed = site_id(use.path, use.site) not in settled - self._replaced
        if self._stage.job.hinted and self.model is not None:
            self._try_without_head()
            self._try_with_adapters()
            self._try_each_part()
            self._note_optional_parts()
            self._note_lack_of_patterns()

    def _drop_uncertain(self) -> list[Any]:
        """The hint also overrules a model that is in doubt, or that was built only from defaults or by a variant."""
        trace, job = self._witness.trace, self._stage.job

        def is_kept(use: Any) -> bool:
            key = site_id(use.path, use.site)
            return key not in job.hinted or key in self._replaced or not (use.doubt or job.alone or job.variant.label)

        dropped = [use for use in trace.uses if not is_kept(use)]
        trace.uses, trace.paths = list(filter(is_kept, trace.uses)), list(filter(is_kept, trace.paths))
        for use in trace.uses:
            if site_id(use.path, use.site) in self._replaced:
                use.doubt = self._stage.doubts.of_model(self.model) if not self._stage.doubts.everything else None
        return dropped

    def _test(self, path: str, site: NameTest, patterns: list[Pattern]) -> None:
        sources = [
            source
            for at, source in self._stage.recorder.enrolled
            if at == path and getattr(source, "span", None) in site.sources
        ]
        view = VIEWS[next((source.method for source in sources if hasattr(source, "method")), "named_parameters")]
        about_parts = (_doubt_about_part(self._stage.program.files[path], span) for span in site.sources)
        doubt = self._stage.doubts.of_model(self.model) or next(filter(None, about_parts), None)
        if not patterns:
            patterns = literals_feeding(self._witness, path, site)
            doubt = Doubt(
                "it matches nothing in the hinted model, and no run shows that it gets to this test", Cause.PATTERN
            )
        elif site.steps is None or site.flags:
            doubt = Doubt("it matches none of the hinted model's names, which the code may change first", Cause.PATTERN)
        if patterns:
            tree = self._witness.tree_of(self.model)
            self._witness.trace.uses.append(Use(path, site.key, dialect_of(site), patterns, tree, view, doubt=doubt))

    def _call(self, path: str, site: CallSite, patterns: list[Pattern]) -> None:
        source = self._stage.program.files[path].source
        for name, span in site.arguments.items():
            argument = site.consumer.argument(name)
            own = [
                pattern
                for pattern in patterns
                if len(site.arguments) == 1 or (pattern.origin and span.contains(pattern.origin.span))
            ]
            if own and argument.names not in ("targets", "adapted"):
                is_bare = (
                    len(own) == 1
                    and own[0].origin is not None
                    and source.segment(own[0].origin.span) == source.segment(span)
                )
                listed = Listed(
                    self._witness, path, site, argument, own[0].text if is_bare else [pattern.text for pattern in own]
                )
                listed.patterns = own
                listed.use(self._witness, self._witness.tree_of(self.model), self._stage.doubts.of_model(self.model))

    def _walk(self, number: int, path: str, site: PathSite) -> None:
        file, paths = self._stage.program.files[path], self._witness.trace.paths
        known = len(paths)
        walk_path(self._stage.recorder, number, site, file, self._model_for(site, []))
        for use in (use for use in paths[known:] if use.failed_step is not None):
            use.doubt = use.doubt or _doubt_about_part(file, site.span)

    def _try_without_head(self) -> None:
        trace = self._witness.trace
        for bare in self._models[1:]:
            whole = self._witness.tree_of(self.model)
            uses = [use for use in trace.uses if use.is_assumed and use.tree == whole and isinstance(use.offered, str)]
            trace.uses += [replace(use, tree=self._witness.tree_of(bare), subjects=None) for use in uses]
            reason = f"{self._stage.job.hint} does not say which head the script puts on it"
            trace.dormant.update(dict.fromkeys(HEADS, Doubt(reason, Cause.MORE_MODELS, self._stage.job.hint)))

    def _try_with_adapters(self) -> None:
        """Tests for PEFT's own names are meant for the hinted model after the project has adapted it."""
        uses = [
            use
            for use in self._witness.trace.uses
            if use.is_assumed
            and isinstance(use.offered, str)
            and any("lora" in each.text.lower() for each in use.patterns)
        ]
        if uses and any("peft" in file.source.text for file in self._stage.program.files.values()):
            with suppress(Exception):
                tree = self._witness.tree_of(with_lora_everywhere(copy.deepcopy(self.model)))
                for use in uses:
                    use.doubt = use.doubt or Doubt("the hinted model lacks it, even with LoRA adapters")
                    self._witness.trace.uses.append(replace(use, tree=tree, subjects=None))

    def _try_each_part(self) -> None:
        """A function that is handed to `apply` sees each name from every module above it."""
        trace, texts = self._witness.trace, [file.source.text for file in self._stage.program.files.values()]
        sites = {
            site_id(path, site.key): site for path, site in self._stage.recorder.enrolled if isinstance(site, Site)
        }
        for use in [use for use in trace.uses if use.is_assumed and isinstance(use.offered, str)]:
            function = "".join(sites[site_id(use.path, use.site)].scope[-1:])
            applied = re.compile(rf"\.apply\(\s*((functools\.)?partial\(\s*)?(self\.)?{function}\b")
            if function and any(map(applied.search, texts)):
                names = (name.split(".") for name in trace.trees[use.tree].names(str(use.offered)))
                use.offered = list({".".join(name[start:]): None for name in names for start in range(len(name))})

    def _note_optional_parts(self) -> None:
        """A class that a hint builds from its defaults may have more parts under other arguments."""
        files = self._stage.program.files
        for _, module in walk(self.model) if ":" in self._stage.job.hint else ():
            home = files.get(getattr(sys.modules.get(type(module).__module__), "__file__", ""))
            for part in parts_of_class(home, type(module).__name__) if home else ():
                if getattr(module, part, None) is None:
                    reason = f"the hinted {type(module).__name__} has {part} only under other arguments"
                    self._witness.trace.dormant[part] = Doubt(reason)

    def _note_lack_of_patterns(self) -> None:
        trace = self._witness.trace
        met = {site_id(use.path, use.site) for use in trace.uses}.union(trace.dismissed)
        waiting = set(self._stage.job.hinted) - met
        trace.stalls = [
            Stall(path, site.key, Doubt("the hint gives a model, but no run gives this site a pattern", Cause.PATTERN))
            for path, site in self._stage.recorder.enrolled
            if isinstance(site, CallSite | NameTest) and site_id(path, site.key) in waiting
        ]


def _doubt_about_part(file: File, span: Span) -> Doubt | None:
    """A hint names the whole model, and the variable that this expression starts with may hold only a part."""
    name = re.split(r"\W", file.source.segment(span))[0]
    for node in file.nodes if not re.search(r"(model|net|network|^self)$", name) else ():
        is_taken = isinstance(node, ast.Assign) and re.match(r"getattr\(|\w+[.\[][^(]*$", ast.unparse(node.value))
        target = node.target if isinstance(node, ast.For) else node.targets[0] if is_taken else None  # type: ignore[attr-defined]
        if target and name in re.findall(r"\w+", ast.unparse(target)):
            return Doubt(f"no run gets here, and {name} may be only a part of the hinted model", Cause.ARGUMENTS)
    return None
