"""FZ002: a site that could not be checked, with the reason and the line that would settle it."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from itertools import chain
from typing import Any

from freezelint.files.catalogue import parse_toml
from freezelint.files.source import definitions, has_suffix, is_test_file
from freezelint.locations import Location
from freezelint.records.findings import Diagnostic, Row, listed, quoted
from freezelint.records.sites import CallSite, NameTest, Site, Written
from freezelint.records.trace import Doubt, site_id
from freezelint.verdicts.evidence import Evidence, Run


def unsettled(evidence: Evidence) -> Iterator[tuple[Row, Doubt]]:
    """Rows for sites that were reached without a model, or not reached at all."""
    used = {(use.path, use.site, use.argument) for run in evidence.runs for use in run.trace.uses}
    used |= {(use.path, use.site, "") for run in evidence.runs for use in run.trace.paths}
    has_patterns = {
        (stall.path, stall.site, stall.argument)
        for run in evidence.runs
        for stall in run.trace.stalls
        if stall.patterns
    }
    answered = {site_id(path, site) for path, site, _ in used}
    # Where a hint has given a model, the lack of one is no longer the reason.
    for run in sorted(evidence.runs, key=lambda run: not run.is_hinted):
        for stall in run.trace.stalls:
            site, key = evidence.site(stall.path, stall.site), (stall.path, stall.site, stall.argument)
            # A test whose list is empty has nothing to verify, whatever the model.
            is_answered = site_id(*key[:2]) in answered or site_id(*key[:2]) in run.trace.dismissed
            if site is None or (is_answered and not stall.argument and not stall.patterns):
                continue
            place = Location(stall.path, site.span)
            for pattern in stall.patterns:
                if pattern.origin or key not in used:
                    yield Row(pattern.origin or place, pattern.text, "unverified", used_at=[place]), stall.doubt
            is_waiting = key not in has_patterns and (key not in used or _is_unknown_argument(evidence, key))
            if is_waiting and not _has_no_caller(evidence, stall.path, site):
                yield from ((row, stall.doubt) for row in _written_rows(stall.path, site, stall.argument))
    reached = evidence.reached()
    for path in dict.fromkeys([*evidence.targets, *evidence.cut_off]):
        for site in evidence.scan(path).sites:
            if site_id(path, site.key) not in reached and not _has_no_caller(evidence, path, site):
                doubt = _why_not_reached(evidence, path, site)
                yield from ((row, doubt) for row in _written_rows(path, site))


def _has_no_caller(evidence: Evidence, path: str, site: Site) -> bool:
    """A helper that takes its patterns as a parameter, and that no file names, has none to verify."""
    if not isinstance(site, NameTest) or not site.needs_caller:
        return False
    name, own = site.scope[0], evidence.source(path).text
    around = own.replace(definitions(own).get(name, ""), "")
    others = (evidence.source(other).text for other in evidence.project_files() if other != path)
    return not any(name in text and re.search(rf"\b{name}\b", text) for text in chain([around], others))


def _is_unknown_argument(evidence: Evidence, key: tuple[str, str, str]) -> bool:
    uses = (use for run in evidence.runs for use in run.trace.uses if (use.path, use.site, use.argument) == key)
    return bool(key[2]) and not any(use.patterns for use in uses)


def _written_rows(path: str, site: Site, argument: str = "") -> list[Row]:
    written: list[Written] = site.written
    if isinstance(site, CallSite) and argument in site.arguments:
        written = [found for found in written if site.arguments[argument].contains(found.span)] or written
    return [
        Row(Location(path, found.span), found.text, "unverified", used_at=[Location(path, site.span)])
        for found in written
    ]


def _why_not_reached(evidence: Evidence, path: str, site: Site) -> Doubt:
    runs = [run for run in evidence.runs if path in run.trace.files or run.script in (path, *evidence.reaching[path])]
    if (folder := evidence.copy_holding(path)) and not evidence.not_run:
        where = os.path.relpath(folder, evidence.root).replace(os.sep, "/")
        return Doubt(f"it lies in a copy of {evidence.vendored[folder]}, and no script gets here", "vendored", where)
    if not runs:
        return Doubt(evidence.not_run, "build") if evidence.not_run else Doubt("no script of the project reaches it")
    # Why a test stops says little about a site that training does not get to.
    runs = [run for run in runs if not is_test_file(run.script)] or runs
    key = site_id(path, site.key)
    ended = next((run.trace for run in runs if run.trace.ended and run.is_default), None)
    detours = [found for run in runs if (found := run.trace.detours.get(key))]
    # A hint that a variant has already followed in vain is none.
    tried = {run.trace.as_hint.detail for run in runs if run.trace.as_hint}
    detours = [Doubt(detour.reason) if detour.detail in tried else detour for detour in detours]
    exact = next((detour for detour in detours if detour.needs in ("arguments", "setting")), None)
    if ended and ended.ended and not exact and key not in ended.detours:
        return ended.ended
    if detours:
        return exact or detours[-1]
    scripts = list(dict.fromkeys(os.path.relpath(run.script, evidence.root) for run in runs))
    return Doubt(f"the rehearsal of {listed(scripts, 2)} did not get here")


def diagnose(evidence: Evidence, rows: list[Row], doubt: Doubt) -> Diagnostic:
    """One note for the patterns of a site."""
    used = rows[0].used_at[0]
    patterns = listed([quoted(row.pattern) for row in rows])
    message = f"{patterns} {'is' if len(rows) == 1 else 'are'} unverified: {doubt.reason}"
    related = [place for row in rows for place in (row.location, *row.used_at)]
    slips = {row.pattern: row.meant for row in rows if row.meant}
    notes = [
        f"{quoted(text)} matches nothing in what could be built: did you mean {quoted(meant)}?"
        for text, meant in slips.items()
    ]
    notes.append(remedy(evidence, used, _asking_for_patterns(evidence, rows, doubt)))
    return Diagnostic("FZ002", rows[0].location, message, notes, list(slips.values()), related=related)


def _asking_for_patterns(evidence: Evidence, rows: list[Row], doubt: Doubt) -> Doubt:
    """A model does not settle a test whose patterns only a caller has. The arguments that lead to it do."""
    used = rows[0].used_at[0]
    is_written = any(evidence.text(row.location)[-1:] in "\"'" for row in rows)
    is_test = any(isinstance(site, NameTest) and site.span == used.span for site in evidence.scan(used.path).sites)
    is_reachable = any(script != used.path for script in evidence.reaching[used.path])
    wants_arguments = doubt.needs == "caller" and is_test and is_reachable and not is_written
    return Doubt(doubt.reason, "arguments", "ARGUMENTS") if wants_arguments else doubt


def remedy(evidence: Evidence, used: Location, doubt: Doubt) -> str:
    hint = f"add `# freezelint: model=HUB_ID` or `# freezelint: model=package.module:factory` at {used}"
    if has_suffix(used.path, ".json"):
        key = _toml(os.path.relpath(used.path, evidence.root).replace(os.sep, "/"))
        hint = f'add `models.{key} = "HUB_ID"` to [tool.freezelint]'
    script = _script_for(evidence, used.path, doubt)
    if doubt.needs == "arguments" and not has_suffix(script, ".ipynb"):
        setting = _arguments_setting(evidence, script, doubt.detail or "ARGUMENTS")
        return f"to settle it, {setting}, or {'pass the arguments after `--`' if doubt.detail else hint}"
    if doubt.needs == "models":
        comments = [f"`# freezelint: model={model}`" for model in (*doubt.detail.split("\n"), "package.module:factory")]
        return f"to settle it, add a model that has the part: write {' and '.join(comments)} before {used}"
    return {
        "setting": f"to settle it, set {doubt.detail}, or {hint}",
        "package": f"to settle it, install {doubt.detail} in the project's environment, or {hint}",
        "hub": f"to settle it, run `hf download {doubt.detail} config.json` with access to the model, or {hint}",
        "time": f"to settle it, raise --timeout, or {hint}",
        "memory": f"to settle it, raise `memory-limit` in [tool.freezelint], or {hint}",
        "build": "to settle it, run `freezelint check` on the script without --no-build",
        "vendored": f"to accept the whole copy, add `exclude = [{_toml(doubt.detail)}]` to [tool.freezelint]",
        "pattern": "to accept it, add `# freezelint: ignore[FZ002]`",
    }.get(doubt.needs, f"to settle it, {hint}")


def _arguments_setting(evidence: Evidence, script: str, arguments: str) -> str:
    """A second entry for the same script or set would not be valid TOML, so one that exists is rewritten."""

    def line(key: str, name: str) -> str:
        name = name if name.isascii() and name.replace("-", "_").isidentifier() else _toml(name)
        return f"`scripts.{_toml(key)}.{name} = {_toml(arguments)}`"

    for key, sets in _configured_scripts(evidence).items():
        if os.path.realpath(os.path.join(evidence.root, key)) == script:
            named = sets if isinstance(sets, dict) else {"default": sets}
            words = {name: shlex.split(given) if isinstance(given, str) else given for name, given in named.items()}
            extended = (name for name in named if arguments.startswith(shlex.join(map(str, words[name]))))
            if name := next(extended, None) or next(iter(named), None):
                return f"write {line(key, name)} in place of its entry in [tool.freezelint]"
    return f"add {line(os.path.relpath(script, evidence.root).replace(os.sep, '/'), 'example')} to [tool.freezelint]"


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _configured_scripts(evidence: Evidence) -> dict[str, Any]:
    text = evidence.source(os.path.join(evidence.root, "pyproject.toml")).text
    return parse_toml(text).get("tool", {}).get("freezelint", {}).get("scripts", {}) if "freezelint" in text else {}


def _script_for(evidence: Evidence, path: str, doubt: Doubt) -> str:
    """Several scripts may reach a file, and an option belongs to the one that raised the doubt."""

    def fit(run: Run) -> tuple[bool, ...]:
        trace = run.trace
        doubts = [trace.ended, *trace.detours.values(), *(stall.doubt for stall in trace.stalls)]
        doubts += [*(use.doubt for use in trace.uses), *(use.doubt for use in trace.paths)]
        is_asked_for = trace.as_hint is not None and trace.as_hint.detail == doubt.detail
        return doubt in doubts or is_asked_for, run.script in evidence.reaching[path], path in trace.files

    runs = (run for run in evidence.runs if any(fit(run)[1:]))
    return best.script if (best := max(runs, key=fit, default=None)) else path
