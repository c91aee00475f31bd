"""Finds the jobs of each script: from the command line, the settings, launch lines, config files and its defaults."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix, is_test_file
from freezelint.jobs.argument_sets import argument_sets
from freezelint.jobs.config_jobs import ConfigJobs, configs_given, is_template
from freezelint.jobs.launch_lines import launched_job
from freezelint.jobs.outcome import has_model, models_of, why_no_model
from freezelint.jobs.places import placed_in
from freezelint.jobs.planned import Planned
from freezelint.jobs.witnesses import as_witness
from freezelint.locations import Location
from freezelint.records import codec
from freezelint.records.certainty import INTERRUPTED, Basis, Cause, Doubt
from freezelint.records.job import MODEL_LIBRARIES
from freezelint.records.trace import Trace

if TYPE_CHECKING:
    from freezelint.engine.plan import Planner


class JobFinder:
    def __init__(self, planner: "Planner") -> None:
        self._planner = planner
        self._known: dict[str, list[Planned]] = {}
        self._found: dict[str, list[Planned]] = {}
        self._trains: dict[str, bool] = {}
        self._config_jobs = ConfigJobs(planner, self)

    def runs_of(self, scripts: list[str]) -> list[Planned]:
        """The jobs, and the few other runs that stand in for jobs. Finding them takes rehearsals."""
        new = [script for script in dict.fromkeys(scripts) if script not in self._found]
        self._planner.traces([planned for script in new for planned in self.known_runs(script)])
        from_configs = self._config_jobs.of([script for script in new if not self._has_arguments(script)])
        for script in new:
            plan = self.known_runs(script)
            if found := from_configs.get(script):
                plan = [each for each in plan if not is_template(each, self._planner.trace(each) or Trace())] + found
            self._found[script] = [
                self.completed(planned, self._planner.trace(planned) or Trace())
                for planned in self._with_or_without_defaults(plan)
            ]
        return [planned for script in dict.fromkeys(scripts) for planned in self._found[script]]

    def known_runs(self, script: str) -> list[Planned]:
        """Those that take no rehearsal to find."""
        if script not in self._known:
            # Launch scripts that call one another lead to the same line.
            plan: dict[tuple[str, str], Planned] = {}
            for planned in self._each_known_run(script):
                plan.setdefault((planned.name, codec.dumps(planned.job)), planned)
            self._known[script] = list(plan.values())
        return self._known[script]

    def is_sure_to_stay(self, planned: Planned, trace: Trace) -> bool:
        """Whether it is a job, whatever the other rehearsals show."""
        if planned.found_at is None or planned.basis is not Basis.REQUESTED or is_template(planned, trace):
            return False
        if has_suffix(planned.found_at.path, CONFIG_SUFFIXES) and planned.is_found:
            return planned.found_at.path in trace.inputs.files and has_model(trace) and not trace.inputs.missed_keys
        if planned.is_found or planned.name or planned.job.arguments:
            return True
        # The defaults give way to other jobs.
        return len(self.known_runs(planned.job.script)) == 1 and not (trace.inputs.config_options or trace.inputs.hydra)

    def trains(self, script: str) -> bool:
        if script not in self._trains:
            self._trains[script] = self._has_training_code(script)
        return self._trains[script]

    def _has_training_code(self, script: str) -> bool:
        outlines = list(map(self._planner.graph.outline, self._planner.graph.closure(script)))
        packages = {module.partition(".")[0] for outline in outlines for module, *_ in outline.imports}
        uses_torch = not packages.isdisjoint((*MODEL_LIBRARIES, "unsloth"))
        if not uses_torch or is_test_file(script) or not any(outline.trains for outline in outlines):
            return False
        return any(self._planner.graph.outline(path).trains for path in self._planner.graph.used_by(script))

    @cached_property
    def configs(self) -> list[str]:
        listed = (path for path in self._planner.project_files() if has_suffix(path, CONFIG_SUFFIXES))
        return sorted({*listed, *(path for path in self._planner.focus if has_suffix(path, CONFIG_SUFFIXES))})

    def _has_arguments(self, script: str) -> bool:
        return self._planner.arguments is not None and script in self._planner.named

    def _each_known_run(self, script: str) -> Iterator[Planned]:
        planner, is_named = self._planner, script in self._planner.named
        defaults, top = planner.job(script), Location.of_line(script, 1)
        if self._has_arguments(script):
            job = replace(defaults, arguments=planner.arguments or [], cwd=os.path.realpath(os.getcwd()))
            yield Planned(job, is_named=True, found_at=top, is_asked_for=True)
            return
        sets = list(argument_sets(planner.settings, script, lambda: self.configs))
        for name, arguments in sets:
            label = f'the arguments "{name}"' if len(sets) > 1 else ""
            job, place = replace(defaults, arguments=arguments), planner.place_in_settings(script)
            yield Planned(job, label, is_named=True, name=name, found_at=place, is_asked_for=True)
        launches = planner.launches.by_script.get(script, [])
        for launch in sorted(launches, key=lambda each: each.found_at.path not in planner.named_files):
            is_asked_for = launch.found_at.path in planner.named_files
            yield Planned(
                launched_job(defaults, launch),
                f"the command at {launch.found_at}",
                is_named=is_named or is_asked_for,
                narrowed=partial(placed_in, launch),
                found_at=launch.found_at,
                is_asked_for=is_asked_for,
                is_found=True,
            )
        is_only_called = bool(launches) and not planner.graph.runs_code(script)
        if not sets and not is_only_called:
            yield Planned(defaults, is_named=is_named, found_at=top, is_asked_for=is_named)

    def _with_or_without_defaults(self, plan: list[Planned]) -> list[Planned]:
        defaults = next((each for each in plan if not (each.is_found or each.name or each.job.arguments)), None)
        others = [each for each in plan if each is not defaults]
        jobs = [each for each in others if each.found_at]
        if defaults is None or not jobs or (trace := self._planner.trace(defaults)) is None:
            return plan
        if any(not each.job.arguments and not each.job.code and not each.job.environment for each in jobs):
            return others  # A launch line starts it with its defaults.
        traces = [self._planner.trace(each) or Trace() for each in jobs]
        if any(each.ended == INTERRUPTED for each in traces):
            return [*others, Planned(defaults.job, "the default options", Basis.EXPLORED, defaults.is_named)]
        is_model_replaced = all(map(self._config_jobs.chooses_model, traces))
        is_always_supplied = set.intersection(*(set(each.inputs.supplied) for each in traces))
        has_own_config = bool(set(configs_given(trace)).difference(*(each.inputs.files for each in traces)))
        can_run = _can_run(trace) and not is_model_replaced and not is_always_supplied
        if can_run or (has_own_config and not _lacks_arguments(trace)):
            return [replace(defaults, is_asked_for=False), *others]
        if any(map(has_model, traces)):
            return [*others, as_witness(defaults, traces)]
        # No job has a model. That of the defaults is better than none, and may not be theirs.
        is_alike = not is_model_replaced or any(models_of(trace) & models_of(each) for each in traces)
        narrowed = None if is_alike or not has_model(trace) else _on_borrowed_model
        explored = Planned(defaults.job, "the default options", Basis.EXPLORED, defaults.is_named, narrowed=narrowed)
        return [*others, explored]

    def completed(self, planned: Planned, trace: Trace) -> Planned:
        script = planned.job.script
        has_given_patterns = any(pattern.given for use in trace.uses for pattern in use.patterns)
        has_trained = any(start.has_begun or start.optimizers for start in trace.state.starts)
        is_for_training = self.trains(script) or self._planner.has_sites(script) or has_given_patterns or has_trained
        is_job = planned.found_at is not None and (
            planned.is_asked_for or (is_for_training and not is_test_file(script))
        )
        return replace(planned, is_job=is_job, own_configs=self._config_jobs.own_configs(trace))


def _lacks_arguments(trace: Trace) -> bool:
    return bool(trace.inputs.lacking or trace.refused or trace.assumed)


def _can_run(trace: Trace) -> bool:
    if _lacks_arguments(trace):
        return False
    return has_model(trace) or why_no_model(trace).cause in (Cause.GATED, Cause.OFFLINE, Cause.HUB_FAULT)


def _on_borrowed_model(trace: Trace) -> Trace:
    doubt = Doubt("only the script's default model could be built, and every job names another", Cause.BORROWED)

    def doubted(met: list[Any]) -> list[Any]:
        return [replace(each, doubt=each.doubt or doubt) for each in met]

    return Trace(trace.trees, doubted(trace.uses), doubted(trace.paths), files=trace.files, dismissed=trace.dismissed)
