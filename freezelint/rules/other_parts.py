"""Tells when a miss may only mean that a real run hands the site another object: a wrapper, or a fuller build."""

import re
from dataclasses import replace

from freezelint.files.source import PYTHON_SUFFIXES, Source, has_suffix
from freezelint.locations import Location
from freezelint.names.words import holds_slip
from freezelint.records.sites import NameTest
from freezelint.records.trace import Doubt, PathUse
from freezelint.verdicts.evidence import Evidence, Run
from freezelint.verdicts.match import Trial

_CONTAINERS = ("Sequential", "ModuleDict")
"""Their parts depend on the code that fills them."""
_KNOWN_WRAPPERS = re.compile(r"DataParallel$|DDP$|peft|prepare|compile$|deepcopy$")
_UNTIES = re.compile(r"tie_word_embeddings|set_output_embeddings")
_GETS_A_PART = r"(?:\s*:[^=\n]+|(?:,\s*[\w.]+)+(?= =))?\s*=\s*"
_NO_PART = r"(?![=\s\d\"'\[{-]|None\b|True\b|False\b|(?:self\.)?(?:args|opts?|cfg|config|hparams)\.\w+\s*$)"


def doubt_about_pattern(evidence: Evidence, trial: Trial) -> Doubt | None:
    """For a pattern that no run has found a match for."""
    meeting, site = trial.meeting, trial.meeting.site
    # An option that freezelint turned on may need another, which builds the part.
    may_lack_option = meeting.run.is_changed and isinstance(site, NameTest)
    is_for_any_config = meeting.run.config not in ("", trial.location.path) and has_suffix(trial.location.path, ".py")
    if not meeting.use.is_assumed and not may_lack_option and not is_for_any_config:
        return None
    model = f"the hinted {meeting.tree.model}" if meeting.use.is_assumed else meeting.tree.model + meeting.run.condition
    is_tied = meeting.use.is_assumed and meeting.try_hits(trial.alternative.pattern, meeting.tree.names("parameters+"))
    if is_tied and (place := _find(evidence, "_embeddings", _UNTIES)):
        return Doubt(f"it names a tied weight of {model}, which the project's code may untie at {place}")
    pieces = {piece for name in meeting.tree.names("all") for piece in name.split(".")}
    text = " ".join(pieces)
    absent = [word for word in re.findall(r"[A-Za-z_]\w*", trial.text) if word not in text]
    may_be_added = absent and meeting.use.is_assumed and not holds_slip(trial.text, meeting.tree)
    if may_be_added and (place := _wrapped_before(evidence, trial)):
        return Doubt(f"it matches nothing in {model}, which the call at {place} may wrap or change first")
    doubts = [doubt_about_part(evidence, model, word) for word in absent]
    if absent or not meeting.use.is_assumed:
        return with_remedy(meeting.run, doubts[0]) if doubts and all(doubts) else None
    if trial.text in pieces and any(step[0] in ("index", "slice") for step in getattr(site, "steps", None) or ()):
        return Doubt(f"{model} has it at another depth, which a wrapper would change")
    return None


def _wrapped_before(evidence: Evidence, trial: Trial) -> Location | None:
    """Where the variable whose names are tested gets the result of a call on itself, earlier in the same function."""
    source, site = evidence.source(trial.meeting.use.path), trial.meeting.site
    for span in getattr(site, "sources", ()):
        name = re.escape(source.segment(span).rpartition(".")[0])
        before = "\n".join(source.lines[: span.line])
        start = max(before.rfind("def "), 0)
        for found in re.compile(rf"(?<![\w.]){name} = ([\w.]+)\(\s*{name}\b(?!\.)").finditer(before, start):
            if name and not _KNOWN_WRAPPERS.search(found[1]):
                return Location.of_line(source.path, before.count("\n", 0, found.start()) + 1)
    return None


def doubt_about_path(evidence: Evidence, run: Run, use: PathUse) -> Doubt | None:
    """Under options that freezelint chose, a part may be missing because another option would have built it."""
    if use.doubt or not use.missing.isidentifier():
        return None
    if use.is_assumed:
        return doubt_about_part(evidence, f"the hinted {use.model}", use.missing)
    if run.is_default:
        return None
    model, word = use.model + run.condition, re.escape(use.missing)
    entry = rf"""(?<![\w\]])\(["']{word}["'],\s*[A-Za-z_]|["']{word}["']:\s*(?:\w+\.)*[A-Z]\w*\("""
    if use.owner in _CONTAINERS and (place := _find(evidence, use.missing, re.compile(entry))):
        return _added_at(model, use.missing, place)
    # A project that tests for a part has models without it.
    if use.owner in _CONTAINERS or _find(evidence, use.missing, re.compile(rf"""hasattr\(.*["']{word}["']\)""")):
        return doubt_about_part(evidence, model, use.missing)
    return None


def _find(evidence: Evidence, word: str, code: re.Pattern[str]) -> Location | None:
    for source in _code(evidence):
        if word in source.text and (found := code.search(source.text)):
            return Location.of_line(source.path, source.text.count("\n", 0, found.start()) + 1)
    return None


def _added_at(model: str, word: str, place: Location) -> Doubt:
    return Doubt(f"{model} lacks {word}, which the project's code adds at {place}")


def _code(evidence: Evidence) -> list[Source]:
    return [evidence.source(path) for path in evidence.project_files() if has_suffix(path, PYTHON_SUFFIXES)]


def with_remedy(run: Run, doubt: Doubt | None) -> Doubt | None:
    """Options that the user gives are binding, and a hint may name several models."""
    if doubt and run.hints:
        return replace(doubt, needs="models", detail="\n".join(run.hints))
    return replace(run.trace.as_hint, reason=doubt.reason) if doubt and run.trace.as_hint else doubt


def doubt_about_part(evidence: Evidence, model: str, word: str) -> Doubt | None:
    """A pattern may spell only a piece of a part's name, as `lora` does for `self.lora_A`."""
    longer = rf"(?:\w+_)?{re.escape(word)}\w*"
    makes = re.compile(
        rf"\.{re.escape(word)}{_GETS_A_PART}{_NO_PART}|\.{longer}{_GETS_A_PART}(?:\w+\.)*[A-Z]\w*\("
        rf"""|(?:add_module|register_\w+|setattr)\([^\n"']*["']{longer}|dict\[["']{longer}["']\]\s*=(?!=)""",
        re.MULTILINE,
    )
    if place := _find(evidence, word, makes):
        return _added_at(model, word, place)
    has_peft = word.lower().startswith("lora") and any("peft" in source.text for source in _code(evidence))
    return Doubt(f"{model} lacks {word}, which PEFT adds") if has_peft else None
