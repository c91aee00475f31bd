"""The one line that would settle an unverified site, for each cause of doubt."""

import json
import os
import shlex

from freezelint.locations import Location
from freezelint.records.certainty import Cause, Doubt
from freezelint.verdicts.evidence import Evidence, Run

_REMEDIES = {
    Cause.SETTING: "to settle it, set {subject}, or {hint}",
    Cause.PACKAGE: "to settle it, install {subject} in the project's environment, or {hint}",
    Cause.TIME: "to settle it, raise --timeout, or {hint}",
    Cause.MEMORY: "to settle it, raise `memory-limit` in [tool.freezelint], or {hint}",
    Cause.PROCESSES: "to settle it, add a shell script that launches the job with its number of processes",
    Cause.NO_BUILD: "to settle it, run `freezelint check` on the script without --no-build",
    Cause.VENDORED: "to accept the whole copy, add `exclude = [{quoted}]` to [tool.freezelint]",
    Cause.PATTERN: "to accept it, add `# freezelint: ignore[FZ002]`",
    Cause.UNFINISHED: "to settle it, run the check again",
}
_FOR_JOBS = {
    Cause.UNFINISHED: "run the check again, which takes the finished jobs from the cache",
    Cause.ARGUMENTS: "to settle it, give its arguments in a launch script, in the setting `scripts`, or after `--`",
    Cause.SETTING: "to settle it, set {subject}",
    Cause.PACKAGE: "to settle it, install {subject} in the project's environment",
    Cause.TIME: "to settle it, raise --timeout",
    Cause.MEMORY: "to settle it, raise `memory-limit` in [tool.freezelint]",
    Cause.PATTERN: "to settle it, split the file",
    Cause.CRASH: "to see why, set FREEZELINT_DEBUG=1",
}
_PINS = {
    Cause.GATED: "run `freezelint pin {name}` with access to the model, or `freezelint pin {name} --from SOURCE`",
    Cause.NOT_ON_HUB: "correct the name, or run `freezelint pin {name} --from SOURCE`",
    Cause.OFFLINE: "run `freezelint pin {name}` where the hub can be reached",
    Cause.NO_FOLDER: "run `freezelint pin {name} --from SOURCE`, with the hub id or a copy of its config",
    Cause.HUB_FAULT: "try again, and run `freezelint pin {name}` to do without the hub",
}


def pin_remedy(doubt: Doubt) -> str:
    """What to do about a doubt that `lacks_config`."""
    return _PINS[doubt.cause].format(name=shlex.quote(doubt.subject))


def with_pin_remedy(doubt: Doubt) -> str:
    """The reason, and what to do if a pin would settle it."""
    return f"{doubt.reason}; {pin_remedy(doubt)}" if doubt.lacks_config else doubt.reason


def remedy(evidence: Evidence, used: Location, doubt: Doubt) -> str:
    if any(run.is_real for run in evidence.runs):
        return "to settle it, run the job with options that lead here, or run `freezelint check`"
    hint = f"add `# freezelint: model=HUB_ID` or `# freezelint: model=package.module:factory` at {used}"
    if used.path.lower().endswith(".json"):
        hint = f'add `models.{_toml(_relative(evidence, used.path))} = "HUB_ID"` to [tool.freezelint]'
    if doubt.lacks_config:
        has_hint = any(run.trace.stand_in == doubt for run in evidence.runs)
        return f"to settle it, {pin_remedy(doubt)}" + ("" if has_hint else f", or {hint}")
    if doubt.cause is Cause.MORE_MODELS:
        comments = [
            f"`# freezelint: model={model}`" for model in (*doubt.subject.split("\n"), "package.module:factory")
        ]
        return f"to settle it, add a model that has the part: write {' and '.join(comments)} before {used}"
    script = _script_for(evidence, used.path, doubt) if doubt.cause in (Cause.ARGUMENTS, Cause.EMPTY_LIST) else ""
    if script and not script.lower().endswith(".ipynb"):
        setting = _arguments_setting(evidence, script, doubt.subject or "ARGUMENTS")
        return f"to settle it, {setting}, or {'pass the arguments after `--`' if doubt.subject else hint}"
    template = _REMEDIES.get(doubt.cause, "to settle it, {hint}")
    return template.format(subject=doubt.subject, quoted=_toml(doubt.subject), hint=hint)


def remedy_for_job(doubt: Doubt) -> str:
    if doubt.lacks_config:
        return f"to settle it, {pin_remedy(doubt)}"
    template = _FOR_JOBS.get(
        doubt.cause, "to settle it, mend that, or name its model with `# freezelint: model=HUB_ID`"
    )
    return template.format(subject=doubt.subject)


def _arguments_setting(evidence: Evidence, script: str, arguments: str) -> str:
    """A second entry for the same script or set would not be valid TOML, so one that exists is rewritten."""

    def line(key: str, name: str) -> str:
        name = name if name.isascii() and name.replace("-", "_").isidentifier() else _toml(name)
        return f"`scripts.{_toml(key)}.{name} = {_toml(arguments)}`"

    for key, sets in evidence.argument_sets.items():
        if sets and os.path.realpath(os.path.join(evidence.root, key)) == script:
            extended = (name for name, words in sets.items() if arguments.startswith(shlex.join(words)))
            name = next(extended, None) or next(iter(sets)) or "default"
            return f"write {line(key, name)} in place of its entry in [tool.freezelint]"
    return f"add {line(_relative(evidence, script), 'example')} to [tool.freezelint]"


def _relative(evidence: Evidence, path: str) -> str:
    return os.path.relpath(path, evidence.root).replace(os.sep, "/")


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _script_for(evidence: Evidence, path: str, doubt: Doubt) -> str:
    """Several scripts may reach a file, and an option belongs to the one that raised the doubt."""

    def fit(run: Run) -> tuple[bool, ...]:
        trace = run.trace
        doubts = [trace.ended, *trace.why_unreached.values(), *(unpaired.doubt for unpaired in trace.waiting)]
        doubts += [*(use.doubt for use in trace.uses), *(use.doubt for use in trace.paths)]
        is_asked_for = trace.as_hint is not None and trace.as_hint.subject == doubt.subject
        return doubt in doubts or is_asked_for, run.script in evidence.reaching[path], path in trace.files

    runs = (run for run in evidence.runs if any(fit(run)[1:]))
    return best.script if (best := max(runs, key=fit, default=None)) else path
