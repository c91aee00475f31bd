"""Makes a job of each config file that a script's option takes, and of each Hydra experiment."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from freezelint.jobs.config_files import Fit, Reader, owners_of
from freezelint.jobs.experiments import group_options
from freezelint.jobs.keys import KeyIndex
from freezelint.jobs.outcome import has_model, why_no_model
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.records.certainty import Basis
from freezelint.records.inputs import ConfigOption
from freezelint.records.trace import Trace

if TYPE_CHECKING:
    from freezelint.engine.plan import Planner
    from freezelint.jobs.finder import JobFinder

_MOST_TEMPLATES = 3
"""Of the launch lines that choose a model, with which a config that none of them names is tried."""


class _Candidate(NamedTuple):
    planned: Planned
    config: str
    fit: Fit


class ConfigJobs:
    def __init__(self, planner: "Planner", finder: "JobFinder") -> None:
        self._planner, self._finder, self._index = planner, finder, KeyIndex(planner.scans)
        self._readers: dict[str, list[Reader]] = {}
        self._experiments: set[str] = set()

    def of(self, scripts: list[str]) -> dict[str, list[Planned]]:
        candidates = {script: [*self._of_options(script), *self._of_groups(script)] for script in scripts}
        self._planner.traces([each.planned for found in candidates.values() for each in found])
        return {script: self._those_that_run(script, found) for script, found in candidates.items()}

    def own_configs(self, trace: Trace) -> tuple[str, ...]:
        """None if an option may still pair the config with another model."""
        inputs = trace.inputs
        if inputs.model_options and not self.chooses_model(trace):
            return ()
        named = [] if inputs.hydra else configs_given(trace)
        return (*named, *self._experiments.intersection(inputs.files))

    def chooses_model(self, trace: Trace) -> bool:
        """By an argument, or by a key of its config that is an option too."""
        keys = {key for config in configs_given(trace) for key in self._index.keys_of(config).top}
        return trace.inputs.chooses_model or not keys.isdisjoint(trace.inputs.model_options)

    def _known(self, script: str) -> list[tuple[Planned, Trace]]:
        plan = self._finder.known_runs(script)
        return [(planned, trace) for planned, trace in zip(plan, self._planner.traces(plan), strict=True) if trace]

    def _readers_of(self, script: str) -> list[Reader]:
        if script in self._readers:
            return self._readers[script]
        readers: dict[tuple[str, ...], Reader] = {}
        for _, trace in self._known(script):
            for option in trace.inputs.config_options:
                options = frozenset(trace.inputs.options)
                if (key := tuple(option.words)) not in readers:
                    files = {*trace.files, *self._planner.graph.closure(script)}
                    words = options.union(*map(self._index.words_of, files))
                    is_hydra = trace.inputs.hydra is not None and "--config-name" in option.words
                    readers[key] = Reader(script, option, self._finder.trains(script), options, words, [], is_hydra)
                    readers[key].documented = cache(partial(self._documented_files, script))
                reader = readers[key]
                reader.options |= options
                if option.path and self._index.keys_of(option.path).top:
                    reader.option = reader.option if reader.examples else option
                    reader.examples.append(option.path)
                elif option.path:
                    reader.option = replace(option, suffixes=[])  # It is for data, or for a launcher.
        usable = [reader for reader in readers.values() if reader.option.suffixes]
        # An option that nothing has been seen to use, such as `--eval_config`, must not rival one that is in use.
        in_use = [reader for reader in usable if reader.examples or reader.option.is_needed]
        self._readers[script] = in_use or usable
        return self._readers[script]

    def _documented_files(self, script: str) -> set[str]:
        commands = self._planner.documents.commands(script)
        values = (word.rpartition("=")[2] for each in commands for word in each.arguments)
        return set(map(self._planner.settings.absolute, values))

    def _is_for_other_code(self, config: str, reader: Reader) -> bool:
        """The parser would refuse it, and another script has more of its keys."""
        keys, graph = self._index.keys_of(config).top, self._planner.graph
        known = len(keys & reader.options)
        if not reader.option.is_strict or known == len(keys):
            return False
        others = (path for path in graph.files if path != reader.script and graph.is_script(path))
        return any(len(keys.intersection(self._index.words_of(path))) > known for path in others)

    @cached_property
    def _all_readers(self) -> list[Reader]:
        """Of the whole project, so that a check of one script gives it the same configs as a check of all."""
        scripts = self._planner.training_scripts()
        self._planner.traces([planned for script in scripts for planned in self._finder.known_runs(script)])
        return [reader for script in scripts for reader in self._readers_of(script)]

    def _of_options(self, script: str) -> Iterator[_Candidate]:
        readers, root = self._readers_of(script), self._planner.settings.root
        if not readers:
            return
        known = self._known(script)
        launched = {path for planned, trace in known if planned.job.arguments for path in configs_given(trace)}
        by_default = {
            path
            for planned, trace in known
            if not (trace.inputs.lacking or trace.assumed)
            for path in configs_given(trace)
        }
        taken = launched | by_default | self._planner.launches.files_given
        python_files = self._planner.graph.files if any(".py" in each.option.suffixes for each in readers) else []
        for config in (*self._finder.configs, *python_files):
            if config in taken or config == script or not owners_of(config, readers, self._index, root):
                continue
            owners = owners_of(config, list(dict.fromkeys([*readers, *self._all_readers])), self._index, root)
            for reader, fit in owners:
                if reader not in readers or self._is_for_other_code(config, reader):
                    continue
                # With several configs to a job, or several scripts to a config, the pairing is a guess.
                is_guess = len(owners) > 1 or len(readers) > 1
                for planned in self._with_config(reader, config, known):
                    yield _Candidate(replace(planned, basis=Basis.EXPLORED) if is_guess else planned, config, fit)

    def _with_config(self, reader: Reader, config: str, known: list[tuple[Planned, Trace]]) -> Iterator[Planned]:
        """On a launch line that leaves the config open, else beside the model that launch lines choose, else alone."""
        value = reader.value_for(config)
        given = [
            (planned, trace, option)
            for planned, trace in known
            for option in trace.inputs.config_options
            if option.words == reader.option.words and option.position is not None
        ]
        left_open = [each for each in given if _is_left_open(each[0], each[2])]
        choosing = [each for each in given if each[1].inputs.chooses_model]
        for template, _, option in left_open[:1] or choosing[:_MOST_TEMPLATES]:
            arguments = list(template.job.arguments)
            flag, sign, _ = arguments[option.position or 0].rpartition("=")
            arguments[option.position or 0] = flag + sign + value
            planned = self._planned(reader.script, arguments, config, f"{template.label} and {value}".strip())
            job = replace(template.job, arguments=arguments)
            yield replace(
                planned, job=job, narrowed=template.narrowed, basis=Basis.REQUESTED if left_open else Basis.EXPLORED
            )
        if not left_open and not choosing:
            arguments = [word.replace("{}", value) for word in reader.option.words]
            planned = self._planned(reader.script, arguments, config, shlex.join(arguments))
            yield replace(planned, job=replace(planned.job, cwd=given[0][0].job.cwd)) if given else planned

    def _of_groups(self, script: str) -> Iterator[_Candidate]:
        known = self._known(script)
        apps = [(planned, trace.inputs.hydra) for planned, trace in known if trace.inputs.hydra]
        if not apps:
            return
        # The defaults come last, and a launch line may start from another primary config.
        planned, app = apps[-1]
        met = (each for _, trace in known for each in (*trace.uses, *trace.waiting))
        with_patterns = {p.origin.path for each in met for p in getattr(each, "patterns", ()) if p.origin}
        taken = {path for _, trace in known if not trace.assumed for path in trace.inputs.files}
        for option in group_options(app, self._finder.configs, with_patterns, self._planner.scans):
            if option.is_experiment:
                self._experiments.add(option.path)
            if option.path not in taken:
                found = self._planned(
                    script, [*_primary_config(planned), option.argument], option.path, option.argument
                )
                if not option.is_experiment:
                    found = replace(found, basis=Basis.EXPLORED, found_at=None)
                yield _Candidate(found, option.path, Fit.SURE)

    def _planned(self, script: str, arguments: list[str], config: str, label: str) -> Planned:
        is_asked_for = config in self._planner.named_files
        return Planned(
            replace(self._planner.job(script), arguments=arguments),
            label,
            is_named=is_asked_for or script in self._planner.named,
            found_at=Location.of_line(config, 1),
            is_asked_for=is_asked_for,
            is_found=True,
        )

    def _those_that_run(self, script: str, candidates: list[_Candidate]) -> list[Planned]:
        """A file that another includes may be a mere part, and one with like keys may be for something else."""
        traces = [self._planner.trace(each.planned) or Trace() for each in candidates]
        known = (trace for _, trace in self._known(script) if not trace.assumed)
        times_read = Counter(path for trace in (*traces, *known) for path in trace.inputs.files)
        own_runs = Counter(each.config for each in candidates)
        examples = (path for reader in self._readers_of(script) for path in reader.examples)
        configs = {*examples, *(each.config for each in candidates)}
        usual_keys = frozenset().union(*(self._index.keys_of(path).every for path in configs))
        in_jobs = {
            path
            for each, trace in zip(candidates, traces, strict=True)
            if each.planned.found_at
            for path in trace.inputs.files
        }
        kept = []
        for each, trace in zip(candidates, traces, strict=True):
            is_included = times_read[each.config] > own_runs[each.config]
            missed = set(trace.inputs.missed_keys)
            names_model = has_model(trace) or why_no_model(trace).lacks_config
            lacks_keys = bool(missed & usual_keys) if names_model else bool(missed or trace.ended or trace.assumed)
            is_unread = each.fit is not Fit.SURE and each.config not in (*trace.inputs.files, *trace.files)
            if (each.planned.found_at is None and each.config in in_jobs) or (
                is_unread and not each.config.endswith(".py")
            ):
                continue
            if not lacks_keys or (each.fit is Fit.SURE and not is_included) or _was_cut_short(trace):
                kept.append(each.planned)
        return kept


def _was_cut_short(trace: Trace) -> bool:
    return trace.ended is not None and trace.ended.cuts_short


def configs_given(trace: Trace) -> list[str]:
    return [option.path for option in trace.inputs.config_options if option.path]


def _is_left_open(planned: Planned, option: ConfigOption) -> bool:
    """As with `--config $1`."""
    job = planned.job
    return option.position is not None and any(each in job.arguments[option.position] for each in job.unknown)


def _primary_config(planned: Planned) -> list[str]:
    """The flags by which a Hydra command chooses it."""
    arguments, kept = planned.job.arguments, []
    for position, word in enumerate(arguments):
        if word.startswith(("--config-", "-cn", "-cp", "-cd")):
            kept += [word] if "=" in word else arguments[position : position + 2]
    return kept


def is_template(planned: Planned, trace: Trace) -> bool:
    """Whether a launch line leaves its config open, so that the jobs of the configs take its place."""
    return any(_is_left_open(planned, option) for option in trace.inputs.config_options)
