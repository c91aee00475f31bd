"""After a rehearsal, finds the options that would lead to the sites which it missed, or give it another model."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from freezelint.forcing import IDLE_METHODS, LATER_STEPS, MIXED, forcing_key, is_forced
from freezelint.locations import Location
from freezelint.probes.literals import identifiers
from freezelint.probes.program import File, called_name
from freezelint.sites import Site
from freezelint.trace import Doubt, Lead, Variant, site_id
from freezelint.worker.branches import (
    arms_of_choice,
    condition_of,
    function_around,
    later_arms,
    missed_code,
    waits_for_later_step,
)
from freezelint.worker.conditions import Wish, identifier_of, literal_values, ways_to_make
from freezelint.worker.constants import PREFIX
from freezelint.worker.director import Director
from freezelint.worker.dormant import classes_with_missing_parts, parts_built_by
from freezelint.worker.holders import Distances, Holders, imported_by
from freezelint.worker.idle_methods import call_idle_methods, idle_holder_of
from freezelint.worker.options import Option
from freezelint.worker.selectors import selections
from freezelint.worker.stage import Stage
from freezelint.worker.standin import doubt_of
from freezelint.worker.steering import DESCRIBES_MODEL, NAMES_CONFIG, Changes, Steering, lacks_config

_CHOOSES_MODEL = re.compile(
    r"(\w+_)?(model|arch|architecture|backbone|encoder|net|network|experiment|task)(_(name|type|arch|variant))?|command.*",
    re.IGNORECASE,
)
_MERGES = re.compile(
    r"merge_from_file|\.merge\(|set_defaults\(\*\*|(__dict__|vars\(\w+\)|cfg|config)\.update\(|setattr\(\s*(args|cfg|config|opt)"
)
_BUILDS_MODEL = re.compile(
    r"_?(build|create|make|load|get)_(\w+_)?(model|clip|net|network|backbone)(_\w+)?", re.IGNORECASE
)
_NAMES_MODEL = re.compile(r"(model|arch|backbone|net|network)([._](name|type|kind|arch|class))?$", re.IGNORECASE)
_MOST_CHOICES = 6
_MOST_ARMS = 3
_NEAR, _FAR = 3, 8
Imports = list[list[str]]


class Scout:
    def __init__(self, stage: Stage, director: Director) -> None:
        self._stage, self._decisions, self._attempts = stage, director.decisions, director.attempts
        self._files = stage.program.files
        self._trace = stage.recorder.witness.trace
        call_idle_methods(stage)
        self._doubt_unmerged_defaults()
        met: list[Any] = [*self._trace.uses, *self._trace.paths]
        settled = {site_id(use.path, use.site) for use in met if not use.doubt} | set(self._trace.dismissed)
        self._reached = stage.recorder.witness.reached
        blocking = {each.doubt for each in (*self._trace.stalls, *met) if each.doubt}
        self._blocking = {doubt.detail for doubt in blocking}
        enrolled = {
            site_id(path, site.key): (path, site) for path, site in stage.recorder.enrolled if isinstance(site, Site)
        }
        self._open: dict[str, tuple[str, Site]] = {key: entry for key, entry in enrolled.items() if key not in settled}
        self._steering = Steering(stage, blocking)
        self._holders = Holders(self._files, self._open)

    def report(self) -> None:
        later = self._follow_later_steps() if self._open else {}
        self._follow_branches()
        self._trace.detours = {**later, **self._trace.detours}
        if self._open:
            self._follow_idle_methods()
            self._follow_handlers()
            self._follow_other_guesses()
        self._follow_selectors()
        self._follow_other_lists()
        self._note_dormant_parts()
        self._follow_other_classes()
        self._follow_refusals()
        self._follow_other_models()

    def _follow_refusals(self) -> None:
        """Where no arm of a choice accepts an option's value, and so no model is built, each arm may give one."""
        for path, place in self._decisions if self._blocking else ():
            file = self._files[path]
            branch = file.branches.get(place)
            if isinstance(branch, ast.If) and (path, function_around(file, branch)) in self._stage.dead_ends:
                arms = arms_of_choice(file, branch)
                if all(self._decisions.get((path, (arm.lineno, arm.col_offset))) == {False} for arm in arms):
                    for changes in (
                        way for arm in arms[:_MOST_ARMS] for way in self._steering.ways(arm.test, True)[:1]
                    ):
                        if not any(name.startswith(PREFIX) for name in changes):
                            self._lead(changes, dict.fromkeys(self._open, 0), changes_model=True)

    def _follow_other_models(self) -> None:
        for option in list(self._stage.options.known.values()):
            is_refused = option.name in self._steering.refused
            is_blocking = is_refused or option.doubt("").detail in self._blocking
            is_unknown = bool(doubt_of(option.value)) or lacks_config(option)
            chooses = bool(_CHOOSES_MODEL.fullmatch(option.identifier)) or option.name.startswith("command")
            if not (is_blocking or chooses or (is_unknown and NAMES_CONFIG.fullmatch(option.identifier))):
                continue
            if option.name in self._stage.job.variant.overrides and not is_refused:
                continue
            is_first = is_blocking or is_unknown or option.name.startswith(("command", "group:"))
            towards = dict.fromkeys(self._open if is_first else (), int(not is_blocking))
            imports = [[self._stage.job.script, ""]] if is_blocking or is_unknown else []
            values = [value for value in self._steering.candidates(option) if value != str(option.value)]
            for value in values[:_MOST_CHOICES]:
                self._lead({option.name: (option, value)}, towards, changes_model=True, imports=imports)

    def _follow_selectors(self) -> None:
        for option, value, selected in selections(self._stage, self._steering):
            if option.name not in self._stage.job.variant.overrides:
                towards = {
                    key: hops for key, hops in self._holders.of(selected.names).items() if key not in self._reached
                }
                self._lead({option.name: (option, value)}, towards, imports=selected.imports)

    def _doubt_unmerged_defaults(self) -> None:
        """A script that lays a required config file over its defaults does not train the model of those defaults."""
        configs = (option for option in self._stage.options.known.values() if NAMES_CONFIG.fullmatch(option.identifier))
        doubt = next(filter(None, (doubt_of(option.value) for option in configs)), None)
        if doubt and any(_MERGES.search(file.source.text) for file in self._files.values()):
            missed: list[Any] = [use for use in self._trace.paths if use.failed_step is not None]
            for use in (*self._trace.uses, *missed):
                use.doubt = use.doubt or doubt

    def _lead(
        self, changes: Changes, towards: Distances, changes_model: bool = False, imports: Imports | None = None
    ) -> None:
        base = self._stage.job.variant
        overrides = {**base.overrides, **{name: value for name, (_, value) in changes.items()}}
        label = base.label
        for name, (option, value) in changes.items():
            kept = label.replace(option.label(base.overrides[name]), "") if name in base.overrides else label
            label = f"{kept} {option.label(value)}".replace("  ", " ").strip(" ")
        if not changes_model and any(_swaps_model_in_config(option) for option, _ in changes.values()):
            overrides[MIXED] = (
                f"it matches nothing with {label}, but the rest of that config is meant for another model"
            )
        if towards or changes_model or imports:
            # The run that this one came from has had the other values.
            is_taken_back = not changes_model and changes.keys() & base.overrides.keys()
            distance = min(towards.values(), default=1) + _FAR * bool(is_taken_back)
            variant = Variant(overrides, base.arguments, label)
            self._trace.leads.append(Lead(variant, list(towards), changes_model, distance, imports or []))

    def _follow_branches(self) -> None:
        last_resorts = []
        for (path, place), taken in self._decisions.items():
            file = self._files[path]
            branch = file.branches.get(place) if len(taken) == 1 else None
            if branch is None or "__name__" in identifiers(branch.test):
                continue
            wanted = True not in taken
            code = missed_code(file, branch, wanted)
            towards, imports = self._holders.behind(file, code), _imports(file, code)
            if not towards and not imports:
                continue
            is_later = waits_for_later_step(branch)
            ways = [] if is_later else self._steering.ways(branch.test, wanted)
            near = self._holders.near(file, code)
            self._note_detour(path, branch, list(towards) if ways else near, ways)
            in_arms = [] if wanted or is_later else self._follow_arms(file, branch, ways[0] if ways else {})
            rest = {key: hops for key, hops in towards.items() if key not in in_arms}
            for changes in ways:
                self._lead(changes, rest, imports=[entry for entry in imports if entry not in in_arms])
            if not ways and isinstance(branch, ast.If) and (left := [key for key in near if key not in in_arms]):
                label = f"{condition_of(path, branch)} taken as {str(wanted).lower()}"
                last_resorts.append(self._forced({forcing_key(path, place): wanted}, label, left))
        self._trace.leads += last_resorts if self._stage.models_built else ()

    def _follow_arms(self, file: File, branch: ast.If | ast.IfExp, leaving: Changes) -> list[Any]:
        """Goes straight to each `elif`, not by one run for each arm on the way. Returns the sites and imports there."""
        led_to: list[Any] = []
        for arm in later_arms(branch):
            towards, imports = self._holders.behind(file, arm.body), _imports(file, arm.body)
            if ways := [
                {**leaving, **way} for way in (self._steering.ways(arm.test, True) if towards or imports else ())
            ]:
                self._lead(ways[0], towards, imports=imports)
                self._note_detour(file.source.path, arm, list(towards), ways)
                led_to += [*towards, *imports]
        return led_to

    def _note_detour(self, path: str, branch: ast.If | ast.IfExp, towards: list[str], ways: list[Changes]) -> None:
        condition, place = condition_of(path, branch), (branch.lineno, branch.col_offset)
        guesses = self._stage.doubts.guessed.items()
        guess = next((at[place] for frame, at in guesses if frame.f_code.co_filename == path and place in at), None)
        if waits_for_later_step(branch):
            doubt = Doubt("only a later step of training gets here")
        elif guess and not ways:
            doubt = replace(guess, reason=f"the branch {condition} could not be decided: {guess.reason}")
        else:
            reason = f"the branch {condition} does not lead here under the options tried"
            doubt = _detour(reason, list(ways[0].values()) if ways else [])
        lines = range(branch.lineno, (branch.end_lineno or 0) + 1)
        for key in towards:
            at, site = self._open[key]
            if key not in self._trace.detours or (at == path and site.span.line in lines):
                self._trace.detours[key] = doubt

    def _forced(self, overrides: dict[str, Any], label: str, towards: list[str]) -> Lead:
        base = self._stage.job.variant
        return Lead(Variant({**base.overrides, **overrides}, base.arguments, f"{base.label} {label}".strip()), towards)

    def _note_dormant_parts(self) -> None:
        """A pattern may be meant for a part that another option builds."""
        written = {pattern.text.strip(".*^$") for use in self._trace.uses for pattern in use.patterns}
        written.update(use.missing for use in self._trace.paths)
        for (path, place), taken in self._decisions.items():
            branch = self._files[path].branches.get(place) if len(taken) == 1 else None
            if not isinstance(branch, ast.If):
                continue
            names = parts_built_by(branch.orelse if True in taken else branch.body)
            if wanted := [name for name in names if any(text and (text in name or name in text) for text in written)]:
                ways = self._steering.ways(branch.test, True not in taken)
                for changes in ways[:1]:
                    self._lead(changes, {}, changes_model=True)
                for name in wanted:
                    reason = f"{name} is built only in another arm of {condition_of(path, branch)}"
                    self._trace.dormant[name] = _detour(reason, list(ways[0].values()) if ways else [])

    def _follow_other_classes(self) -> None:
        """A pattern may be meant for another of the project's classes, which some option puts in this one's place."""
        classes = Holders(self._files, classes_with_missing_parts(self._trace, self._files.values()))
        if not classes.sites:
            return
        for (path, place), taken in self._decisions.items():
            file = self._files[path]
            if len(taken) == 1 and isinstance(branch := file.branches.get(place), ast.If):
                leaving = self._steering.ways(branch.test, True not in taken)[:1] if True in taken else [{}]
                arms = [(arm, True) for arm in later_arms(branch)] if True in taken else []
                for arm, outcome in arms or [(branch, True not in taken)]:
                    if min(classes.behind(file, arm.body if outcome else arm.orelse).values(), default=_FAR) <= _NEAR:
                        for changes in self._steering.ways(arm.test, outcome)[:1]:
                            self._lead({**next(iter(leaving), {}), **changes}, {}, changes_model=True)
        for option, value, selected in selections(self._stage, self._steering):
            if classes.of(selected.names) and option.name not in self._stage.job.variant.overrides:
                self._lead({option.name: (option, value)}, {}, changes_model=True)

    def _follow_other_lists(self) -> None:
        """A site that is settled may get other patterns from another arm of the choice that gave it these."""
        origins = {pattern.origin for use in self._trace.uses for pattern in use.patterns if pattern.origin}
        for path, file in self._files.items():
            lines = {origin.span.line for origin in origins if origin.path == path}
            for wish in _choices_of_lists(file, lines):
                option = self._steering.option_behind(wish.identifier)
                # A list for another architecture is not meant for the model at hand.
                if (
                    option is None
                    or option.name.startswith(PREFIX)
                    or option.name in self._stage.job.variant.overrides
                    or DESCRIBES_MODEL.search(option.identifier)
                ):
                    continue
                is_switch = isinstance(option.value, bool)
                for value in [not option.value] if is_switch else self._steering.candidates(option)[:_MOST_CHOICES]:
                    if str(value) != str(option.value):
                        self._lead({option.name: (option, value)}, {site_id(path, option.label(value)): 0})

    def _follow_later_steps(self) -> dict[str, Doubt]:
        """Returns the reason for the sites in a training loop that have no better one."""
        later = []
        for path, place in sorted(self._stage.training_loops):
            loop = self._files[path].statements[place]
            behind = [key for key in self._holders.behind(self._files[path], [loop]) if key not in self._reached]
            later += behind
        waits = any(map(waits_for_later_step, self._branches_run()))
        detours = dict.fromkeys(later, Doubt("only a later step of training gets here"))
        if later and waits and LATER_STEPS not in self._stage.job.variant.overrides:
            self._trace.leads.append(self._forced({LATER_STEPS: True}, "later steps of training", later))
        return detours

    def _branches_run(self) -> Iterator[ast.If | ast.IfExp]:
        return filter(None, (self._files[path].branches.get(place) for path, place in self._decisions))

    def _follow_idle_methods(self) -> None:
        if self._stage.job.alone or is_forced(self._stage.job.variant):
            return
        nodes = [node for file in self._files.values() for node in file.nodes]
        called = {called_name(node) for node in nodes if isinstance(node, ast.Call)}
        idle = {
            key: holder
            for key, (path, site) in self._open.items()
            if key not in self._reached
            and (holder := idle_holder_of(self._stage, path, site))
            and holder[1] not in called
        }
        if idle:
            holders = [list(holder) for holder in dict.fromkeys(map(tuple, idle.values()))]
            self._trace.leads.append(self._forced({IDLE_METHODS: holders}, "its unused functions called", list(idle)))

    def _follow_other_guesses(self) -> None:
        """A factory that tells architectures apart by a checkpoint's keys may have been sent the wrong way."""
        for frame, places in self._stage.doubts.guessed.items() if not is_forced(self._stage.job.variant) else ():
            path = frame.f_code.co_filename
            for place in places if _BUILDS_MODEL.fullmatch(frame.f_code.co_name) else ():
                branch, taken = self._files[path].branches.get(place), self._decisions.get((path, place), ())
                if isinstance(branch, ast.If) and branch.orelse and len(taken) == 1:
                    label = f"{condition_of(path, branch)} taken as {str(True not in taken).lower()}"
                    self._trace.leads.append(
                        self._forced({forcing_key(path, place): True not in taken}, label, list(self._open))
                    )
                    break

    def _follow_handlers(self) -> None:
        for path, place in sorted(self._attempts):
            attempt: Any = self._files[path].statements[place]
            if near := [
                key
                for key in self._holders.near(self._files[path], attempt.handlers[0].body)
                if key not in self._reached
            ]:
                label = f"an error in the `try` at {Location.of_line(path, attempt.lineno)}"
                self._trace.leads.append(self._forced({forcing_key(path, place): True}, label, near))
        for key, (path, site) in self._open.items():
            handlers = (handler for attempt in self._files[path].tries for handler in attempt.handlers)
            if any(handler.lineno <= site.span.line <= (handler.end_lineno or 0) for handler in handlers):
                self._trace.detours[key] = Doubt("it lies in an `except` block that no error led to")


def _swaps_model_in_config(option: Option) -> bool:
    """A config's other keys are tuned to its model, whereas a script's defaults serve all of its models."""
    is_key = (bool(option.file) or "." in option.name) and not option.name.startswith((PREFIX, "group:"))
    return is_key and bool(_NAMES_MODEL.search(option.name))


def _imports(file: File, code: list[Any]) -> Imports:
    return [[file.source.path, module] for module in imported_by(code)]


def _detour(reason: str, changes: list[tuple[Option, Any]]) -> Doubt:
    """Where no command line or single setting leads to a site, a model hint still does."""
    if not changes or any(option.name.startswith(PREFIX) or (option.file and changes[1:]) for option, _ in changes):
        return Doubt(reason)
    doubt = changes[0][0].doubt(reason, changes[0][1])
    return replace(doubt, detail=" ".join([doubt.detail, *(option.written(value) for option, value in changes[1:])]))


def _choices_of_lists(file: File, lines: set[int]) -> Iterator[Wish]:
    """What decides between the patterns on these lines and other literals: a branch, or a key of a table."""

    def holds_patterns(node: Any) -> bool:
        return any(node.lineno <= line <= node.end_lineno for line in lines)

    def holds_text(code: Any) -> bool:
        nodes = (node for part in (code if isinstance(code, list) else [code]) for node in ast.walk(part))
        lists = (node for node in nodes if isinstance(node, ast.List | ast.Tuple | ast.Set))
        return any(isinstance(value, str) for node in lists for value in literal_values(node))

    tables = set()
    for node in file.nodes if lines else ():
        if isinstance(node, ast.If | ast.IfExp) and holds_patterns(node):
            if holds_text(node.body) and holds_text(node.orelse):
                yield from (wish for way in ways_to_make(node.test, True) for wish in way)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict) and holds_patterns(node):
            tables.add(identifier_of(node.targets[0]))
    for node in file.nodes if tables else ():
        if isinstance(node, ast.Subscript) and identifier_of(node.value) in tables:
            yield from [Wish(key, "is")] if (key := identifier_of(node.slice)) else []
