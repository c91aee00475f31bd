"""After a rehearsal, finds the options that would lead to the sites which it missed, or give it another model."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from freezelint.forcing import IDLE_METHODS, LATER_STEPS, forcing_key, is_forced
from freezelint.probes.literals import identifiers
from freezelint.probes.program import File, called_name
from freezelint.sites import Site
from freezelint.trace import Doubt, Lead, Variant, site_id
from freezelint.worker.branches import condition_of, later_arms, missed_code, waits_for_later_step
from freezelint.worker.conditions import Wish, identifier_of, literal_values, ways_to_make
from freezelint.worker.constants import PREFIX, constants
from freezelint.worker.idle_methods import call_idle_methods, idle_method_of
from freezelint.worker.options import ANY_VALUE, Option
from freezelint.worker.stage import Stage
from freezelint.worker.standin import doubt_of

_CHOOSES_MODEL = re.compile(
    r"(\w+_)?(model|arch|architecture|backbone|encoder|net|network|experiment|task)(_(name|type|arch|variant))?|command.*",
    re.IGNORECASE,
)
_DESCRIBES_MODEL = re.compile(r"model|arch|backbone|encoder|net|family|type|^is_", re.IGNORECASE)
_NAMES_CONFIG = re.compile(r"(\w+_)?(config|cfg|conf)(_?(file|path))?")
_MERGES = re.compile(
    r"merge_from_file|\.merge\(|set_defaults\(\*\*|(__dict__|vars\(\w+\)|cfg|config)\.update\(|setattr\(\s*(args|cfg|config|opt)"
)
_MOST_CHOICES = 6
_MOST_HOPS = 4
Changes = dict[str, tuple[Option, Any]]
Decisions = dict[tuple[str, tuple[int, int]], set[bool]]


class Scout:
    def __init__(self, stage: Stage, decisions: Decisions) -> None:
        self._stage, self._decisions = stage, decisions
        self._files = stage.program.files
        self._trace = stage.recorder.witness.trace
        call_idle_methods(stage)
        self._doubt_unmerged_defaults()
        met: list[Any] = [*self._trace.uses, *self._trace.paths]
        settled = {site_id(use.path, use.site) for use in met if not use.doubt} | set(self._trace.dismissed)
        self._reached = stage.recorder.witness.reached
        self._blocking = {each.doubt.detail for each in (*self._trace.stalls, *met) if each.doubt}
        enrolled = {
            site_id(path, site.key): (path, site) for path, site in stage.recorder.enrolled if isinstance(site, Site)
        }
        self._open: dict[str, tuple[str, Site]] = {key: entry for key, entry in enrolled.items() if key not in settled}

    def report(self) -> None:
        if self._open:
            later = self._follow_later_steps()
            self._follow_branches()
            self._trace.detours = {**later, **self._trace.detours}
            self._follow_idle_methods()
            self._note_handlers()
        self._follow_other_lists()
        self._note_dormant_parts()
        for option in list(self._stage.options.known.values()):
            is_blocking = option.doubt("").detail in self._blocking
            is_unknown = (bool(doubt_of(option.value)) or _lacks_config(option)) and bool(self._open)
            if (
                is_blocking
                or _CHOOSES_MODEL.fullmatch(option.identifier)
                or option.name.startswith("command")
                or (is_unknown and _NAMES_CONFIG.fullmatch(option.identifier))
            ):
                is_first = is_blocking or is_unknown or option.name.startswith(("command", "group:"))
                for value in [value for value in self._candidates(option) if value != str(option.value)][
                    :_MOST_CHOICES
                ]:
                    self._lead({option.name: (option, value)}, list(self._open) if is_first else [], changes_model=True)

    def _doubt_unmerged_defaults(self) -> None:
        """A script that lays a required config file over its defaults does not train the model of those defaults."""
        configs = (
            option for option in self._stage.options.known.values() if _NAMES_CONFIG.fullmatch(option.identifier)
        )
        doubt = next(filter(None, (doubt_of(option.value) for option in configs)), None)
        if doubt and any(_MERGES.search(file.source.text) for file in self._files.values()):
            missed: list[Any] = [use for use in self._trace.paths if use.failed_step is not None]
            for use in (*self._trace.uses, *missed):
                use.doubt = use.doubt or doubt

    def _lead(self, changes: Changes, towards: list[str], changes_model: bool = False) -> None:
        base = self._stage.job.variant
        overrides = {**base.overrides, **{name: value for name, (_, value) in changes.items()}}
        label = " ".join([base.label, *(option.label(value) for option, value in changes.values())]).strip()
        if not changes.keys() & base.overrides.keys() or not changes_model:
            self._trace.leads.append(Lead(Variant(overrides, base.arguments, label), towards, changes_model))

    def _follow_branches(self) -> None:
        last_resorts = []
        for (path, place), taken in self._decisions.items():
            file = self._files[path]
            branch = file.branches.get(place) if len(taken) == 1 else None
            if branch is None or "__name__" in identifiers(branch.test):
                continue
            wanted = True not in taken
            code = missed_code(file, branch, wanted)
            if not (towards := self._sites_behind(file, code)):
                continue
            is_later = waits_for_later_step(branch)
            ways = [] if is_later else self._ways(branch.test, wanted)
            near = self._sites_near(file, code)
            self._note_detour(path, branch, towards if ways else near, ways)
            in_arms = [] if wanted or is_later else self._follow_arms(file, branch, ways[0] if ways else {})
            for changes in ways if (rest := [key for key in towards if key not in in_arms]) else ():
                self._lead(changes, rest)
            if not ways and isinstance(branch, ast.If) and (left := [key for key in near if key not in in_arms]):
                label = f"{condition_of(path, branch)} taken as {str(wanted).lower()}"
                last_resorts.append(self._forced({forcing_key(path, place): wanted}, label, left))
        self._trace.leads += last_resorts if self._stage.models_built else ()

    def _ways(self, test: ast.expr, outcome: bool) -> list[Changes]:
        ways = (dict(change for wish in way for change in self._granting(wish)) for way in ways_to_make(test, outcome))
        return [changes for changes in ways if changes]

    def _follow_arms(self, file: File, branch: ast.If | ast.IfExp, leaving: Changes) -> list[str]:
        """Goes straight to each `elif`, where one run for each arm on the way would use up the variants."""
        led_to = []
        for arm in later_arms(branch):
            towards = self._sites_behind(file, arm.body)
            if ways := [{**leaving, **way} for way in (self._ways(arm.test, True) if towards else ())]:
                self._lead(ways[0], towards)
                self._note_detour(file.source.path, arm, towards, ways)
                led_to += towards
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
            names = _parts_built_by(branch.orelse if True in taken else branch.body)
            if wanted := [name for name in names if any(text and (text in name or name in text) for text in written)]:
                ways = self._ways(branch.test, True not in taken)
                for changes in ways[:1]:
                    self._lead(changes, [], changes_model=True)
                for name in wanted:
                    reason = f"{name} is built only in another arm of {condition_of(path, branch)}"
                    self._trace.dormant[name] = _detour(reason, list(ways[0].values()) if ways else [])

    def _follow_other_lists(self) -> None:
        """A site that is settled may get other patterns from another arm of the choice that gave it these."""
        origins = {pattern.origin for use in self._trace.uses for pattern in use.patterns if pattern.origin}
        for path, file in self._files.items():
            lines = {origin.span.line for origin in origins if origin.path == path}
            for wish in _choices_of_lists(file, lines):
                option = self._option_behind(wish.identifier)
                # A list for another architecture is not meant for the model at hand.
                if (
                    option is None
                    or option.name.startswith(PREFIX)
                    or option.name in self._stage.job.variant.overrides
                    or _DESCRIBES_MODEL.search(option.identifier)
                ):
                    continue
                is_switch = isinstance(option.value, bool)
                for value in [not option.value] if is_switch else self._candidates(option)[:_MOST_CHOICES]:
                    if str(value) != str(option.value):
                        self._lead({option.name: (option, value)}, [site_id(path, option.label(value))])

    def _follow_later_steps(self) -> dict[str, Doubt]:
        """Returns the reason for the sites in a training loop that have no better one."""
        later = []
        for path, place in sorted(self._stage.training_loops):
            loop = self._files[path].statements[place]
            behind = [key for key in self._sites_behind(self._files[path], [loop]) if key not in self._reached]
            later += behind
        waits = any(map(waits_for_later_step, self._branches_run()))
        detours = dict.fromkeys(later, Doubt("only a later step of training gets here"))
        if later and waits and LATER_STEPS not in self._stage.job.variant.overrides:
            self._trace.leads.append(self._forced({LATER_STEPS: True}, "later steps of training", later))
        return detours

    def _branches_run(self) -> Iterator[ast.If | ast.IfExp]:
        return filter(None, (self._files[path].branches.get(place) for path, place in self._decisions))

    def _follow_idle_methods(self) -> None:
        called = {
            called_name(node) for file in self._files.values() for node in file.nodes if isinstance(node, ast.Call)
        }
        idle = {
            key: method
            for key, (_, site) in self._open.items()
            if key not in self._reached
            and (method := idle_method_of(self._stage, site))
            and site.scope[1] not in called
        }
        if idle and not self._stage.job.alone and not is_forced(self._stage.job.variant):
            methods = " ".join(dict.fromkeys(idle.values()))
            self._trace.leads.append(self._forced({IDLE_METHODS: methods}, "its unused methods called", list(idle)))

    def _note_handlers(self) -> None:
        for key, (path, site) in self._open.items():
            handlers = (handler for attempt in self._files[path].tries for handler in attempt.handlers)
            if any(handler.lineno <= site.span.line <= (handler.end_lineno or 0) for handler in handlers):
                self._trace.detours[key] = Doubt("it lies in an `except` block that no error led to")

    def _sites_behind(self, file: File, code: list[Any]) -> list[str]:
        if not code:
            return []
        lines = range(code[0].lineno, code[-1].end_lineno + 1)
        inside = {
            key for key, (path, site) in self._open.items() if path == file.source.path and site.span.line in lines
        }
        called = (self._holders.get(name, ()) for node in code for name in identifiers(node))
        return sorted(inside.union(*called))

    def _sites_near(self, file: File, code: list[Any]) -> list[str]:
        """The sites in this code, or in a function that it calls itself."""
        lines = range(code[0].lineno, code[-1].end_lineno + 1)
        called = {called_name(node) for part in code for node in ast.walk(part) if isinstance(node, ast.Call)}
        return [
            key
            for key, (path, site) in self._open.items()
            if (path == file.source.path and site.span.line in lines) or called & {*site.scope} - {"__init__"}
        ]

    @cached_property
    def _holders(self) -> dict[str, set[str]]:
        """The functions and classes through which each open site is reached."""
        holders: dict[str, set[str]] = defaultdict(set)
        for key, (_, site) in self._open.items():
            for name in site.scope:
                holders[name].add(key)
        definitions = [
            (node.name, identifiers(node))
            for file in self._files.values()
            for node in file.nodes
            if isinstance(node, ast.FunctionDef | ast.ClassDef)
        ]
        for _ in range(_MOST_HOPS):
            holders.pop("__init__", None)
            for name, mentioned in definitions:
                if behind := set().union(*(holders[other] for other in mentioned & holders.keys())):
                    holders[name] |= behind
        return {name: keys for name, keys in holders.items() if name not in ("__init__", "forward")}

    def _granting(self, wish: Wish) -> Iterator[tuple[str, tuple[Option, Any]]]:
        option = self._option_behind(wish.identifier)
        if option is not None:
            for value in _values_for(wish, option, self._candidates(option))[:1]:
                yield option.name, (option, value)
                # A default in a signature is of no account when a caller passes a switch of another name.
                for name in (
                    self._feeding(wish.identifier) if option.name.startswith(PREFIX) and type(value) is bool else ()
                ):
                    if name.isupper() and (other := self._constants.get(name)) and other.value is (not value):
                        yield other.name, (other, value)

    def _feeding(self, identifier: str) -> list[str]:
        """The variables that one gets its value from, nearest first."""
        origins = self._stage.recorder.witness.origins
        rings = [[identifier]]
        for _ in range(_MOST_HOPS):
            fed = {
                source for name in rings[-1] for path in self._files for source in origins.of(path).feeds.get(name, ())
            }
            rings.append(sorted(fed.difference(*rings)))
        return [name for ring in rings for name in ring]

    def _option_behind(self, identifier: str) -> Option | None:
        """The option that a variable gets its value from: a real one if there is any, else a constant in the code."""
        names = self._feeding(identifier)
        real = {option.identifier.lower(): option for option in reversed(self._stage.options.known.values())}
        found = (real.get(name.lower()) for name in names)
        return next(filter(None, found), None) or next(filter(None, map(self._constants.get, names)), None)

    @cached_property
    def _constants(self) -> dict[str, Option]:
        found: dict[str, Option] = {}
        for file in self._files.values():
            for name, constant in constants(file.nodes):
                # With differing values in the code, the one that is in effect is not known.
                option = found.setdefault(name, Option(PREFIX + name, constant.value, f"{name}={{}}"))
                option.choices.append(constant.value)
        for option in found.values():
            option.value, option.choices = option.value if len(set(option.choices)) == 1 else ..., []
        return found

    def _candidates(self, option: Option) -> list[Any]:
        """An option's choices, else the values that the code compares it with or looks it up among."""
        if option.choices or option.name.startswith(PREFIX):
            return [choice for choice in option.choices if isinstance(choice, str | int | float)]
        if _lacks_config(option):
            return list(_config_files(self._stage.job.root))
        values: list[Any] = []
        for file in (file for file in self._files.values() if option.identifier in file.source.text):
            for node in file.nodes:
                if isinstance(node, ast.Compare) and identifier_of(node.left) == option.identifier:
                    values += literal_values(node.comparators[0])
                elif isinstance(node, ast.Subscript) and identifier_of(node.slice) == option.identifier:
                    values += self._keys_of(identifier_of(node.value))
        return list(dict.fromkeys(value for value in values if isinstance(value, str) and value))

    def _keys_of(self, table: str | None) -> list[Any]:
        assignments = (node for file in self._files.values() for node in file.nodes if isinstance(node, ast.Assign))
        tables = (node.value for node in assignments if identifier_of(node.targets[0]) == table)
        return [
            key.value
            for found in tables
            if isinstance(found, ast.Dict)
            for key in found.keys
            if isinstance(key, ast.Constant)
        ]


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


def _parts_built_by(code: list[ast.stmt]) -> Iterator[str]:
    for node in (node for statement in code for node in ast.walk(statement)):
        match node:
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=ast.Call()):
                yield name
            case ast.Call(
                func=ast.Attribute(attr="add_module" | "register_parameter"), args=[ast.Constant(str(name)), *_]
            ):
                yield name


def _values_for(wish: Wish, option: Option, candidates: list[Any]) -> list[Any]:
    """Values that grant a wish. None if the option's present value already does."""
    current = ... if doubt_of(option.value) else option.value
    is_known = current is not ...
    match wish.relation:
        case "true" if not (is_known and current):
            is_switch = (
                current is ...
                or isinstance(current, bool)
                or "{}" not in option.spelling
                or (current is None and option.name.startswith(PREFIX))
            )
            return (
                [True]
                if is_switch
                else [1]
                if isinstance(current, int | float)
                else [*filter(None, candidates), ANY_VALUE]
            )
        case "false" if not is_known or current:
            return [
                type(current)() if isinstance(current, bool | int | float | str) else False if current is ... else None
            ]
        case "is" if not is_known or current not in wish.values:
            return list(wish.values)
        case "is-not" if not is_known or current in wish.values:
            flipped = [not current] if isinstance(current, bool) else [current + 2] if isinstance(current, int) else []
            return [*flipped, *(value for value in candidates if value not in wish.values), ANY_VALUE]
        case "contains" if not any(str(part) in str(current) for part in wish.values):
            holding = [value for value in candidates if any(str(part) in str(value) for part in wish.values)]
            # A part of a model's name is no model.
            is_free = isinstance(current, str) and not option.choices and not _DESCRIBES_MODEL.search(option.identifier)
            return holding or ([*wish.values] if is_free else [])
        case "lacks" if any(str(part) in str(current) for part in wish.values):
            return [value for value in candidates if not any(str(part) in str(value) for part in wish.values)]
    return []


def _lacks_config(option: Option) -> bool:
    if not _NAMES_CONFIG.fullmatch(option.identifier):
        return False
    return bool(doubt_of(option.value)) or (option.value in ("", None) and not option.file)


def _config_files(root: str) -> Iterator[str]:
    for name in ("configs", "config", "cfgs", "conf"):
        for folder, folders, files in os.walk(os.path.join(root, name)):
            folders.sort()
            found = (os.path.join(folder, file) for file in sorted(files) if file.endswith((".yaml", ".yml", ".json")))
            yield from (os.path.relpath(path, root) for path in found)
